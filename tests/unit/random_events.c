#include "tests/unit/random_events.h"

#include <string.h>

#include "common/macros.h"
#include "tests/unit/unit.h"

/* The format has no id; this entry of @defined, which attributes could use, stands for it. */
#define FORMAT_SENT (RANDOM_TRACEPOINT + 1)

static const struct profd_field fields[] = {
	{ "delta", PROFD_FIELD_SIGNED },
	{ "address", PROFD_FIELD_UNSIGNED },
	{ "comm", PROFD_FIELD_STRING },
	{ "blob", PROFD_FIELD_BYTES },
};

static uint32_t below(struct random_events *source, uint64_t limit)
{
	return (uint32_t)random_below(&source->seed, limit);
}

/* Every length of varint is as likely as any other. */
static uint64_t any_number(struct random_events *source)
{
	uint64_t bits = random_next(&source->seed);

	return below(source, 8) ? bits >> below(source, 64) : (uint64_t)0 - below(source, 2);
}

static uint32_t any_id(struct random_events *source, enum id_kind kind)
{
	uint32_t count = kind == ID_ATTRIBUTES ? RANDOM_TRACEPOINT : source->defined[kind];

	return below(source, 3) ? 1 + below(source, count) : count;
}

static const char *any_text(struct random_events *source)
{
	size_t size = below(source, sizeof(source->text));

	for (size_t i = 0; i < size; i++)
		source->text[i] = (char)(1 + below(source, 255));
	source->text[size] = '\0';
	return source->text;
}

static uint64_t any_value(struct random_events *source, const struct event_member *member)
{
	switch (member->kind) {
	case MEMBER_BOOL:
		return below(source, 2);
	case MEMBER_ENUM:
		return below(source, member->values->count);
	case MEMBER_TIME:
		return source->time_ns += below(source, 2) ? below(source, 700) : 1001001;
	case MEMBER_NEW_ID:
		return ++source->defined[member->ids];
	case MEMBER_ID:
		return any_id(source, member->ids);
	case MEMBER_ID_OR_NONE:
	case MEMBER_PLAIN_ID:
		return source->defined[member->ids] && below(source, 4)
			       ? any_id(source, member->ids)
			       : 0;
	default:
		return any_number(source);
	}
}

static void fill_location(struct random_events *source, struct profd_location *location)
{
	bool again = source->defined[ID_LOCATION] && !below(source, 3);

	location->id = again ? any_id(source, ID_LOCATION) : ++source->defined[ID_LOCATION];
	if (below(source, 2)) {
		location->mapping = location->symbol = 1;
		location->offset = UINT64_MAX - location->id;
	}
	location->line_count = below(source, ARRAY_SIZE(source->lines) + 1);
	location->lines = source->lines;
	for (uint32_t i = 0; i < location->line_count; i++) {
		source->lines[i].symbol =
			below(source, 2) ? location->symbol : any_id(source, ID_SYMBOL);
		source->lines[i].file = below(source, source->defined[ID_STRING] + 1);
		source->lines[i].line = (uint32_t)any_number(source);
		source->lines[i].column = (uint32_t)any_number(source);
	}
}

/* Keeps some outer frames of the previous stack, as real ones do. */
static void fill_stack(struct random_events *source, struct profd_stack *stack)
{
	uint32_t count = below(source, source->frame_count + 1);
	uint32_t wanted = below(source, 200) ? count + below(source, 6) : PROFD_MAX_FRAMES;

	for (; count < MIN(wanted, PROFD_MAX_FRAMES); count++) {
		uint32_t *frame = &source->frames[PROFD_MAX_FRAMES - 1 - count];

		*frame = any_id(source, ID_LOCATION);
		*frame |= below(source, 9) ? 0 : PROFD_FRAME_GUESSED;
	}
	stack->frame_count = source->frame_count = count;
	stack->frames = source->frames + PROFD_MAX_FRAMES - count;
}

static void fill_sample(struct random_events *source, struct profd_sample *sample)
{
	sample->attributes = below(source, 2) ? RANDOM_CLOCK : RANDOM_SYSCALL;
	if (below(source, 4)) {
		sample->pid = 100;
		sample->tid = 100 + below(source, 3);
		sample->cpu = sample->label = 0;
		sample->number = sample->result = 0;
		sample->weight = 1001001;
	}
}

