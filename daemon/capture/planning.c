#include "daemon/capture/planning.h"

#include "daemon/capture/sources/source.h"

static int refuse_unknown(struct planner *planner, const char *name)
{
	char nearest[EVENT_TEXT_BYTES];
	int tracefs = planner_tracefs(planner);

	if (strchr(name, ':') && tracefs < 0)
		return failure_set(planner->failure, planner->tracefs_failure.code,
				   "'%s' looks like a tracepoint, but %s", name,
				   planner->tracefs_failure.message);
	if (event_names_suggest(tracefs, name, nearest, sizeof(nearest)))
		return failure_set(planner->failure, PROFD_ERROR_UNKNOWN_EVENT,
				   "there is no event '%s'; did you mean '%s'?", name, nearest);
	return failure_set(planner->failure, PROFD_ERROR_UNKNOWN_EVENT,
			   "there is no event '%s'; `profctl list` shows those on offer", name);
}

/* Prepares the plan's next measure, which belongs to the plan only after keep_measure(). */
static struct measure *begin_measure(struct plan *plan, const struct event_source *source)
{
	struct measure *next = &plan->measures[plan->count];

	buffer_deinit(&next->format);
	memset(next, 0, sizeof(*next));
	next->source = source;
	/* Their padding goes to the worker, and is zero in a constant. */
	memcpy(&next->attribute, &source->attribute, sizeof(next->attribute));
	memcpy(&next->companion, &source->companion, sizeof(next->companion));
	plan_for_each(measure, plan)
		next->index += measure->source == source;
	return next;
}

static void keep_measure(struct planner *planner, struct measure *measure)
{
	measure->attribute.id = ++planner->last_id;
	if (*measure->companion.name)
		measure->companion.id = ++planner->last_id;
	planner->plan->count++;
}

static int add_source(struct planner *planner, const struct event_source *source)
{
	struct measure *measure = begin_measure(planner->plan, source);

	keep_measure(planner, measure);
	return source->plan ? source->plan(planner, measure) : 0;
}

static const struct event_source *source_of_row(const struct capture_spec *spec, size_t row)
{
	/* Only a command that has yet to start can load the sampler. */
	if (event_sources[row] == &memory_source && !spec->on_exec)
		return &heap_probes_source;
	return event_sources[row];
}

static int add_sources(struct planner *planner)
{
	const struct capture_spec *spec = planner->spec;
	int error = 0;

	if (spec->frequency_hz && !spec->count_only)
		error = add_source(planner, &clock_source);
	for (size_t row = 0; !error && row < SOURCE_COUNT; row++)
		if (spec->sources & source_bit_of_parameter(source_parameters[row]))
			error = add_source(planner, source_of_row(spec, row));
	if (!error && json_array_size(spec->probes) + json_array_size(spec->usdt))
		error = add_source(planner, &probe_source);
	return error;
}

static bool name_is_taken(const struct plan *plan, const char *name)
{
	plan_for_each(measure, plan)
		if (!strcmp(measure->attribute.name, name) ||
		    !strcmp(measure->companion.name, name))
			return true;
	return false;
}

/* Applies what the user wrote around the event's name, which is alike for every source. */
static int keep_event(struct planner *planner, const struct event_spec *event,
		      struct measure *measure)
{
	struct worker_attribute *attribute = &measure->attribute;
	const char *name = name_is_taken(planner->plan, event->label) ? event->text : event->label;

	if (name_is_taken(planner->plan, name))
		return failure_set(planner->failure, PROFD_ERROR_INVALID_PARAMS,
				   "event '%s' is given twice; leave one out, or add a name= term",
				   event->text);
	snprintf(attribute->name, sizeof(attribute->name), "%s", name);
	if (event->user || event->kernel) {
		attribute->exclude_user = !event->user;
		attribute->exclude_kernel = !event->kernel;
	} else if (!event_is_kernel_only(attribute->perf_type, attribute->perf_config)) {
		attribute->exclude_user = planner->spec->kernel_only;
		attribute->exclude_kernel = planner->spec->user_only;
	}
	keep_measure(planner, measure);
	return 0;
}

static int add_event(struct planner *planner, const struct event_spec *event)
{
	const struct measure *clock = plan_find(planner->plan, &clock_source);

	if (clock && !strcmp(event->text, clock->attribute.name))
		return 0;
	for (size_t row = 0; row < SOURCE_COUNT; row++) {
		const struct event_source *source = event_sources[row];

		if (!source->resolve)
			continue;

		struct measure *measure = begin_measure(planner->plan, source);
		int error = source->resolve(planner, event, measure);

		if (error != -ENOENT)
			return error ?: keep_event(planner, event, measure);
	}
	return refuse_unknown(planner, event->event);
}

static int add_events(struct planner *planner)
{
	AUTO_FREE struct event_specs *events = calloc(1, sizeof(*events));
	int error = events ? 0 : -ENOMEM;

	for (size_t i = 0; !error && i < planner->spec->event_count; i++)
		error = event_specs_parse(events, planner->spec->events[i], planner->failure);
	for (size_t i = 0; !error && i < events->count; i++)
		error = add_event(planner, &events->items[i]);
	return error;
}

static int choose_cpus(struct planner *planner)
{
	cpu_set_t *cpus = &planner->plan->cpus;
	const char *list = planner->spec->cpus;

	*cpus = planner->host->cpus;
	if (list && cpu_list_parse(list, cpus))
		return failure_set(planner->failure, PROFD_ERROR_INVALID_PARAMS,
				   "'%.100s' is not a list of CPUs; write one like 0,2-3", list);
	cpu_for_each(cpu, cpus)
		if (!CPU_ISSET(cpu, &planner->host->cpus))
			return failure_set(
				planner->failure, PROFD_ERROR_NO_SUCH_TARGET,
				"there is no CPU %d; this machine has %d, counted from 0", cpu,
				CPU_COUNT(&planner->host->cpus));
	return 0;
}

int plan_request(struct plan *plan, const struct capture_spec *spec, const struct host *host,
		 struct failure *failure)
{
	struct planner planner = {
		.plan = plan, .spec = spec, .host = host, .failure = failure, .tracefs_fd = -1
	};

	memset(plan, 0, sizeof(*plan));

	int error = choose_cpus(&planner);

	if (!error)
		error = add_sources(&planner);
	if (!error)
		error = add_events(&planner);
	close_guard(&planner.tracefs_fd);
	if (!error && !plan->count && !spec->count_only)
		return failure_set(failure, PROFD_ERROR_INVALID_PARAMS,
				   "without the clock there is nothing to sample; add an event");
	return error;
}
