/* What a session will measure: its request, with each event resolved and numbered. */
#pragma once

#include "common/buffer.h"
#include "daemon/capture/plan/spec.h"
#include "daemon/host/core_pmus.h"
#include "daemon/host/event_spec.h"

#define MAX_SOURCES 16
/* The named events, and at most one more from each source. */
#define MAX_MEASURES (MAX_EVENTS + MAX_SOURCES)

/* One thing that the request asks for. */
struct measure {
	const struct event_source *source;
	size_t index; /* among the measures of its source */
	struct worker_attribute attribute;
	struct worker_attribute companion; /* a second event that comes with it, if its id is set */
	struct event_variants variants;    /* none unless it stands for a perf event */
	unsigned precision;                /* as perf's precise_ip */
	uint64_t longer_period;            /* which its default one may give way to, or 0 */
	bool without_wakers;
	char notice[256];     /* completes a sentence that begins with its name; or "" */
	struct buffer format; /* describes its samples' fields, if any; a NUL follows it */
};

/* Functions or markers to probe, and the source whose program runs there. */
struct planned_probe {
	const struct event_source *source;
	struct probe_pattern pattern;
	const char *text; /* borrowed until the capture has been created */
};

struct plan {
	size_t count;
	struct measure measures[MAX_MEASURES];
	size_t probe_count;
	struct planned_probe probes[PROBE_MAX_PATTERNS];
	cpu_set_t cpus; /* to sample */
};

/* What a source is given while the plan is made. */
struct planner {
	struct plan *plan;
	const struct capture_spec *spec;
	const struct host *host;
	struct failure *failure;
	uint32_t last_id;
	bool tried_tracefs;
	int tracefs_fd;
	struct failure tracefs_failure;
};

void plan_deinit(struct plan *plan);

/* The first measure of @source, or NULL. */
struct measure *plan_find(struct plan *plan, const struct event_source *source);

#define plan_for_each(measure, plan)                                      \
	for (__typeof__(&(plan)->measures[0]) measure = (plan)->measures; \
	     (measure) < (plan)->measures + (plan)->count; (measure)++)

uint64_t plan_most_frequency_hz(const struct host *host);
int plan_check_frequency(const struct host *host, uint64_t frequency_hz, struct failure *failure);

/* Gives @measure the default rate of @frequency_hz, or with a notice what the kernel allows. */
void measure_set_default_rate(struct measure *measure, const struct host *host,
			      uint64_t frequency_hz);

/* @text is as the user would write it after --probe or --usdt. */
int planner_add_probe(struct planner *planner, const struct measure *measure,
		      struct probe_pattern pattern, const char *text);

/* Borrows a descriptor of tracefs, which is opened on first use; or a negative errno. */
int planner_tracefs(struct planner *planner);

/* Makes @measure stand for the perf event @code, on every CPU. */
void measure_set_code(struct measure *measure, const struct host *host, struct event_code code);
