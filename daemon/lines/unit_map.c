#include "daemon/lines/unit_map.h"

#include <errno.h>

#include "common/macros.h"
#include "daemon/lines/code_ranges.h"

void unit_map_deinit(struct unit_map *map)
{
	ranges_deinit(&map->code);
	vector_deinit(&map->offsets);
}

/* Reads one unit's part of .debug_aranges. */
static int read_table_part(struct unit_map *map, struct cursor *table, uint64_t code_start)
{
	const uint8_t *start = table->at;
	struct format format = { 0 };
	struct cursor part = cursor_slice(table, cursor_initial_length(table, &format.offset_size));

	if (table->failed)
		return -EBADMSG;

	uint16_t version = cursor_u16(&part);
	uint64_t unit_offset = cursor_number(&part, format.offset_size);
	size_t address_size = cursor_u8(&part), selector_size = cursor_u8(&part);
	uint32_t value = (uint32_t)map->offsets.count;

	if (part.failed || version != 2 || (address_size != 4 && address_size != 8) ||
	    selector_size)
		return -EBADMSG;
	/* The pairs are aligned to their own size. */
	cursor_take(&part, (size_t)(start - part.at) % (2 * address_size));
	while (cursor_left(&part) >= 2 * address_size) {
		uint64_t low = cursor_number(&part, address_size);
		uint64_t high = low + cursor_number(&part, address_size);

		if (low >= code_start && low < high && ranges_add(&map->code, low, high, value))
			return -ENOMEM;
	}
	return vector_push(&map->offsets, unit_offset);
}

static int read_table(struct unit_map *map, struct debug_file *file)
{
	struct cursor table = section_read_up_to(&file->sections[DEBUG_ARANGES], 0, UINT64_MAX);
	int error = 0;

	while (!error && cursor_left(&table))
		error = read_table_part(map, &table, file->code_start);
	return error ?: ranges_seal(&map->code);
}

static int read_units(struct unit_map *map, struct debug_file *file)
{
	struct entry root;

	debug_file_for_each_unit(unit, file) {
		uint32_t value = (uint32_t)map->offsets.count;

		if (!unit->describes_types && unit_read_root(unit, &root) &&
		    (vector_push(&map->offsets, unit->offset) ||
		     code_ranges_add(unit, &root, value, &map->code)))
			return -ENOMEM;
	}
	return ranges_seal(&map->code);
}

/* Each unit that defines an inline function may claim the one copy, which is the first unit's. */
static struct unit *look_up(const struct unit_map *map, struct debug_file *file, uint64_t address)
{
	const struct range *range = ranges_find(&map->code, address, NULL);

	if (!range)
		return NULL;

	const struct range *first =
		&map->code.items[count_up_to_address(&map->code, range->start - 1)];

	while (first < range && first->end <= address)
		first++;

	uint64_t offset = map->offsets.items[first->value];
	struct unit *unit = debug_file_find_unit(file, offset);
	struct entry root;

	return unit && unit->offset == offset && (unit->has_root || unit_read_root(unit, &root))
		       ? unit
		       : NULL;
}

/*
 * The units' own ranges are the authority, since clang leaves .debug_aranges out. But to read them
 * all, a compressed file must be inflated to its end, so there the table is asked first.
 */
struct unit *unit_map_find(struct unit_map *map, struct debug_file *file, uint64_t address)
{
	if (!map->has_read_table && file->sections[DEBUG_INFO].is_compressed &&
	    read_table(map, file))
		unit_map_deinit(map);
	map->has_read_table = true;

	struct unit *unit = look_up(map, file, address);

	if (unit || map->has_read_units)
		return unit;
	map->has_read_units = true;
	unit_map_deinit(map);
	if (read_units(map, file))
		unit_map_deinit(map);
	return look_up(map, file, address);
}

size_t unit_map_memory_bytes(const struct unit_map *map)
{
	return ranges_memory_bytes(&map->code) + map->offsets.count * sizeof(uint64_t);
}
