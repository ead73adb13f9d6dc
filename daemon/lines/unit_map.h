/* Finds the unit that describes the code at an address. */
#pragma once

#include "daemon/lines/unit.h"
#include "daemon/symbols/ranges.h"

/* Zero-initialise it. It is filled in as addresses are looked up. */
struct unit_map {
	struct ranges code;       /* values index @offsets */
	VECTOR(uint64_t) offsets; /* of units */
	bool has_read_table;
	bool has_read_units;
};

void unit_map_deinit(struct unit_map *map);

/* NULL if no unit claims @address. @file must be the same each time. */
struct unit *unit_map_find(struct unit_map *map, struct debug_file *file, uint64_t address);

size_t unit_map_memory_bytes(const struct unit_map *map);
