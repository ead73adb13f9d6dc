/*
 * Writes the compact encoding. Samples are gathered into one record, and definitions overtake them:
 * that is harmless to a reader, and puts like bytes together for zstd.
 */
#include "common/map.h"
#include "proto/compact.h"
#include "proto/encoder_backend.h"

#define BATCH_BYTES (4 * KIB)
#define SLOT_CHOICES 4
/* Forgetting nodes costs a little space in the stream, and bounds this side's memory to 5 MiB. */
#define REMEMBERED_NODES (128 * KIB - PROFD_MAX_FRAMES)

/*
 * The nodes that have been sent, each known by a key of its parent and its frame. A branch is
 * numbered as it grows, so most nodes come just after their parent, and need no table to be found.
 */
struct node_tree {
	uint64_t forgotten;    /* the number of the node before the first of @keys */
	VECTOR(uint64_t) keys; /* in the order of their numbers */
	struct map branches;   /* the numbers of the other nodes, by key */
};

struct compact_encoder {
	struct encoder base;
	struct compact_history history;
	struct node_tree nodes;
	struct buffer batch;
	bool invalid; /* an event broke the rules of profd.h */
};

static struct compact_encoder *compact_of(const struct encoder *encoder)
{
	return container_of(encoder, struct compact_encoder, base);
}

static void put_text(struct buffer *out, const char *text, size_t size)
{
	if (text)
		buffer_put(out, text, strnlen(text, MIN(size, COMPACT_MAX_TEXT_BYTES)));
	buffer_put_u8(out, 0);
}

static uint64_t id_code(struct compact_encoder *encoder, enum id_kind kind, uint32_t id)
{
	bool fresh = id == encoder->history.highest_used[kind] + 1;

	encoder->invalid |= !compact_history_use(&encoder->history, kind, id);
	return !id ? COMPACT_ID_NONE : fresh ? COMPACT_ID_FRESH : (uint64_t)id + 1;
}

static uint64_t required_id_code(struct compact_encoder *encoder, enum id_kind kind, uint32_t id)
{
	encoder->invalid |= !id;
	return id_code(encoder, kind, id);
}

static uint64_t expected_id_code(struct compact_encoder *encoder, enum id_kind kind, uint32_t id,
				 uint32_t expected)
{
	return id == expected ? 0 : id_code(encoder, kind, id) + 1;
}

static void put_member(struct compact_encoder *encoder, const struct event_member *member,
		       const struct profd_event *event)
{
	struct buffer *out = encoder->base.out;
	uint64_t value = member_get(member, event);

	switch (member->kind) {
	case MEMBER_NEW_ID:
		break;
	case MEMBER_TEXT:
		put_text(out, member_get_text(member, event), SIZE_MAX);
		break;
	case MEMBER_I32:
	case MEMBER_I64:
		buffer_put_zigzag(out, (int64_t)value);
		break;
	case MEMBER_TIME:
		buffer_put_zigzag(out, (int64_t)(value - encoder->history.time_ns));
		encoder->history.time_ns = value;
		break;
	case MEMBER_ID:
		buffer_put_varint(out, required_id_code(encoder, member->ids, (uint32_t)value));
		break;
	case MEMBER_ID_OR_NONE:
		buffer_put_varint(out, id_code(encoder, member->ids, (uint32_t)value));
		break;
	case MEMBER_PLAIN_ID:
		encoder->invalid |= value > encoder->history.defined[member->ids];
		buffer_put_varint(out, value);
		break;
	default:
		buffer_put_varint(out, value);
	}
}

static void put_members(struct compact_encoder *encoder, const struct profd_event *event)
{
	const struct event_layout *layout = event_layout(event->type);

	for (size_t i = 0; i < layout->member_count; i++)
		put_member(encoder, &layout->members[i], event);
}

static void put_source_line(struct compact_encoder *encoder, const struct profd_source_line *line,
			    uint32_t location_symbol)
{
	struct buffer *out = encoder->base.out;
	struct compact_symbol none = { 0 };

	buffer_put_varint(out, expected_id_code(encoder, ID_SYMBOL, line->symbol, location_symbol));
	if (encoder->invalid)
		return;

	struct compact_symbol *symbol =
		line->symbol ? &encoder->history.symbols.items[line->symbol] : &none;

	buffer_put_varint(out, expected_id_code(encoder, ID_STRING, line->file, symbol->file));
	buffer_put_zigzag(out, (int64_t)line->line - symbol->line);
	buffer_put_varint(out, line->column);
	symbol->file = line->file;
	symbol->line = line->line;
}

