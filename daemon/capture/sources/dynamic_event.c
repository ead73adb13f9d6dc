/*
 * The events that `perf probe` defines. They look like tracepoints, but a BPF program on one is
 * given only registers, and none of its fields. So they are plain perf events even in a session
 * with BPF.
 */
#include "daemon/capture/plan/access.h"
#include "daemon/capture/sources/source.h"

static int resolve(struct planner *planner, const struct event_spec *event, struct measure *measure)
{
	int error = tracepoint_source.resolve(planner, event, measure);

	if (error)
		return error;
	/* Its first field is __probe_ip, or __probe_func for a return probe. */
	if (!strstr(buffer_string(&measure->format), " __probe_"))
		return -ENOENT;
	/* Plain events would go on sampling a child that stops being the caller's to read. */
	if (access_is_lent(planner->host, &planner->spec->rights) && !planner->spec->count_only)
		return failure_set(planner->failure, PROFD_ERROR_NOT_PERMITTED,
				   "'%s' was made by perf probe, and only root may sample such an "
				   "event; run as root, or use --probe",
				   event->event);
	return 0;
}

static size_t describe(const struct perf_setup *setup, const struct measure *measure,
		       struct event_set_spec ret[MAX_SETS_PER_MEASURE])
{
	ret[0] = perf_setup_tracepoint(setup, measure);
	return 1;
}

const struct event_source dynamic_event_source = {
	.activity = "sampling the events of perf probe",
	.allows = ALLOW_WITHOUT_BPF | ALLOW_COUNT_ONLY,
	.is_on_threads = true,
	.is_always_plain = true,
	.attribute = { .kind = PROFD_ATTRIBUTE_TRACEPOINT, .unit = PROFD_UNIT_COUNT },
	.resolve = resolve,
	.describe = describe,
};
