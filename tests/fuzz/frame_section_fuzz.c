/* A damaged .eh_frame or .debug_frame: each entry, and the rule of each of its rows. */
/* Sources: daemon/symbols/[a-z]*.c daemon/unwind/abi.c daemon/unwind/cfi_rule.c daemon/unwind/expression.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
#include <dwarf.h>

#include "daemon/unwind/cfi_rule.h"

#define MAX_ROWS 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The walk trusts a rule's expressions to lie within it. */
static void check_value(const struct frame_rule *rule, struct rule_value value)
{
	if (value.how == RECOVER_FROM_SLOT || value.how == RECOVER_FROM_REGISTER)
		return;
	if (value.source + value.operation_count > rule->operation_count)
		abort();
	for (size_t i = 0; i < value.operation_count; i++) {
		const struct operation *operation = &rule->operations[value.source + i];

		if ((operation->atom == DW_OP_skip || operation->atom == DW_OP_bra) &&
		    (uint32_t)operation->operand > value.operation_count)
			abort();
	}
}

static void check_rule(const struct frame_table *table, const struct abi *abi, uint64_t address)
{
	struct frame_rule rule;

	if (!cfi_find_rule(table, abi, address, &rule))
		return;
	if (rule.operation_count > RULE_MAX_OPERATIONS || rule.saved_count > abi->register_count)
		abort();
	check_value(&rule, rule.cfa);
	check_value(&rule, rule.return_address);
	for (size_t i = 0; i < rule.saved_count; i++)
		check_value(&rule, rule.saved[i]);
}

/* The bits of the first byte choose the kind of section, the machine and the size of a word. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor rest = cursor_over(data, size);
	uint8_t choices = cursor_u8(&rest);
	struct frame_extent extent;
	const struct frame_table table = {
		.section = { rest, .word_size = choices & 4 ? 4 : 8, .is_eh_frame = choices & 1 },
		.extents = { .items = &extent, .count = 1 },
	};
	struct frame_entry entry = { 0 };
	struct frame_row row;

	while (cursor_left(&rest)) {
		extent.entry_offset = (uint32_t)(rest.at - table.section.bytes.at);
		if (!frame_entry_read(&table.section, &rest, &entry))
			continue;
		row.end = extent.address = entry.address;
		extent.size = (uint32_t)entry.size;
		for (int i = 0; i < MAX_ROWS; i++) {
			check_rule(&table, abi_of(choices & 2 ? MACHINE_ARM64 : MACHINE_X86_64),
				   row.end);
			if (!frame_table_find_row(&table, row.end, &row))
				break;
		}
	}
	return 0;
}
