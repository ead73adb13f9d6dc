#include "client/commands/reading/selection_options.h"

#include <math.h>

#include "client/profile/restack.h"
#include "client/query/query.h"
#include "client/text/cell.h"
#include "client/text/quantity.h"
#include "common/log.h"
#include "common/parse.h"

#define MAX_SUGGESTIONS 8
#define SUGGESTION_COLUMNS 60
#define HALF_A_DAY_NS (43200 * NS_PER_S)

const char selection_help[] =
	"Selection:\n"
	"  --event NAME          cpu-clock, off-cpu, syscalls, a counter, a tracepoint...\n"
	"  --history             read the history of profd-agent.service instead of a FILE,\n"
	"                        which may also be the directory of any other history\n"
	"  --from TIME           from this long after the start, as in 1.5s, or from a time\n"
	"                        such as 03:00, 'yesterday 03:00' or '10m ago'\n"
	"  --to TIME             and up to this time; +5m is that long after --from\n"
	"  --min-duration TIME   only waits and calls that lasted at least this long\n"
	"  --function PATTERN    samples with this function anywhere on the stack\n"
	"  --leaf PATTERN        samples taken in this function itself\n"
	"  --binary, --file, --line, --address PATTERN\n"
	"                        samples taken in this code\n"
	"  --process, --thread, --cpu, --call, --caller, --waker, --path PATTERN\n"
	"                        samples in this group\n"
	"  --program, --unit, --container PATTERN\n"
	"                        samples of such processes\n"
	"  --hide kernel|native|BINARY\n"
	"                        drop these frames, and charge their weight to the caller\n"
	"A PATTERN is a whole name or number, and may hold * and ?. Repeat an option to\n"
	"take either. To leave those samples out instead, write --exclude-function,\n"
	"--exclude-leaf, --exclude-binary, --exclude-file, --exclude-line,\n"
	"--exclude-address, --exclude-process, --exclude-thread, --exclude-cpu,\n"
	"--exclude-call, --exclude-caller, --exclude-waker, --exclude-path,\n"
	"--exclude-program, --exclude-unit or --exclude-container.\n";

void selection_options_deinit(struct selection_options *options)
{
	vector_deinit(&options->filters);
	vector_deinit(&options->hidden);
}

bool selection_options_given(const struct selection_options *options)
{
	return options->event || period_is_given(&options->period) || options->min_duration_ns ||
	       options->filters.count || options->hidden.count;
}

static int parse_time(struct selection_options *options, int option, const char *text)
{
	const struct moment *from = &options->period.from, *to = &options->period.to;
	AUTO_BUFFER struct buffer why = { 0 };

	if (moment_parse(text, &why,
			 option == OPTION_FROM ? &options->period.from : &options->period.to)) {
		log_message("%s takes a time, and %s", option == OPTION_FROM ? "--from" : "--to",
			    buffer_string(&why));
		return -EINVAL;
	}
	if (to->kind == MOMENT_OFFSET && !moment_needs_clock(from) && to->ns <= from->ns) {
		log_message("the range from %s to %s is empty; --to must be later than --from",
			    format_duration(from->ns).text, format_duration(to->ns).text);
		return -EINVAL;
	}
	return 1;
}

static int parse_min_duration(struct selection_options *options, const char *text)
{
	if (!parse_duration(text, &options->min_duration_ns) && options->min_duration_ns)
		return 1;
	log_message("--min-duration takes a time above zero such as 10ms, not '%s'", text);
	return -EINVAL;
}

int selection_options_parse(struct selection_options *options, int option, const char *argument)
{
	if (option == OPTION_EVENT) {
		options->event = argument;
		return 1;
	}
	if (option == OPTION_FROM || option == OPTION_TO)
		return parse_time(options, option, argument);
	if (option == OPTION_MIN_DURATION)
		return parse_min_duration(options, argument);
	if (option == OPTION_HIDE)
		return vector_push(&options->hidden, argument)
			       ? log_errno(-ENOMEM, "too many patterns")
			       : 1;
	if (option < OPTION_FILTER)
		return 0;

	struct filter filter = {
		.dimension = option & (OPTION_FILTER_EXCLUDE - 1),
		.pattern = argument,
		.exclude = option & OPTION_FILTER_EXCLUDE,
		.anywhere = option & OPTION_FILTER_ANYWHERE,
	};

	return vector_push(&options->filters, filter) ? log_errno(-ENOMEM, "too many patterns") : 1;
}

