#include "daemon/lines/source_index.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "daemon/lines/declarations.h"
#include "daemon/lines/line_table.h"
#include "daemon/lines/scopes.h"
#include "daemon/lines/split.h"
#include "daemon/lines/unit_map.h"
#include "daemon/symbols/debug_search.h"
#include "daemon/symbols/go_table.h"

struct source_index {
	const struct binary *binary;
	struct finder *finder;
	struct go_table *go; /* our own, since the binary's belongs to another thread */

	bool opened;
	bool reported_damage;
	struct debug_file *dwarf;
	struct unit_map units;
	struct elf_file *shared_elf;
	struct debug_file *shared;
	struct split_files split;
	struct declarations declarations;
	char directory[PATH_MAX];
};

int source_index_create(const struct binary *binary, struct finder *finder,
			struct source_index **ret)
{
	AUTO_FREE struct source_index *index = calloc(1, sizeof(*index));

	if (!index)
		return -ENOMEM;
	index->binary = binary;
	index->finder = finder;
	index->split = (struct split_files){ .finder = finder, .binary_path = binary_path(binary) };
	if (binary_go_table(binary) && go_table_create(binary_file(binary), &index->go) == -ENOMEM)
		return -ENOMEM;
	*ret = take_ptr(index);
	return 0;
}

void source_index_destroy(struct source_index *index)
{
	if (!index)
		return;
	declarations_deinit(&index->declarations);
	split_files_deinit(&index->split);
	unit_map_deinit(&index->units);
	debug_file_destroy(index->dwarf);
	debug_file_destroy(index->shared);
	elf_file_close(index->shared_elf);
	go_table_destroy(index->go);
	free(index);
}

static uint64_t find_code_start(const struct elf_file *file)
{
	uint64_t start = UINT64_MAX;

	vector_for_each(section, &file->sections)
		if (section->sh_flags & SHF_EXECINSTR && section->sh_flags & SHF_ALLOC)
			start = MIN(start, section->sh_addr);
	return MAX(start, 1);
}

static void open_dwarf(struct source_index *index)
{
	const struct elf_file *elf = binary_file(index->binary);

	index->opened = true;
	if (!elf_file_debug_section(elf, "info"))
		elf = binary_debug_file(index->binary);
	if (!elf || !(index->dwarf = debug_file_create(elf, false, find_code_start(elf))))
		return;
	index->shared_elf = debug_search_shared(index->finder, elf, binary_path(index->binary));
	if (index->shared_elf)
		index->shared = debug_file_create(index->shared_elf, false, UINT64_MAX);
	index->dwarf->shared = index->shared;
}

/* gcc splits a function, inlines the piece again, and describes that as a call on its first line.
 */
static bool is_piece_of(const struct source_frame *callee, const struct source_frame *caller)
{
	return callee->name && callee->name == caller->name && caller->line &&
	       caller->line == caller->declared_line && callee->declared_line == caller->line;
}

/* If the chain is too long, its outermost calls give way to the function that holds the code. */
static size_t add_scopes(struct source_index *index, struct unit *unit, const struct scope *scope,
			 struct source_frame frame, struct source_frame ret[SOURCE_MAX_FRAMES])
{
	size_t count = 0;

	for (; scope; scope = scopes_caller(unit, scope)) {
		struct declaration declared =
			declarations_find(&index->declarations, unit, scope->entry_offset);

		frame.name = declared.name;
		frame.declared_file = declared.file;
		frame.declared_line = declared.line;
		if (!count || !is_piece_of(&ret[count - 1], &frame)) {
			count -= count == SOURCE_MAX_FRAMES;
			ret[count++] = frame;
		}
		frame = (struct source_frame){ .file = line_table_path(unit, scope->call_file),
					       .line = scope->call_line,
					       .column = scope->call_column };
	}
	return count;
}

/*
 * A unit's paths have its compilation directory before them, so they are relative only if the build
 * hid the start of that, as in "./build". A binary that still lies there shows what was hidden.
 */
static const char *find_directory(struct source_index *index, struct unit *unit)
{
	const char *path = binary_path(index->binary);
	const char *compiled = NULL;
	struct entry root;

	if (unit_read_root(unit, &root))
		compiled = unit_string(unit, entry_value(&root, ATTRIBUTE_DIRECTORY));
	if (!compiled || compiled[0] == '/')
		return compiled;
	while (compiled[0] == '.' && (compiled[1] == '/' || !compiled[1]))
		compiled += 1 + strspn(compiled + 1, "/");

	size_t length = strlen(compiled);

	for (const char *end = strrchr(path, '/'); path[0] == '/' && end > path;
	     end = memrchr(path, '/', (size_t)(end - path))) {
		if (length && (strncmp(end + 1, compiled, length) != 0 || end[1 + length] != '/'))
			continue;
		snprintf(index->directory, sizeof(index->directory), "%.*s", (int)(end - path),
			 path);
		return index->directory;
	}
	return NULL;
}

static bool is_relative(const char *path)
{
	return path && path[0] != '/';
}

static void add_directory(struct source_index *index, struct unit *unit,
			  struct source_frame *frames, size_t count)
{
	const char *directory = NULL;

	for (struct source_frame *frame = frames; frame < frames + count; frame++)
		if (is_relative(frame->file) || is_relative(frame->declared_file))
			frame->directory = directory = directory ?: find_directory(index, unit);
}

static size_t find_in_dwarf(struct source_index *index, uint64_t address,
			    struct source_frame ret[SOURCE_MAX_FRAMES])
{
	struct unit *unit =
		index->dwarf ? unit_map_find(&index->units, index->dwarf, address) : NULL;
	struct source_frame frame = { 0 };
	struct line_row row;

	if (!unit)
		return 0;
	if (line_table_find(unit, address, &row))
		frame = (struct source_frame){ .file = line_table_path(unit, row.file),
					       .line = row.line,
					       .column = row.column };
	ret[0] = frame;

	struct unit *full = split_files_resolve(&index->split, unit);
	const struct scope *scope = scopes_find(full, address);
	size_t count = scope ? add_scopes(index, full, scope, frame, ret) : frame.file != NULL;

	add_directory(index, unit, ret, count);
	return count;
}

size_t source_index_find(struct source_index *index, uint64_t address,
			 struct source_frame ret[SOURCE_MAX_FRAMES])
{
	size_t count = index->go ? go_table_find_source(index->go, address, ret) : 0;

	if (count)
		return count;
	if (!index->opened)
		open_dwarf(index);
	count = find_in_dwarf(index, address, ret);
	if (index->dwarf && !index->reported_damage && debug_file_is_damaged(index->dwarf)) {
		index->reported_damage = true;
		finder_notify(index->finder,
			      "the debug data of %s is damaged or has changed, so it lacks lines",
			      binary_path(index->binary));
	}
	return count;
}

size_t source_index_memory_bytes(const struct source_index *index)
{
	return unit_map_memory_bytes(&index->units) +
	       declarations_memory_bytes(&index->declarations) +
	       split_files_memory_bytes(&index->split) +
	       (index->dwarf ? debug_file_memory_bytes(index->dwarf) : 0) +
	       (index->shared ? debug_file_memory_bytes(index->shared) : 0) +
	       (index->go ? go_table_memory_bytes(index->go) : 0);
}
