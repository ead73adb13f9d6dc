/* profctl report: tables and call trees of a recording. */
#include "client/commands/commands.h"
#include "client/commands/perf_habits.h"
#include "client/commands/reading/reader.h"
#include "client/recordings/output.h"
#include "client/text/quantity.h"
#include "client/views/json_report.h"
#include "client/views/print.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/parse.h"
#include "common/text.h"

#define DEFAULT_THRESHOLD 0.005
#define GROUPS_PER_LINE 8
#define SMALL_HISTORY_BYTES (4 * MIB)

static const char usage[] =
	"Usage: profctl report [FILE] [OPTION...]\n"
	"Prints where the time went. Without FILE it reads the newest recording.\n"
	"\n"
	"  --by GROUP,...        nest these in any order; time:100ms sets the step of time\n"
	"  --sort self|total|max\n"
	"                        by a row's own cost (the default), with what it calls, or\n"
	"                        by its longest wait or call\n"
	"  --threshold 0.5%      fold the rows under this share into one\n"
	"  --idle                show threads that were blocked throughout like any other\n"
	"  --slowest N           list the N longest waits or calls, with their stacks\n"
	"  --top-down            a call tree, from the outermost functions in\n"
	"  --bottom-up           a call tree, from the hottest functions out\n"
	"  --callers FUNCTION    what calls it\n"
	"  --callees FUNCTION    what it calls\n"
	"  --depth N             levels of a tree or a stack\n"
	"  --json                for scripts; it folds nothing unless asked to\n"
	"\n"
	"GROUP is one of:\n";

enum {
	OPTION_BY = 256,
	OPTION_SORT,
	OPTION_THRESHOLD,
	OPTION_TOP_DOWN,
	OPTION_BOTTOM_UP,
	OPTION_CALLERS,
	OPTION_CALLEES,
	OPTION_DEPTH,
	OPTION_JSON,
	OPTION_IDLE,
	OPTION_SLOWEST,
};

static const struct option long_options[] = {
	{ "by", required_argument, NULL, OPTION_BY },
	{ "sort", required_argument, NULL, OPTION_SORT },
	{ "threshold", required_argument, NULL, OPTION_THRESHOLD },
	{ "top-down", no_argument, NULL, OPTION_TOP_DOWN },
	{ "bottom-up", no_argument, NULL, OPTION_BOTTOM_UP },
	{ "callers", required_argument, NULL, OPTION_CALLERS },
	{ "callees", required_argument, NULL, OPTION_CALLEES },
	{ "depth", required_argument, NULL, OPTION_DEPTH },
	{ "idle", no_argument, NULL, OPTION_IDLE },
	{ "slowest", required_argument, NULL, OPTION_SLOWEST },
	{ "json", no_argument, NULL, OPTION_JSON },
	READER_OPTIONS,
};

/* Each of these that is asked for gets its own section. */
struct tree {
	enum query_shape shape;
	const char *function;
};

struct arguments {
	const char *path;
	struct selection_options selection;
	struct query query;
	VECTOR(struct tree) trees;
	bool json;
	bool show_idle;
};

static void arguments_deinit(struct arguments *arguments)
{
	selection_options_deinit(&arguments->selection);
	vector_deinit(&arguments->trees);
}

static int parse_step(struct query *query, const char *text, size_t length)
{
	AUTO_FREE char *step = strndup(text, length);
	uint64_t ns;

	if (!step || parse_duration(step, &ns) || !ns || ns % NS_PER_MS ||
	    ns / NS_PER_MS > UINT32_MAX)
		return usage_error("report",
				   "a step of time is a whole number of milliseconds, as in "
				   "time:100ms, not '%.*s'",
				   (int)length, text);
	query->step_ms = (uint32_t)(ns / NS_PER_MS);
	return 0;
}

