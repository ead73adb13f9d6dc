#include "daemon/lines/unit.h"

#include <dwarf.h>
#include <stdio.h>

#include "common/macros.h"
#include "daemon/lines/line_table.h"
#include "daemon/lines/scopes.h"

#define MAX_HEADER_BYTES 48
#define USUAL_ENTRY_BYTES 512

struct debug_file *debug_file_create(const struct elf_file *elf, bool split, uint64_t code_start)
{
	static const char *const names[DEBUG_SECTION_COUNT] = {
		"info", "abbrev",   "str",  "str_offsets", "rnglists",
		"line", "line_str", "addr", "ranges",      "aranges",
	};
	struct debug_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	file->code_start = code_start;
	for (int i = 0; i < (split ? DEBUG_LINE : DEBUG_SECTION_COUNT); i++) {
		char name[32];

		snprintf(name, sizeof(name), "%s%s", names[i], split ? ".dwo" : "");
		section_init(&file->sections[i], elf, elf_file_debug_section(elf, name));
	}
	return file;
}

void debug_file_destroy(struct debug_file *file)
{
	if (!file)
		return;
	vector_for_each(listed, &file->units) {
		if (!listed->unit)
			continue;
		line_table_destroy(listed->unit->lines);
		scopes_destroy(listed->unit->scopes);
		free(listed->unit);
	}
	vector_deinit(&file->units);
	map_for_each(entry, &file->abbreviations) {
		abbreviations_deinit(entry->pointer);
		free(entry->pointer);
	}
	map_deinit(&file->abbreviations);
	abbreviations_deinit(&file->root_abbreviation);
	for (int i = 0; i < DEBUG_SECTION_COUNT; i++)
		section_deinit(&file->sections[i]);
	free(file);
}

static void read_header_fields(struct cursor *header, struct unit *unit)
{
	struct format *format = &unit->format;

	if (format->version < 5) {
		unit->abbreviations_offset = cursor_number(header, format->offset_size);
		format->address_size = cursor_u8(header);
		return;
	}

	uint8_t type = cursor_u8(header);

	format->address_size = cursor_u8(header);
	unit->abbreviations_offset = cursor_number(header, format->offset_size);
	unit->describes_types = type == DW_UT_type || type == DW_UT_split_type;
	if (type == DW_UT_skeleton || type == DW_UT_split_compile)
		unit->split_id = cursor_u64(header);
}

static bool read_header(struct debug_file *file, uint64_t offset, struct unit *unit)
{
	struct section *info = &file->sections[DEBUG_INFO];
	struct cursor header = section_read_up_to(info, offset, MAX_HEADER_BYTES);

	if (header.failed)
		return false;
	*unit = (struct unit){ .offset = offset, .file = file };

	uint64_t length = cursor_initial_length(&header, &unit->format.offset_size);
	uint64_t start = (uint64_t)(header.at - info->bytes);
	uint16_t version = cursor_u16(&header);

	unit->format.version = (uint8_t)version;
	read_header_fields(&header, unit);
	unit->root_offset = (uint64_t)(header.at - info->bytes);
	unit->end = start + length;
	return !header.failed && length <= info->size - start && unit->root_offset <= unit->end &&
	       version >= 2 && version <= 5 &&
	       (unit->format.address_size == 4 || unit->format.address_size == 8);
}

/* Each header leads to the next. False if no unit lies around @offset. */
static bool list_units_up_to(struct debug_file *file, uint64_t offset)
{
	struct unit unit;

	if (offset >= section_size(&file->sections[DEBUG_INFO]))
		return false;
	while (file->listed_end <= offset && !file->lists_no_more) {
		if (read_header(file, file->listed_end, &unit) &&
		    !vector_push(&file->units, (struct listed_unit){ .offset = unit.offset }))
			file->listed_end = unit.end;
		else
			file->damaged = file->lists_no_more = true;
	}
	return offset < file->listed_end;
}

struct unit *debug_file_find_unit(struct debug_file *file, uint64_t offset)
{
	if (!list_units_up_to(file, offset))
		return NULL;

	struct listed_unit *listed =
		&file->units.items[count_up_to_address(&file->units, offset) - 1];

	if (listed->unit)
		return listed->unit;

	AUTO_FREE struct unit *unit = malloc(sizeof(*unit));

	if (!unit || !read_header(file, listed->offset, unit))
		return NULL;
	file->index_bytes += sizeof(*unit);
	listed->unit = take_ptr(unit);
	return listed->unit;
}

bool debug_file_is_damaged(const struct debug_file *file)
{
	for (int i = 0; i < DEBUG_SECTION_COUNT; i++)
		if (file->sections[i].damaged)
			return true;
	return file->damaged;
}

size_t debug_file_memory_bytes(const struct debug_file *file)
{
	size_t bytes = file->index_bytes + file->units.count * sizeof(struct listed_unit);

	for (int i = 0; i < DEBUG_SECTION_COUNT; i++)
		bytes += file->sections[i].memory_bytes;
	return bytes;
}

const struct abbreviations *unit_abbreviations(struct unit *unit)
{
	struct debug_file *file = unit->file;
	struct format format = unit->format;
	uint64_t key = unit->abbreviations_offset << 16 | (uint64_t)format.version << 8 |
		       (uint64_t)format.address_size << 4 | format.offset_size;
	struct abbreviations *table = map_get_pointer(&file->abbreviations, key);

	if (table)
		return table;
	table = calloc(1, sizeof(*table));
	if (!table || map_set_pointer(&file->abbreviations, key, table)) {
		free(table);
		return NULL;
	}
	if (abbreviations_read(table, &file->sections[DEBUG_ABBREV], unit->abbreviations_offset,
			       format, 0))
		abbreviations_deinit(table);
	file->index_bytes += table->kinds.count * sizeof(struct abbreviation) +
			     table->fields.count * sizeof(struct field);
	return table;
}