int parse_percent_option(const char *name, const char *text, double most, double *ret)
{
	char *end;
	double percent = strtod(text, &end);
	const char *unit = end + strspn(end, " ");

	if (end == text || (*unit && strcmp(unit, "%") != 0) || !isfinite(percent) || percent < 0 ||
	    percent > most) {
		log_message("%s takes %s, not '%s'", name,
			    isfinite(most) ? "a share from 0% to 100%" : "a percentage such as 5%",
			    text);
		return -EINVAL;
	}
	*ret = percent / 100;
	return 0;
}

/* The lowest id among the events with selected samples, or the given one if it has; else 0. */
static int find_selected_event(const struct profile *profile, const struct selection *selection,
			       uint32_t *ret)
{
	AUTO(selector_destroy_guard) struct selector *selector = NULL;
	const struct selection with_freed = selection_with_freed(selection);
	uint32_t best = selection_event(selection, profile);
	struct amount amount;

	*ret = 0;
	if (selector_create(profile, &with_freed, &selector))
		return log_errno(-ENOMEM, "cannot select samples");
	for (size_t i = 0; i < profile->samples.count && *ret != best; i++) {
		const struct profile_sample *sample = &profile->samples.items[i];
		bool better =
			selection->event ? sample->event == best : !*ret || sample->event < *ret;

		if (better && selector_take(selector, sample, &amount))
			*ret = sample->event;
	}
	return 0;
}

/* Names that hold the pattern's text, and failing those the heaviest. */
struct suggestions {
	struct interner similar;
	struct interner heaviest;
};

static void suggestions_deinit(struct suggestions *suggestions)
{
	interner_deinit(&suggestions->similar);
	interner_deinit(&suggestions->heaviest);
}

static void suggest_from(struct suggestions *suggestions, const struct profile *profile,
			 uint32_t event, const struct filter *filter)
{
	AUTO(table_destroy_guard) struct table *table = NULL;
	AUTO_BUFFER struct buffer label = { 0 };
	struct query query = { .selection.event = event,
			       .by = { filter->dimension },
			       .by_count = 1 };
	const char *start = filter->pattern + strspn(filter->pattern, "*?");
	AUTO_FREE char *wanted = strndup(start, strcspn(start, "*?"));
	uint32_t id;

	if (!wanted || query_run(profile, &query, &table))
		return;
	for (const struct row *row = row_next(table->root); row; row = row_next(row)) {
		if (!filter->anywhere && !row->cost->self.weight)
			continue;
		label.size = 0;
		group_put_label(&label, profile, &row->group);

		struct interner *list = strcasestr(buffer_string(&label), wanted)
						? &suggestions->similar
						: &suggestions->heaviest;

		if (interner_count(list) <= MAX_SUGGESTIONS)
			interner_add(list, label.data, label.size, &id);
	}
}

static void explain_no_match(const struct profile *profile, const struct filter *filter)
{
	AUTO(suggestions_deinit) struct suggestions suggestions = { 0 };
	AUTO_BUFFER struct buffer text = { 0 };

	for (uint32_t event = 1; event < profile->events.count; event++)
		suggest_from(&suggestions, profile, event, filter);

	bool similar = interner_count(&suggestions.similar);
	const struct interner *list = similar ? &suggestions.similar : &suggestions.heaviest;

	for (uint32_t id = 1; id <= interner_count(list); id++) {
		buffer_put_text(&text, id > 1 ? ", " : "");
		cell_put(&text, id > MAX_SUGGESTIONS ? "..." : interner_text(list, id),
			 SUGGESTION_COLUMNS);
	}
	log_message("no %s %smatches '%s'; %s%s", dimension_name(filter->dimension),
		    dimension_is_of_frames(filter->dimension) && !filter->anywhere
			    ? "in which a sample landed "
			    : "",
		    filter->pattern,
		    similar     ? "give a whole name, or use *. Similar: "
		    : text.size ? "the recording has: "
				: "the recording has no samples",
		    buffer_string(&text));
}

