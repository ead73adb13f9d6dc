/*
 * Runs the instructions of a function's call-frame entry, to learn where its caller's registers are
 * at one address. DWARF calls that a row, and the caller's stack pointer the CFA.
 */
#pragma once

#include "daemon/symbols/frame_entry.h"

/* The general registers of both machines, and the return address. Others are passed over. */
#define FRAME_COLUMNS 33

enum frame_place_kind {
	FRAME_UNCHANGED,
	FRAME_UNDEFINED,
	FRAME_AT_OFFSET, /* from the CFA */
	FRAME_IS_OFFSET,
	FRAME_IN_REGISTER,
	FRAME_AT_EXPRESSION,
	FRAME_IS_EXPRESSION,
};

struct frame_place {
	uint32_t kind;
	int32_t value; /* an offset, a register, or what frame_expression() needs */
};

struct frame_places {
	struct frame_place cfa; /* in a register, an expression, or undefined */
	int32_t cfa_offset;     /* from that register */
	struct frame_place columns[FRAME_COLUMNS];
};

struct frame_row {
	const struct frame_section *section;
	uint64_t end; /* the first address at which it may not hold */
	uint64_t return_column;
	bool is_signal_frame;
	struct frame_places places;
};

/* False if the instructions that lead to @address are damaged, or are too many. */
bool frame_row_find(const struct frame_section *section, const struct frame_entry *entry,
		    uint64_t address, struct frame_row *ret);

/* The bytes of the expression of @place, which is one of @row. */
struct cursor frame_expression(const struct frame_row *row, struct frame_place place);
