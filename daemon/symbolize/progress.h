/* A progress bar on stderr, drawn only if that is a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	bool enabled;
	uint64_t drawn_ns; /* 0 while nothing is shown */
};

void progress_init(struct progress *progress);

/* @total is 0 if it is unknown. @subject may come from a recording. */
void progress_show(struct progress *progress, const char *action, const char *subject,
		   uint64_t done, uint64_t total);

/* Call it before anything else is written. */
void progress_clear(struct progress *progress);
