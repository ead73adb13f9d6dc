/* Compares our reading of call-frame information with libdw's, for all that this process maps. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <link.h>

#include "daemon/symbols/frame_table.h"
#include "tests/unit/unit.h"

/* What compilers seldom write. The first seven instructions have no directive of their own. */
__asm__(".text; seldom_written: .cfi_startproc; nop\n"
	".cfi_escape 0x05, 3, 2; nop\n"        /* offset_extended */
	".cfi_escape 0x2f, 4, 3; nop\n"        /* GNU_negative_offset_extended */
	".cfi_escape 0x15, 5, 0x7e; nop\n"     /* val_offset_sf */
	".cfi_escape 0x12, 6, 0x7c; nop\n"     /* def_cfa_sf */
	".cfi_escape 0x13, 0x78; nop\n"        /* def_cfa_offset_sf */
	".cfi_escape 0x16, 8, 1, 0x31; nop\n"  /* val_expression */
	".cfi_escape 0x06, 3, 0x2e, 16; nop\n" /* restore_extended, GNU_args_size */
	".cfi_remember_state; .cfi_def_cfa 7, 64; .cfi_register 9, 10; .cfi_offset 70, -8; nop\n"
	".cfi_remember_state; .cfi_val_offset 11, -16; .cfi_offset 12, 24; .skip 400\n"
	".cfi_restore_state; .cfi_undefined 16; .cfi_same_value 4; .skip 300000\n"
	".cfi_restore_state; nop; .cfi_restore 16; nop; .cfi_endproc");

/* Neither kind says where a value has gone, and libdw has defaults of its own for them. */
static struct frame_place plain(struct frame_place place)
{
	if (place.kind == FRAME_UNDEFINED || (place.kind == FRAME_IS_OFFSET && !place.value))
		return (struct frame_place){ FRAME_UNCHANGED };
	return place;
}

/* For an expression, the value is its first operation. */
static struct frame_place their_place(Dwarf_Frame *frame, int column)
{
	Dwarf_Op storage[3], *ops;
	size_t count;

	assert_int_equal(dwarf_frame_register(frame, column, storage, &ops, &count), 0);
	if (!count)
		return (struct frame_place){ FRAME_UNCHANGED };

	bool is_value = ops[count - 1].atom == DW_OP_stack_value;

	if (ops != storage)
		return (struct frame_place){ is_value ? FRAME_IS_EXPRESSION : FRAME_AT_EXPRESSION,
					     ops[1].atom };
	if (ops->atom == DW_OP_regx)
		return (struct frame_place){ FRAME_IN_REGISTER, (int32_t)ops->number };
	return (struct frame_place){ is_value ? FRAME_IS_OFFSET : FRAME_AT_OFFSET,
				     count - is_value == 2 ? (int32_t)ops[1].number : 0 };
}

static struct frame_place our_place(const struct frame_row *row, struct frame_place place)
{
	if (place.kind == FRAME_AT_EXPRESSION || place.kind == FRAME_IS_EXPRESSION)
		place.value = *frame_expression(row, place).at;
	return place;
}

static void compare_cfa(const struct frame_row *row, Dwarf_Frame *frame)
{
	struct frame_place ours = our_place(row, row->places.cfa);
	Dwarf_Op *ops;
	size_t count;

	assert_int_equal(dwarf_frame_cfa(frame, &ops, &count), 0);
	if (ours.kind == FRAME_IS_EXPRESSION) {
		assert_int_equal(ours.value, ops->atom);
		return;
	}
	assert_int_equal(ours.kind, FRAME_IN_REGISTER);
	assert_int_equal(ops->atom, DW_OP_bregx);
	assert_int_equal(ours.value, ops->number);
	assert_int_equal(row->places.cfa_offset, ops->number2);
}

/* Gives the address of the next row. */
static uint64_t compare_row(const struct frame_table *table, Dwarf_CFI *cfi, uint64_t address)
{
	AUTO_FREE Dwarf_Frame *frame = NULL;
	struct frame_row row;
	bool is_signal_frame;
	Dwarf_Addr end;

	assert_true(frame_table_find_row(table, address, &row));
	assert_int_equal(dwarf_cfi_addrframe(cfi, address, &frame), 0);
	assert_int_equal(dwarf_frame_info(frame, NULL, &end, &is_signal_frame), row.return_column);
	assert_int_equal(row.is_signal_frame, is_signal_frame);
	assert_int_equal(row.end, end);
	compare_cfa(&row, frame);
	for (int i = 0; i < FRAME_COLUMNS; i++) {
		struct frame_place ours = plain(our_place(&row, row.places.columns[i]));
		struct frame_place theirs = plain(their_place(frame, i));

		assert_int_equal(ours.kind, theirs.kind);
		assert_int_equal(ours.value, theirs.value);
	}
	return end;
}

