#include "daemon/lines/line_table.h"

#include <dwarf.h>
#include <errno.h>

#include "common/buffer.h"
#include "daemon/symbols/ranges.h"

/* Rows are not stored: a lookup runs the program again from the last checkpoint. */
#define ROWS_PER_CHECKPOINT 32

struct path_entry {
	struct form_value name;
	uint64_t directory;
	char *path; /* once asked for */
};

struct path_entries {
	struct path_entry *items;
	size_t count;
	size_t capacity;
};

struct checkpoint {
	struct line_row row;
	const uint8_t *code; /* what follows the row */
};

struct line_table {
	struct line_program program;
	struct cursor code;
	struct path_entries directories;
	struct path_entries files;
	bool indexed;
	VECTOR(struct checkpoint) checkpoints;
	struct ranges stretches; /* values index @checkpoints */
};

void line_table_destroy(struct line_table *table)
{
	if (!table)
		return;
	vector_for_each(file, &table->files)
		free(file->path);
	vector_deinit(&table->directories);
	vector_deinit(&table->files);
	vector_deinit(&table->checkpoints);
	ranges_deinit(&table->stretches);
	free(table);
}

/* Before DWARF 5, both lists count from 1. */
static int read_old_paths(struct cursor *header, bool are_files, struct path_entries *entries)
{
	struct path_entry entry = { 0 };

	do {
		if (vector_push(entries, entry))
			return -ENOMEM;
		entry.name = (struct form_value){ VALUE_TEXT, .text = cursor_string(header) };
		if (are_files && entry.name.text[0]) {
			entry.directory = cursor_varint(header);
			cursor_varint(header); /* time */
			cursor_varint(header); /* size */
		}
	} while (entry.name.text[0]);
	return 0;
}

static int read_paths(struct cursor *header, struct format format, struct path_entries *entries)
{
	uint8_t field_count = cursor_u8(header);
	const struct cursor fields = *header;

	for (unsigned i = 0; i < 2U * field_count; i++)
		cursor_varint(header);

	uint64_t count = cursor_varint(header);

	if (count > cursor_left(header))
		return -EBADMSG;
	for (; count; count--) {
		struct cursor field = fields;
		struct path_entry entry = { 0 };

		for (unsigned i = 0; i < field_count; i++) {
			uint64_t content = cursor_varint(&field);
			struct form_value value = form_read(header, cursor_varint(&field), format);

			if (content == DW_LNCT_path)
				entry.name = value;
			else if (content == DW_LNCT_directory_index)
				entry.directory = value.number;
		}
		if (vector_push(entries, entry))
			return -ENOMEM;
	}
	return 0;
}

static int read_header(struct line_table *table, struct cursor *header)
{
	struct line_program *program = &table->program;
	struct format format = program->format;

	program->instruction_size = cursor_u8(header);
	cursor_take(header, format.version >= 4 ? 2 : 1); /* operations an instruction, is_stmt */
	program->line_base = (int8_t)cursor_u8(header);
	program->line_range = cursor_u8(header);
	program->opcode_base = cursor_u8(header);
	program->operand_counts = cursor_take(header, (uint64_t)program->opcode_base - 1);
	if (!program->line_range)
		return -EBADMSG;
	if (format.version < 5)
		return read_old_paths(header, false, &table->directories)
			       ?: read_old_paths(header, true, &table->files);
	return read_paths(header, format, &table->directories)
		       ?: read_paths(header, format, &table->files);
}

static bool read_table(struct line_table *table, struct unit *unit)
{
	struct section *section = &unit->file->sections[DEBUG_LINE];
	struct format *format = &table->program.format;
	struct cursor start = section_read_up_to(section, unit->line_program, 12);
	uint64_t length = cursor_initial_length(&start, &format->offset_size);

	if (start.failed)
		return false;

	struct cursor body = section_read(section, (uint64_t)(start.at - section->bytes), length);
	uint16_t version = cursor_u16(&body);

	format->version = (uint8_t)version;
	format->address_size = unit->format.address_size;
	cursor_take(&body, version >= 5 ? 2 : 0); /* sizes of addresses and segments */

	struct cursor header = cursor_slice(&body, cursor_number(&body, format->offset_size));

	if (version < 2 || version > 5 || read_header(table, &header) || header.failed)
		return false;
	table->code = body;
	return true;
}

