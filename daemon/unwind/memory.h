/* Checked reads of captured memory. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "daemon/unwind/snapshot.h"

static inline bool range_holds(const struct memory_range *range, uint64_t address, size_t size)
{
	return range->size >= size && address - range->address <= range->size - size;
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