static bool read_entry(struct unit *unit, const struct abbreviations *table, uint64_t offset,
		       struct entry *ret)
{
	struct section *info = &unit->file->sections[DEBUG_INFO];
	const uint64_t sizes[] = { MIN(USUAL_ENTRY_BYTES, unit->end - offset), unit->end - offset };

	if (!table || offset < unit->root_offset || offset >= unit->end)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct cursor cursor = section_read(info, offset, sizes[i]);
		const struct abbreviation *kind = abbreviations_find(table, cursor_varint(&cursor));

		if (!kind)
			return false;
		entry_read(&cursor, table, kind, ret);
		if (!cursor.failed)
			return true;
	}
	return false;
}

static bool has_namespaces(uint64_t language)
{
	const uint64_t c17 = 0x2c; /* which older headers lack */

	return language != DW_LANG_C89 && language != DW_LANG_C && language != DW_LANG_C99 &&
	       language != DW_LANG_C11 && language != c17 && language != DW_LANG_Mips_Assembler;
}

static void apply_root(struct unit *unit, const struct entry *root)
{
	unit->has_root = true;
	unit->has_namespaces = has_namespaces(entry_number(root, ATTRIBUTE_LANGUAGE, 0));
	unit->split_pending = root->present & 1U << ATTRIBUTE_SPLIT_NAME && !unit->skeleton;
	unit->split_id = entry_number(root, ATTRIBUTE_SPLIT_ID, unit->split_id);
	unit->address_base = entry_number(root, ATTRIBUTE_ADDRESS_BASE, 0);
	unit->string_base = entry_number(root, ATTRIBUTE_STRING_BASE, unit->string_base);
	unit->range_list_base =
		entry_number(root, ATTRIBUTE_RANGE_LIST_BASE, unit->range_list_base);
	unit->split_ranges_base = entry_number(root, ATTRIBUTE_SPLIT_RANGES_BASE, 0);
	unit->line_program = entry_number(root, ATTRIBUTE_LINE_PROGRAM, UNIT_NO_LINES);

	struct form_value low = entry_value(root, ATTRIBUTE_LOW_PC);

	unit->base_address =
		low.kind == VALUE_ADDRESS_INDEX
			? section_array_item(&unit->file->sections[DEBUG_ADDR], unit->address_base,
					     low.number, unit->format.address_size)
			: low.number;
}

/* Most units are never looked into, so only the root's abbreviation is parsed. */
bool unit_read_root(struct unit *unit, struct entry *ret)
{
	struct debug_file *file = unit->file;
	struct cursor start = section_read_up_to(&file->sections[DEBUG_INFO], unit->root_offset,
						 MAX_HEADER_BYTES);
	uint64_t code = cursor_varint(&start);

	if (!code ||
	    abbreviations_read(&file->root_abbreviation, &file->sections[DEBUG_ABBREV],
			       unit->abbreviations_offset, unit->format, code) ||
	    !read_entry(unit, &file->root_abbreviation, unit->root_offset, ret)) {
		file->damaged = true;
		return false;
	}
	if (!unit->has_root)
		apply_root(unit, ret);
	return true;
}

bool unit_read_entry(struct unit *unit, uint64_t offset, struct entry *ret)
{
	return (unit->has_root || unit_read_root(unit, ret)) &&
	       read_entry(unit, unit_abbreviations(unit), offset, ret);
}

uint64_t section_array_item(struct section *section, uint64_t base, uint64_t index, size_t size)
{
	struct cursor item = section_read(section, base + index * size, size);

	return item.failed ? UINT64_MAX : cursor_number(&item, size);
}

const char *unit_string(struct unit *unit, struct form_value value)
{
	struct debug_file *file = unit->file;

	switch (value.kind) {
	case VALUE_TEXT:
		return value.text;
	case VALUE_STRING:
		return section_string(&file->sections[DEBUG_STR], value.number);
	case VALUE_LINE_STRING:
		return section_string(&file->sections[DEBUG_LINE_STR], value.number);
	case VALUE_SHARED_STRING:
		return file->shared
			       ? section_string(&file->shared->sections[DEBUG_STR], value.number)
			       : NULL;
	case VALUE_STRING_INDEX:
		return section_string(&file->sections[DEBUG_STR],
				      section_array_item(&file->sections[DEBUG_STR_OFFSETS],
							 unit->string_base, value.number,
							 unit->format.offset_size));
	default:
		return NULL;
	}
}

struct unit *unit_follow(struct unit *unit, struct form_value reference, uint64_t *ret_offset)
{
	*ret_offset = reference.number;
	switch (reference.kind) {
	case VALUE_UNIT_REFERENCE:
		*ret_offset += unit->offset;
		return unit;
	case VALUE_FILE_REFERENCE:
		return debug_file_find_unit(unit->file, reference.number);
	case VALUE_SHARED_REFERENCE:
		return unit->file->shared
			       ? debug_file_find_unit(unit->file->shared, reference.number)
			       : NULL;
	default:
		return NULL;
	}
}
