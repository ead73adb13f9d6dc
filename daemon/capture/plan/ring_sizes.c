#include "daemon/capture/plan/ring_sizes.h"

#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/wire/bpf_maps.h"

/* A ring should outlast this long a wait for the worker. */
#define RING_HOLDS_MS 50
#define TYPICAL_RECORD_BYTES (8 * KIB)
/* Each must hold a record with several stacks of the greatest size. */
#define MIN_BPF_RING_BYTES (4 * MIB)
#define MAX_BPF_BYTES (SESSION_MAX_RINGS * MIN_BPF_RING_BYTES)
/* It holds 15 ms of the deepest stacks, from two CPUs at the default rate. */
#define SPARE_RING_BYTES (32 * MIB)
/* So few hardly ever meet at a lock, and a second ring would delay the start. */
#define CPUS_OF_ONE_RING 2
/* What to expect of one CPU from events that come as fast as the target makes them. */
#define BURST_HZ 35000
#define CYCLES_HZ UINT64_C(3000000000)
#define SOFTWARE_EVENTS_HZ 500000
#define ALLOCATIONS_HZ 1500
#define MIN_STACK_COPY_BYTES (8 * KIB)
#define MAX_STACK_COPY_BYTES (32 * KIB)
/* The copy shrinks only if a perf ring would otherwise hold less than these. */
#define SHORTEST_HOLD_MS 15
#define FEWEST_HELD 7
#define MAX_FORK_RING_BYTES (32 * KIB) /* for 512 tasks to begin and end */

/* 0 for an event that comes as fast as the target makes it. */
static uint64_t paced_rate_hz(const struct worker_attribute *attribute)
{
	if (attribute->period && event_is_timer(attribute->perf_type, attribute->perf_config))
		return howmany(NS_PER_S, MIN(attribute->period, NS_PER_S));
	return attribute->frequency_hz;
}

uint64_t total_rate_hz(const struct plan *plan)
{
	uint64_t rate_hz = 0;

	plan_for_each(measure, plan)
		rate_hz += paced_rate_hz(&measure->attribute);
	return rate_hz;
}

/* Of samples with stacks, on one busy CPU. */
static uint64_t expected_rate_hz(const struct plan *plan, const struct host *host)
{
	uint64_t unpaced_hz = 0;

	plan_for_each(measure, plan) {
		const struct worker_attribute *attribute = &measure->attribute;
		bool fast = event_is_hardware(attribute->perf_type);

		if (paced_rate_hz(attribute))
			continue;
		if (attribute->perf_type == PERF_TYPE_BREAKPOINT && !host->privileged)
			unpaced_hz += ALLOCATIONS_HZ;
		else if (attribute->period && attribute->unit != PROFD_UNIT_BYTES)
			unpaced_hz += (fast ? CYCLES_HZ : SOFTWARE_EVENTS_HZ) / attribute->period;
		else if (host->privileged)
			unpaced_hz += BURST_HZ;
	}
	return total_rate_hz(plan) + MIN(unpaced_hz, BURST_HZ);
}

static size_t power_of_two_between(uint64_t bytes, size_t least, size_t most)
{
	size_t size = least;

	while (size < bytes && size < most)
		size *= 2;
	return size;
}

struct bpf_ring_sizes wanted_bpf_rings(const struct plan *plan, const struct host *host,
				       size_t busy_cpus, size_t max_locked_bytes)
{
	size_t bytes = power_of_two_between(expected_rate_hz(plan, host) * busy_cpus *
						    TYPICAL_RECORD_BYTES * RING_HOLDS_MS / 1000,
					    MIN_BPF_RING_BYTES, MAX_BPF_BYTES);

	/* The sideband needs room too. */
	while (bytes > MIN_BPF_RING_BYTES && bytes > max_locked_bytes / 2)
		bytes /= 2;

	/* The memory follows the rate, so each ring's lock is taken about equally often. */
	size_t count = busy_cpus <= CPUS_OF_ONE_RING
			       ? 1
			       : power_of_two_between(busy_cpus, 1, bytes / MIN_BPF_RING_BYTES);

	/* The spare counts against the limit from the start, so it must not keep out a session. */
	bool has_spare = bytes < SPARE_RING_BYTES && max_locked_bytes / 16 >= SPARE_RING_BYTES;

	return (struct bpf_ring_sizes){ .count = count,
					.each_bytes = bytes / count,
					.spare_bytes = has_spare ? SPARE_RING_BYTES : 0 };
}

