#include "client/commands/reader.h"

#include <stdio.h>

#include "client/commands/commands.h"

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

		int selects = selection_options_parse(selection, option, optarg);

		if (option == '?' || selects < 0)
			return EXIT_USAGE;
		if (!selects)
			status = syntax->take(context, option, optarg);
	}
	return status;
}
