/* A progress bar on stderr, drawn only if that is a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress_bar {
	bool enabled;
	uint64_t drawn_ns; /* 0 while nothing is shown */
};

void progress_bar_init(struct progress_bar *progress);

/* @total is 0 if it is unknown. @subject may come from a recording. */
void progress_bar_show(struct progress_bar *progress, const char *action, const char *subject,
		       uint64_t done, uint64_t total);

/* Call it before anything else is written. */
void progress_bar_clear(struct progress_bar *progress);