static unsigned location_flags(const struct compact_history *history,
			       const struct profd_location *location)
{
	unsigned flags = location->final ? LOCATION_FINAL : 0;

	if (location->id && location->id <= history->defined[ID_LOCATION]) {
		const struct compact_location *old = &history->locations.items[location->id];

		flags |= LOCATION_AGAIN;
		if (old->offset == location->offset && old->mapping == location->mapping &&
		    old->symbol == location->symbol)
			return flags | LOCATION_SAME_PLACE;
	}
	if (location->mapping && location->symbol &&
	    location->symbol <= history->defined[ID_SYMBOL]) {
		const struct compact_symbol *symbol = &history->symbols.items[location->symbol];

		if (symbol->mapping == location->mapping && symbol->offset <= location->offset)
			flags |= LOCATION_IN_SYMBOL;
	}
	return flags;
}

static void put_location(struct compact_encoder *encoder, const struct profd_location *location)
{
	const struct compact_history *history = &encoder->history;
	struct buffer *out = encoder->base.out;
	unsigned flags = location_flags(history, location);

	buffer_put_varint(out, flags);
	if (flags & LOCATION_AGAIN)
		buffer_put_zigzag(out, (int64_t)location->id - history->revised_location);
	if (!(flags & LOCATION_SAME_PLACE)) {
		uint64_t offset = location->offset;

		buffer_put_varint(out, id_code(encoder, ID_SYMBOL, location->symbol));
		if (flags & LOCATION_IN_SYMBOL)
			offset -= history->symbols.items[location->symbol].offset;
		else
			buffer_put_varint(out,
					  required_id_code(encoder, ID_MAPPING, location->mapping));
		buffer_put_varint(out, offset);
	}
	encoder->invalid |= location->line_count > PROFD_MAX_LINES;
	buffer_put_varint(out, location->line_count);
	for (uint32_t i = 0; i < location->line_count; i++)
		put_source_line(encoder, &location->lines[i], location->symbol);
}

static void node_tree_deinit(struct node_tree *tree)
{
	vector_deinit(&tree->keys);
	map_deinit(&tree->branches);
	tree->forgotten = 0;
}

/* 0 if there is none. */
static uint64_t find_child(const struct node_tree *tree, uint64_t parent, uint32_t frame)
{
	uint64_t key = parent << 32 | frame, next = parent - tree->forgotten;

	if (next < tree->keys.count && tree->keys.items[next] == key)
		return parent + 1;
	return map_get(&tree->branches, key);
}

static int add_child(struct node_tree *tree, uint64_t parent, uint32_t frame, uint64_t child)
{
	uint64_t key = parent << 32 | frame;

	if (child != parent + 1 && map_set(&tree->branches, key, child))
		return -ENOMEM;
	return vector_push(&tree->keys, key);
}

/* Stacks form a tree that grows from the outermost frame; only new branches are sent. */
static int put_stack(struct compact_encoder *encoder, const struct profd_stack *stack)
{
	struct buffer *out = encoder->base.out;
	uint32_t left = stack->frame_count;
	uint64_t node = 0;

	if (left > PROFD_MAX_FRAMES)
		return -EINVAL;
	if (encoder->nodes.keys.count > REMEMBERED_NODES) {
		node_tree_deinit(&encoder->nodes);
		encoder->nodes.forgotten = encoder->history.node_count;
	}
	for (; left; left--) {
		uint64_t child = find_child(&encoder->nodes, node, stack->frames[left - 1]);

		if (!child)
			break;
		node = child;
	}

	buffer_put_varint(out, stack->end);
	buffer_put_varint(out, node);
	buffer_put_varint(out, left);
	while (left--) {
		uint32_t frame = stack->frames[left];
		uint64_t code = required_id_code(encoder, ID_LOCATION, PROFD_FRAME_LOCATION(frame));

		buffer_put_varint(out, code << 1 | !!(frame & PROFD_FRAME_GUESSED));
		if (add_child(&encoder->nodes, node, frame, ++encoder->history.node_count))
			return -ENOMEM;
		node = encoder->history.node_count;
	}
	return 0;
}

static void put_fields(struct buffer *out, const struct profd_tracepoint_format *format)
{
	buffer_put_varint(out, format->field_count);
	for (uint32_t i = 0; i < format->field_count; i++) {
		put_text(out, format->fields[i].name, SIZE_MAX);
		buffer_put_varint(out, format->fields[i].type);
	}
}

static bool same_source(const struct profd_sample *a, const struct profd_sample *b)
{
	return a->tid == b->tid && a->cpu == b->cpu && a->attributes == b->attributes &&
	       a->pid == b->pid && a->label == b->label && a->number == b->number;
}

