/* profctl export: a recording in another tool's format. */
#include "client/commands/reading/export.h"

#include <sys/stat.h>

#include "client/commands/commands.h"
#include "client/commands/reading/reader.h"
#include "client/exports/exports.h"
#include "client/query/causes.h"
#include "client/recordings/output.h"
#include "common/log.h"

static const char usage[] =
	"Usage: profctl export [FILE] --format FORMAT [-o FILE] [OPTION...]\n"
	"       profctl script [FILE] [OPTION...], which is --format text\n"
	"Converts a recording, by default the newest, and writes it to stdout or FILE.\n"
	"\n"
	"  --format FORMAT       not needed if the name given to -o ends as shown below\n"
	"  -o FILE               write there\n"
	"  --by waker|path       add that to each stack, as its outermost frame\n"
	"\n"
	"FORMAT is one of:\n";

static const struct option long_options[] = {
	{ "by", required_argument, NULL, 'b' },
	{ "format", required_argument, NULL, 'f' },
	{ "output", required_argument, NULL, 'o' },
	READER_OPTIONS,
};

struct arguments {
	const char *path;
	const char *output;
	const char *format_name;
	const struct export_format *format;
	struct selection_options selection;
	enum dimension by; /* it counts only if it is one of causes */
};

static void arguments_deinit(struct arguments *arguments)
{
	selection_options_deinit(&arguments->selection);
}

static void put_help(struct buffer *help)
{
	buffer_put_text(help, usage);
	for (const struct export_format *const *format = export_formats; *format; format++) {
		const char *const *suffixes = (*format)->suffixes;

		buffer_printf(help, "  %-12s  %s", (*format)->name, (*format)->summary);
		for (size_t i = 0; i < ARRAY_SIZE((*format)->suffixes) && suffixes[i]; i++)
			buffer_printf(help, "%s%s", i ? ", " : " (", suffixes[i]);
		buffer_put_text(help, suffixes[0] ? ")\n" : "\n");
	}
	buffer_put_u8(help, '\n');
}

static int choose_format(struct arguments *arguments)
{
	AUTO_BUFFER struct buffer choices = { 0 };
	const char *name = arguments->format_name;

	arguments->format =
		name ? export_format_named(name) : export_format_of_path(arguments->output ?: "");
	if (arguments->format)
		return 0;
	for (const struct export_format *const *format = export_formats; *format; format++) {
		if (choices.size)
			buffer_put_text(&choices, format[1] ? ", " : " or ");
		buffer_put_text(&choices, (*format)->name);
	}
	if (name)
		usage_error("export", "there is no format '%s'; choose %s", name,
			    buffer_string(&choices));
	else
		usage_error("export", "choose a --format: %s", buffer_string(&choices));
	return EXIT_USAGE;
}

static int parse_option(void *context, int option, const char *value)
{
	struct arguments *arguments = context;

	if (option == 'b')
		return parse_cause_dimension(value, &arguments->by) ? EXIT_USAGE : 0;
	if (option == 'f')
		arguments->format_name = value;
	else
		arguments->output = strcmp(value, "-") ? value : NULL;
	return 0;
}

static int parse_arguments(struct arguments *arguments, int argc, char **argv)
{
	AUTO_BUFFER struct buffer help = { 0 };

	put_help(&help);

	const struct reader_syntax syntax = { buffer_string(&help),
					      READER_SHORTS "o:", long_options, parse_option };
	int status = reader_parse(&syntax, argc, argv, &arguments->selection, arguments);

	if (status)
		return status;
	if (argc - optind > 1)
		return usage_error("export",
				   "export reads one recording; to write '%s', put -o before it",
				   argv[optind + 1]);
	if (reader_choose_recording(argv[0], &arguments->selection, argv + optind, argc - optind,
				    &arguments->path))
		return EXIT_USAGE;
	status = choose_format(arguments);
	if (!status && !arguments->format->write && arguments->selection.hidden.count)
		return usage_error("export", "%s keeps whole stacks, so it cannot --hide frames",
				   arguments->format->name);
	if (!status && !arguments->format->write && dimension_is_of_causes(arguments->by))
		return usage_error("export", "%s keeps stacks as they are, so it takes no --by",
				   arguments->format->name);
	if (!status && arguments->format->binary && !arguments->output && isatty(STDOUT_FILENO))
		return usage_error("export", "%s is not text; name a file with -o, or use a pipe",
				   arguments->format->name);
	return status;
}

