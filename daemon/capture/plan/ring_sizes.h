/* How fast a plan will make samples, and so how large its rings and copies of stacks should be. */
#pragma once

#include "daemon/capture/plan/plan.h"

#define MIN_SIDEBAND_RING_BYTES (32 * KIB)
#define MIN_SAMPLE_RING_BYTES (32 * KIB)

/* The sum of the frequencies of the clock and the counters. */
uint64_t total_rate_hz(const struct plan *plan);

/* All are powers of two. */
struct bpf_ring_sizes {
	size_t count;
	size_t each_bytes;
	size_t spare_bytes; /* of the ring that very deep stacks may ask for, or 0 */
};

struct bpf_ring_sizes wanted_bpf_rings(const struct plan *plan, const struct host *host,
				       size_t busy_cpus, size_t max_locked_bytes);

/* Perf rings, each of which is one CPU's. They leave locked memory for the user's other sessions.
 */
size_t wanted_sample_ring_bytes(const struct plan *plan, const struct host *host);
size_t wanted_sideband_ring_bytes(const struct host *host);
size_t wanted_fork_ring_bytes(const struct host *host);

/* Perf writes this much for each sample, however little of the stack is in use. */
uint32_t stack_copy_bytes(const struct plan *plan, const struct host *host, size_t ring_bytes);

/* Whole stacks matter more than many samples, so default periods grow before the copy shrinks. */
void lengthen_default_periods(struct plan *plan, const struct host *host, size_t ring_bytes);

/* If the copy is less than usual, gives true, and writes the reason and the remedy to @text. */
bool explain_short_copy(const struct plan *plan, const struct host *host, size_t ring_bytes,
			char *text, size_t size);
