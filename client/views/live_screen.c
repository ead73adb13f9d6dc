#include "client/views/live_screen.h"

#include "client/query/event_terms.h"
#include "client/text/cell.h"

enum {
	ROW_TITLE,
	ROW_QUALITY,
	ROW_LOAD,
	ROW_LOAD_BOTTOM,
	ROW_TABS,
	ROW_LEVELS,
	ROW_HEADINGS,
	ROW_ENTRIES,
};

#define LOAD_LABEL_WIDTH 14
#define LEVELS_PER_ROW 8
#define SHARE_WIDTH 7
#define MIN_WEIGHT_WIDTH 7
#define COUNT_WIDTH 10
#define LENGTH_WIDTH 8
#define LATENCY_WIDTH (COUNT_WIDTH + 3 * LENGTH_WIDTH)
/* What names keep before the columns beside them are left out. */
#define MIN_NAME_WIDTH 18

/* Writes along one row. */
struct row_writer {
	const struct terminal *terminal;
	int y;
	int x;
};

static struct row_writer row_at(const struct live_screen *screen, int y)
{
	return (struct row_writer){ &screen->terminal, y, 1 };
}

static void row_put(struct row_writer *writer, enum style style, const char *text)
{
	writer->x = terminal_put(writer->terminal, writer->y, writer->x, COLS, style, text);
}

static PRINTF_LIKE(3) void row_printf(struct row_writer *writer, enum style style,
				      const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	row_put(writer, style, text);
}

/* Fills @width columns, and shortens @text if it must. */
static void row_cell(struct row_writer *writer, enum style style, const char *text, int width)
{
	AUTO_BUFFER struct buffer cell = { 0 };

	if (width <= 0)
		return;
	cell_put_padded(&cell, text, (size_t)width);
	row_put(writer, style, buffer_string(&cell));
}

int live_screen_table_rows(void)
{
	return MAX(LINES - ROW_ENTRIES - 1, 1);
}

size_t live_screen_load_steps(void)
{
	return (size_t)MAX(COLS - LOAD_LABEL_WIDTH - 2, 1);
}

static void draw_title(const struct live_screen *screen, const struct live_state *state)
{
	const struct summary *summary = &state->profile->summary;
	struct quantity length =
		format_duration(state->end_ns - MIN(summary->start_ns, state->end_ns));
	struct row_writer writer = row_at(screen, ROW_TITLE);
	const char *status = "cut short";
	enum style style = STYLE_ALARM;

	if (screen->paused ||
	    (screen->growing && !summary->ended && coverage_is_paused(&summary->coverage))) {
		status = "paused";
		style = STYLE_WARM;
	} else if (summary_is_complete(summary) || (screen->growing && !summary->ended)) {
		status = summary->ended ? "complete" : "live";
		style = STYLE_GOOD;
	}
	row_cell(&writer, STYLE_STRONG,
		 summary->features.target ? summary->features.target : "profd",
		 COLS - (int)(strlen(status) + cell_width(length.text)) - 6);
	row_printf(&writer, STYLE_PLAIN, " %s · ", length.text);
	row_put(&writer, style, status);
}

/* Of the event that is shown. */
static void draw_whole_stacks(struct row_writer *writer, const struct live_state *state)
{
	const struct event_figures *event = profile_event_figures(
		state->profile, selection_event(&state->base, state->profile));

	if (event->samples)
		row_printf(writer, STYLE_FAINT, "%s whole stacks · ",
			   format_share(event->stack_ends[PROFD_STACK_ROOT], event->samples).text);
}

static void draw_quality(const struct live_screen *screen, const struct live_state *state)
{
	const struct profd_end *totals = &state->totals;
	const struct notices *all = &state->profile->summary.notices;
	size_t notices = all->kept.count + notices_left_out(all);
	struct row_writer writer = row_at(screen, ROW_QUALITY);

	row_printf(&writer, STYLE_FAINT, "%s samples · ", format_count(totals->samples).text);
	if (totals->samples) {
		draw_whole_stacks(&writer, state);
		row_printf(&writer, STYLE_FAINT, "%s named · ",
			   format_share(totals->named_frames, totals->frames).text);
	}
	row_printf(&writer, totals->lost_samples ? STYLE_ALARM : STYLE_FAINT, "%s lost",
		   format_count(totals->lost_samples).text);
	if (notices)
		row_printf(&writer, STYLE_WARM, " · %zu to note (?)", notices);
}

