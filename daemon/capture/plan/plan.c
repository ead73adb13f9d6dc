#include "daemon/capture/plan/plan.h"

#include <inttypes.h>

#include "daemon/host/tracefs.h"

#define MAX_CLOCK_HZ 100000

_Static_assert(MAX_MEASURES + MAX_SOURCES <= WORKER_MAX_ATTRIBUTES, "with their companions");

struct measure *plan_find(struct plan *plan, const struct event_source *source)
{
	plan_for_each(measure, plan)
		if (measure->source == source)
			return measure;
	return NULL;
}

uint64_t plan_most_frequency_hz(const struct host *host)
{
	return MIN(host->max_rate_hz, MAX_CLOCK_HZ);
}

int plan_check_frequency(const struct host *host, uint64_t frequency_hz, struct failure *failure)
{
	if (!frequency_hz || frequency_hz > MAX_CLOCK_HZ)
		return failure_set(failure, PROFD_ERROR_BAD_RATE,
				   "a rate of %" PRIu64 " Hz is out of range; give 1 to %" PRIu64,
				   frequency_hz, plan_most_frequency_hz(host));
	if (frequency_hz > host->max_rate_hz)
		return failure_set(failure, PROFD_ERROR_BAD_RATE,
				   "a rate of %" PRIu64 " Hz is above the kernel's limit; give at "
				   "most %" PRIu64 ", or raise kernel.perf_event_max_sample_rate",
				   frequency_hz, host->max_rate_hz);
	return 0;
}

void measure_set_code(struct measure *measure, const struct host *host, struct event_code code)
{
	measure->attribute.perf_type = code.type;
	measure->attribute.perf_config = code.config;
	measure->variants.items[0] = (struct event_variant){ .code = code, .cpus = host->cpus };
	measure->variants.count = 1;
}

void measure_set_default_rate(struct measure *measure, const struct host *host,
			      uint64_t frequency_hz)
{
	measure->attribute.frequency_hz = MIN(frequency_hz, host->max_rate_hz);
	if (frequency_hz > host->max_rate_hz)
		snprintf(measure->notice, sizeof(measure->notice),
			 "is sampled at %" PRIu64 " Hz instead of %" PRIu64
			 ", since the kernel allows no more; "
			 "raise kernel.perf_event_max_sample_rate",
			 host->max_rate_hz, frequency_hz);
}

int planner_tracefs(struct planner *planner)
{
	if (!planner->tried_tracefs)
		planner->tracefs_fd = tracefs_open(planner->host, planner->spec->rights.kernel,
						   &planner->tracefs_failure);
	planner->tried_tracefs = true;
	return planner->tracefs_fd;
}

int planner_add_probe(struct planner *planner, const struct measure *measure,
		      struct probe_pattern pattern, const char *text)
{
	struct plan *plan = planner->plan;

	if (!planner->spec->target_count)
		return failure_set(planner->failure, PROFD_ERROR_INVALID_PARAMS,
				   "probes go into chosen processes, never the whole system; use "
				   "attach or run");
	if (plan->probe_count == PROBE_MAX_PATTERNS || strlen(text) >= PROBE_PATTERN_BYTES)
		return failure_set(
			planner->failure, PROFD_ERROR_LIMIT,
			"a session takes at most %d patterns to probe, of under %d bytes "
			"each; use wildcards",
			PROBE_MAX_PATTERNS, PROBE_PATTERN_BYTES);
	plan->probes[plan->probe_count++] =
		(struct planned_probe){ measure->source, pattern, text };
	return 0;
}

void plan_deinit(struct plan *plan)
{
	/* A measure that was refused lies past the last. */
	for (size_t i = 0; i < MAX_MEASURES; i++)
		buffer_deinit(&plan->measures[i].format);
}
