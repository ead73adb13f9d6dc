#include "proto/qperf_definitions.h"

#include "common/text.h"
#include "proto/qperf_wire.h"

/*
 * Qt Creator tells functions apart by their entry's id, so entries outlast epochs, unless they have
 * come to take this much memory.
 */
#define REMEMBERED_BYTES (16 * MIB)

/* A function's entry, and where it was inlined if it was. It is a key, so it has no padding. */
struct scope {
	uint64_t offset;
	uint32_t path; /* strings have their ids of the other side */
	uint32_t name;
	uint32_t caller; /* the enclosing entry, or QPERF_NONE */
	uint32_t call_file;
	uint32_t call_line;
	uint32_t call_column;
};

/* What the locations of one instruction have in common. */
struct place {
	const struct profd_mapping *mapping;
	uint64_t address;
	uint32_t pid;
};

static void forget_entries(struct qperf_definitions *definitions)
{
	definitions->earlier_strings += interner_count(&definitions->texts);
	interner_deinit(&definitions->texts);
	interner_deinit(&definitions->scopes);
	vector_deinit(&definitions->scope_locations);
}

void qperf_definitions_end_epoch(struct qperf_definitions *definitions)
{
	if (definitions->texts.bytes + definitions->scopes.bytes > REMEMBERED_BYTES)
		forget_entries(definitions);
	vector_deinit(&definitions->strings);
	vector_deinit(&definitions->mappings);
	vector_deinit(&definitions->symbols);
	vector_deinit(&definitions->locations);
	vector_deinit(&definitions->lines);
	vector_deinit(&definitions->stacks);
	vector_deinit(&definitions->frames);
}

void qperf_definitions_deinit(struct qperf_definitions *definitions)
{
	forget_entries(definitions);
	qperf_definitions_end_epoch(definitions);
	buffer_deinit(&definitions->printable);
}

static uint32_t wire_string(const struct qperf_definitions *definitions, uint32_t text_id)
{
	return text_id ? definitions->earlier_strings + text_id - 1 : QPERF_NONE;
}

/* Returns an id in @texts, or 0. */
static uint32_t define_text(struct qperf_definitions *definitions, const char *text, size_t size)
{
	struct buffer *printable = &definitions->printable;
	uint32_t id = 0;

	printable->size = 0;
	text_put_printable(printable, text, size);

	const char *safe = buffer_string(printable);
	int added = interner_add(&definitions->texts, safe, strlen(safe), &id);

	definitions->failed |= added < 0 || buffer_status(printable);
	if (added > 0) {
		size_t start = qperf_begin(definitions->out, QPERF_STRING);

		qperf_put_u32(definitions->out, wire_string(definitions, id));
		qperf_put_text(definitions->out, safe);
		qperf_end(definitions->out, start);
	}
	return id;
}

uint32_t qperf_definitions_text(struct qperf_definitions *definitions, const char *text)
{
	return wire_string(definitions, define_text(definitions, text, text ? strlen(text) : 0));
}

static uint32_t text_of(const struct qperf_definitions *definitions, uint32_t string)
{
	return string ? definitions->strings.items[string - 1] : 0;
}

uint32_t qperf_definitions_string(const struct qperf_definitions *definitions, uint32_t id)
{
	return wire_string(definitions, text_of(definitions, id));
}

static int add_location(struct qperf_definitions *definitions,
			const struct profd_location *location)
{
	if (location->id > definitions->locations.count &&
	    vector_push(&definitions->locations, (struct qperf_location){ .written = QPERF_NONE }))
		return -ENOMEM;

	struct qperf_location *kept = &definitions->locations.items[location->id - 1];

	if (kept->written != QPERF_NONE)
		return 0;
	*kept = (struct qperf_location){
		.offset = location->offset,
		.mapping = location->mapping,
		.symbol = location->symbol,
		.first_line = (uint32_t)definitions->lines.count,
		.line_count = location->line_count,
		.written = QPERF_NONE,
		.final = location->final,
	};
	for (uint32_t i = 0; i < location->line_count; i++)
		if (vector_push(&definitions->lines, location->lines[i]))
			return -ENOMEM;
	return 0;
}

