#include "daemon/lines/split.h"

#include <dwarf.h>
#include <limits.h>
#include <stdio.h>

#include "daemon/symbols/debug_search.h"

#define INDEX_HEADER_BYTES 16

/* Where one unit's parts begin in the sections of a package. All 0 in a .dwo file. */
struct contribution {
	uint64_t info;
	uint64_t abbreviations;
	uint64_t string_offsets;
	uint64_t range_lists;
};

struct object_search {
	struct split_files *files;
	struct unit *skeleton;
};

void split_files_deinit(struct split_files *files)
{
	vector_for_each(object, &files->objects)
		debug_file_destroy(*object);
	vector_deinit(&files->objects);
	section_deinit(&files->package_index);
	debug_file_destroy(files->package);
	elf_file_close(files->package_elf);
}

/* A split unit states no bases: its tables begin right after their headers. */
static bool join(struct unit *skeleton, struct unit *unit, struct contribution start)
{
	struct entry root;

	if (!unit || unit->describes_types || unit->skeleton)
		return false;

	uint64_t length_size = unit->format.offset_size == 8 ? 12 : 4;

	unit->abbreviations_offset += start.abbreviations;
	unit->string_base =
		start.string_offsets + (unit->format.version >= 5 ? length_size + 4 : 0);
	unit->range_list_base = start.range_lists + length_size + 8;
	if (!unit_read_root(unit, &root) || unit->split_id != skeleton->split_id)
		return false;
	unit->skeleton = skeleton;
	skeleton->split = unit;
	return true;
}

/* The index is a hash table of ids, their rows, and a matrix of offsets: DWARF 5, section 7.3.5. */
static bool find_contribution(struct section *index, uint64_t id, struct contribution *ret)
{
	uint64_t version = section_array_item(index, 0, 0, 2);
	uint64_t columns = section_array_item(index, 0, 1, 4);
	uint64_t slots = section_array_item(index, 0, 3, 4);
	uint64_t matrix = INDEX_HEADER_BYTES + slots * 12;
	uint64_t slot = id & (slots - 1);
	uint64_t probes = 0;

	if (slots > section_size(index) || columns > DW_SECT_RNGLISTS)
		return false;
	for (uint64_t found; (found = section_array_item(index, INDEX_HEADER_BYTES, slot, 8)) != id;
	     slot = (slot + (id >> 32 | 1)) & (slots - 1))
		if (!found || ++probes >= slots)
			return false;

	uint64_t row = section_array_item(index, INDEX_HEADER_BYTES + slots * 8, slot, 4);

	*ret = (struct contribution){ 0 };
	for (uint64_t column = 0; column < columns; column++) {
		uint64_t kind = section_array_item(index, matrix, column, 4);
		uint64_t offset = section_array_item(index, matrix, row * columns + column, 4);

		if (kind == DW_SECT_INFO)
			ret->info = offset;
		else if (kind == DW_SECT_ABBREV)
			ret->abbreviations = offset;
		else if (kind == DW_SECT_STR_OFFSETS)
			ret->string_offsets = offset;
		else if (kind == DW_SECT_RNGLISTS && version == 5)
			ret->range_lists = offset;
	}
	return row;
}

/* A package has no id of its own; each unit is checked as it is taken. */
static bool is_package(void *context, const struct elf_file *file)
{
	return elf_file_debug_section(file, "cu_index");
}

static void open_package(struct split_files *files, uint64_t code_start)
{
	char name[PATH_MAX];

	files->package_sought = true;
	snprintf(name, sizeof(name), "%s.dwp", files->binary_path);
	files->package_elf =
		debug_search_split(files->finder, NULL, name, files->binary_path, is_package, NULL);
	if (!files->package_elf)
		return;
	files->package = debug_file_create(files->package_elf, true, code_start);
	section_init(&files->package_index, files->package_elf,
		     elf_file_debug_section(files->package_elf, "cu_index"));
}

static bool join_package(struct split_files *files, struct unit *skeleton)
{
	struct contribution start;

	if (!files->package_sought)
		open_package(files, skeleton->file->code_start);
	return files->package &&
	       find_contribution(&files->package_index, skeleton->split_id, &start) &&
	       join(skeleton, debug_file_find_unit(files->package, start.info), start);
}

/* Reads all that it needs at once: a program may have more objects than we have descriptors. */
static bool join_object(void *context, const struct elf_file *elf)
{
	struct object_search *search = context;
	struct split_files *files = search->files;
	AUTO(debug_file_destroy_guard)
	struct debug_file *file = debug_file_create(elf, true, search->skeleton->file->code_start);

	if (!file || vector_reserve(&files->objects, files->objects.count + 1))
		return false;
	for (int i = 0; i < DEBUG_SECTION_COUNT; i++)
		section_detach(&file->sections[i]);
	debug_file_for_each_unit(unit, file) {
		if (join(search->skeleton, unit, (struct contribution){ 0 })) {
			files->objects.items[files->objects.count++] = take_ptr(file);
			return true;
		}
	}
	return false;
}

static void find_object(struct split_files *files, struct unit *skeleton)
{
	struct object_search search = { files, skeleton };
	struct entry root;

	if (!unit_read_root(skeleton, &root))
		return;

	const char *name = unit_string(skeleton, entry_value(&root, ATTRIBUTE_SPLIT_NAME));
	const char *directory = unit_string(skeleton, entry_value(&root, ATTRIBUTE_DIRECTORY));

	if (!name)
		return;
	elf_file_close(debug_search_split(files->finder, directory, name, files->binary_path,
					  join_object, &search));
	if (skeleton->split || files->reported_missing)
		return;
	files->reported_missing = true;
	finder_notify(files->finder, "%s lacks inlined functions: its split DWARF %s was not found",
		      files->binary_path, name);
}

struct unit *split_files_resolve(struct split_files *files, struct unit *unit)
{
	if (unit->split_pending && !join_package(files, unit))
		find_object(files, unit);
	unit->split_pending = false;
	return unit->split ?: unit;
}

size_t split_files_memory_bytes(const struct split_files *files)
{
	size_t bytes = files->package ? debug_file_memory_bytes(files->package) : 0;

	for (size_t i = 0; i < files->objects.count; i++)
		bytes += debug_file_memory_bytes(files->objects.items[i]);
	return bytes;
}
