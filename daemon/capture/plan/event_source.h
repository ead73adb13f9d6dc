/* What a kind of event tells the rest of capture, which knows none of them by name. */
#pragma once

#include "daemon/capture/plan/plan.h"

struct bpf_program; /* of libbpf */
struct bpf_programs;
struct event_set_spec;
struct perf_setup;
struct programs;

/*
 * access.c checks these, and no source does. Each one lifts a restriction, so a source that states
 * none is given only to callers who may see the kernel, only through BPF, and only with samples.
 */
enum source_allowance {
	/* With kernel frames left out, it tells nothing of the kernel or of other processes. */
	ALLOW_WITHOUT_KERNEL_RIGHT = 1 << 0,
	/* It works with plain perf events, where the kernel judges what the caller may see. */
	ALLOW_WITHOUT_BPF = 1 << 1,
	/* Its plain perf events are also safe for a caller with fewer privileges than ours. */
	ALLOW_LENT_WITHOUT_BPF = 1 << 2,
	/* It has a total that a session can count, with no samples and no BPF. */
	ALLOW_COUNT_ONLY = 1 << 3,
};

#define MAX_SETS_PER_MEASURE 2

/* Any function may be NULL. Those that fail return a negative errno, or fill in a failure. */
struct event_source {
	const char *activity; /* for refusals, as in "timing system calls needs BPF" */
	unsigned allows;      /* of enum source_allowance */
	const char
		*without_probes; /* what to tell a caller who may not place its probes, or NULL */
	bool is_clock;        /* with BPF, it is made of many timers instead of what it describes */
	bool is_always_plain; /* perf takes its samples, even in a session with BPF */
	bool is_on_threads;   /* each thread has perf events for it, even in a session with BPF */
	bool times_switches;  /* so the session should add as little to them as it can */
	/* What each of its measures starts with. A companion has a name only if there is one. */
	struct worker_attribute attribute;
	struct worker_attribute companion;

	/* Completes the measure that a parameter of the request has asked for. */
	int (*plan)(struct planner *planner, struct measure *measure);
	/* Completes the measure of a named @event, or returns -ENOENT if it has no such name. */
	int (*resolve)(struct planner *planner, const struct event_spec *event,
		       struct measure *measure);

	/* Says which perf events to open, in up to MAX_SETS_PER_MEASURE sets. Returns how many. */
	size_t (*describe)(const struct perf_setup *setup, const struct measure *measure,
			   struct event_set_spec *ret);

	/* Before BPF is loaded: marks the programs to load, and fills in their settings. */
	void (*select_programs)(struct programs *skeleton, const struct measure *measure);
	int (*attach_programs)(struct bpf_programs *bpf, const struct measure *measure,
			       const struct host *host, struct failure *failure);
	/* The program for the probes that its plan() has added with planner_add_probe(). */
	const struct bpf_program *(*probe_program)(const struct programs *skeleton);
	/* Reports what was already so when sampling began or resumed. */
	int (*report_present)(const struct programs *skeleton);
	/* Reports what is still under way as sampling pauses or ends. */
	int (*report_unfinished)(const struct programs *skeleton);
	/* The total that its programs have counted. */
	uint64_t (*read_total)(const struct programs *skeleton, const struct measure *measure);
	/* How often its programs have run, if every hit of its perf events should run one. */
	uint64_t (*read_runs)(const struct programs *skeleton);
};