/* The linker lists each function after the first 12 bytes of .eh_frame_hdr, by its distance. */
static void compare_functions(const struct frame_table *table, const struct dl_phdr_info *object)
{
	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		const int32_t *words = (const int32_t *)(object->dlpi_addr + segment->p_vaddr);
		struct function function;

		for (int32_t i = 0; segment->p_type == PT_GNU_EH_FRAME && i < words[2]; i++) {
			uint64_t start = segment->p_vaddr + (uint64_t)words[3 + 2 * i];

			assert_true(frame_table_find_function(table, start, &function));
			assert_int_equal(function.address, start);
		}
	}
}

static int compare_file(struct dl_phdr_info *object, size_t size, void *context)
{
	AUTO_CLOSE int fd =
		open(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", O_RDONLY);
	AUTO(frame_table_deinit) struct frame_table table = { 0 };
	struct elf_file *file;
	size_t *rows = context;

	/* The vDSO has no file. */
	if (fd < 0)
		return 0;
	assert_int_equal(elf_file_open(fd, &file), 0);
	assert_int_equal(frame_table_load_eh_frame(&table, file), 0);

	Dwarf_CFI *cfi = dwarf_getcfi_elf(file->elf);

	compare_functions(&table, object);
	vector_for_each(extent, &table.extents)
		for (uint64_t at = extent->address; at < extent->address + extent->size; ++*rows)
			at = compare_row(&table, cfi, at);
	dwarf_cfi_end(cfi);
	elf_file_close(file);
	return 0;
}

static void test_every_row_agrees_with_libdw(void **state)
{
	size_t rows = 0;

	dl_iterate_phdr(compare_file, &rows);
	assert_true(rows > 20000);
}

static bool find_row(const uint8_t *instructions, size_t size, struct frame_row *ret)
{
	static struct frame_section section;
	const struct frame_entry entry = { .common = { .code_unit = 1, .data_unit = -8 },
					   .size = 1,
					   .instructions = cursor_over(instructions, size) };

	section.bytes = entry.instructions;
	return frame_row_find(&section, &entry, 0, ret);
}

#define FIND_ROW(row, ...) \
	find_row((uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }), row)

static void test_damaged_or_endless_instructions_give_no_row(void **state)
{
	struct frame_row row;

	assert_true(FIND_ROW(&row, DW_CFA_remember_state, DW_CFA_restore_state));
	assert_false(FIND_ROW(&row, DW_CFA_restore_state));
	assert_true(FIND_ROW(&row, [0 ... 99] = DW_CFA_remember_state,
			     [100 ... 107] = DW_CFA_restore_state));
	assert_false(FIND_ROW(&row, [0 ... 99] = DW_CFA_remember_state,
			      [100 ... 108] = DW_CFA_restore_state));
	assert_true(FIND_ROW(&row, [60000] = DW_CFA_nop));
	assert_false(FIND_ROW(&row, [70000] = DW_CFA_nop));
	assert_false(FIND_ROW(&row, DW_CFA_def_cfa, 7));
	assert_false(FIND_ROW(&row, DW_CFA_def_cfa_offset, 0x80, 0x80, 0x80, 0x80, 0x10));
	assert_false(FIND_ROW(&row, DW_CFA_def_cfa_expression, 2, DW_OP_lit0));
	assert_false(FIND_ROW(&row, DW_CFA_high_user, 0));
}

static void test_a_register_after_an_expression_takes_the_last_offset(void **state)
{
	struct frame_row row;

	assert_true(FIND_ROW(&row, DW_CFA_def_cfa, 7, 24, DW_CFA_def_cfa_expression, 1, DW_OP_lit0,
			     DW_CFA_def_cfa_register, 6));
	assert_int_equal(row.places.cfa.kind, FRAME_IN_REGISTER);
	assert_int_equal(row.places.cfa.value, 6);
	assert_int_equal(row.places.cfa_offset, 24);
}

UNIT_MAIN(cmocka_unit_test(test_every_row_agrees_with_libdw),
	  cmocka_unit_test(test_damaged_or_endless_instructions_give_no_row),
	  cmocka_unit_test(test_a_register_after_an_expression_takes_the_last_offset))