static int add_dimension(struct query *query, const char *name, size_t length)
{
	AUTO_BUFFER struct buffer known = { 0 };
	size_t prefix = strlen("time:");

	if (!strncasecmp(name, "time:", prefix)) {
		if (parse_step(query, name + prefix, length - prefix))
			return EXIT_USAGE;
		length = strlen("time");
	}

	for (enum dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
		const char *candidate = dimension_name(dimension);

		buffer_printf(&known, "%s%s", dimension ? ", " : "", candidate);
		if (strlen(candidate) != length || strncasecmp(name, candidate, length) != 0)
			continue;
		for (size_t i = 0; i < query->by_count; i++)
			if (query->by[i] == dimension)
				return usage_error("report", "--by names %s twice", candidate);
		query->by[query->by_count++] = dimension;
		return 0;
	}
	return usage_error("report", "--by cannot group by '%.*s'; it takes %s", (int)length, name,
			   buffer_string(&known));
}

static int parse_dimensions(struct query *query, const char *text)
{
	const char *separators = ", ";
	int status;

	text += strspn(text, separators);
	do {
		size_t length = strcspn(text, separators);

		status = add_dimension(query, text, length);
		text += length + strspn(text + length, separators);
	} while (!status && *text);
	return status;
}

static int add_tree(struct arguments *arguments, enum query_shape shape, const char *function)
{
	return vector_push(&arguments->trees, (struct tree){ shape, function }) ? EXIT_FAILURE : 0;
}

static int parse_sort(struct query *query, const char *text)
{
	query->sort_by_total = !strcmp(text, "total");
	query->sort_by_max = !strcmp(text, "max");
	if (query->sort_by_total || query->sort_by_max || !strcmp(text, "self"))
		return 0;

	AUTO_BUFFER struct buffer groups = { 0 };

	if (perf_put_groups_for_keys(&groups, text))
		return usage_error("report", "perf's --sort %s is --by %s here", text,
				   buffer_string(&groups));
	return usage_error("report", "--sort takes self, total or max, not '%s'", text);
}

static int parse_count(const char *option, const char *text, uint32_t *ret)
{
	uint64_t count;

	if (parse_unsigned(text, 1, UINT32_MAX, &count))
		return usage_error("report", "%s takes a number from 1 up, not '%s'", option, text);
	*ret = (uint32_t)count;
	return 0;
}

static int parse_option(void *context, int option, const char *value)
{
	struct arguments *arguments = context;
	struct query *query = &arguments->query;

	switch (option) {
	case OPTION_BY:
		return parse_dimensions(query, value);
	case OPTION_SORT:
		return parse_sort(query, value);
	case OPTION_THRESHOLD:
		return parse_percent_option("--threshold", value, 100, &query->threshold)
			       ? EXIT_USAGE
			       : 0;
	case OPTION_TOP_DOWN:
		return add_tree(arguments, QUERY_TOP_DOWN, NULL);
	case OPTION_BOTTOM_UP:
		return add_tree(arguments, QUERY_BOTTOM_UP, NULL);
	case OPTION_CALLERS:
		return add_tree(arguments, QUERY_CALLERS, value);
	case OPTION_CALLEES:
		return add_tree(arguments, QUERY_CALLEES, value);
	case OPTION_DEPTH:
		return parse_count("--depth", value, &query->max_depth);
	case OPTION_SLOWEST:
		return parse_count("--slowest", value, &query->slowest_count);
	case OPTION_IDLE:
		arguments->show_idle = true;
		return 0;
	default:
		arguments->json = true;
		return 0;
	}
}

static int check_combination(const struct arguments *arguments)
{
	const struct query *query = &arguments->query;

	if (query->slowest_count && (arguments->trees.count || query->by_count))
		return usage_error(
			"report",
			"--slowest lists single waits or calls, so it takes no --by and no tree");
	if (query->sort_by_max && arguments->trees.count)
		return usage_error("report", "--sort max is for a table, not for a tree");
	if (query->max_depth && !arguments->trees.count && !query->slowest_count)
		return usage_error("report", "--depth is for a tree, such as --top-down");
	for (size_t i = 0; arguments->trees.count && i + 1 < query->by_count; i++)
		if (dimension_is_of_frames(query->by[i]))
			return usage_error(
				"report",
				"the rows of a tree are one kind of code, so %s must come "
				"last in --by",
				dimension_name(query->by[i]));
	return 0;
}

