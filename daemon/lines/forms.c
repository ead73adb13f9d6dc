#include "daemon/lines/forms.h"

#include <dwarf.h>

#include "common/macros.h"

/* Widths up to 16 are counts of bytes. */
enum width {
	WIDTH_ADDRESS = 17,
	WIDTH_OFFSET,
	WIDTH_VARINT,
	WIDTH_SIGNED_VARINT,
	WIDTH_TEXT,
	WIDTH_BLOCK,
	WIDTH_BLOCK_1,
	WIDTH_BLOCK_2,
	WIDTH_BLOCK_4,
	WIDTH_UNKNOWN,
};

struct shape {
	uint8_t width;
	uint8_t kind;
};

static const struct shape SHAPES[] = {
	[0] = { WIDTH_UNKNOWN },
	[DW_FORM_addr] = { WIDTH_ADDRESS, VALUE_ADDRESS },
	[2] = { WIDTH_UNKNOWN },
	[DW_FORM_block2] = { WIDTH_BLOCK_2 },
	[DW_FORM_block4] = { WIDTH_BLOCK_4 },
	[DW_FORM_data2] = { 2, VALUE_NUMBER },
	[DW_FORM_data4] = { 4, VALUE_NUMBER },
	[DW_FORM_data8] = { 8, VALUE_NUMBER },
	[DW_FORM_string] = { WIDTH_TEXT, VALUE_TEXT },
	[DW_FORM_block] = { WIDTH_BLOCK },
	[DW_FORM_block1] = { WIDTH_BLOCK_1 },
	[DW_FORM_data1] = { 1, VALUE_NUMBER },
	[DW_FORM_flag] = { 1, VALUE_NUMBER },
	[DW_FORM_sdata] = { WIDTH_SIGNED_VARINT, VALUE_NUMBER },
	[DW_FORM_strp] = { WIDTH_OFFSET, VALUE_STRING },
	[DW_FORM_udata] = { WIDTH_VARINT, VALUE_NUMBER },
	[DW_FORM_ref_addr] = { WIDTH_OFFSET, VALUE_FILE_REFERENCE },
	[DW_FORM_ref1] = { 1, VALUE_UNIT_REFERENCE },
	[DW_FORM_ref2] = { 2, VALUE_UNIT_REFERENCE },
	[DW_FORM_ref4] = { 4, VALUE_UNIT_REFERENCE },
	[DW_FORM_ref8] = { 8, VALUE_UNIT_REFERENCE },
	[DW_FORM_ref_udata] = { WIDTH_VARINT, VALUE_UNIT_REFERENCE },
	[DW_FORM_indirect] = { WIDTH_UNKNOWN },
	[DW_FORM_sec_offset] = { WIDTH_OFFSET, VALUE_NUMBER },
	[DW_FORM_exprloc] = { WIDTH_BLOCK },
	[DW_FORM_flag_present] = { 0, VALUE_NUMBER },
	[DW_FORM_strx] = { WIDTH_VARINT, VALUE_STRING_INDEX },
	[DW_FORM_addrx] = { WIDTH_VARINT, VALUE_ADDRESS_INDEX },
	[DW_FORM_ref_sup4] = { 4, VALUE_SHARED_REFERENCE },
	[DW_FORM_strp_sup] = { WIDTH_OFFSET, VALUE_SHARED_STRING },
	[DW_FORM_data16] = { 16 },
	[DW_FORM_line_strp] = { WIDTH_OFFSET, VALUE_LINE_STRING },
	[DW_FORM_ref_sig8] = { 8 },
	[DW_FORM_implicit_const] = { 0, VALUE_NUMBER },
	[DW_FORM_loclistx] = { WIDTH_VARINT },
	[DW_FORM_rnglistx] = { WIDTH_VARINT, VALUE_RANGE_LIST_INDEX },
	[DW_FORM_ref_sup8] = { 8, VALUE_SHARED_REFERENCE },
	[DW_FORM_strx1] = { 1, VALUE_STRING_INDEX },
	[DW_FORM_strx2] = { 2, VALUE_STRING_INDEX },
	[DW_FORM_strx3] = { 3, VALUE_STRING_INDEX },
	[DW_FORM_strx4] = { 4, VALUE_STRING_INDEX },
	[DW_FORM_addrx1] = { 1, VALUE_ADDRESS_INDEX },
	[DW_FORM_addrx2] = { 2, VALUE_ADDRESS_INDEX },
	[DW_FORM_addrx3] = { 3, VALUE_ADDRESS_INDEX },
	[DW_FORM_addrx4] = { 4, VALUE_ADDRESS_INDEX },
};

static struct shape extension_shape(uint64_t form)
{
	switch (form) {
	case DW_FORM_GNU_addr_index:
		return SHAPES[DW_FORM_addrx];
	case DW_FORM_GNU_str_index:
		return SHAPES[DW_FORM_strx];
	case DW_FORM_GNU_strp_alt:
		return SHAPES[DW_FORM_strp_sup];
	case DW_FORM_GNU_ref_alt:
		return (struct shape){ WIDTH_OFFSET, VALUE_SHARED_REFERENCE };
	default:
		return (struct shape){ WIDTH_UNKNOWN };
	}
}

static inline struct shape shape_of(uint64_t form, struct format format)
{
	struct shape shape = form < ARRAY_SIZE(SHAPES) ? SHAPES[form] : extension_shape(form);

	if (shape.width == WIDTH_ADDRESS || (form == DW_FORM_ref_addr && format.version == 2))
		shape.width = format.address_size;
	else if (shape.width == WIDTH_OFFSET)
		shape.width = format.offset_size;
	return shape;
}

int form_size(uint64_t form, struct format format)
{
	struct shape shape = shape_of(form, format);

	return shape.width < WIDTH_ADDRESS ? shape.width : -1;
}

struct form_value form_read(struct cursor *cursor, uint64_t form, struct format format)
{
	struct shape shape =
		shape_of(form == DW_FORM_indirect ? cursor_varint(cursor) : form, format);
	struct form_value value = { .kind = shape.kind };

	switch (shape.width) {
	case 16:
		cursor_take(cursor, 16);
		break;
	case WIDTH_VARINT:
		value.number = cursor_varint(cursor);
		break;
	case WIDTH_SIGNED_VARINT:
		value.number = (uint64_t)cursor_signed_varint(cursor);
		break;
	case WIDTH_TEXT:
		value.text = cursor_string(cursor);
		break;
	case WIDTH_BLOCK:
		cursor_take(cursor, cursor_varint(cursor));
		break;
	case WIDTH_BLOCK_1:
	case WIDTH_BLOCK_2:
	case WIDTH_BLOCK_4:
		cursor_take(cursor, cursor_number(cursor, 1U << (shape.width - WIDTH_BLOCK_1)));
		break;
	case WIDTH_UNKNOWN:
		cursor_fail(cursor);
		break;
	default:
		value.number = cursor_number(cursor, shape.width);
	}
	return value;
}
