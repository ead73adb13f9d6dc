/* Writes the json encoding: one object a line, straight into the output. */
#include <inttypes.h>

#include "common/json_writer.h"
#include "proto/encoder_backend.h"
#include "proto/events.h"

/* The largest integer that a double, and so JavaScript, holds exactly along with all below it. */
#define MAX_SAFE_INTEGER ((INT64_C(1) << 53) - 1)

static void put_quoted(struct json_writer *json, const char *key, uint64_t value)
{
	buffer_printf(json_begin_value(json, key), "\"%" PRIu64 "\"", value);
}

static void put_unsigned(struct json_writer *json, const char *key, uint64_t value)
{
	if (value > MAX_SAFE_INTEGER)
		put_quoted(json, key, value);
	else
		json_put_unsigned(json, key, value);
}

static void put_signed(struct json_writer *json, const char *key, int64_t value)
{
	if (value > MAX_SAFE_INTEGER || value < -MAX_SAFE_INTEGER)
		buffer_printf(json_begin_value(json, key), "\"%" PRId64 "\"", value);
	else
		json_put_signed(json, key, value);
}

static void put_flags(struct json_writer *json, const struct event_member *member, uint64_t flags)
{
	json_begin_array(json, member->name);
	for (uint32_t bit = 0; bit < member->values->count; bit++)
		if (flags >> bit & 1)
			json_put_text(json, NULL, member->values->names[bit]);
	json_end_array(json);
}

static void put_member(struct json_writer *json, const struct event_member *member,
		       const struct profd_event *event)
{
	uint64_t value = member_get(member, event);

	switch (member->kind) {
	case MEMBER_BOOL:
		json_put_bool(json, member->name, value);
		break;
	case MEMBER_I32:
	case MEMBER_I64:
		put_signed(json, member->name, (int64_t)value);
		break;
	case MEMBER_ENUM:
		json_put_text(json, member->name, enum_name(member->values, value));
		break;
	case MEMBER_FLAGS:
		put_flags(json, member, value);
		break;
	case MEMBER_TEXT:
		json_put_text(json, member->name, member_get_text(member, event));
		break;
	case MEMBER_ADDRESS:
		json_put_address(json, member->name, value);
		break;
	case MEMBER_CLOCK:
		put_quoted(json, member->name, value);
		break;
	default:
		put_unsigned(json, member->name, value);
	}
}

static void put_lines(struct json_writer *json, const struct profd_location *location)
{
	json_begin_array(json, "lines");
	for (uint32_t i = 0; i < location->line_count; i++) {
		const struct profd_source_line *line = &location->lines[i];

		json_begin_object(json, NULL);
		json_put_unsigned(json, "symbol", line->symbol);
		json_put_unsigned(json, "file", line->file);
		json_put_unsigned(json, "line", line->line);
		json_put_unsigned(json, "column", line->column);
		json_end_object(json);
	}
	json_end_array(json);
}

static void put_frames(struct json_writer *json, const struct profd_stack *stack)
{
	json_begin_array(json, "frames");
	for (uint32_t i = 0; i < stack->frame_count; i++)
		json_put_unsigned(json, NULL, PROFD_FRAME_LOCATION(stack->frames[i]));
	json_end_array(json);
	json_begin_array(json, "guessed");
	for (uint32_t i = 0; i < stack->frame_count; i++)
		if (stack->frames[i] & PROFD_FRAME_GUESSED)
			json_put_unsigned(json, NULL, i);
	json_end_array(json);
}

static void put_fields(struct json_writer *json, const struct profd_tracepoint_format *format)
{
	json_begin_array(json, "fields");
	for (uint32_t i = 0; i < format->field_count; i++) {
		json_begin_object(json, NULL);
		json_put_text(json, "name", format->fields[i].name);
		json_put_text(json, "type", enum_name(&field_type_names, format->fields[i].type));
		json_end_object(json);
	}
	json_end_array(json);
}

static void put_hex(struct buffer *out, const uint8_t *bytes, size_t size)
{
	static const uint8_t digits[] = "0123456789abcdef";

	buffer_put_u8(out, '"');
	for (size_t i = 0; i < size; i++) {
		buffer_put_u8(out, digits[bytes[i] >> 4]);
		buffer_put_u8(out, digits[bytes[i] & 0xf]);
	}
	buffer_put_u8(out, '"');
}

static void put_values(struct json_writer *json, const struct profd_tracepoint *tracepoint)
{
	json_begin_array(json, "values");
	for (uint32_t i = 0; i < tracepoint->value_count; i++) {
		const struct profd_value *value = &tracepoint->values[i];

		if (value->type == PROFD_FIELD_SIGNED)
			put_signed(json, NULL, value->as_signed);
		else if (value->type == PROFD_FIELD_UNSIGNED)
			put_unsigned(json, NULL, value->as_unsigned);
		else if (value->type == PROFD_FIELD_STRING)
			json_put_bytes(json, NULL, value->data, value->size);
		else
			put_hex(json_begin_value(json, NULL), value->data, value->size);
	}
	json_end_array(json);
}

/* The part of an event whose size varies. */
static void put_tail(struct json_writer *json, const struct profd_event *event)
{
	switch (event->type) {
	case PROFD_EVENT_STRING:
		json_put_bytes(json, "text", event->string.text, event->string.size);
		break;
	case PROFD_EVENT_LOCATION:
		put_lines(json, &event->location);
		break;
	case PROFD_EVENT_STACK:
		put_frames(json, &event->stack);
		break;
	case PROFD_EVENT_TRACEPOINT_FORMAT:
		put_fields(json, &event->tracepoint_format);
		break;
	case PROFD_EVENT_TRACEPOINT:
		put_values(json, &event->tracepoint);
		break;
	default:
		break;
	}
}

/* Most samples have no cause, and are of no call. */
static bool is_left_out(const struct event_member *member, const struct profd_event *event)
{
	const struct profd_sample *sample = &event->sample;

	if (event->type != PROFD_EVENT_SAMPLE && event->type != PROFD_EVENT_TRACEPOINT)
		return false;
	if (member->offset == offsetof(struct profd_event, sample.cause))
		return !sample->cause;
	return member->offset >= offsetof(struct profd_event, sample.label) && !sample->label &&
	       !sample->number && !sample->result;
}

static int put_event(struct encoder *encoder, const struct profd_event *event)
{
	const struct event_layout *layout = event_layout(event->type);
	struct json_writer json;

	json_writer_init(&json, encoder->out, NULL);
	json_begin_object(&json, NULL);
	json_put_text(&json, "type", layout->name);
	for (size_t i = 0; i < layout->member_count; i++)
		if (!is_left_out(&layout->members[i], event))
			put_member(&json, &layout->members[i], event);
	put_tail(&json, event);
	json_end_object(&json);
	return json_writer_finish(&json);
}

const struct encoder_backend json_backend = {
	.size = sizeof(struct encoder),
	.put = put_event,
};
