#include "daemon/lines/code_ranges.h"

#include <dwarf.h>

#include "common/macros.h"

#define BATCH_BYTES 256
#define MAX_ITEM_BYTES 32

struct list {
	struct unit *unit;
	struct unit *main_unit; /* the skeleton, if @unit is split */
	uint64_t base;
	uint32_t value;
	struct ranges *ranges;
	int error;
};

static uint64_t indexed_address(const struct list *list, uint64_t index)
{
	struct unit *unit = list->main_unit;

	return section_array_item(&unit->file->sections[DEBUG_ADDR], unit->address_base, index,
				  unit->format.address_size);
}

static uint64_t address_of(const struct list *list, struct form_value value)
{
	return value.kind == VALUE_ADDRESS_INDEX ? indexed_address(list, value.number)
						 : value.number;
}

static void add(struct list *list, uint64_t start, uint64_t end)
{
	if (start >= list->unit->file->code_start && start < end && !list->error)
		list->error = ranges_add(list->ranges, start, end, list->value);
}

/* These two consume one item of a list, and return whether another follows. */

static bool read_old_item(struct list *list, struct cursor *cursor)
{
	size_t size = list->unit->format.address_size;
	uint64_t start = cursor_number(cursor, size);
	uint64_t end = cursor_number(cursor, size);

	if (start == (size == 4 ? UINT32_MAX : UINT64_MAX))
		list->base = end;
	else
		add(list, list->base + start, list->base + end);
	return start || end;
}

static bool read_item(struct list *list, struct cursor *cursor)
{
	size_t size = list->unit->format.address_size;
	uint8_t kind = cursor_u8(cursor);
	uint64_t start;

	switch (kind) {
	case DW_RLE_base_addressx:
		list->base = indexed_address(list, cursor_varint(cursor));
		return true;
	case DW_RLE_base_address:
		list->base = cursor_number(cursor, size);
		return true;
	case DW_RLE_offset_pair:
		start = list->base + cursor_varint(cursor);
		add(list, start, list->base + cursor_varint(cursor));
		return true;
	case DW_RLE_startx_endx:
		start = indexed_address(list, cursor_varint(cursor));
		add(list, start, indexed_address(list, cursor_varint(cursor)));
		return true;
	case DW_RLE_start_end:
		start = cursor_number(cursor, size);
		add(list, start, cursor_number(cursor, size));
		return true;
	case DW_RLE_startx_length:
	case DW_RLE_start_length:
		start = kind == DW_RLE_start_length ? cursor_number(cursor, size)
						    : indexed_address(list, cursor_varint(cursor));
		add(list, start, start + cursor_varint(cursor));
		return true;
	default:
		return false;
	}
}

static void read_list(struct list *list, struct section *section, uint64_t offset)
{
	struct cursor cursor = section_read_up_to(section, offset, BATCH_BYTES);
	bool old = list->unit->format.version < 5;

	while ((old ? read_old_item(list, &cursor) : read_item(list, &cursor)) && !cursor.failed) {
		/* Entries that shared one list could make the work quadratic. */
		if (list->ranges->count > section->size + (list->unit->end - list->unit->offset) +
						  list->unit->file->units.count)
			return;
		if (cursor_left(&cursor) < MAX_ITEM_BYTES)
			cursor = section_read_up_to(section, (uint64_t)(cursor.at - section->bytes),
						    BATCH_BYTES);
	}
}

static void add_list(struct list *list, struct form_value where)
{
	struct unit *unit = list->unit;
	struct section *section = &unit->file->sections[DEBUG_RNGLISTS];

	if (unit->format.version < 5)
		read_list(list, &list->main_unit->file->sections[DEBUG_RANGES],
			  where.number + (unit->skeleton ? unit->skeleton->split_ranges_base : 0));
	else if (where.kind == VALUE_RANGE_LIST_INDEX)
		read_list(list, section,
			  unit->range_list_base + section_array_item(section, unit->range_list_base,
								     where.number,
								     unit->format.offset_size));
	else
		read_list(list, section, where.number);
}

int code_ranges_add(struct unit *unit, const struct entry *entry, uint32_t value,
		    struct ranges *ranges)
{
	struct unit *main_unit = unit->skeleton ?: unit;
	struct list list = { unit, main_unit, main_unit->base_address, value, ranges };
	struct form_value low = entry_value(entry, ATTRIBUTE_LOW_PC);
	struct form_value high = entry_value(entry, ATTRIBUTE_HIGH_PC);
	struct form_value where = entry_value(entry, ATTRIBUTE_RANGES);

	if (where.kind) {
		add_list(&list, where);
	} else if (low.kind && high.kind) {
		uint64_t start = address_of(&list, low);

		add(&list, start,
		    high.kind == VALUE_NUMBER ? start + high.number : address_of(&list, high));
	}
	return list.error;
}
