/* profctl diff: what changed between two recordings. */
#include <fnmatch.h>
#include <math.h>
#include <signal.h>

#include "client/commands/commands.h"
#include "client/commands/reading/reader.h"
#include "client/exports/exports.h"
#include "client/exports/page/html.h"
#include "client/query/causes.h"
#include "client/recordings/output.h"
#include "client/views/diff_report.h"
#include "common/log.h"

#define DEFAULT_THRESHOLD 0.005

/* As with diff(1), so that a script can tell a slower program from a broken comparison. */
#define EXIT_REGRESSION 1
#define EXIT_TROUBLE 2

static const char help[] =
	"Usage: profctl diff BEFORE [AFTER] [OPTION...]\n"
	"       profctl diff DIR|--history --before PERIOD --after PERIOD [OPTION...]\n"
	"Compares the cost of two recordings, as a whole and by function, and tells real\n"
	"change from noise. Without AFTER it takes the newest recording.\n"
	"\n"
	"  --before, --after PERIOD\n"
	"                        compare two periods, such as 'yesterday 03:00..03:05'; one\n"
	"                        without an end is as long as the other\n"
	"  --compare total|rate|share\n"
	"                        all the weight, the weight per second, or shares; by\n"
	"                        default total if both ran a command to its end, else rate\n"
	"  --by call|waker|path  compare these instead of functions\n"
	"  --sort self|total     compare own cost (the default), or with what is called\n"
	"  --threshold 0.5%      leave out changes under this part of the earlier whole\n"
	"  --fail-above 5%       fail if a function, or the whole, really grew by more\n"
	"                        than this part of the earlier whole\n"
	"  --format text|json|html\n"
	"                        html is a page with a differential flame graph\n"
	"  --json                the same as --format json\n"
	"  -o FILE               write there; the ending .html or .json implies that format\n"
	"The exit status is 1 for a regression, and 2 for trouble such as a damaged file.\n"
	"\n";

static const struct option long_options[] = {
	{ "before", required_argument, NULL, 'B' },
	{ "after", required_argument, NULL, 'A' },
	{ "by", required_argument, NULL, 'b' },
	{ "compare", required_argument, NULL, 'c' },
	{ "sort", required_argument, NULL, 's' },
	{ "threshold", required_argument, NULL, 't' },
	{ "fail-above", required_argument, NULL, 'a' },
	{ "format", required_argument, NULL, 'f' },
	{ "json", no_argument, NULL, 'j' },
	{ "output", required_argument, NULL, 'o' },
	READER_OPTIONS,
};

struct comparison {
	const char *paths[DIFF_SIDES];
	struct period periods[DIFF_SIDES];
	const char *format;
	const char *output;
	struct selection_options selection;
	struct diff_options options;
	bool has_basis;
	double threshold;
	double fail_above; /* negative if there is no limit */

	struct recording_file files[DIFF_SIDES];
	struct profile *profiles[DIFF_SIDES];
	struct buffer titles[DIFF_SIDES];
	struct diff *diff;
};

static void comparison_deinit(struct comparison *comparison)
{
	diff_destroy(comparison->diff);
	for (size_t side = 0; side < DIFF_SIDES; side++) {
		profile_destroy(comparison->profiles[side]);
		recording_file_close(&comparison->files[side]);
		buffer_deinit(&comparison->titles[side]);
	}
	selection_options_deinit(&comparison->selection);
}

static int parse_basis(struct comparison *comparison, const char *name)
{
	for (enum diff_basis basis = 0; basis < DIFF_BASIS_COUNT; basis++) {
		if (!strcmp(name, diff_basis_name(basis))) {
			comparison->options.basis = basis;
			comparison->has_basis = true;
			return 0;
		}
	}
	return usage_error("diff", "--compare takes total, rate or share, not '%s'", name);
}

static int parse_period(const char *option, const char *text, struct period *ret)
{
	AUTO_BUFFER struct buffer why = { 0 };

	if (period_parse(text, &why, ret))
		return usage_error("diff", "%s takes FROM..TO, and %s", option,
				   buffer_string(&why));
	return 0;
}

static int parse_rows(const char *text, enum dimension *ret)
{
	static const enum dimension choices[] = { DIMENSION_CALL, DIMENSION_WAKER, DIMENSION_PATH };

	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		if (!strcmp(text, dimension_name(choices[i]))) {
			*ret = choices[i];
			return 0;
		}
	}
	log_message("here --by takes call, waker or path, not '%s'", text);
	return -EINVAL;
}