static void draw_load(const struct live_screen *screen, const struct live_state *state)
{
	static const char *const bars[] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
	struct row_writer upper = row_at(screen, ROW_LOAD);
	struct row_writer lower = row_at(screen, ROW_LOAD_BOTTOM);
	uint64_t peak = 0;

	vector_for_each(weight, &state->load)
		peak = MAX(peak, *weight);
	if (!peak)
		return;
	vector_for_each(weight, &state->load) {
		int level = (int)(2.0 * LEVELS_PER_ROW * (double)*weight / (double)peak + 0.5);

		row_put(&upper, STYLE_ACCENT, bars[MAX(level - LEVELS_PER_ROW, 0)]);
		row_put(&lower, STYLE_ACCENT, bars[MIN(MAX(level, *weight > 0), LEVELS_PER_ROW)]);
	}

	if (event_is_retained(live_state_event(state))) {
		row_put(&upper, STYLE_FAINT, " peak held");
		row_printf(&lower, STYLE_PLAIN, " %s",
			   event_format_weight(live_state_event(state), peak).text);
		return;
	}

	double rate = (double)peak / (double)state->load_step_ns;

	row_put(&upper, STYLE_FAINT, " peak load");
	if (event_weighs_time(live_state_event(state)))
		row_printf(&lower, STYLE_PLAIN, " %.*f%%", rate < 0.1, 100 * rate);
	else if (rate < 1 || live_state_event(state)->unit != PROFD_UNIT_COUNT)
		row_printf(&lower, STYLE_PLAIN, " %s/s",
			   event_format_weight(live_state_event(state),
					       (uint64_t)MIN(rate * NS_PER_S, 0x1p63))
				   .text);
	else
		row_printf(&lower, STYLE_PLAIN, " %.1f G/s", rate);
}

static void draw_tabs(const struct live_screen *screen, const struct live_state *state)
{
	struct row_writer writer = row_at(screen, ROW_TABS);

	for (int listing = 0; listing < LISTING_COUNT; listing++) {
		bool chosen = listing == (int)live_state_level(state)->listing;

		if (live_state_offers(state, listing))
			row_printf(&writer, chosen ? STYLE_INVERSE : STYLE_PLAIN, " %d %s ",
				   listing + 1, live_state_kind(state, listing)->title);
	}
}

static struct quantity format_selected(const struct live_state *state)
{
	return event_format_weight(live_state_event(state), state->selected.weight);
}

static void draw_levels(const struct live_screen *screen, const struct live_state *state)
{
	const struct profile_event *event = live_state_event(state);
	AUTO_BUFFER struct buffer levels = { 0 };
	struct row_writer writer = row_at(screen, ROW_LEVELS);

	if (!event->name)
		return;
	row_put(&writer, STYLE_ACCENT, profile_text(state->profile, event->name));
	row_printf(&writer, STYLE_PLAIN, " %s", format_selected(state).text);
	if (state->recent_only)
		row_printf(&writer, STYLE_FAINT, " in the last %d s",
			   (int)(LIVE_RECENT_NS / NS_PER_S));
	if (selection_is_narrowed(&state->base))
		row_put(&writer, STYLE_FAINT, " selected");
	for (size_t i = 1; i < state->levels.count; i++)
		buffer_printf(&levels, " › %s", state->levels.items[i].label);
	row_cell(&writer, STYLE_STRONG, buffer_string(&levels), COLS - writer.x - 1);
}

/* Which columns a listing has. */
struct columns {
	bool self;
	bool total;
	bool weight_is_total;
	int weight_width;
	int context_width;
	int latency_width; /* 0 if those columns are left out */
	bool bytes;        /* they stand in place of the count */
};

static struct columns choose_columns(const struct live_state *state)
{
	const struct listing_kind *kind = live_state_kind(state, live_state_level(state)->listing);
	struct columns columns = { .self = kind->shape == QUERY_GROUPS };

	columns.total = dimension_is_of_frames(kind->dimension);
	columns.bytes = kind->dimension == DIMENSION_PATH;
	columns.weight_is_total = !columns.self || state->by_total;
	columns.weight_width = MAX((int)strlen(format_selected(state).text), MIN_WEIGHT_WIDTH);
	vector_for_each(entry, &state->entries) {
		int width = (int)cell_width(interner_text(&state->texts, entry->context));

		columns.context_width = MIN(MAX(columns.context_width, width + 1), COLS / 4);
	}

	int spare = COLS - (columns.self + columns.total) * SHARE_WIDTH - columns.weight_width - 6 -
		    MIN_NAME_WIDTH;

	if (state->has_latencies && spare >= LATENCY_WIDTH) {
		columns.latency_width = LATENCY_WIDTH;
		if (spare < LATENCY_WIDTH + columns.context_width)
			columns.context_width = 0;
	}
	return columns;
}

