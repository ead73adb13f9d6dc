/*
 * Finds a process's perf map or jitdump file, and reads only what its present program wrote there.
 * The file may hang, so all of this belongs in a job.
 */
#pragma once

#include "daemon/runtimes/perf_map/jit_symbols.h"
#include "daemon/target/target.h"

/* What the pipeline knows as a reading starts. Times are on the source's clock. */
struct jit_file_facts {
	uint32_t pid;
	uint32_t root;
	uint64_t realtime_offset_ns;
	uint64_t began_ns;    /* the program's fork or exec; 0 if that was not seen */
	uint64_t exec_ns;     /* when the next program took over; UINT64_MAX if none has */
	bool has_predecessor; /* an earlier program of this process generated code too */
	bool empties_map;     /* its runtime is known to do so before it writes its first line */
	/* The map is written whole, on request. One written before @oldest_snapshot_ns is stale. */
	bool is_snapshot;
	uint64_t oldest_snapshot_ns;
	int dump_fd; /* borrowed; negative unless there is a jitdump file */
};

struct jit_file {
	struct jit_symbols *symbols; /* NULL until a file has been found */
	enum jit_format format;
	int map_fd;       /* negative unless a perf map is open */
	uint32_t own_pid; /* as the process's own namespace numbers it */

	bool was_left_over; /* so lines were passed over that may be the process's own */

	bool knows_process;
	uint32_t uid;
	uint64_t began_realtime_ns;
	struct jit_clock clock;
};

void jit_file_init(struct jit_file *file, uint32_t pid);
void jit_file_deinit(struct jit_file *file);

/* Returns whether names have changed. */
bool jit_file_read(struct jit_file *file, struct target *target,
		   const struct jit_file_facts *facts);
