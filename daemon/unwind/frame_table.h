/*
 * One section of call-frame information: libdw's handle on it, and the extent of each function in
 * it, which libdw does not tell. Zero-initialise it; an empty table covers nothing.
 */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

#include "common/vector.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/symbols/function.h"

struct code_extent {
	uint64_t address;
	uint64_t size;
};

struct frame_table {
	Dwarf_CFI *cfi;
	VECTOR(struct code_extent) extents; /* sorted */

	/* For .debug_frame: a file in memory that holds only that section. */
	void *image;
	Elf *elf;
	Dwarf *dwarf;
};

/* A missing or damaged section is no error. The first borrows @file until the table's end. */
int frame_table_load_eh_frame(struct frame_table *table, const struct elf_file *file);
int frame_table_load_debug_frame(struct frame_table *table, const struct elf_file *file);
void frame_table_deinit(struct frame_table *table);

bool frame_table_find_function(const struct frame_table *table, uint64_t address,
			       struct function *ret);