static void put_help(struct buffer *help)
{
	buffer_put_text(help, usage);
	for (enum dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
		bool ends_line = dimension % GROUPS_PER_LINE == GROUPS_PER_LINE - 1 ||
				 dimension + 1 == DIMENSION_COUNT;

		buffer_printf(help, "%s%s%s", dimension % GROUPS_PER_LINE ? ", " : "  ",
			      dimension_name(dimension), ends_line ? "\n" : "");
	}
	buffer_put_u8(help, '\n');
}

static int parse_arguments(struct arguments *arguments, int argc, char **argv)
{
	AUTO_BUFFER struct buffer help = { 0 };

	put_help(&help);

	const struct reader_syntax syntax = { buffer_string(&help), READER_SHORTS, long_options,
					      parse_option };
	int status = reader_parse(&syntax, argc, argv, &arguments->selection, arguments);

	if (status)
		return status;
	if (arguments->query.threshold < 0)
		arguments->query.threshold = arguments->json ? 0 : DEFAULT_THRESHOLD;
	arguments->query.fold_idle = !arguments->show_idle && (arguments->query.threshold > 0 ||
							       arguments->query.slowest_count);
	if (reader_choose_recording(argv[0], &arguments->selection, argv + optind, argc - optind,
				    &arguments->path))
		return EXIT_USAGE;
	return check_combination(arguments);
}

static int check_durations(const struct arguments *arguments, const struct profile *profile,
			   const struct query *query)
{
	const char *option = query->slowest_count ? "--slowest" : "--sort max";

	if (!query->slowest_count && !query->sort_by_max)
		return 0;
	for (uint32_t id = 1; id < profile->events.count; id++)
		if (event_is_duration(&profile->events.items[id]) &&
		    (!arguments->selection.event || id == query->selection.event))
			return 0;
	if (arguments->selection.event)
		log_message("%s is for waits and calls, but the samples of %s have no length",
			    option, arguments->selection.event);
	else
		log_message("%s is for waits and calls; record them with --off-cpu or --syscalls",
			    option);
	return -ENOENT;
}

static int choose_step(const struct profile *profile, struct query *query)
{
	if (!query->step_ms)
		query->step_ms = query_usual_step_ms(&query->selection, profile);
	for (size_t i = 0; i < query->by_count; i++) {
		if (query->by[i] == DIMENSION_TIME &&
		    !query_steps_fit(&query->selection, profile, query->step_ms)) {
			log_message("that would be over %s steps of time; give a longer step, or a "
				    "range with --from and --to",
				    format_count(QUERY_MAX_TIME_STEPS).text);
			return -E2BIG;
		}
	}
	return 0;
}

static int plan_tree(const struct profile *profile, struct query query, const struct tree *tree,
		     query_vector *queries)
{
	query.shape = tree->shape;
	query.focus = (struct filter){ DIMENSION_FUNCTION, tree->function, .anywhere = true };
	if (tree->function) {
		/* Who asks for a function wants it wherever it is. */
		query.fold_idle = false;
		if (filter_check(profile, &query.focus))
			return -ENOENT;
	}
	return sections_plan(profile, &query, SECTIONS_ONE_EVENT, queries);
}

static int plan(struct arguments *arguments, struct profile *profile, query_vector *queries)
{
	struct query query = arguments->query;
	enum section_events events =
		arguments->json ? SECTIONS_TABLE_FOR_EACH : SECTIONS_SHARED_COLUMNS;
	int r = 0;

	for (size_t i = 0; i < query.by_count; i++)
		if (dimension_is_of_causes(query.by[i]) &&
		    selection_options_need_causes(&arguments->selection, profile, query.by[i]))
			return -EINVAL;
	if (selection_options_resolve(&arguments->selection, profile, &query.selection) ||
	    check_durations(arguments, profile, &query) || choose_step(profile, &query))
		return -EINVAL;
	if (!arguments->trees.count)
		return sections_plan(profile, &query,
				     arguments->selection.event ? SECTIONS_ONE_EVENT : events,
				     queries);
	for (size_t i = 0; i < arguments->trees.count && !r; i++)
		r = plan_tree(profile, query, &arguments->trees.items[i], queries);
	return r;
}

