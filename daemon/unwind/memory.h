/* Checked reads of captured memory and of a binary's code. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "common/cursor.h"
#include "daemon/unwind/snapshot.h"

static inline bool range_holds(const struct memory_range *range, uint64_t address, size_t size)
{
	return range->size >= size && address - range->address <= range->size - size;
}

/* NULL unless all @size bytes are there. */
static inline const uint8_t *range_at(const struct memory_range *range, uint64_t address,
				      size_t size)
{
	return range_holds(range, address, size) ? range->bytes + (address - range->address) : NULL;
}

/* From @address to the range's end. */
static inline struct cursor range_cursor(const struct memory_range *range, uint64_t address)
{
	const uint8_t *start = range_at(range, address, 1);

	return cursor_over(start, start ? range->size - (address - range->address) : 0);
}

static inline bool range_matches(const struct memory_range *range, uint64_t address,
				 const void *bytes, size_t size)
{
	const uint8_t *start = range_at(range, address, size);

	return start && memcmp(start, bytes, size) == 0;
}

static inline const struct memory_range *snapshot_find_range(const struct snapshot *snapshot,
							     uint64_t address, size_t size)
{
	for (size_t i = 0; i < snapshot->range_count; i++)
		if (range_holds(&snapshot->ranges[i], address, size))
			return &snapshot->ranges[i];
	return NULL;
}

static inline bool snapshot_read(const struct snapshot *snapshot, uint64_t address, uint64_t *ret)
{
	const struct memory_range *range = snapshot_find_range(snapshot, address, sizeof(*ret));

	if (range)
		memcpy(ret, range->bytes + (address - range->address), sizeof(*ret));
	return range;
}
