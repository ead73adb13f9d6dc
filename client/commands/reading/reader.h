/* The command line of a command that reads a recording and selects samples from it. */
#pragma once

#include "client/commands/reading/selection_options.h"
#include "client/commands/usage.h"
#include "client/recordings/load.h"

/* Ends the long options of such a command. */
/* clang-format off */
#define READER_OPTIONS \
	{ "help", no_argument, NULL, 'h' }, \
	{ "input", required_argument, NULL, 'i' }, \
	{ "history", optional_argument, NULL, OPTION_HISTORY }, \
	{ "stdio", no_argument, NULL, OPTION_IGNORED }, \
	{ "no-children", no_argument, NULL, OPTION_IGNORED }, \
	SELECTION_OPTIONS, \
	{ 0 }
/* clang-format on */

/* Begins its short options. */
#define READER_SHORTS ":hi:e:"

struct reader_syntax {
	const char *help; /* that of the selection options follows it */
	const char *shorts;
	const struct option *longs;

	/* Takes one of the command's own options. Returns 0, or logs and returns an exit status. */
	int (*take)(void *context, int option, const char *value);
};

/* Returns 0 with optind at the first operand, or an exit status. --help prints, and exits. */
int reader_parse(const struct reader_syntax *syntax, int argc, char **argv,
		 struct selection_options *selection, void *context);

/*
 * The recording that -i, the only one of @operands or --history names, or NULL for the newest.
 * Returns 0, or logs that there are two and returns EXIT_USAGE.
 */
int reader_choose_recording(const char *command, const struct selection_options *selection,
			    char *const *operands, int count, const char **ret);

/* As recording_file_open(), but of a history it opens only @period. */
int reader_open(const char *path, const struct period *period, struct recording_file *ret);

/* How to load samples for a view that needs no more than the sums of what is selected. */
struct merging reader_merging(const struct selection_options *selection);

/* Makes @merging keep the groups of @dimension apart, unless that is time. */
void merging_keep(struct merging *merging, enum dimension dimension);

/* Opens, loads and closes. @options may be NULL. */
int reader_load(const char *path, const struct selection_options *selection,
		const struct profile_options *options, struct profile **ret);