/* The slot that last held a sample from the same source, or else the stalest of a few. */
static uint8_t choose_slot(const struct compact_history *history, const struct profd_sample *sample)
{
	uint32_t mixed = sample->tid + 4099 * sample->cpu + 65599 * sample->attributes +
			 1048583 * sample->label;
	uint8_t first = (uint8_t)(mixed * 0x9e3779b1U >> 24);
	uint8_t stalest = first;

	for (unsigned i = 0; i < SLOT_CHOICES; i++) {
		uint8_t index = (uint8_t)(first + i);

		if (same_source(&history->slots[index], sample))
			return index;
		if (history->slots[index].time_ns < history->slots[stalest].time_ns)
			stalest = index;
	}
	return stalest;
}

/* Rounding must not take a sample back before any event that precedes it. */
static bool may_round(const struct compact_history *history, uint64_t time_ns)
{
	uint64_t rounded_ns = compact_history_from_us(history, time_ns / 1000);

	return time_ns >= history->time_ns &&
	       !(rounded_ns < history->aside_ns && history->aside_ns <= time_ns);
}

static unsigned sample_flags(const struct compact_history *history, uint8_t index,
			     const struct profd_sample *sample)
{
	const struct profd_sample *slot = &history->slots[index];
	unsigned flags = (index != history->slot ? SAMPLE_SLOT : 0) |
			 (same_source(slot, sample) ? 0 : SAMPLE_SOURCE) |
			 (sample->weight != slot->weight ? SAMPLE_WEIGHT : 0) |
			 (sample->result != slot->result ? SAMPLE_RESULT : 0) |
			 (sample->cause ? SAMPLE_EXTENSION : 0);

	if (sample->stack == history->highest_used[ID_STACK] + 1)
		flags |= SAMPLE_FRESH_STACK;
	else if (sample->stack != slot->stack)
		flags |= SAMPLE_STACK;
	if (history->attributes.items[sample->attributes].is_clock &&
	    may_round(history, sample->time_ns))
		flags |= SAMPLE_MICROSECONDS;
	return flags;
}

static void put_source(struct buffer *out, const struct profd_sample *sample)
{
	buffer_put_varint(out, sample->pid);
	buffer_put_zigzag(out, (int64_t)sample->tid - sample->pid);
	buffer_put_varint(out, sample->cpu);
	buffer_put_varint(out, sample->attributes);
	buffer_put_varint(out, sample->label);
	buffer_put_zigzag(out, sample->number);
}

static void put_extension(struct buffer *out, const struct profd_sample *sample)
{
	uint8_t size = 0;

	for (uint32_t rest = sample->cause; rest; rest >>= 7)
		size++;
	buffer_put_u8(out, size);
	buffer_put_varint(out, sample->cause);
}

static int put_sample(struct compact_history *history, const struct profd_sample *sample,
		      struct buffer *out)
{
	if (!sample->attributes || sample->attributes > history->defined[ID_ATTRIBUTES] ||
	    !sample->stack || sample->stack > history->defined[ID_STACK] ||
	    sample->label > history->defined[ID_STRING] ||
	    sample->cause > history->defined[ID_CAUSE])
		return -EINVAL;

	uint8_t index = choose_slot(history, sample);
	unsigned flags = sample_flags(history, index, sample);
	struct profd_sample *slot = &history->slots[index];
	uint64_t time_ns = sample->time_ns;

	buffer_put_u8(out, (uint8_t)flags);
	if (flags & SAMPLE_SLOT)
		buffer_put_u8(out, index);
	if (flags & SAMPLE_SOURCE)
		put_source(out, sample);
	if (flags & SAMPLE_STACK)
		buffer_put_varint(out, sample->stack);
	if (flags & SAMPLE_WEIGHT)
		buffer_put_varint(out, sample->weight);
	if (flags & SAMPLE_RESULT)
		buffer_put_zigzag(out, sample->result);
	if (flags & SAMPLE_MICROSECONDS) {
		uint64_t time_us = time_ns / 1000;

		slot->weight = sample->weight;
		buffer_put_zigzag(out, (int64_t)(time_us - compact_history_due_us(history, slot)));
		time_ns = compact_history_from_us(history, time_us);
	} else {
		buffer_put_zigzag(out, (int64_t)(time_ns - history->time_ns));
	}
	if (flags & SAMPLE_EXTENSION)
		put_extension(out, sample);

	compact_history_use(history, ID_STACK, sample->stack);
	*slot = *sample;
	slot->time_ns = history->time_ns = time_ns;
	history->slot = index;
	return buffer_status(out);
}