static void fill_tracepoint(struct random_events *source, struct profd_tracepoint *tracepoint)
{
	uint32_t size = (uint32_t)strlen(any_text(source));

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		source->values[i] =
			(struct profd_value){ fields[i].type, size, .data = source->text };
		if (fields[i].type <= PROFD_FIELD_UNSIGNED)
			source->values[i].as_unsigned = any_number(source);
	}
	tracepoint->sample.attributes = RANDOM_TRACEPOINT;
	tracepoint->value_count = ARRAY_SIZE(fields);
	tracepoint->values = source->values;
}

static void fill_attributes(struct random_events *source, struct profd_attributes *attributes)
{
	static const enum profd_attribute_kind kinds[] = {
		[RANDOM_CLOCK] = PROFD_ATTRIBUTE_CLOCK,
		[RANDOM_SYSCALL] = PROFD_ATTRIBUTE_SYSCALL,
		[RANDOM_TRACEPOINT] = PROFD_ATTRIBUTE_TRACEPOINT,
	};
	uint32_t *defined = &source->defined[ID_ATTRIBUTES];

	attributes->id = *defined < RANDOM_TRACEPOINT ? ++*defined : any_id(source, ID_ATTRIBUTES);
	attributes->kind = kinds[attributes->id];
	attributes_describe(attributes);
}

static void fill_special(struct random_events *source, struct profd_event *event)
{
	switch (event->type) {
	case PROFD_EVENT_ATTRIBUTES:
		fill_attributes(source, &event->attributes);
		break;
	case PROFD_EVENT_STRING:
		event->string.text = any_text(source);
		event->string.size = (uint32_t)strlen(event->string.text);
		break;
	case PROFD_EVENT_LOCATION:
		fill_location(source, &event->location);
		break;
	case PROFD_EVENT_STACK:
		fill_stack(source, &event->stack);
		break;
	case PROFD_EVENT_SAMPLE:
		fill_sample(source, &event->sample);
		break;
	case PROFD_EVENT_TRACEPOINT_FORMAT:
		source->defined[ID_ATTRIBUTES] = FORMAT_SENT;
		event->tracepoint_format.attributes = RANDOM_TRACEPOINT;
		event->tracepoint_format.field_count = ARRAY_SIZE(fields);
		event->tracepoint_format.fields = fields;
		break;
	case PROFD_EVENT_TRACEPOINT:
		fill_tracepoint(source, &event->tracepoint);
		break;
	case PROFD_EVENT_EPOCH:
		event->epoch.time_ns = source->time_ns;
		memset(source->defined, 0, sizeof(source->defined));
		source->frame_count = 0;
		break;
	default:
		break;
	}
}

/* An epoch begins with one of each definition, so that there is always something to refer to. */
static enum profd_event_type choose_type(struct random_events *source)
{
	if (source->defined[ID_ATTRIBUTES] < RANDOM_TRACEPOINT)
		return PROFD_EVENT_ATTRIBUTES;
	if (source->defined[ID_ATTRIBUTES] < FORMAT_SENT)
		return PROFD_EVENT_TRACEPOINT_FORMAT;
	for (int kind = ID_STRING; kind <= ID_STACK; kind++)
		if (!source->defined[kind])
			return PROFD_EVENT_ATTRIBUTES + kind;
	if (!below(source, 400))
		return PROFD_EVENT_EPOCH;
	if (!below(source, 20))
		return PROFD_EVENT_PROCESS + below(source, EVENT_TYPE_COUNT - PROFD_EVENT_PROCESS);
	return below(source, 2) ? PROFD_EVENT_SAMPLE : 1 + below(source, PROFD_EVENT_PROGRESS);
}

const struct profd_event *random_event(struct random_events *source)
{
	struct profd_event *event = &source->event;

	memset(event, 0, sizeof(*event));
	event->type = choose_type(source);

	const struct event_layout *layout = event_layout(event->type);

	for (size_t i = 0; i < layout->member_count; i++) {
		const struct event_member *member = &layout->members[i];

		if (member->kind == MEMBER_TEXT)
			member_set_text(member, event, any_text(source));
		else
			member_set(member, event, any_value(source, member));
	}
	fill_special(source, event);
	return event;
}
