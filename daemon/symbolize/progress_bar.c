#include "daemon/symbolize/progress_bar.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/text.h"

#define BAR_CELLS 24
#define SUBJECT_BYTES 32
#define REDRAW_NS (50 * NS_PER_MS)
#define ERASE_LINE "\r\033[K"

void progress_bar_init(struct progress_bar *progress)
{
	const char *terminal = getenv("TERM");

	*progress = (struct progress_bar){ .enabled = isatty(STDERR_FILENO) && terminal &&
						      strcmp(terminal, "dumb") != 0 };
}

void progress_bar_show(struct progress_bar *progress, const char *action, const char *subject,
		       uint64_t done, uint64_t total)
{
	if (!progress->enabled || clock_now_ns() - progress->drawn_ns < REDRAW_NS)
		return;

	AUTO_BUFFER struct buffer line = { 0 };
	unsigned percent = total ? (unsigned)(100.0 * (double)MIN(done, total) / (double)total) : 0;

	buffer_put_text(&line, ERASE_LINE "[");
	for (unsigned cell = 0; cell < BAR_CELLS; cell++)
		buffer_put_u8(&line, cell < percent * BAR_CELLS / 100 ? '#' : '-');
	buffer_printf(&line, "] %3u%% %s ", percent, action);
	text_put_printable(&line, subject, strnlen(subject, SUBJECT_BYTES));
	fputs(buffer_string(&line), stderr);
	progress->drawn_ns = clock_now_ns();
}

void progress_bar_clear(struct progress_bar *progress)
{
	if (progress->drawn_ns)
		fputs(ERASE_LINE, stderr);
	progress->drawn_ns = 0;
}