static int put_tracepoint(struct compact_encoder *encoder,
			  const struct profd_tracepoint *tracepoint)
{
	struct buffer *out = encoder->base.out;
	int result = put_sample(&encoder->history, &tracepoint->sample, out);

	if (result)
		return result;
	if (!compact_history_fits(&encoder->history, tracepoint))
		return -EINVAL;
	buffer_put_varint(out, tracepoint->value_count);
	for (uint32_t i = 0; i < tracepoint->value_count; i++) {
		const struct profd_value *value = &tracepoint->values[i];

		buffer_put_varint(out, value->type);
		if (value->type == PROFD_FIELD_SIGNED) {
			buffer_put_zigzag(out, value->as_signed);
		} else if (value->type == PROFD_FIELD_UNSIGNED) {
			buffer_put_varint(out, value->as_unsigned);
		} else {
			buffer_put_varint(out, value->size);
			buffer_put(out, value->data, value->size);
		}
	}
	return 0;
}

static int put_body(struct compact_encoder *encoder, const struct profd_event *event)
{
	struct buffer *out = encoder->base.out;

	switch (event->type) {
	case PROFD_EVENT_STRING:
		put_text(out, event->string.text, event->string.size);
		return 0;
	case PROFD_EVENT_LOCATION:
		put_location(encoder, &event->location);
		return 0;
	case PROFD_EVENT_STACK:
		return put_stack(encoder, &event->stack);
	case PROFD_EVENT_TRACEPOINT:
		return put_tracepoint(encoder, &event->tracepoint);
	default:
		put_members(encoder, event);
		if (event->type == PROFD_EVENT_TRACEPOINT_FORMAT)
			put_fields(out, &event->tracepoint_format);
		return 0;
	}
}

/* Puts the length before the body that begins at @start, where one byte was left for it. */
static int close_record(struct buffer *out, size_t start)
{
	size_t size = out->size - start;

	if (size > COMPACT_MAX_RECORD_BYTES)
		return -E2BIG;
	buffer_put_varint(out, size);
	if (buffer_status(out))
		return -ENOMEM;

	uint8_t length[3];
	size_t length_bytes = out->size - start - size;

	memcpy(length, out->data + start + size, length_bytes);
	if (length_bytes > 1)
		memmove(out->data + start + length_bytes - 1, out->data + start, size);
	memcpy(out->data + start - 1, length, length_bytes);
	out->size--;
	return 0;
}

static int put_record(struct compact_encoder *encoder, const struct profd_event *event)
{
	struct buffer *out = encoder->base.out;

	buffer_put_varint(out, COMPACT_TAG(event->type));
	buffer_put_u8(out, 0);

	size_t start = out->size;
	int result = put_body(encoder, event);

	if (result || encoder->invalid)
		return result ? result : -EINVAL;
	result = close_record(out, start);
	return result ? result : compact_history_add(&encoder->history, event);
}

static int compact_flush(struct encoder *base, bool everything)
{
	struct buffer *batch = &compact_of(base)->batch;

	if (batch->size) {
		buffer_put_varint(base->out, COMPACT_TAG(PROFD_EVENT_SAMPLE));
		buffer_put_varint(base->out, batch->size);
		buffer_put(base->out, batch->data, batch->size);
		batch->size = 0;
	}
	return 0;
}

static int compact_put(struct encoder *base, const struct profd_event *event)
{
	struct compact_encoder *encoder = compact_of(base);

	switch (event->type) {
	case PROFD_EVENT_SAMPLE:
		if (encoder->batch.size >= BATCH_BYTES)
			compact_flush(base, true);
		return put_sample(&encoder->history, &event->sample, &encoder->batch);
	case PROFD_EVENT_STRING:
	case PROFD_EVENT_MAPPING:
	case PROFD_EVENT_SYMBOL:
	case PROFD_EVENT_LOCATION:
	case PROFD_EVENT_STACK:
	case PROFD_EVENT_CAUSE:
		return put_record(encoder, event);
	default:
		if (event->type == PROFD_EVENT_EPOCH)
			node_tree_deinit(&encoder->nodes);
		compact_flush(base, true);
		return put_record(encoder, event);
	}
}

static void compact_begin(struct encoder *base)
{
	buffer_put(base->out, COMPACT_MAGIC, COMPACT_MAGIC_BYTES);
	buffer_put_u8(base->out, COMPACT_VERSION);
}

static size_t compact_held_bytes(const struct encoder *base)
{
	return compact_of(base)->batch.size;
}

static void compact_deinit(struct encoder *base)
{
	struct compact_encoder *encoder = compact_of(base);

	compact_history_deinit(&encoder->history);
	node_tree_deinit(&encoder->nodes);
	buffer_deinit(&encoder->batch);
}

const struct encoder_backend compact_backend = {
	.size = sizeof(struct compact_encoder),
	.begin = compact_begin,
	.put = compact_put,
	.flush = compact_flush,
	.held_bytes = compact_held_bytes,
	.deinit = compact_deinit,
	.header_repeats = true,
};
