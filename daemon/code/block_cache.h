/*
 * Serves the pipeline thread's reads of one binary and its debug file without touching either.
 * A read of blocks that are not here is put off while a job fetches them, and the sample that
 * needed them is tried again. The readers keep what they need, so few blocks are kept for long.
 */
#pragma once

#include "common/map.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/target/jobs.h"

struct block;

/* Tells a cache's owner what a read that is put off means for the sample at hand. */
struct block_listener {
	void (*put_off)(struct block_listener *listener, bool worth_waiting);
};

struct block_cache {
	struct elf_reader reader;
	struct jobs *jobs;
	uint64_t device;
	struct block_listener *listener;
	struct map blocks; /* by descriptor and number */
	VECTOR(struct block *) wanted;
	uint64_t slow_ns; /* spent on fetches that took long */
	bool has_failed;  /* since the last trim, so some block is worth another try */

	/* The job writes the bytes and the error of these blocks, and nothing else. */
	struct job job;
	VECTOR(struct block *) fetching;
	uint64_t fetch_start_ns;
};

/* Call it on the pipeline's thread. */
void block_cache_init(struct block_cache *cache, struct jobs *jobs, uint64_t device,
		      struct block_listener *listener);

/* Only while it is not fetching. */
void block_cache_deinit(struct block_cache *cache);

/* While it is, it uses the files that were read. */
bool block_cache_is_fetching(const struct block_cache *cache);

/* Drops the blocks that have arrived, unless they fit in @room_bytes, which they then use up. */
void block_cache_trim(struct block_cache *cache, size_t *room_bytes);
