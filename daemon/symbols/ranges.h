/* Lookup by address: in sorted arrays, and among ranges that may nest or overlap. */
#pragma once

#include <stdint.h>

#include "common/vector.h"

/* These two take vectors of structures whose first member is a uint64_t address. */

/* Stable, and linear in the count. Gives 0 or -ENOMEM. */
#define sort_by_address(vector) \
	sort_items_by_address((vector)->items, (vector)->count, vector_item_size(vector))

/* How many items lie at or below @address. */
#define count_up_to_address(vector, address) \
	count_items_up_to((vector)->items, (vector)->count, vector_item_size(vector), address)

int sort_items_by_address(void *items, size_t count, size_t item_size);
size_t count_items_up_to(const void *items, size_t count, size_t item_size, uint64_t address);

struct range {
	uint64_t start;
	uint64_t end;
	uint32_t value;
	uint32_t outer; /* 1 + the index of the nearest earlier range that ends later; or 0 */
};

/* Zero-initialise it, add ranges, seal it, and then search it. */
struct ranges {
	struct range *items;
	size_t count;
	size_t capacity;
};

void ranges_deinit(struct ranges *ranges);
int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end, uint32_t value);

/* Leaves it empty if memory runs out. */
int ranges_seal(struct ranges *ranges);

/*
 * Of the ranges that hold @address, the one that starts last, or was added last among equals. With
 * @previous, the next in that order. NULL if there is none.
 */
const struct range *ranges_find(const struct ranges *ranges, uint64_t address,
				const struct range *previous);

static inline size_t ranges_memory_bytes(const struct ranges *ranges)
{
	return ranges->count * sizeof(struct range);
}