static struct line_table *get_table(struct unit *unit)
{
	if (unit->lines || !unit->has_root || unit->line_program == UNIT_NO_LINES)
		return unit->lines;
	unit->lines = calloc(1, sizeof(*unit->lines));
	if (!unit->lines)
		return NULL;
	if (!read_table(unit->lines, unit)) {
		unit->lines->files.count = 0;
		unit->file->damaged = true;
	}
	unit->file->index_bytes += unit->lines->files.count * sizeof(struct path_entry);
	return unit->lines;
}

static int add_stretch(struct line_table *table, const struct checkpoint *start, uint64_t end)
{
	if (start->row.address >= end)
		return 0;
	return vector_push(&table->checkpoints, *start)
		       ?: ranges_add(&table->stretches, start->row.address, end,
				     (uint32_t)table->checkpoints.count - 1);
}

static int index_rows(struct line_table *table, uint64_t code_start)
{
	struct line_row row = { .ends_sequence = true };
	struct cursor code = table->code;
	struct checkpoint start = { 0 };
	bool discarded = false;
	size_t rows = 0;

	while (line_program_step(&table->program, &code, &row)) {
		if (!rows)
			discarded = row.address < code_start || row.address >= UINT64_MAX - 1;
		if (rows % ROWS_PER_CHECKPOINT == 0 || row.ends_sequence) {
			if (rows && !discarded && add_stretch(table, &start, row.address))
				return -ENOMEM;
			start = (struct checkpoint){ row, code.at };
		}
		rows = row.ends_sequence ? 0 : rows + 1;
	}
	return ranges_seal(&table->stretches);
}

bool line_table_find(struct unit *unit, uint64_t address, struct line_row *ret)
{
	struct line_table *table = get_table(unit);

	if (!table)
		return false;
	if (!table->indexed) {
		table->indexed = true;
		if (index_rows(table, unit->file->code_start))
			ranges_deinit(&table->stretches);
		unit->file->index_bytes += ranges_memory_bytes(&table->stretches) +
					   table->checkpoints.count * sizeof(struct checkpoint);
	}

	const struct range *stretch = ranges_find(&table->stretches, address, NULL);
	if (!stretch)
		return false;

	const struct checkpoint *start = &table->checkpoints.items[stretch->value];
	struct cursor code = { .at = start->code, .end = table->code.end };
	struct line_row row = start->row;

	do
		*ret = row;
	while (line_program_step(&table->program, &code, &row) && row.address <= address);
	return true;
}

/* An absolute part starts the path again. */
static void put_path_part(struct buffer *path, const char *part)
{
	if (!part)
		return;
	if (part[0] == '/')
		path->size = 0;
	while (path->size && strncmp(part, "./", 2) == 0)
		part += 2;
	if (!part[0] || (path->size && strcmp(part, ".") == 0))
		return;
	if (path->size && path->data[path->size - 1] != '/')
		buffer_put_u8(path, '/');
	buffer_put_text(path, part);
}

static char *join_path(struct unit *unit, const struct path_entry *file)
{
	const struct path_entries *directories = &unit->lines->directories;
	const char *name = unit_string(unit, file->name);
	AUTO_BUFFER struct buffer path = { 0 };
	struct entry root;

	if (!name || file->directory >= directories->count)
		return NULL;
	if (directories->items[0].name.kind)
		put_path_part(&path, unit_string(unit, directories->items[0].name));
	else if (unit_read_root(unit, &root))
		put_path_part(&path, unit_string(unit, entry_value(&root, ATTRIBUTE_DIRECTORY)));
	if (file->directory)
		put_path_part(&path, unit_string(unit, directories->items[file->directory].name));
	put_path_part(&path, name);
	unit->file->index_bytes += path.size;
	return buffer_status(&path) ? NULL : strdup(buffer_string(&path));
}

const char *line_table_path(struct unit *unit, uint64_t number)
{
	unit = unit->skeleton ?: unit;

	struct line_table *table = get_table(unit);

	if (!table || number >= table->files.count)
		return NULL;

	struct path_entry *file = &table->files.items[number];

	if (!file->path)
		file->path = join_path(unit, file);
	return file->path;
}