/*
 * What one session may lock on each CPU. Its own limit is no use to others. Of the user's it takes
 * two fifths, since the smallest rings of a third session then fit, however many CPUs there are.
 */
static uint64_t lock_share_bytes(const struct host *host)
{
	uint64_t own_bytes = MIN(host->process_lock_bytes, UINT64_MAX / 2);

	return (own_bytes + host->user_lock_bytes * 2 / 5) / CPU_COUNT(&host->cpus);
}

size_t wanted_sideband_ring_bytes(const struct host *host)
{
	size_t bytes = host->privileged && CPU_COUNT(&host->cpus) <= 8 ? 512 * KIB : 128 * KIB;

	/* Most of a small share goes to the samples. */
	while (bytes > MIN_SIDEBAND_RING_BYTES && bytes > lock_share_bytes(host) / 6)
		bytes /= 2;
	return bytes;
}

size_t wanted_fork_ring_bytes(const struct host *host)
{
	return MIN(wanted_sideband_ring_bytes(host) / 4, MAX_FORK_RING_BYTES);
}

size_t wanted_sample_ring_bytes(const struct plan *plan, const struct host *host)
{
	size_t most = MAX(64 * MIB / CPU_COUNT(&host->cpus), 2 * MIB);
	size_t bytes = power_of_two_between(expected_rate_hz(plan, host) * MAX_STACK_COPY_BYTES *
						    RING_HOLDS_MS * 2 / 1000,
					    MIB, most / 2);
	/* Each of the three rings has a page of its own for its head and tail. */
	size_t others = wanted_sideband_ring_bytes(host) + wanted_fork_ring_bytes(host) +
			3 * (size_t)getpagesize();

	while (bytes > MIN_SAMPLE_RING_BYTES && bytes + others > lock_share_bytes(host))
		bytes /= 2;
	return bytes;
}

uint32_t stack_copy_bytes(const struct plan *plan, const struct host *host, size_t ring_bytes)
{
	uint64_t held = MAX(expected_rate_hz(plan, host) * SHORTEST_HOLD_MS / 1000, FEWEST_HELD);
	size_t bytes = MAX_STACK_COPY_BYTES;

	while (bytes > MIN_STACK_COPY_BYTES && bytes * held > ring_bytes)
		bytes /= 2;
	return bytes;
}

void lengthen_default_periods(struct plan *plan, const struct host *host, size_t ring_bytes)
{
	if (stack_copy_bytes(plan, host, ring_bytes) == MAX_STACK_COPY_BYTES)
		return;
	plan_for_each(measure, plan)
		if (measure->longer_period)
			measure->attribute.period = measure->longer_period;
}

bool explain_short_copy(const struct plan *plan, const struct host *host, size_t ring_bytes,
			char *text, size_t size)
{
	size_t copy_bytes = stack_copy_bytes(plan, host, ring_bytes);
	bool has_wanted_ring = host->process_lock_bytes == UINT64_MAX &&
			       ring_bytes == wanted_sample_ring_bytes(plan, host);

	if (copy_bytes == MAX_STACK_COPY_BYTES)
		return false;
	snprintf(text, size,
		 "stacks deeper than %zu KiB will be cut, since at this rate no more fits in the "
		 "ring of %zu KiB that %s each of %d CPUs; use a lower rate or fewer events%s",
		 copy_bytes / KIB, ring_bytes / KIB,
		 has_wanted_ring ? "is kept for" : "the limit on locked memory leaves",
		 CPU_COUNT(&host->cpus),
		 host->privileged ? "" : ", a higher `ulimit -l`, or the profd service");
	return true;
}