static int parse_option(void *context, int option, const char *value)
{
	struct comparison *comparison = context;

	switch (option) {
	case 'B':
		return parse_period("--before", value, &comparison->periods[DIFF_BEFORE]);
	case 'A':
		return parse_period("--after", value, &comparison->periods[DIFF_AFTER]);
	case 'b':
		return parse_rows(value, &comparison->options.by);
	case 'c':
		return parse_basis(comparison, value);
	case 's':
		comparison->options.by_total = !strcmp(value, "total");
		if (comparison->options.by_total || !strcmp(value, "self"))
			return 0;
		return usage_error("diff", "--sort takes self or total, not '%s'", value);
	case 't':
		return parse_percent_option("--threshold", value, 100, &comparison->threshold);
	case 'a':
		return parse_percent_option("--fail-above", value, INFINITY,
					    &comparison->fail_above);
	case 'f':
	case 'j':
		comparison->format = option == 'j' ? "json" : value;
		if (!fnmatch("@(text|json|html)", comparison->format, FNM_EXTMATCH))
			return 0;
		return usage_error("diff", "--format takes text, json or html, not '%s'", value);
	default:
		comparison->output = value;
		return 0;
	}
}

static int choose_format(struct comparison *comparison)
{
	const char *output = comparison->output ?: "";
	const struct export_format *named = export_format_of_path(output);

	if (comparison->format)
		return 0;
	if (named && strcmp(named->name, "html") != 0)
		return usage_error("diff", "a comparison is text, json or html, and not %s",
				   named->name);
	if (named)
		comparison->format = "html";
	else
		comparison->format = fnmatch("*.json", output, 0) ? "text" : "json";
	return 0;
}

static int choose_sides(struct comparison *comparison, char *const *operands, int count)
{
	struct period *periods = comparison->periods;
	bool has_before = period_is_given(&periods[DIFF_BEFORE]);
	bool has_after = period_is_given(&periods[DIFF_AFTER]);
	const char *first = count ? operands[0] : comparison->selection.history;

	if (!first || count > DIFF_SIDES || comparison->selection.recording)
		return usage_error("diff", "name the two recordings to compare, the earlier first");
	if ((has_before || has_after) && period_is_given(&comparison->selection.period))
		return usage_error("diff",
				   "--before and --after take the place of --from and --to");
	if (count < DIFF_SIDES && (has_before || has_after || comparison->selection.history) &&
	    !(has_before && has_after))
		return usage_error("diff", "name two periods, with --before and --after");
	if (has_before && has_after && !periods[DIFF_BEFORE].to.kind &&
	    !periods[DIFF_AFTER].to.kind)
		return usage_error("diff", "give one of the periods an end, as in 03:00..03:05");
	if (!has_before && !has_after)
		periods[DIFF_BEFORE] = periods[DIFF_AFTER] = comparison->selection.period;
	comparison->paths[DIFF_BEFORE] = first;
	comparison->paths[DIFF_AFTER] = count == DIFF_SIDES ? operands[1]
					: has_after         ? first
							    : NULL;
	return 0;
}

/* Gives a period without an end the length of the other. */
static int match_lengths(struct period periods[DIFF_SIDES])
{
	size_t open = periods[DIFF_BEFORE].to.kind ? DIFF_AFTER : DIFF_BEFORE;
	uint64_t now_ns = clock_read_ns(CLOCK_REALTIME);
	const struct period_context context = { .now_ns = now_ns, .latest_ns = now_ns };
	AUTO_BUFFER struct buffer why = { 0 };
	struct wall_range range;

	if (!periods[open].from.kind || periods[open].to.kind || !periods[!open].to.kind)
		return 0;
	if (period_resolve(&periods[!open], &context, &why, &range))
		return usage_error("diff", "%s", buffer_string(&why));
	periods[open].to =
		(struct moment){ .kind = MOMENT_LATER, .ns = range.to_ns - range.from_ns };
	return 0;
}

static int parse_arguments(struct comparison *comparison, int argc, char **argv)
{
	static const struct reader_syntax syntax = { help, READER_SHORTS "o:", long_options,
						     parse_option };

	if (reader_parse(&syntax, argc, argv, &comparison->selection, comparison))
		return EXIT_USAGE;
	if (choose_sides(comparison, argv + optind, argc - optind) ||
	    match_lengths(comparison->periods) || choose_format(comparison))
		return EXIT_USAGE;
	comparison->options.with_tree = !strcmp(comparison->format, "html");
	return 0;
}

