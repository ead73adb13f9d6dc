/*
 * Reads the compact encoding, trusting none of it. Any fault in a record fails its cursor, after
 * which every read gives zero; so does every id, which keeps indexing safe until the one check.
 */
#include "common/buffer.h"
#include "common/cursor.h"
#include "proto/compact.h"

/* A tag and a length take at most this much. */
#define MAX_PREFIX_BYTES 20

/* A frame, and by way of @parent all those that called it. Ids count from 1. */
struct node {
	uint32_t parent;
	uint32_t frame;
};

struct profd_decoder {
	struct buffer input;
	size_t position;
	size_t batch_left; /* bytes of the current record of samples */
	bool batch_is_strict;
	bool began;
	bool ended;
	int failure;
	struct compact_history history;
	VECTOR(struct node) nodes;

	struct profd_event event;
	VECTOR(struct profd_source_line) lines;
	VECTOR(struct profd_field) fields;
	VECTOR(struct profd_value) values;
	uint32_t frames[PROFD_MAX_FRAMES];
};

int profd_decoder_create(struct profd_decoder **ret)
{
	struct profd_decoder *decoder = calloc(1, sizeof(*decoder));

	if (!decoder)
		return -ENOMEM;
	*ret = decoder;
	return 0;
}

void profd_decoder_destroy(struct profd_decoder *decoder)
{
	if (!decoder)
		return;
	buffer_deinit(&decoder->input);
	compact_history_deinit(&decoder->history);
	vector_deinit(&decoder->nodes);
	vector_deinit(&decoder->lines);
	vector_deinit(&decoder->fields);
	vector_deinit(&decoder->values);
	free(decoder);
}

int profd_decoder_feed(struct profd_decoder *decoder, const void *data, size_t size)
{
	/* Moving no more than was consumed keeps the cost linear, however the caller feeds. */
	if (decoder->position && decoder->position >= decoder->input.size / 2) {
		buffer_drop_front(&decoder->input, decoder->position);
		decoder->position = 0;
	}
	buffer_put(&decoder->input, data, size);
	return buffer_status(&decoder->input);
}

static uint32_t checked(struct cursor *in, uint64_t value, uint64_t min, uint64_t max)
{
	if (value >= min && value <= max)
		return (uint32_t)value;
	cursor_fail(in);
	return 0;
}

static uint32_t read_u32(struct cursor *in)
{
	return checked(in, cursor_varint(in), 0, UINT32_MAX);
}

static uint32_t read_u32_near(struct cursor *in, uint32_t base)
{
	return checked(in, base + (uint64_t)cursor_zigzag(in), 0, UINT32_MAX);
}

/* Of items that take at least @item_bytes each, so that a false count allocates nothing. */
static uint32_t read_count(struct cursor *in, size_t item_bytes)
{
	uint64_t count = cursor_varint(in);

	return checked(in, count, 0, cursor_left(in) / item_bytes);
}

static uint32_t resolve_id(struct compact_history *history, struct cursor *in, enum id_kind kind,
			   uint64_t code)
{
	if (code == COMPACT_ID_NONE)
		return 0;

	uint64_t id = code == COMPACT_ID_FRESH ? history->highest_used[kind] + 1 : code - 1;

	if (compact_history_use(history, kind, id))
		return (uint32_t)id;
	cursor_fail(in);
	return 0;
}

static uint32_t required(struct cursor *in, uint32_t id)
{
	return checked(in, id, 1, UINT32_MAX);
}

static uint32_t read_id(struct compact_history *history, struct cursor *in, enum id_kind kind)
{
	return resolve_id(history, in, kind, cursor_varint(in));
}

static uint32_t read_expected_id(struct compact_history *history, struct cursor *in,
				 enum id_kind kind, uint32_t expected)
{
	uint64_t code = cursor_varint(in);

	return code ? resolve_id(history, in, kind, code - 1) : expected;
}

static uint64_t read_number(struct compact_history *history, struct cursor *in,
			    const struct event_member *member)
{
	switch (member->kind) {
	case MEMBER_NEW_ID:
		return history->defined[member->ids] + 1;
	case MEMBER_I32:
	case MEMBER_I64:
		return (uint64_t)cursor_zigzag(in);
	case MEMBER_TIME:
		return history->time_ns += (uint64_t)cursor_zigzag(in);
	case MEMBER_ENUM:
		return enum_known(member->values, cursor_varint(in));
	case MEMBER_ID:
		return required(in, read_id(history, in, member->ids));
	case MEMBER_ID_OR_NONE:
		return read_id(history, in, member->ids);
	case MEMBER_PLAIN_ID:
		return checked(in, cursor_varint(in), 0, history->defined[member->ids]);
	case MEMBER_FLAGS:
		return (uint32_t)cursor_varint(in);
	default:
		return cursor_varint(in);
	}
}