/* They stand at the right edge. */
static void draw_latency_columns(struct row_writer writer, enum style style, const char *count,
				 const char *p50, const char *p99, const char *max)
{
	writer.x = COLS - LATENCY_WIDTH - 1;
	row_printf(&writer, style, "%*s%*s%*s%*s", COUNT_WIDTH, count, LENGTH_WIDTH, p50,
		   LENGTH_WIDTH, p99, LENGTH_WIDTH, max);
}

static struct quantity format_length(bool known, uint64_t ns)
{
	return known ? format_duration(ns) : (struct quantity){ "" };
}

static void draw_headings(const struct live_screen *screen, const struct live_state *state,
			  const struct columns *columns)
{
	const struct level *level = live_state_level(state);
	struct row_writer writer = row_at(screen, ROW_HEADINGS);

	if (columns->self)
		row_printf(&writer, columns->weight_is_total ? STYLE_FAINT : STYLE_STRONG, "%*s",
			   SHARE_WIDTH, columns->total ? "Self" : "Share");
	if (columns->total)
		row_printf(&writer, columns->weight_is_total ? STYLE_STRONG : STYLE_FAINT, "%*s",
			   SHARE_WIDTH, "Total");
	row_printf(&writer, STYLE_FAINT, "%*s  %s", columns->weight_width + 2,
		   event_weight_title(live_state_event(state)),
		   live_state_kind(state, level->listing)->heading);
	if (*level->search)
		row_printf(&writer, STYLE_WARM, " /%s", level->search);
	if (columns->latency_width)
		draw_latency_columns(writer, STYLE_FAINT, columns->bytes ? "Bytes" : "Count", "p50",
				     "p99", "Max");
}

static enum style weight_style(uint64_t weight, uint64_t whole)
{
	if (weight > whole / 10)
		return STYLE_ALARM;
	return weight > whole / 50 ? STYLE_WARM : STYLE_PLAIN;
}

static void draw_entry(struct row_writer writer, const struct live_state *state,
		       const struct columns *columns, const struct live_entry *entry)
{
	uint64_t whole = state->selected.weight;
	uint64_t weight = columns->weight_is_total ? entry->total : entry->self;
	enum style emphasis = weight_style(weight, whole);
	/* Totals overlap, so that those of the rows that are not listed have no sum. */
	bool has_total = entry->kind != ENTRY_REST || !columns->self || !columns->total;
	bool has_weight = has_total || !columns->weight_is_total;

	if (columns->self)
		row_printf(&writer, columns->weight_is_total ? STYLE_PLAIN : emphasis, "%*s",
			   SHARE_WIDTH, format_share(entry->self, whole).text);
	if (columns->total)
		row_printf(&writer, columns->weight_is_total ? emphasis : STYLE_PLAIN, "%*s",
			   SHARE_WIDTH, has_total ? format_share(entry->total, whole).text : "");
	row_printf(&writer, STYLE_FAINT, "  %*s  ", columns->weight_width,
		   has_weight ? event_format_weight(live_state_event(state), weight).text : "");
	row_cell(&writer,
		 entry->kind == ENTRY_REST || entry->kind == ENTRY_IDLE ? STYLE_FAINT : STYLE_PLAIN,
		 interner_text(&state->texts, entry->label),
		 COLS - writer.x - columns->context_width - columns->latency_width - 1);
	writer.x++;
	row_cell(&writer, STYLE_FAINT, interner_text(&state->texts, entry->context),
		 columns->context_width - 1);
	if (columns->latency_width && entry->kind != ENTRY_REST)
		draw_latency_columns(
			writer, STYLE_PLAIN,
			(columns->bytes ? format_bytes(entry->latency.bytes)
					: format_count(entry->count))
				.text,
			format_length(entry->latency.count, entry->latency.p50_ns).text,
			format_length(entry->latency.count, entry->latency.p99_ns).text,
			format_length(entry->latency.max_ns, entry->latency.max_ns).text);
	if (entry == live_state_entry(state)) {
		mvaddch(writer.y, 0, '>');
		mvchgat(writer.y, 0, -1, A_REVERSE, 0, NULL);
	}
}

static const char *explain_emptiness(const struct live_screen *screen,
				     const struct live_state *state)
{
	if (state->selected.weight)
		return "Nothing calls it: it is the outermost frame.";
	if (state->levels.count > 1)
		return "No samples here. Left goes back.";
	if (!state->totals.samples)
		return screen->growing ? "No samples yet." : "The recording has no samples.";
	if (state->recent_only)
		return "No recent samples of this event. w shows all, and e the next event.";
	return "No samples of this event. e shows the next one.";
}

