/*
 * Chooses the ring for a record, and counts the records that could not be written.
 *
 * Writing takes the ring's lock, so a session that expects many busy CPUs has several rings. Each
 * CPU has a home among them, and moves on to the next only while that is full. So one CPU that
 * bursts still has all the memory.
 *
 * A few records of very deep stacks fill the rings before the worker can run. The first such record
 * therefore asks the broker for a large spare ring, which is used only while the others are full.
 */
#pragma once

#include "daemon/bpf/core/alerts.h"

#define WAKEUP_INTERVAL_NS 1000000
#define FEWEST_RECORDS_HELD 32

/* A choice holds a ring's index in these bits, and above them how far that ring had been read. */
#define CHOICE_INDEX_MASK (2 * SESSION_MAX_RINGS - 1)
#define NO_RING (SESSION_SPARE_RING + 1)

struct ring_map {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} first_ring SEC(".maps");

/* The first ring is listed only if the session begins with several. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, SESSION_SPARE_RING + 1);
	__type(key, __u32);
	__array(values, struct ring_map);
} rings SEC(".maps");

struct ring_losses ring_losses[SESSION_MAX_RINGS] __attribute__((aligned(64)));

/* NULL if no ring had room. */
static __always_inline void *chosen_ring(__u32 choice)
{
	__u32 index = choice & CHOICE_INDEX_MASK;

	return settings.ring_count > 1 || index ? bpf_map_lookup_elem(&rings, &index) : &first_ring;
}

static __always_inline bool ring_has_room(void *ring, __u32 used_bytes, __u32 bytes)
{
	return used_bytes + BPF_RINGBUF_HDR_SZ + ((bytes + 7) & ~7) <
	       bpf_ringbuf_query(ring, BPF_RB_RING_SIZE);
}

static __always_inline __u32 make_choice(void *ring, __u32 index)
{
	return (bpf_ringbuf_query(ring, BPF_RB_CONS_POS) & ~CHOICE_INDEX_MASK) | index;
}

/*
 * It takes no lock, so neither do CPUs that find every ring full. This and the next two are global,
 * so that the verifier does not multiply their paths by those of a writer.
 */
__noinline int ring_choose(__u32 bytes)
{
	if (bytes > settings.ring_count * settings.ring_bytes / FEWEST_RECORDS_HELD &&
	    !state.wants_spare_ring) {
		state.wants_spare_ring = true;
		alert_broker();
	}
	if (settings.ring_count == 1 && !state.wants_spare_ring)
		return make_choice(&first_ring, 0);

	__u32 home = bpf_get_smp_processor_id();

	for (__u32 step = 0; step <= settings.ring_count; step++) {
		__u32 index = step < settings.ring_count ? (home + step) & (settings.ring_count - 1)
							 : SESSION_SPARE_RING;
		void *ring = chosen_ring(index);

		if (ring && ring_has_room(ring, bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA), bytes))
			return make_choice(ring, index);
	}
	return NO_RING;
}

/*
 * An NMI cannot wait for a ring's lock, and gives up if that is held. The kernel does not say so,
 * but no other cause is left if the record would fit without anything read since the choice.
 */
__noinline int ring_count_loss(__u32 choice, __u32 bytes)
{
	struct ring_losses *losses = &ring_losses[bpf_get_smp_processor_id() % SESSION_MAX_RINGS];
	__u32 read_to = choice & ~CHOICE_INDEX_MASK;
	void *ring = chosen_ring(choice);

	if (ring && ring_has_room(ring, bpf_ringbuf_query(ring, BPF_RB_PROD_POS) - read_to, bytes))
		__sync_fetch_and_add(&losses->busy, 1);
	else
		__sync_fetch_and_add(&losses->full, 1);
	return 0;
}

/* The worker drains on a timer, and a wake-up costs the target an interrupt. */
__noinline int ring_wakeup_flag(__u32 choice, __u64 time_ns)
{
	void *ring = chosen_ring(choice);

	if (!ring || time_ns < state.last_wakeup_ns + WAKEUP_INTERVAL_NS ||
	    bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) < settings.ring_bytes / 4)
		return BPF_RB_NO_WAKEUP;
	state.last_wakeup_ns = time_ns;
	return BPF_RB_FORCE_WAKEUP;
}

/* Gives false, and counts the loss, if @ret could not be reserved in the ring of @choice. */
static __always_inline bool ring_reserve(__u32 choice, __u32 bytes, struct bpf_dynptr *ret)
{
	void *ring = chosen_ring(choice);

	if (ring) {
		if (!bpf_ringbuf_reserve_dynptr(ring, bytes, 0, ret))
			return true;
		bpf_ringbuf_discard_dynptr(ret, BPF_RB_NO_WAKEUP);
	}
	ring_count_loss(choice, bytes);
	return false;
}

/* Copies a small record to a ring. */
static __always_inline void ring_put(void *record, __u32 bytes, __u64 time_ns)
{
	__u32 choice = ring_choose(bytes);
	__u32 flag = ring_wakeup_flag(choice, time_ns);
	void *ring = chosen_ring(choice);

	if (!ring || bpf_ringbuf_output(ring, record, bytes, flag))
		ring_count_loss(choice, bytes);
}
