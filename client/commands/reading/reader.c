#include "client/commands/reading/reader.h"

#include <stdio.h>

#include "client/commands/commands.h"
#include "client/recordings/history.h"

int reader_parse(const struct reader_syntax *syntax, int argc, char **argv,
		 struct selection_options *selection, void *context)
{
	int option, status = 0;

	while (!status &&
	       (option = usage_next_option(argc, argv, syntax->shorts, syntax->longs, NULL)) > 0) {
		if (option == 'h') {
			printf("%s%s", syntax->help, selection_help);
			exit(EXIT_SUCCESS);
		}
		if (option == 'i')
			selection->recording = optarg;
		if (option == OPTION_HISTORY)
			selection->history = optarg ?: HISTORY_OF_SERVICE;
		if (option == 'i' || option == OPTION_HISTORY || option == OPTION_IGNORED)
			continue;

		int selects = selection_options_parse(
			selection, option == 'e' ? OPTION_EVENT : option, optarg);

		if (option == '?' || selects < 0)
			return EXIT_USAGE;
		if (!selects)
			status = syntax->take(context, option, optarg);
	}
	return status;
}

int reader_choose_recording(const char *command, const struct selection_options *selection,
			    char *const *operands, int count, const char **ret)
{
	int room = selection->recording ? 0 : 1;

	if (count > room)
		return usage_error(command, "%s reads one recording, and '%s' is a second", command,
				   operands[room]);
	*ret = count ? operands[0] : selection->recording ?: selection->history;
	return 0;
}

int reader_open(const char *path, const struct period *period, struct recording_file *ret)
{
	int r = recording_file_open(path, ret);

	return r || !ret->history ? r : history_reader_narrow(ret->history, period);
}

void merging_keep(struct merging *merging, enum dimension dimension)
{
	merging->keeps_cpus |= dimension == DIMENSION_CPU;
	merging->keeps_programs |= dimension == DIMENSION_PROGRAM;
	merging->keeps_units |= dimension == DIMENSION_UNIT;
	merging->keeps_containers |= dimension == DIMENSION_CONTAINER;
	merging->keeps_processes |= dimension == DIMENSION_PROCESS;
	merging->keeps_threads |= dimension == DIMENSION_THREAD || dimension == DIMENSION_COMMAND;
}

struct merging reader_merging(const struct selection_options *selection)
{
	struct merging merging = { .is_on = true,
				   .suits_recordings = !period_is_given(&selection->period) };

	vector_for_each(filter, &selection->filters)
		merging_keep(&merging, filter->dimension);
	return merging;
}

int reader_load(const char *path, const struct selection_options *selection,
		const struct profile_options *options, struct profile **ret)
{
	AUTO_RECORDING_FILE struct recording_file file = { 0 };

	return reader_open(path, &selection->period, &file)
		       ?: recording_file_load(&file, options, ret);
}