static const char *title_of(struct comparison *comparison, size_t side)
{
	const struct summary *summary = &comparison->profiles[side]->summary;
	struct buffer *title = &comparison->titles[side];

	buffer_put_text(title, comparison->files[side].path);
	if (summary->is_history)
		buffer_printf(title, " from %s",
			      format_moment_and_zone(summary->features.start_realtime_ns).text);
	return buffer_string(title);
}

static int select_samples(struct comparison *comparison, struct profile *profile,
			  struct selection *ret)
{
	enum dimension by = comparison->options.by;

	if (((dimension_is_of_causes(by) || by == DIMENSION_CALL) &&
	     selection_options_need_causes(&comparison->selection, profile, by)) ||
	    selection_options_resolve(&comparison->selection, profile, ret))
		return -ENOENT;

	/* A page is made to be passed on, like an export. */
	return comparison->options.with_tree ? causes_withhold_wakers(profile, ret) : 0;
}

static int load_side(struct comparison *comparison, size_t side, struct diff_input *ret)
{
	struct recording_file *file = &comparison->files[side];
	struct profile_options sums = { .merging = reader_merging(&comparison->selection) };
	int r = reader_open(comparison->paths[side], &comparison->periods[side], file);

	/* Each side has a period of its own, and its noise is judged by the times of samples. */
	sums.merging.suits_recordings = false;
	if (!r)
		r = recording_file_load(file, &sums, &comparison->profiles[side]);
	if (r)
		return r;

	struct profile *profile = comparison->profiles[side];
	struct diff_input input = { .profile = profile, .title = title_of(comparison, side) };

	comparison->selection.period = comparison->periods[side];
	if (!profile->samples.count && !summary_is_complete(&profile->summary)) {
		log_message("%s is incomplete and has no samples to compare", file->path);
		return -ENOENT;
	}
	if (select_samples(comparison, profile, &input.selection)) {
		log_message("so %s cannot be compared", file->path);
		return -ENOENT;
	}

	const struct profile_event *event = &profile->events.items[input.selection.event];

	if (!event->sampled.weight && !event_is_retained(event)) {
		log_message("%s has no samples to compare; record for longer", file->path);
		return -ENOENT;
	}
	if (comparison->options.basis == DIFF_BY_RATE && !diff_input_length_ns(&input)) {
		log_message("%s covers no time, so it has no rate; use --compare total",
			    file->path);
		return -EDOM;
	}

	/* Both sides must be of the same event. */
	comparison->selection.event = profile_text(profile, event->name);
	*ret = input;
	return 0;
}

static int compare(struct comparison *comparison)
{
	struct diff_input inputs[DIFF_SIDES];

	for (size_t side = 0; side < DIFF_SIDES; side++) {
		int r = load_side(comparison, side, &inputs[side]);

		if (r)
			return r;
	}
	if (!comparison->has_basis)
		comparison->options.basis = diff_default_basis(inputs);

	int r = diff_create(inputs, &comparison->options, &comparison->diff);

	if (r == -EDOM)
		log_message("the selected samples weigh nothing, so they cannot be compared");
	else if (r)
		log_errno(r, "cannot compare the recordings");
	return r;
}

static int print(const struct comparison *comparison, const struct verdict *verdict, FILE *out)
{
	if (!strcmp(comparison->format, "html"))
		return html_write_diff(comparison->diff, verdict, out);
	if (!strcmp(comparison->format, "json"))
		return diff_print_json(out, comparison->diff, verdict);
	return diff_print_text(out, comparison->diff, verdict, 100 * comparison->threshold);
}

int command_diff(int argc, char **argv)
{
	AUTO(comparison_deinit)
	struct comparison comparison = { .threshold = DEFAULT_THRESHOLD, .fail_above = -1 };
	AUTO_BUFFER struct buffer sentence = { 0 };
	struct output output;

	if (parse_arguments(&comparison, argc, argv) || compare(&comparison) ||
	    output_open(comparison.output, comparison.files, DIFF_SIDES, &output))
		return EXIT_TROUBLE;

	struct verdict verdict = verdict_of(comparison.diff, 100 * comparison.fail_above);

	/* A closed pipe must not turn the verdict into success. */
	if (verdict.outcome != VERDICT_PASSED)
		signal(SIGPIPE, SIG_IGN);

	bool written = !output_finish(&output, print(&comparison, &verdict, output.file));

	if (verdict.outcome == VERDICT_PASSED)
		return written ? EXIT_SUCCESS : EXIT_TROUBLE;
	verdict_put(&sentence, comparison.diff, &verdict);
	log_message("%s", buffer_string(&sentence));
	return verdict.outcome == VERDICT_REGRESSED ? EXIT_REGRESSION : EXIT_TROUBLE;
}