static void print_origin(FILE *out, const struct summary *summary)
{
	AUTO_BUFFER struct buffer line = { 0 };
	const char *host = summary->features.host;
	const char *gaps = summary_has_gaps(summary) ? ", with gaps" : "";
	uint64_t origin_ns = summary->features.start_realtime_ns;
	struct quantity start = format_moment(origin_ns + summary->start_ns);

	if (summary->is_history)
		buffer_printf(&line, "History from %s to %s", start.text,
			      format_moment_and_zone(origin_ns + summary->end_ns).text);
	else
		buffer_printf(&line, "%s recording%s",
			      summary_is_complete(summary) ? "Complete" : "Incomplete", gaps);
	if (origin_ns && !summary->is_history)
		buffer_printf(&line, ", made %s", start.text);
	if (host && *host) {
		buffer_put_text(&line, " on ");
		text_put_printable(&line, host, strlen(host));
	}
	if (summary->is_history)
		buffer_put_text(&line, gaps);
	if (!summary->ended)
		buffer_printf(&line,
			      "\nIt stops after %s: it was cut short, or is still being written",
			      format_duration(summary->end_ns).text);
	fprintf(out, "%s\n", buffer_string(&line));
}

static int print_text(FILE *out, const struct profile *profile, const char *path,
		      const query_vector *queries)
{
	print_origin(out, &profile->summary);

	int r = profile_print_summary(out, profile, path);

	for (size_t i = 0; i < queries->count && !r; i++) {
		const struct query *query = &queries->items[i];
		bool even_if_empty = queries->count == 1 || query->shape != QUERY_GROUPS;

		if (query->slowest_count)
			r = slowest_print(out, profile, query);
		else
			r = query_print(out, profile, query, even_if_empty, "\n", "");
	}
	return r;
}

/* Samples are merged as they are read, into no finer parts than the tables need. */
static int load(struct arguments *arguments, struct profile **ret)
{
	AUTO_RECORDING_FILE struct recording_file file = { 0 };
	struct profile_options options = { .merging = reader_merging(&arguments->selection) };
	struct query *query = &arguments->query;
	bool is_by_time = false;
	int r = reader_open(arguments->path, &arguments->selection.period, &file);

	if (r)
		return r;
	for (size_t i = 0; i < query->by_count; i++) {
		merging_keep(&options.merging, query->by[i]);
		is_by_time |= query->by[i] == DIMENSION_TIME;
	}
	if (is_by_time && !query->step_ms && file.history &&
	    history_reader_bytes(file.history) > SMALL_HISTORY_BYTES) {
		struct wall_range range = history_reader_range(file.history);

		query->step_ms = query_usual_clock_step_ms(range.to_ns - range.from_ns);
	}
	options.merging.is_on = !is_by_time || query->step_ms;
	options.merging.suits_recordings &= !is_by_time;
	options.merging.step_ns = query->step_ms * NS_PER_MS;
	return recording_file_load(&file, &options, ret);
}

int command_report(int argc, char **argv)
{
	AUTO(arguments_deinit) struct arguments arguments = { .query.threshold = -1 };
	AUTO(profile_destroy_guard) struct profile *profile = NULL;
	AUTO(vector_guard) query_vector queries = { 0 };
	struct output output;
	int status = parse_arguments(&arguments, argc, argv);

	if (status)
		return status;
	if (load(&arguments, &profile) || plan(&arguments, profile, &queries) ||
	    output_open(NULL, NULL, 0, &output))
		return EXIT_FAILURE;
	return output_finish(&output,
			     arguments.json
				     ? json_report_print(output.file, profile, &queries)
				     : print_text(output.file, profile, arguments.path, &queries));
}