int filter_check(const struct profile *profile, const struct filter *filter)
{
	struct filter include = *filter;
	uint32_t event;

	include.exclude = false;

	int r = find_selected_event(
		profile, &(struct selection){ .filters = &include, .filter_count = 1 }, &event);

	if (r || event)
		return r;
	explain_no_match(profile, filter);
	return -ENOENT;
}

static int explain_unknown_event(const struct profile *profile, const char *name)
{
	AUTO_BUFFER struct buffer names = { 0 };

	for (uint32_t id = 1; id < profile->events.count; id++)
		buffer_printf(&names, "%s%s", id > 1 ? ", " : "",
			      profile_text(profile, profile->events.items[id].name));
	log_message("the recording has no event '%s'; it has: %s", name,
		    names.size ? buffer_string(&names) : "none");
	return -ENOENT;
}

int selection_options_need_causes(struct selection_options *options, const struct profile *profile,
				  enum dimension dimension)
{
	uint32_t named = options->event ? profile_find_event(profile, options->event) : 0;

	if (options->event && !named)
		return explain_unknown_event(profile, options->event);
	for (uint32_t id = 1; id < profile->events.count; id++) {
		const struct profile_event *event = &profile->events.items[id];
		bool fits = dimension == DIMENSION_CALL ? event->flags & PROFD_FLAG_LABEL
							: event_has_causes(event, dimension);

		if (fits && (!named || id == named)) {
			options->event = profile_text(profile, event->name);
			return 0;
		}
	}

	static const char *const recorders[DIMENSION_COUNT] = {
		[DIMENSION_CALL] = "--probe or --syscalls",
		[DIMENSION_WAKER] = "--off-cpu",
		[DIMENSION_PATH] = "--syscalls",
	};

	log_message("%s has no %ss; %s records them, as root or through the profd service",
		    options->event ?: "the recording", dimension_name(dimension),
		    recorders[dimension]);
	return -ENOENT;
}

int parse_cause_dimension(const char *text, enum dimension *ret)
{
	for (enum dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
		if (dimension_is_of_causes(dimension) && !strcmp(text, dimension_name(dimension))) {
			*ret = dimension;
			return 0;
		}
	}
	log_message("here --by takes waker or path, not '%s'", text);
	return -EINVAL;
}

/* The range of @selection has samples. */
static int explain_filtered_out(const struct profile *profile, const struct selection *selection)
{
	for (size_t i = 0; i < selection->filter_count; i++) {
		const struct filter *filter = &selection->filters[i];
		const struct selection alone = { selection->event, selection->from_ns,
						 selection->to_ns, .filters = filter,
						 .filter_count = 1 };
		uint32_t event;

		if (!filter->exclude)
			continue;

		int r = find_selected_event(profile, &alone, &event);

		if (r)
			return r;
		if (!event) {
			log_message("excluding the %s '%s' leaves no sample",
				    dimension_name(filter->dimension), filter->pattern);
			return -ENOENT;
		}
	}
	if (selection->min_duration_ns)
		log_message("no selected wait or call lasted %s or longer",
			    format_duration(selection->min_duration_ns).text);
	else
		log_message("no sample passes the whole selection; leave out one of the options");
	return -ENOENT;
}

static int explain_empty(const struct profile *profile, const struct selection *selection)
{
	struct selection range = { selection->event, selection->from_ns, selection->to_ns };
	uint64_t first_ns = UINT64_MAX, last_ns = 0;
	uint32_t event;
	int r = find_selected_event(profile, &range, &event);

	if (r)
		return r;
	if (event)
		return explain_filtered_out(profile, selection);
	vector_for_each(sample, &profile->samples) {
		if (!selection->event || sample->event == selection->event) {
			first_ns = MIN(first_ns, sample->time_ns);
			last_ns = MAX(last_ns, sample->time_ns);
		}
	}
	log_message("there are no samples from %s to %s; they lie between %s and %s",
		    format_duration(range.from_ns).text,
		    range.to_ns ? format_duration(range.to_ns).text : "the end",
		    format_duration(first_ns).text, format_duration(last_ns).text);
	return -ENOENT;
}