/* False if the record is an older writer's, and ends before the members that were added. */
static bool read_members(struct profd_decoder *decoder, struct cursor *in)
{
	struct profd_event *event = &decoder->event;
	const struct event_layout *layout = event_layout(event->type);

	for (size_t i = 0; i < layout->member_count; i++) {
		const struct event_member *member = &layout->members[i];

		if (i + layout->added_count >= layout->member_count && !cursor_left(in))
			return false;
		if (member->kind == MEMBER_TEXT)
			member_set_text(member, event, cursor_string(in));
		else if (!member_set(member, event, read_number(&decoder->history, in, member)))
			cursor_fail(in);
	}
	return true;
}

static void read_string(struct profd_decoder *decoder, struct cursor *in)
{
	struct profd_string *string = &decoder->event.string;

	string->id = decoder->history.defined[ID_STRING] + 1;
	string->text = cursor_string(in);
	string->size = checked(in, strlen(string->text), 0, COMPACT_MAX_TEXT_BYTES);
}

static void read_source_line(struct compact_history *history, struct cursor *in,
			     uint32_t location_symbol, struct profd_source_line *line)
{
	line->symbol = read_expected_id(history, in, ID_SYMBOL, location_symbol);

	struct compact_symbol none = { 0 };
	struct compact_symbol *symbol =
		line->symbol ? &history->symbols.items[line->symbol] : &none;

	line->file = symbol->file = read_expected_id(history, in, ID_STRING, symbol->file);
	line->line = symbol->line = read_u32_near(in, symbol->line);
	line->column = read_u32(in);
}

static struct compact_location read_place(struct compact_history *history, struct cursor *in,
					  bool in_symbol)
{
	struct compact_location place = { .symbol = read_id(history, in, ID_SYMBOL) };

	if (!in_symbol) {
		place.mapping = read_id(history, in, ID_MAPPING);
	} else if (place.symbol) {
		place.mapping = history->symbols.items[place.symbol].mapping;
		place.offset = history->symbols.items[place.symbol].offset;
	}
	place.offset += cursor_varint(in);
	return place;
}

static int read_location(struct profd_decoder *decoder, struct cursor *in)
{
	struct compact_history *history = &decoder->history;
	struct compact_location place = { 0 };
	unsigned flags = checked(in, cursor_varint(in), 0, 2 * LOCATION_IN_SYMBOL - 1);
	uint32_t id = history->defined[ID_LOCATION] + 1;

	if (flags & LOCATION_AGAIN) {
		id = checked(in, read_u32_near(in, history->revised_location), 1, id - 1);
		if (id)
			place = history->locations.items[id];
	}
	if (!(flags & LOCATION_SAME_PLACE))
		place = read_place(history, in, flags & LOCATION_IN_SYMBOL);

	uint32_t count = checked(in, read_count(in, 4), 0, PROFD_MAX_LINES);

	if (vector_reserve(&decoder->lines, count))
		return -ENOMEM;
	for (uint32_t i = 0; i < count; i++)
		read_source_line(history, in, place.symbol, &decoder->lines.items[i]);
	decoder->event.location = (struct profd_location){
		.id = id,
		.mapping = required(in, place.mapping),
		.offset = place.offset,
		.symbol = place.symbol,
		.final = flags & LOCATION_FINAL,
		.line_count = count,
		.lines = decoder->lines.items,
	};
	return 0;
}

static int read_stack(struct profd_decoder *decoder, struct cursor *in)
{
	struct compact_history *history = &decoder->history;
	struct profd_stack *stack = &decoder->event.stack;

	read_members(decoder, in);

	uint32_t node = checked(in, cursor_varint(in), 0, history->node_count);

	for (uint32_t left = checked(in, cursor_varint(in), 0, PROFD_MAX_FRAMES); left; left--) {
		uint64_t code = cursor_varint(in);
		uint32_t frame = required(in, resolve_id(history, in, ID_LOCATION, code >> 1));

		frame |= code & 1 ? PROFD_FRAME_GUESSED : 0;
		if (vector_push(&decoder->nodes, (struct node){ node, frame }))
			return -ENOMEM;
		node = ++history->node_count;
	}

	stack->frames = decoder->frames;
	for (; node; node = decoder->nodes.items[node - 1].parent) {
		if (stack->frame_count == PROFD_MAX_FRAMES)
			return -EBADMSG;
		decoder->frames[stack->frame_count++] = decoder->nodes.items[node - 1].frame;
	}
	return 0;
}

