/* The entries of .eh_frame and .debug_frame: a function's, and the common part that it refers to.
 */
#pragma once

#include "common/cursor.h"

struct frame_section {
	struct cursor bytes;
	uint64_t address;
	unsigned word_size;
	bool is_eh_frame;
};

/* DWARF calls it a CIE. */
struct frame_common {
	const uint8_t *start; /* NULL until one has been read */
	uint64_t code_unit;
	int64_t data_unit;
	uint64_t return_column;
	uint8_t address_encoding;
	bool has_extra_data;
	bool is_signal_frame;
	struct cursor instructions;
};

/* DWARF calls it an FDE. */
struct frame_entry {
	struct frame_common common;
	uint64_t address;
	uint64_t size;
	struct cursor instructions;
};

/*
 * Consumes the next entry of @rest, which lies in @section. False unless it is a function's and can
 * be read. Zero @entry before the first call: a later one keeps a common part that is the same.
 */
bool frame_entry_read(const struct frame_section *section, struct cursor *rest,
		      struct frame_entry *entry);

/* Reads an address in one of the DW_EH_PE encodings from @cursor, which lies in @section. */
uint64_t frame_address_read(const struct frame_section *section, struct cursor *cursor,
			    uint8_t encoding);