static int add_stack(struct qperf_definitions *definitions, const struct profd_stack *stack)
{
	struct qperf_stack kept = { definitions->frames.count, stack->frame_count };

	for (uint32_t i = 0; i < stack->frame_count; i++)
		if (vector_push(&definitions->frames, stack->frames[i]))
			return -ENOMEM;
	return vector_push(&definitions->stacks, kept);
}

int qperf_definitions_add(struct qperf_definitions *definitions, const struct profd_event *event)
{
	switch (event->type) {
	case PROFD_EVENT_STRING:
		return vector_push(
			&definitions->strings,
			define_text(definitions, event->string.text, event->string.size));
	case PROFD_EVENT_MAPPING:
		return vector_push(&definitions->mappings, event->mapping);
	case PROFD_EVENT_SYMBOL:
		return vector_push(&definitions->symbols, event->symbol);
	case PROFD_EVENT_LOCATION:
		return add_location(definitions, &event->location);
	default:
		return add_stack(definitions, &event->stack);
	}
}

static uint32_t frame_at(const struct qperf_definitions *definitions,
			 const struct qperf_stack *stack, uint32_t index)
{
	return definitions->frames.items[stack->first_frame + index];
}

static struct qperf_location *location_at(const struct qperf_definitions *definitions,
					  const struct qperf_stack *stack, uint32_t index)
{
	uint32_t id = PROFD_FRAME_LOCATION(frame_at(definitions, stack, index));

	return &definitions->locations.items[id - 1];
}

bool qperf_definitions_stack_is_final(struct qperf_definitions *definitions, uint32_t id)
{
	struct qperf_stack *stack = &definitions->stacks.items[id - 1];

	while (stack->final_count < stack->frame_count &&
	       location_at(definitions, stack, stack->final_count)->final)
		stack->final_count++;
	return stack->final_count == stack->frame_count;
}

static uint32_t write_location(struct qperf_definitions *definitions, const struct place *place,
			       const struct profd_source_line *line, uint32_t parent)
{
	struct buffer *out = definitions->out;
	size_t start = qperf_begin(out, QPERF_LOCATION);

	qperf_put_u32(out, definitions->location_count);
	qperf_put_u64(out, place->address);
	qperf_put_u32(out, qperf_definitions_string(definitions, line->file));
	qperf_put_u32(out, place->pid);
	qperf_put_u32(out, line->line ? line->line : QPERF_NONE);
	qperf_put_u32(out, line->column ? line->column : QPERF_NONE);
	qperf_put_u32(out, parent);
	if (definitions->extended)
		qperf_put_u64(out, place->address);
	qperf_end(out, start);
	return definitions->location_count++;
}

static uint64_t link_address(const struct profd_mapping *mapping, uint64_t offset)
{
	return offset - mapping->offset + mapping->address;
}

static uint32_t define_basename(struct qperf_definitions *definitions, uint32_t path_string)
{
	const char *path = interner_text(&definitions->texts, text_of(definitions, path_string));
	const char *slash = strrchr(path, '/');

	return qperf_definitions_text(definitions, slash ? slash + 1 : path);
}

static uint32_t write_entry(struct qperf_definitions *definitions, struct place place,
			    const struct profd_symbol *symbol, uint32_t call_site)
{
	struct buffer *out = definitions->out;
	struct profd_source_line declared = { .file = symbol->file, .line = symbol->line };
	bool inlined = call_site != QPERF_NONE;
	bool has_code = !inlined && (symbol->offset || symbol->size);
	uint32_t path = qperf_definitions_string(definitions, place.mapping->path);
	uint32_t binary = define_basename(definitions, place.mapping->path);

	if (has_code)
		place.address = link_address(place.mapping, symbol->offset);

	uint32_t entry = write_location(definitions, &place, &declared, call_site);
	size_t start = qperf_begin(out, QPERF_SYMBOL);

	qperf_put_u32(out, entry);
	qperf_put_u32(out, qperf_definitions_string(definitions, symbol->name));
	qperf_put_u32(out, binary);
	qperf_put_u32(out, path);
	buffer_put_u8(out, place.mapping->kind == PROFD_MAPPING_KERNEL);
	if (definitions->extended) {
		/* Hotspot tells symbols apart by address, and inlined copies should add up. */
		qperf_put_u64(out, has_code ? place.address : 0);
		qperf_put_u64(out, has_code ? symbol->size : 0);
		qperf_put_u32(out, path);
		buffer_put_u8(out, inlined);
	}
	qperf_end(out, start);
	return entry;
}