static int read_format(struct profd_decoder *decoder, struct cursor *in)
{
	struct profd_tracepoint_format *format = &decoder->event.tracepoint_format;

	read_members(decoder, in);
	format->field_count = read_count(in, 2);
	if (vector_reserve(&decoder->fields, format->field_count))
		return -ENOMEM;
	format->fields = decoder->fields.items;
	for (uint32_t i = 0; i < format->field_count; i++) {
		decoder->fields.items[i].name = cursor_string(in);
		decoder->fields.items[i].type = enum_known(&field_type_names, cursor_varint(in));
	}
	return 0;
}

static void read_source(const struct compact_history *history, struct cursor *in,
			struct profd_sample *slot)
{
	slot->pid = read_u32(in);
	slot->tid = read_u32_near(in, slot->pid);
	slot->cpu = read_u32(in);
	slot->attributes = checked(in, cursor_varint(in), 1, history->defined[ID_ATTRIBUTES]);
	slot->label = checked(in, cursor_varint(in), 0, history->defined[ID_STRING]);
	slot->number = cursor_zigzag(in);
}

static int read_extension(struct profd_decoder *decoder, struct cursor *in, bool strict)
{
	struct cursor fields = cursor_slice(in, cursor_varint(in));

	decoder->event.sample.cause =
		checked(&fields, cursor_varint(&fields), 0, decoder->history.defined[ID_CAUSE]);
	if (fields.failed)
		return -EBADMSG;
	return strict && cursor_left(&fields) ? -EPROTONOSUPPORT : 0;
}

static int read_sample(struct profd_decoder *decoder, struct cursor *in, bool strict)
{
	struct compact_history *history = &decoder->history;
	uint8_t flags = cursor_u8(in);

	if (flags & SAMPLE_SLOT)
		history->slot = cursor_u8(in);

	struct profd_sample *slot = &history->slots[history->slot];
	struct profd_sample *sample = &decoder->event.sample;

	if (flags & SAMPLE_SOURCE)
		read_source(history, in, slot);
	/* A copy of fields that have just been stored would stall the processor, so it comes first.
	 */
	*sample = *slot;
	if (flags & SAMPLE_FRESH_STACK)
		sample->stack = slot->stack = history->highest_used[ID_STACK] + 1;
	if (flags & SAMPLE_STACK)
		sample->stack = slot->stack = read_u32(in);
	if (flags & SAMPLE_WEIGHT)
		sample->weight = slot->weight = cursor_varint(in);
	if (flags & SAMPLE_RESULT)
		sample->result = slot->result = cursor_zigzag(in);

	uint64_t delta = (uint64_t)cursor_zigzag(in);

	if (flags & SAMPLE_MICROSECONDS)
		slot->time_ns = compact_history_from_us(
			history, compact_history_due_us(history, slot) + delta);
	else
		slot->time_ns = history->time_ns + delta;
	sample->time_ns = history->time_ns = slot->time_ns;

	if (flags & SAMPLE_EXTENSION) {
		int result = read_extension(decoder, in, strict);

		if (result)
			return result;
	}
	if (in->failed || !slot->attributes || !slot->stack ||
	    !compact_history_use(history, ID_STACK, slot->stack))
		return -EBADMSG;
	return 0;
}

static void read_value(struct cursor *in, struct profd_value *value)
{
	*value = (struct profd_value){ .type = enum_known(&field_type_names, cursor_varint(in)) };
	if (value->type == PROFD_FIELD_SIGNED) {
		value->as_signed = cursor_zigzag(in);
	} else if (value->type == PROFD_FIELD_UNSIGNED) {
		value->as_unsigned = cursor_varint(in);
	} else {
		value->size = read_u32(in);
		value->data = cursor_take(in, value->size);
	}
}

static int read_tracepoint(struct profd_decoder *decoder, struct cursor *in, bool strict)
{
	struct profd_tracepoint *tracepoint = &decoder->event.tracepoint;
	int result = read_sample(decoder, in, strict);

	if (result)
		return result;
	tracepoint->value_count = read_count(in, 2);
	if (vector_reserve(&decoder->values, tracepoint->value_count))
		return -ENOMEM;
	tracepoint->values = decoder->values.items;
	for (uint32_t i = 0; i < tracepoint->value_count; i++)
		read_value(in, &decoder->values.items[i]);
	return compact_history_fits(&decoder->history, tracepoint) ? 0 : -EBADMSG;
}

