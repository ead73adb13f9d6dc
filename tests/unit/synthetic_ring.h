/* A perf ring in plain memory, written as the kernel would. */
#pragma once

#include <stdlib.h>

#include "common/macros.h"
#include "daemon/worker/ring.h"

struct synthetic_ring {
	uint64_t head;
	uint64_t tail;
	uint64_t size;
	uint64_t words[];
};

/* The fields of WORKER_SAMPLE_TYPE. */
struct synthetic_sample {
	struct perf_event_header header;
	uint64_t id;
	uint64_t address;
	uint32_t pid;
	uint32_t tid;
	uint64_t time_ns;
	uint64_t cpu;
};

static inline struct synthetic_ring *synthetic_ring_create(uint64_t size, struct ring *ret)
{
	struct synthetic_ring *ring = calloc(1, sizeof(*ring) + size);

	if (!ring)
		abort();
	ring->size = size;
	*ret = (struct ring){ WORKER_RING_SAMPLES, (const uint8_t *)ring->words, size, &ring->head,
			      &ring->tail };
	return ring;
}

/* False if the ring is full. */
static inline bool synthetic_ring_write(struct synthetic_ring *ring, const void *record,
					size_t size)
{
	size_t offset = ring->head % ring->size, first = MIN(size, ring->size - offset);

	if (ring->head + size - ring->tail > ring->size)
		return false;
	memcpy((uint8_t *)ring->words + offset, record, first);
	memcpy(ring->words, (const uint8_t *)record + first, size - first);
	ring->head += size;
	return true;
}