static void warn_of_other_events(const struct export_format *format,
				 const struct export_input *input)
{
	const struct profile *profile = input->profile;
	AUTO_BUFFER struct buffer others = { 0 };

	for (uint32_t id = 1; id < profile->events.count; id++)
		if (id != input->selection.event && profile->events.items[id].sampled.count)
			buffer_printf(&others, "%s%s", others.size ? ", " : "",
				      profile_text(profile, profile->events.items[id].name));
	if (others.size)
		log_message(
			"%s holds one event, here %s; --event chooses another: %s", format->name,
			profile_text(profile, profile->events.items[input->selection.event].name),
			buffer_string(&others));
}

/* A pipe may lead to a pager, whose screen a progress line would spoil. */
static bool goes_to_a_file(const struct arguments *arguments)
{
	struct stat status;

	return arguments->output || (!fstat(STDOUT_FILENO, &status) && S_ISREG(status.st_mode));
}

static int write_output(const struct arguments *arguments, const struct recording_file *file,
			struct export_input *input)
{
	const struct export_format *format = arguments->format;
	struct progress progress =
		goes_to_a_file(arguments) ? progress_begin("Exporting") : (struct progress){ 0 };
	bool ended = input->profile && input->profile->summary.ended;
	struct output output;

	if (output_open(arguments->output, file, 1, &output))
		return EXIT_FAILURE;
	input->progress = &progress;

	int r = format->write ? format->write(input, output.file)
			      : export_events(file, format->encoding, input, output.file, &ended);

	progress_clear(take_ptr(input->progress));

	/* The output has no header to say this in. */
	if (!r && !ended)
		log_message("%s was cut short, or is still being written; exported what it holds",
			    file->path);
	return output_finish(&output, r);
}

static int select_samples(const struct arguments *arguments, struct profile *profile,
			  struct export_input *input)
{
	struct selection_options options = arguments->selection;
	bool by_cause = dimension_is_of_causes(arguments->by);

	if ((by_cause && selection_options_need_causes(&options, profile, arguments->by)) ||
	    selection_options_resolve(&options, profile, &input->selection))
		return -ENOENT;
	input->all_events = !options.event;
	if (causes_withhold_wakers(profile, &input->selection) ||
	    (by_cause && causes_add_as_roots(profile, input->selection.event, arguments->by)))
		return log_errno(-ENOMEM, "cannot export");
	return 0;
}

static int export(const struct arguments *arguments, const struct recording_file *file)
{
	AUTO(profile_destroy_guard) struct profile *profile = NULL;
	const struct export_format *format = arguments->format;
	struct export_input input = { .all_events = !arguments->selection.event };

	if (format->write || file->history || selection_options_given(&arguments->selection)) {
		struct profile_options options = { .details = format->needs_details };

		if (format->holds_only_sums)
			options.merging = reader_merging(&arguments->selection);
		options.merging.keeps_threads = true;
		options.merging.takes_calls =
			!file->history && !arguments->selection.min_duration_ns;
		if (recording_file_load(file, &options, &profile) ||
		    select_samples(arguments, profile, &input))
			return EXIT_FAILURE;
		if (!input.selection.event) {
			log_message("%s has nothing to export: its capture ended before it began",
				    file->path);
			return EXIT_FAILURE;
		}
		input.profile = profile;
		if (format->one_event && input.all_events)
			warn_of_other_events(format, &input);
	}
	return write_output(arguments, file, &input);
}

static int open_and_export(const struct arguments *arguments)
{
	AUTO_RECORDING_FILE struct recording_file file = { 0 };

	if (reader_open(arguments->path, &arguments->selection.period, &file))
		return EXIT_FAILURE;
	return export(arguments, &file);
}

int export_recording(const char *path, const char *output)
{
	const struct arguments arguments = { .path = path,
					     .output = output,
					     .format = export_format_of_path(output) };

	return open_and_export(&arguments);
}

int command_export(int argc, char **argv)
{
	AUTO(arguments_deinit) struct arguments arguments = { 0 };

	return parse_arguments(&arguments, argc, argv) ?: open_and_export(&arguments);
}

int command_script(int argc, char **argv)
{
	AUTO(arguments_deinit) struct arguments arguments = { .format_name = text_export.name };

	return parse_arguments(&arguments, argc, argv) ?: open_and_export(&arguments);
}
