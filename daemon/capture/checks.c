/* Answers the "check" request: what works here for the caller, and how to mend the rest. */
#include "daemon/capture/capture.h"
#include "daemon/capture/sources/source.h"
#include "daemon/host/refusal.h"
#include "daemon/host/tracefs.h"

/* @problem is NULL, or a cause and a remedy with a semicolon between them. */
static int add_check(json_t *checks, const char *name, const char *success, const char *problem)
{
	const char *detail = problem ?: success;
	const char *split = problem ? strstr(problem, "; ") : NULL;
	json_t *check = json_pack("{s:s, s:b, s:s%, s:s}", "name", name, "ok", !problem, "detail",
				  detail, split ? (size_t)(split - detail) : strlen(detail),
				  "remedy", split ? split + 2 : "");

	return json_array_append_new(checks, check) ? -ENOMEM : 0;
}

/* Loads the programs of @count sources and drops them again: 0, or why they will not load. */
static int try_programs(const struct event_source *const *sources, size_t count, bool with_walkers,
			const struct capture_rights *rights)
{
	AUTO_FREE struct plan *plan = calloc(1, sizeof(*plan));
	/* The verifier skips what a session leaves unused, and one with targets uses the most. */
	const struct capture_spec spec = { .target_count = 1, .cgroup_fd = -1, .rights = *rights };
	struct bpf_programs *bpf = NULL;

	if (!plan)
		return -ENOMEM;
	for (size_t row = 0; row < count; row++) {
		/* Each of a session's counters has a program of its own. */
		size_t measures = sources[row] == &counter_source ? SESSION_MAX_COUNTERS : 1;

		for (size_t index = 0; index < measures; index++)
			plan->measures[plan->count++] =
				(struct measure){ .source = sources[row],
						  .index = index,
						  .attribute = { .id = 1, .period = 1 },
						  .companion.id = 2 };
	}

	/* With several rings, the programs are at their longest. */
	const struct bpf_ring_sizes rings = { .count = 2, .each_bytes = (size_t)getpagesize() };
	int error = bpf_programs_create(plan, &spec, rings, &bpf);

	if (!error && with_walkers)
		error = bpf_programs_try_walkers(bpf);
	bpf_programs_destroy(bpf);
	return error;
}

/* Whether any program will not load. A verifier may refuse one source and take the others. */
static bool find_refused_programs(const struct capture_rights *rights, struct obstacle *ret)
{
	int error = try_programs(event_sources, SOURCE_COUNT, true, rights);

	if (!error)
		return false;
	*ret = obstacle_of_load_error(error);
	if (try_programs(NULL, 0, false, rights))
		return true;

	const char *activity = "reading interpreters' frames";

	for (size_t row = 0; row < SOURCE_COUNT; row++)
		if (try_programs(&event_sources[row], 1, false, rights))
			activity = event_sources[row]->activity;
	snprintf(ret->cause, sizeof(ret->cause), "the programs for %s would not load (%s)",
		 activity, strerror(-error));
	ret->remedy = "run profd with PROFD_DEBUG_BPF=1 to see the verifier's reasons";
	return true;
}

static int check_bpf(const struct host *host, const struct capture_rights *rights, json_t *checks)
{
	struct obstacle obstacle = {
		.cause = "without privileges, deep stacks are cut short, brief threads are missed, "
			 "and system calls cannot be timed",
		.remedy = REMEDY_PRIVILEGES,
	};
	bool refused = host_rules_out_bpf(host, &obstacle) || !host->privileged ||
		       find_refused_programs(rights, &obstacle);
	char problem[512];

	snprintf(problem, sizeof(problem), "%s; %s", obstacle.cause, obstacle.remedy);
	return add_check(checks, "BPF", "stacks up to 1 MiB, brief threads, system calls and waits",
			 refused ? problem : NULL);
}

static int check_event(const struct host *host, json_t *checks, const char *name, const char *event,
		       const char *success)
{
	struct event_code code = { 0 };
	struct failure failure;

	event_names_find_generic(event, &code);

	bool refused = refuse_unless_counted(host, code.type, code.config, event, &failure);

	return add_check(checks, name, success, refused ? failure.message : NULL);
}

static int check_kernel_frames(const struct host *host, const struct capture_rights *rights,
			       json_t *checks)
{
	bool shown = rights->kernel && host_samples_kernel(host);

	return add_check(checks, "kernel frames", "shown",
			 shown ? NULL : "hidden from you; " REMEDY_KERNEL_RIGHT);
}

static int check_tracepoints(const struct host *host, const struct capture_rights *rights,
			     json_t *checks)
{
	struct failure failure;
	AUTO_CLOSE int tracefs = tracefs_open(host, rights->kernel, &failure);

	return add_check(checks, "tracepoints", "available", tracefs < 0 ? failure.message : NULL);
}

int capture_check(const struct capture_rights *rights, json_t *checks)
{
	struct host host;
	int error = host_inspect(&host);

	if (!error)
		error = check_event(&host, checks, "perf events", "cpu-clock", "the clock works");
	if (!error)
		error = check_bpf(&host, rights, checks);
	if (!error)
		error = check_kernel_frames(&host, rights, checks);
	if (!error)
		error = check_tracepoints(&host, rights, checks);
	return error ?: check_event(&host, checks, "hardware counters", "cycles", "available");
}