/* The entry of a function, written if it is new. @call is where @caller inlined it, if one did. */
static uint32_t enter(struct qperf_definitions *definitions, const struct place *place,
		      uint32_t symbol_id, uint32_t caller, const struct profd_source_line *call)
{
	static const struct profd_symbol unknown;
	const struct profd_symbol *symbol =
		symbol_id ? &definitions->symbols.items[symbol_id - 1] : &unknown;
	struct scope scope = {
		.offset = symbol->offset,
		.path = qperf_definitions_string(definitions, place->mapping->path),
		.name = qperf_definitions_string(definitions, symbol->name),
		.caller = caller,
		.call_file = qperf_definitions_string(definitions, call->file),
		.call_line = call->line,
		.call_column = call->column,
	};
	uint32_t id = interner_find(&definitions->scopes, &scope, sizeof(scope));

	if (id)
		return definitions->scope_locations.items[id - 1];

	uint32_t call_site =
		caller == QPERF_NONE ? caller : write_location(definitions, place, call, caller);
	uint32_t entry = write_entry(definitions, *place, symbol, call_site);

	if (vector_push(&definitions->scope_locations, entry) ||
	    interner_add(&definitions->scopes, &scope, sizeof(scope), &id) < 0)
		definitions->failed = true;
	return entry;
}

static uint32_t write_instruction(struct qperf_definitions *definitions,
				  const struct qperf_location *location, uint32_t pid)
{
	const struct profd_mapping *mapping = &definitions->mappings.items[location->mapping - 1];
	struct place place = { mapping, link_address(mapping, location->offset),
			       mapping->kind == PROFD_MAPPING_KERNEL ? QPERF_KERNEL_PID : pid };
	struct profd_source_line bare = { .symbol = location->symbol };
	const struct profd_source_line *lines =
		location->line_count ? &definitions->lines.items[location->first_line] : &bare;
	const struct profd_source_line *line = &bare;
	uint32_t entry = QPERF_NONE;

	for (uint32_t i = MAX(location->line_count, 1); i--; line = &lines[i])
		entry = enter(definitions, &place, lines[i].symbol, entry, line);
	return write_location(definitions, &place, line, entry);
}

void qperf_definitions_write_stack(struct qperf_definitions *definitions, uint32_t id, uint32_t pid)
{
	const struct qperf_stack *stack = &definitions->stacks.items[id - 1];

	for (uint32_t i = 0; i < stack->frame_count; i++) {
		struct qperf_location *location = location_at(definitions, stack, i);

		if (location->written == QPERF_NONE)
			location->written = write_instruction(definitions, location, pid);
	}
}

void qperf_definitions_put_frames(const struct qperf_definitions *definitions, uint32_t id)
{
	const struct qperf_stack *stack = &definitions->stacks.items[id - 1];
	uint32_t doubtful = 0; /* a guessed frame, and all that were found by way of it */

	qperf_put_u32(definitions->out, stack->frame_count);
	for (uint32_t i = 0; i < stack->frame_count; i++) {
		qperf_put_u32(definitions->out, location_at(definitions, stack, i)->written);
		doubtful += doubtful || (frame_at(definitions, stack, i) & PROFD_FRAME_GUESSED);
	}
	buffer_put_u8(definitions->out, (uint8_t)MIN(doubtful, UINT8_MAX));
}
