#include "daemon/symbols/frame_row.h"

#include <dwarf.h>

/* Three instructions hold their first operand in these bits. */
#define PACKED_OPERAND 0x3f
/* Older states are dropped, since some assembly remembers without ever restoring. */
#define MAX_REMEMBERED 8
/* Samples wait for this work. A row that lies further into its function is not found. */
#define MAX_STEPS 65536
/* Both only say that arm64 signs the return address, and every one is stripped anyway. */
#define CFA_SIGN_WITH_SP 0x2d
#define CFA_SIGN_WITH_PC 0x2c

struct frame_program {
	const struct frame_section *section;
	const struct frame_common *common;
	struct cursor code; /* fails at any fault */
	uint64_t address;
	struct frame_places *places;
	const struct frame_places *initial;
	size_t steps;
	size_t depth;
	size_t kept; /* of the states at the top */
	struct frame_places *remembered;
};

static int32_t narrow(struct frame_program *program, uint64_t value)
{
	if ((int32_t)value != (int64_t)value)
		cursor_fail(&program->code);
	return (int32_t)value;
}

static int32_t read_plain(struct frame_program *program)
{
	return narrow(program, cursor_varint(&program->code));
}

static int32_t read_scaled(struct frame_program *program, bool is_signed, int direction)
{
	uint64_t units = is_signed ? (uint64_t)cursor_signed_varint(&program->code)
				   : cursor_varint(&program->code);

	return narrow(program, units * (uint64_t)program->common->data_unit * (uint64_t)direction);
}

static int32_t read_expression(struct frame_program *program)
{
	int32_t offset = narrow(program, (uint64_t)(program->code.at - program->section->bytes.at));

	cursor_take(&program->code, cursor_varint(&program->code));
	return offset;
}

struct cursor frame_expression(const struct frame_row *row, struct frame_place place)
{
	struct cursor rest = row->section->bytes;

	cursor_take(&rest, (uint64_t)place.value);
	return cursor_slice(&rest, cursor_varint(&rest));
}

/* For the instructions whose first operand is @column. */
static struct frame_place read_place(struct frame_program *program, uint8_t opcode, uint64_t column)
{
	switch (opcode) {
	case DW_CFA_offset:
	case DW_CFA_offset_extended:
		return (struct frame_place){ FRAME_AT_OFFSET, read_scaled(program, false, 1) };
	case DW_CFA_offset_extended_sf:
		return (struct frame_place){ FRAME_AT_OFFSET, read_scaled(program, true, 1) };
	case DW_CFA_GNU_negative_offset_extended:
		return (struct frame_place){ FRAME_AT_OFFSET, read_scaled(program, false, -1) };
	case DW_CFA_val_offset:
		return (struct frame_place){ FRAME_IS_OFFSET, read_scaled(program, false, 1) };
	case DW_CFA_val_offset_sf:
		return (struct frame_place){ FRAME_IS_OFFSET, read_scaled(program, true, 1) };
	case DW_CFA_register:
		return (struct frame_place){ FRAME_IN_REGISTER, read_plain(program) };
	case DW_CFA_expression:
		return (struct frame_place){ FRAME_AT_EXPRESSION, read_expression(program) };
	case DW_CFA_val_expression:
		return (struct frame_place){ FRAME_IS_EXPRESSION, read_expression(program) };
	case DW_CFA_undefined:
		return (struct frame_place){ FRAME_UNDEFINED };
	case DW_CFA_restore:
	case DW_CFA_restore_extended:
		if (column < FRAME_COLUMNS)
			return program->initial->columns[column];
		break;
	case DW_CFA_same_value:
		break;
	default:
		cursor_fail(&program->code);
	}
	return (struct frame_place){ FRAME_UNCHANGED };
}

static void set_column(struct frame_program *program, uint8_t opcode, uint64_t column)
{
	struct frame_place place = read_place(program, opcode, column);

	if (column < FRAME_COLUMNS)
		program->places->columns[column] = place;
}

/*
 * DWARF forbids a new register or offset while the CFA is an expression. Hand-written assembly does
 * so all the same, and the C++ runtimes then go back to the last offset.
 */
static void set_cfa(struct frame_program *program, uint8_t opcode)
{
	struct frame_places *places = program->places;

	if (opcode == DW_CFA_def_cfa_expression)
		places->cfa = (struct frame_place){ FRAME_IS_EXPRESSION, read_expression(program) };
	if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_sf ||
	    opcode == DW_CFA_def_cfa_register)
		places->cfa = (struct frame_place){ FRAME_IN_REGISTER, read_plain(program) };
	if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_offset)
		places->cfa_offset = read_plain(program);
	if (opcode == DW_CFA_def_cfa_sf || opcode == DW_CFA_def_cfa_offset_sf)
		places->cfa_offset = read_scaled(program, true, 1);
}

static void advance(struct frame_program *program, uint64_t units)
{
	program->address += units * program->common->code_unit;
}

static void restore_state(struct frame_program *program)
{
	if (!program->kept) {
		cursor_fail(&program->code);
		return;
	}
	program->kept--;
	*program->places = program->remembered[--program->depth % MAX_REMEMBERED];
}

static void step(struct frame_program *program)
{
	struct cursor *code = &program->code;
	uint8_t byte = cursor_u8(code), opcode = byte & ~PACKED_OPERAND ?: byte;

	switch (opcode) {
	case DW_CFA_advance_loc:
		advance(program, byte & PACKED_OPERAND);
		break;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		advance(program, cursor_number(code, 1U << (opcode - DW_CFA_advance_loc1)));
		break;
	case DW_CFA_set_loc:
		program->address = frame_address_read(program->section, code,
						      program->common->address_encoding);
		break;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
	case DW_CFA_def_cfa_expression:
		set_cfa(program, opcode);
		break;
	case DW_CFA_remember_state:
		program->remembered[program->depth++ % MAX_REMEMBERED] = *program->places;
		program->kept += program->kept < MAX_REMEMBERED;
		break;
	case DW_CFA_restore_state:
		restore_state(program);
		break;
	case DW_CFA_GNU_args_size:
		cursor_varint(code);
		break;
	case DW_CFA_nop:
	case CFA_SIGN_WITH_SP:
	case CFA_SIGN_WITH_PC:
		break;
	case DW_CFA_offset:
	case DW_CFA_restore:
		set_column(program, opcode, byte & PACKED_OPERAND);
		break;
	default:
		set_column(program, opcode, cursor_varint(code));
	}
}

static bool run_past(struct frame_program *program, struct cursor code, uint64_t address)
{
	program->code = code;
	while (program->address <= address && cursor_left(&program->code)) {
		if (++program->steps > MAX_STEPS)
			return false;
		step(program);
	}
	return !program->code.failed;
}

bool frame_row_find(const struct frame_section *section, const struct frame_entry *entry,
		    uint64_t address, struct frame_row *ret)
{
	struct frame_places initial = { .cfa.kind = FRAME_UNDEFINED }, remembered[MAX_REMEMBERED];
	struct frame_program program = { .section = section,
					 .common = &entry->common,
					 .address = entry->address,
					 .places = &initial,
					 .initial = &initial,
					 .remembered = remembered };

	if (!run_past(&program, entry->common.instructions, address))
		return false;
	ret->places = initial;
	program.places = &ret->places;
	if (!run_past(&program, entry->instructions, address))
		return false;
	ret->section = section;
	ret->end = program.address > address ? program.address : entry->address + entry->size;
	ret->return_column = entry->common.return_column;
	ret->is_signal_frame = entry->common.is_signal_frame;
	return true;
}
