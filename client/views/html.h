/*
 * Web pages that need no other file and no network. The functions return 0 or a negative errno;
 * the caller checks @out for write errors when it closes it.
 */
#pragma once

#include <stdio.h>

struct profile;
struct selection;

/*
 * The interactive report. It holds the samples of every event that pass the time range and the
 * patterns of @selection, and opens on the selected event.
 */
int html_write_report(const struct profile *profile, const struct selection *selection, FILE *out);

struct html_diff_side {
	const char *title; /* for people: the file's name */
	const struct profile *profile;
	const struct selection *selection;
};

/* The differential flame graph of the selected event. Functions are matched by name. */
int html_write_diff(const struct html_diff_side *before, const struct html_diff_side *after,
		    FILE *out);
