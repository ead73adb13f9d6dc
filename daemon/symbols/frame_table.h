/*
 * One section of call-frame information, held in memory and indexed by address. Zero-initialise it;
 * an empty table covers nothing.
 *
 * libdw can read these too. But it builds a tree of entries as they are used, which cannot be
 * bounded and makes a new address about twice as dear, and it does not tell a function's extent.
 */
#pragma once

#include "daemon/symbols/frame_row.h"
#include "daemon/symbols/function.h"
#include "daemon/symbols/section.h"

struct frame_extent {
	uint64_t address;
	uint32_t size;
	uint32_t entry_offset;
};

struct frame_table {
	struct section storage;
	struct frame_section section;
	VECTOR(struct frame_extent) extents; /* sorted */
};

/* A missing or damaged section is no error. */
int frame_table_load_eh_frame(struct frame_table *table, const struct elf_file *file);
int frame_table_load_debug_frame(struct frame_table *table, const struct elf_file *file);
void frame_table_deinit(struct frame_table *table);

size_t frame_table_memory_bytes(const struct frame_table *table);

bool frame_table_find_function(const struct frame_table *table, uint64_t address,
			       struct function *ret);
bool frame_table_find_row(const struct frame_table *table, uint64_t address, struct frame_row *ret);
