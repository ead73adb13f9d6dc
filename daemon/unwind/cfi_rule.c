#include "daemon/unwind/cfi_rule.h"

#include <dwarf.h>

#include "daemon/unwind/expression.h"

/* Adds to @rule the operations of a place that is an expression, or a sum with the CFA. */
static bool convert_expression(const struct frame_row *row, struct frame_place place,
			       bool begins_with_cfa, struct frame_rule *rule,
			       struct rule_value *ret)
{
	struct operation *operations = rule->operations + rule->operation_count;
	size_t room = RULE_MAX_OPERATIONS - rule->operation_count, count = 0;

	if (room < 2)
		return false;
	if (begins_with_cfa)
		operations[count++] = (struct operation){ DW_OP_call_frame_cfa };
	if (place.kind == FRAME_IS_OFFSET)
		operations[count++] =
			(struct operation){ DW_OP_plus_uconst, .operand = place.value };
	else if (!expression_decode(frame_expression(row, place), operations, room, &count))
		return false;
	*ret = (struct rule_value){ .how = place.kind == FRAME_AT_EXPRESSION
						   ? RECOVER_FROM_POINTER
						   : RECOVER_FROM_EXPRESSION,
				    .source = rule->operation_count,
				    .operation_count = (uint8_t)count };
	rule->operation_count += count;
	return count;
}

static bool has_moved(struct frame_place place)
{
	return place.kind != FRAME_UNCHANGED && place.kind != FRAME_UNDEFINED;
}

static bool convert_place(const struct frame_row *row, struct frame_place place,
			  struct frame_rule *rule, struct rule_value *ret)
{
	if (place.kind == FRAME_AT_OFFSET) {
		*ret = value_in_slot(place.value);
		return true;
	}
	if (place.kind != FRAME_IN_REGISTER)
		return convert_expression(row, place, true, rule, ret);
	*ret = value_in_register((unsigned)place.value, 0);
	return (unsigned)place.value < SNAPSHOT_REGISTERS;
}

static bool convert_cfa(const struct frame_row *row, const struct abi *abi, struct frame_rule *rule)
{
	struct frame_place cfa = row->places.cfa;

	if (cfa.kind == FRAME_IS_EXPRESSION)
		return convert_expression(row, cfa, false, rule, &rule->cfa);
	rule->cfa = value_in_register((unsigned)cfa.value, row->places.cfa_offset);
	return cfa.kind == FRAME_IN_REGISTER && (unsigned)cfa.value < abi->register_count;
}

/* A register without a place keeps its value if the ABI says so. */
static void convert_registers(const struct frame_row *row, const struct abi *abi,
			      struct frame_rule *rule)
{
	for (unsigned number = 0; number < abi->register_count; number++) {
		struct frame_place place = row->places.columns[number];
		/* The walk makes the CFA the caller's stack pointer anyway. */
		bool is_implied = number == abi->stack_pointer && place.kind == FRAME_IS_OFFSET &&
				  !place.value;
		struct rule_value value;

		if (!has_moved(place) || number == row->return_column || is_implied)
			continue;
		if (convert_place(row, place, rule, &value))
			rule_save(rule, number, value);
		else
			rule->preserved &= ~REGISTER_BIT(number);
		if (number == abi->stack_pointer)
			rule->flags |= RULE_SCATTERS_REGISTERS;
	}
}

/*
 * On arm64, glibc's resolver of lazy bindings does not count the two words that the PLT pushed for
 * it, and so says that its return address lies above its frame.
 */
static void include_return_address(const struct abi *abi, struct frame_rule *rule)
{
	const int32_t pushed = 16;

	if (!rule_has_base(rule, ARM64_SP) || rule->return_address.how != RECOVER_FROM_SLOT ||
	    rule->return_address.offset != 8 || rule->flags & RULE_INTERRUPTS ||
	    rule->operation_count || rule->cfa.offset > RULE_MAX_FRAME_BYTES)
		return;

	/* It saves only the arguments of the call, which no caller needs. */
	rule_init_frame(rule, abi, ARM64_SP, rule->cfa.offset + pushed);
	if (rule->cfa.offset)
		rule->return_address = value_in_slot(-8);
}

bool cfi_find_rule(const struct frame_table *table, const struct abi *abi, uint64_t address,
		   struct frame_rule *ret)
{
	struct frame_row row;

	if (!frame_table_find_row(table, address, &row) || row.return_column >= FRAME_COLUMNS)
		return false;

	struct frame_place return_address = row.places.columns[row.return_column];

	if (return_address.kind == FRAME_UNDEFINED && row.return_column == abi->return_column) {
		rule_init(ret, RULE_ROOT);
		return true;
	}
	rule_init(ret, RULE_FRAME);
	ret->flags = row.is_signal_frame ? RULE_INTERRUPTS | RULE_TRAMPOLINE : 0;
	ret->preserved = abi->callee_saved;
	ret->return_address = value_in_register((unsigned)row.return_column, 0);
	if (has_moved(return_address) &&
	    !convert_place(&row, return_address, ret, &ret->return_address))
		return false;
	if (!convert_cfa(&row, abi, ret))
		return false;
	convert_registers(&row, abi, ret);
	include_return_address(abi, ret);
	return true;
}

bool cfi_has_one_rule(const struct frame_table *table, uint64_t start, uint64_t end)
{
	struct frame_row row;

	return frame_table_find_row(table, start, &row) && row.end >= end;
}
