/* What the files behind jit_code.h share of one process. */
#pragma once

#include "daemon/runtimes/perf_map/code_watch.h"
#include "daemon/runtimes/perf_map/generators.h"
#include "daemon/runtimes/perf_map/jit_file.h"
#include "daemon/runtimes/runtime.h"

#define JIT_MAX_ANCESTORS 7

/* An address that was sampled, while one function held it. */
struct jit_address {
	uint64_t address;
	uint64_t serial; /* 0 while it has no name */
	uint64_t first_ns;
	uint64_t last_ns;
	uint32_t location;
	bool waiting; /* for a name, or for the next snapshot to confirm the one that it has */
};

/* All that a job uses. Nothing else may touch it while that job is unfinished. */
struct jit_reading {
	struct job job;
	struct target *target;
	struct jit_file_facts facts;
	VECTOR(uint64_t) to_watch;
	struct jit_file file;
	struct code_watch watch;
	bool changed;
	uint64_t time_ns;
};

struct inherited_range {
	uint64_t start;
	uint64_t end;
};

struct jit_code {
	struct runtime_host *host;
	const struct runtime_process *process; /* NULL once it has ended */
	LIST_ENTRY(jit_code) link;
	size_t references;
	const struct generator *generator; /* NULL until its code has been sampled */
	struct jit_file_facts facts;
	struct mapped_file *dump; /* a reference */

	struct jit_code *parent; /* a reference */
	unsigned ancestors;
	VECTOR(struct inherited_range) disinherited;

	struct jit_reading reading;
	bool is_reading;
	uint64_t read_at_ns; /* on the source's clock, as are all times here; 0 before the first */
	uint64_t ended_ns;
	/* As the latest reading left them. */
	bool has_file;
	bool has_dump;
	bool has_left_over_map;
	uint32_t own_pid;
	bool snapshot_is_older; /* than our first look, so its code may have moved unseen */
	bool reported_unreadable;
	uint64_t writing_since_ns;

	uint64_t epoch;
	VECTOR(struct jit_address) addresses;
	struct map by_address; /* to the index of the latest, plus 1 */
	size_t watched;        /* of the addresses, so many have been given to a job */
	size_t waiting;
	uint64_t stacks;
	uint64_t broken_stacks;
};

static inline bool is_jvm(const struct jit_code *jit)
{
	return jit->generator && jit->generator->is_jvm;
}

static inline bool uses_snapshots(const struct jit_code *jit)
{
	return is_jvm(jit) && !jit->dump && jit->host->target->is_live;
}