static void draw_entries(const struct live_screen *screen, struct live_state *state)
{
	struct columns columns = choose_columns(state);
	struct level *level = live_state_level(state);
	size_t rows = (size_t)live_screen_table_rows();
	size_t count = state->entries.count;

	level->first_visible =
		MIN(level->first_visible, MIN(level->cursor, count - MIN(rows, count)));
	if (level->cursor >= level->first_visible + rows)
		level->first_visible = level->cursor - rows + 1;

	draw_headings(screen, state, &columns);
	for (size_t row = 0; row < MIN(rows, count); row++)
		draw_entry(row_at(screen, ROW_ENTRIES + (int)row), state, &columns,
			   &state->entries.items[level->first_visible + row]);
	if (!count)
		terminal_put(&screen->terminal, ROW_ENTRIES + 1, 3, COLS, STYLE_PLAIN,
			     explain_emptiness(screen, state));
}

static void draw_help(const struct live_screen *screen, const struct live_state *state)
{
	static const struct {
		const char *keys, *meaning;
		bool needs_growth;
	} lines[] = {
		{ "Up Down j k", "move; PgUp, PgDn, Home and End go further" },
		{ "Enter Right", "drill down: thread or binary, function, callees, lines" },
		{ "Left Esc", "go back" },
		{ "c", "the callers of this function" },
		{ "Tab 1-9", "another table of the same samples" },
		{ "/", "search this table" },
		{ "t i", "sort by self or by total; show or fold idle threads" },
		{ "e", "the next event" },
		{ "w", "the last seconds, or all since the start", true },
		{ "p r s", "pause or resume; reset; save the recording so far", true },
		{ "q", "quit" },
	};
	int y = ROW_LOAD + 1;

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		if (lines[i].needs_growth && !screen->growing)
			continue;
		struct row_writer writer = row_at(screen, y++);

		row_printf(&writer, STYLE_ACCENT, "%12s  ", lines[i].keys);
		row_put(&writer, STYLE_PLAIN, lines[i].meaning);
	}
	y++;
	vector_for_each(notice, &state->profile->summary.notices.kept) {
		size_t width = (size_t)MAX(COLS - 2, 1);
		char line[256];

		for (const char *rest = notice->message; *rest && y < LINES - 1;) {
			size_t size = strnlen(rest, MIN(width, sizeof(line) - 1));
			const char *space = rest[size] ? memrchr(rest, ' ', size) : NULL;

			size = space ? (size_t)(space - rest) + 1 : size;
			snprintf(line, sizeof(line), "%.*s", (int)size, rest);
			terminal_put(&screen->terminal, y++, 1, COLS, STYLE_WARM, line);
			rest += size;
		}
	}
}

static void draw_footer(const struct live_screen *screen, const struct live_state *state)
{
	const struct {
		const char *key, *meaning;
		bool shown;
	} hints[] = {
		{ "q", "quit", true },
		{ "?", "help", true },
		{ "Enter", "drill", true },
		{ "Left", "back", state->levels.count > 1 },
		{ "c", "callers", true },
		{ "/", "search", true },
		{ "e", "event", state->profile->events.count > 2 },
		{ "p", screen->paused ? "resume" : "pause", screen->growing },
		{ "s", "save", screen->growing },
		{ "r", "reset", screen->growing },
	};
	struct row_writer writer = row_at(screen, LINES - 1);

	move(writer.y, 0);
	clrtoeol();
	if (screen->mode == SCREEN_SEARCH) {
		row_printf(&writer, STYLE_PLAIN, "/%s", live_state_level(state)->search);
		row_put(&writer, STYLE_INVERSE, " ");
	} else if (screen->mode == SCREEN_HELP) {
		row_put(&writer, STYLE_FAINT, "Any key returns.");
	} else if (screen->message) {
		row_cell(&writer, STYLE_WARM, screen->message, COLS - 2);
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(hints); i++) {
			int width = (int)(strlen(hints[i].key) + 1 + strlen(hints[i].meaning));

			if (!hints[i].shown || writer.x + width > COLS)
				continue;
			row_put(&writer, STYLE_ACCENT, hints[i].key);
			row_printf(&writer, STYLE_FAINT, " %s  ", hints[i].meaning);
		}
	}
}

void live_screen_draw(const struct live_screen *screen, struct live_state *state)
{
	erase();
	draw_title(screen, state);
	draw_quality(screen, state);
	if (screen->mode == SCREEN_HELP) {
		draw_help(screen, state);
	} else {
		draw_load(screen, state);
		draw_tabs(screen, state);
		draw_levels(screen, state);
		draw_entries(screen, state);
	}
	draw_footer(screen, state);
	refresh();
}