static int read_body(struct profd_decoder *decoder, struct cursor *in, bool strict)
{
	switch (decoder->event.type) {
	case PROFD_EVENT_ATTRIBUTES:
		if (!read_members(decoder, in))
			attributes_describe(&decoder->event.attributes);
		return 0;
	case PROFD_EVENT_STRING:
		read_string(decoder, in);
		return 0;
	case PROFD_EVENT_LOCATION:
		return read_location(decoder, in);
	case PROFD_EVENT_STACK:
		return read_stack(decoder, in);
	case PROFD_EVENT_TRACEPOINT_FORMAT:
		return read_format(decoder, in);
	case PROFD_EVENT_TRACEPOINT:
		return read_tracepoint(decoder, in, strict);
	default:
		read_members(decoder, in);
		return 0;
	}
}

static int read_event(struct profd_decoder *decoder, enum profd_event_type type, struct cursor *in,
		      bool strict)
{
	memset(&decoder->event, 0, sizeof(decoder->event));
	decoder->event.type = type;

	int result = read_body(decoder, in, strict);

	if (result || in->failed)
		return result ? result : -EBADMSG;
	if (strict && cursor_left(in))
		return -EPROTONOSUPPORT;
	result = compact_history_add(&decoder->history, &decoder->event);
	if (result)
		return result == -EINVAL ? -EBADMSG : result;
	if (type == PROFD_EVENT_EPOCH)
		decoder->nodes.count = 0;
	decoder->ended = type == PROFD_EVENT_END;
	return 1;
}

static int read_header(struct profd_decoder *decoder, struct cursor *in)
{
	const void *magic = cursor_take(in, strlen("profd"));
	uint64_t version = cursor_varint(in);

	if (in->failed || memcmp(magic, "profd", strlen("profd")) != 0)
		return -EBADMSG;
	decoder->began = true;
	return version == COMPACT_VERSION ? 0 : -EPROTONOSUPPORT;
}

/* Returns 1 with an event, or 0 if the record gives none by itself. */
static int read_record(struct profd_decoder *decoder, uint64_t tag, struct cursor *in)
{
	bool strict = tag & COMPACT_MUST_UNDERSTAND;
	uint64_t type = tag >> 1;

	if (!type)
		return read_header(decoder, in);
	if (!event_layout(type))
		return strict ? -EPROTONOSUPPORT : 0;
	/* A worker may die after its End, and the broker then reports that too. */
	if (decoder->ended)
		return type == PROFD_EVENT_ERROR || type == PROFD_EVENT_END ? 0 : -EBADMSG;
	if (type != PROFD_EVENT_SAMPLE)
		return read_event(decoder, (enum profd_event_type)type, in, strict);

	decoder->batch_left = cursor_left(in);
	decoder->batch_is_strict = strict;
	decoder->position -= decoder->batch_left;
	return 0;
}

static int next_in_batch(struct profd_decoder *decoder)
{
	struct cursor in =
		cursor_over(decoder->input.data + decoder->position, decoder->batch_left);
	int result = read_sample(decoder, &in, decoder->batch_is_strict);

	decoder->event.type = PROFD_EVENT_SAMPLE;
	decoder->position += decoder->batch_left - cursor_left(&in);
	decoder->batch_left = cursor_left(&in);
	return result ? result : 1;
}

static int next_event(struct profd_decoder *decoder)
{
	while (!decoder->batch_left) {
		size_t available = decoder->input.size - decoder->position;

		if (!available)
			return 0;

		struct cursor in = cursor_over(decoder->input.data + decoder->position, available);

		if (!decoder->began &&
		    memcmp(in.at, COMPACT_MAGIC, MIN(available, COMPACT_MAGIC_BYTES)) != 0)
			return -EBADMSG;

		uint64_t tag = cursor_varint(&in);
		uint64_t size = cursor_varint(&in);

		if (size > COMPACT_MAX_RECORD_BYTES || (in.failed && available >= MAX_PREFIX_BYTES))
			return -EBADMSG;

		struct cursor body = cursor_slice(&in, size);

		if (in.failed)
			return 0;
		decoder->position += available - cursor_left(&in);

		int result = read_record(decoder, tag, &body);

		if (result)
			return result;
	}
	return next_in_batch(decoder);
}

int profd_decoder_next(struct profd_decoder *decoder, const struct profd_event **ret)
{
	int result = decoder->failure ? decoder->failure : next_event(decoder);

	if (result < 0)
		decoder->failure = result;
	else if (result)
		*ret = &decoder->event;
	return result;
}
