/* The kernel's tracepoints, named "system:event", with their fields. */
#include <bpf/bpf.h>

#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/source.h"
#include "daemon/host/refusal.h"
#include "daemon/host/tracefs.h"

_Static_assert(SESSION_MAX_TRACEPOINTS == MAX_EVENTS, "every event may be a tracepoint");

static int resolve(struct planner *planner, const struct event_spec *event, struct measure *measure)
{
	struct tracepoint_layout layout = { 0 };

	if (!strchr(event->event, ':') || planner_tracefs(planner) < 0)
		return -ENOENT;

	int error = tracefs_read_format(planner_tracefs(planner), event->event, &measure->format);

	if (error == -ENOENT)
		return error;
	if (!error)
		error = tracefs_parse_format(buffer_string(&measure->format), &layout);
	if (error)
		return refuse_errno(planner->failure, error, "read a tracepoint's format");
	measure_set_code(measure, planner->host,
			 (struct event_code){ .type = PERF_TYPE_TRACEPOINT, .config = layout.id });
	if (planner->spec->count_only)
		return 0;
	if (event->frequency_hz)
		return failure_set(planner->failure, PROFD_ERROR_BAD_RATE,
				   "a tracepoint takes no freq; write '%s/period=N/'",
				   event->event);
	measure->attribute.period = MAX(event->period, 1);
	return 0;
}

static size_t describe(const struct perf_setup *setup, const struct measure *measure,
		       struct event_set_spec ret[MAX_SETS_PER_MEASURE])
{
	if (setup->bpf)
		return 0;
	ret[0] = perf_setup_tracepoint(setup, measure);
	return 1;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	struct tracepoint_layout *layout = &skeleton->rodata->tracepoints[measure->index];

	/* resolve() has seen that it parses. */
	if (measure->format.size)
		tracefs_parse_format((const char *)measure->format.data, layout);
	layout->attribute = measure->attribute.id;
	layout->period = measure->attribute.period;
	select_program(skeleton->progs.sample_tracepoint);
}

/* The program sees every hit on the machine, whichever task the event is opened on. */
static int attach_programs(struct bpf_programs *bpf, const struct measure *measure,
			   const struct host *host, struct failure *failure)
{
	const struct worker_attribute *attribute = &measure->attribute;
	struct perf_event_attr attr = {
		.type = PERF_TYPE_TRACEPOINT,
		.config = attribute->perf_config,
		.sample_period = 1,
		.disabled = true,
	};
	LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = measure->index);
	int program = bpf_program__fd(bpf_programs_skeleton(bpf)->progs.sample_tracepoint);
	AUTO_CLOSE int event = perf_open(&attr, getpid(), -1, -1);
	int link = event < 0 ? event : bpf_link_create(program, event, BPF_PERF_EVENT, &options);

	if (link == -EEXIST)
		return failure_set(failure, PROFD_ERROR_INVALID_PARAMS,
				   "tracepoint '%s' is given twice; leave one out",
				   attribute->name);
	if (link < 0)
		return refuse_event(failure, host, link, attribute->name, attr.type, 0);
	return bpf_programs_keep_link(bpf, link);
}

static uint64_t read_hits(const struct programs *skeleton, const struct measure *measure)
{
	return __atomic_load_n(&skeleton->bss->tracepoint_hits[measure->index], __ATOMIC_RELAXED);
}

const struct event_source tracepoint_source = {
	.activity = "sampling tracepoints",
	/*
	 * Its plain events are not lent: perf hands a thread some hits that others made, such as
	 * its wake-up, with their stack.
	 */
	.allows = ALLOW_WITHOUT_BPF | ALLOW_COUNT_ONLY,
	.attribute = { .kind = PROFD_ATTRIBUTE_TRACEPOINT, .unit = PROFD_UNIT_COUNT },
	.resolve = resolve,
	.describe = describe,
	.select_programs = select_programs,
	.attach_programs = attach_programs,
	.read_total = read_hits,
};