static bool hides(const char *pattern, const struct profile *profile,
		  const struct profile_binary *binary)
{
	if (!strcmp(pattern, HIDE_KERNEL))
		return binary->kind == PROFD_MAPPING_KERNEL;
	if (!strcmp(pattern, HIDE_NATIVE))
		return binary->kind != PROFD_MAPPING_JIT &&
		       binary->kind != PROFD_MAPPING_INTERPRETER;
	return binary_matches(profile, binary, pattern);
}

static int hide_frames(const struct selection_options *options, struct profile *profile)
{
	AUTO_FREE bool *hidden = calloc(profile->binaries.count, sizeof(*hidden));

	if (!hidden)
		return -ENOMEM;
	vector_for_each(pattern, &options->hidden) {
		bool found = false;

		for (size_t id = 1; id < profile->binaries.count; id++)
			if (hides(*pattern, profile, &profile->binaries.items[id]))
				found = hidden[id] = true;
		if (!found)
			log_message("--hide %s matches nothing; 'profctl report --by binary --sort "
				    "total' lists the binaries",
				    *pattern);
	}
	return profile_hide_binaries(profile, hidden);
}

static int resolve_period(const struct period *period, const struct profile *profile,
			  struct selection *selection)
{
	bool needs_clock = moment_needs_clock(&period->from) || moment_needs_clock(&period->to);
	uint64_t start_ns = needs_clock ? profile->summary.features.start_realtime_ns : 0;
	uint64_t end_ns = start_ns + profile->summary.end_ns;
	const struct period_context context = { .now_ns = clock_read_ns(CLOCK_REALTIME),
						.start_ns = start_ns,
						.latest_ns =
							MAX(end_ns, start_ns + HALF_A_DAY_NS) };
	AUTO_BUFFER struct buffer why = { 0 };
	struct wall_range range;

	if (needs_clock && !start_ns) {
		log_message(
			"the recording does not say when it was made; give offsets such as 1.5s");
		return -EINVAL;
	}
	if (period_resolve(period, &context, &why, &range)) {
		log_message("%s", buffer_string(&why));
		return -EINVAL;
	}
	if (needs_clock && (range.from_ns > end_ns || (range.to_ns && range.to_ns <= start_ns))) {
		log_message("the recording covers only the time from %s to %s",
			    format_moment(start_ns).text, format_moment_and_zone(end_ns).text);
		return -ENOENT;
	}
	selection->from_ns = range.from_ns - MIN(range.from_ns, start_ns);
	selection->to_ns = range.to_ns - MIN(range.to_ns, start_ns);
	return 0;
}

int selection_options_resolve(const struct selection_options *options, struct profile *profile,
			      struct selection *ret)
{
	struct selection selection = {
		.event = options->event ? profile_find_event(profile, options->event) : 0,
		.filters = options->filters.items,
		.filter_count = options->filters.count,
		.min_duration_ns = options->min_duration_ns,
		.hidden = options->hidden.items,
		.hidden_count = options->hidden.count,
	};
	uint32_t event;

	if (options->event && !selection.event)
		return explain_unknown_event(profile, options->event);
	if (!profile->summary.is_history && resolve_period(&options->period, profile, &selection))
		return -EINVAL;
	if (options->hidden.count && hide_frames(options, profile))
		return log_errno(-ENOMEM, "cannot hide frames");
	vector_for_each(filter, &options->filters) {
		int r = filter_check(profile, filter);

		/* With nothing to exclude, the user still gets what was asked for. */
		if (r && !(filter->exclude && r == -ENOENT))
			return r;
	}

	int r = find_selected_event(profile, &selection, &event);

	if (r)
		return r;

	/* An event that never happened is an answer, not a bad selection. */
	if (!event && profile->events.items[selection_event(&selection, profile)].sampled.count)
		return explain_empty(profile, &selection);
	selection.event = event ?: selection_event(&selection, profile);
	*ret = selection;
	return 0;
}
