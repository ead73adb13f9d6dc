/*
 * Makes up the stream of a busy server, from a seed: for tests, and for benchmarks of any length.
 * Its stacks are walks through a call graph with recursion, inlining and code without names. It has
 * epochs, revised locations, renamed threads and reused pids.
 */
#pragma once

#include "proto/profd.h"

struct made_up {
	uint64_t seed;
	uint64_t samples;
	uint64_t samples_per_epoch; /* 0 for one epoch */
	bool all_events;            /* besides the clock: page faults, waits and system calls */
	bool churn;                 /* each epoch brings new code and new processes */
	int (*take)(void *context, const struct profd_event *event);
	void *context;
};

/* Gives @take every event, from Features to End. The samples do not depend on the epochs. */
int made_up_run(const struct made_up *plan);
