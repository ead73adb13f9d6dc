#include "proto/publish/republisher.h"

#include <errno.h>

void republisher_init(struct republisher *republisher, struct event_sink *sink)
{
	*republisher = (struct republisher){ 0 };
	subscriber_init(&republisher->subscriber, &republisher->catalog, sink);
}

static void forget_ids(struct republisher *republisher)
{
	for (size_t kind = 0; kind < ID_KINDS; kind++)
		vector_deinit(&republisher->ids[kind]);
	republisher->attributes_count = 0;
	catalog_deinit(&republisher->catalog);
}

void republisher_deinit(struct republisher *republisher)
{
	subscriber_deinit(&republisher->subscriber);
	forget_ids(republisher);
}

static uint32_t translate(const struct republisher *republisher, enum id_kind kind, uint32_t id)
{
	return id < republisher->ids[kind].count ? republisher->ids[kind].items[id] : 0;
}

const char *republisher_text(const struct republisher *republisher, uint32_t string)
{
	return interner_text(&republisher->catalog.strings,
			     translate(republisher, ID_STRING, string));
}

static int define(struct republisher *republisher, enum id_kind kind, uint32_t id, uint32_t as)
{
	if (id >= republisher->ids[kind].count &&
	    vector_resize(&republisher->ids[kind], (size_t)id + 1))
		return -ENOMEM;
	republisher->ids[kind].items[id] = as;
	return 0;
}

/* False if the event needs something that was left out. */
static bool translate_members(const struct republisher *republisher, struct profd_event *event)
{
	const struct event_layout *layout = event_layout(event->type);

	for (size_t i = 0; i < layout->member_count; i++) {
		const struct event_member *member = &layout->members[i];

		if (!member_is_reference(member))
			continue;

		uint32_t id = translate(republisher, member->ids, member_get(member, event));

		if (!id && member->kind == MEMBER_ID)
			return false;
		member_set(member, event, id);
	}
	return true;
}

static int put_attributes(struct republisher *republisher, struct profd_event *event)
{
	uint32_t id = translate(republisher, ID_ATTRIBUTES, event->attributes.id)
			      ?: ++republisher->attributes_count;
	int error = define(republisher, ID_ATTRIBUTES, event->attributes.id, id);

	event->attributes.id = id;
	subscriber_put(&republisher->subscriber, event);
	return error;
}

/* The id of @location is the catalog's, or 0 for a new one, which then gets one. */
static int store_location(struct republisher *republisher, struct profd_location location,
			  uint32_t *ret_id)
{
	struct profd_source_line lines[PROFD_MAX_LINES];
	int error = republisher->improve ? republisher->improve(republisher, &location, lines) : 0;

	if (error)
		return error;
	*ret_id = catalog_put_location(&republisher->catalog, &location);
	if (location.id && !republisher->catalog.error)
		subscriber_put(&republisher->subscriber,
			       &(struct profd_event){ PROFD_EVENT_LOCATION, .location = location });
	return republisher->catalog.error;
}

static int put_location(struct republisher *republisher, const struct profd_location *given)
{
	struct profd_source_line lines[PROFD_MAX_LINES];
	struct profd_location location = *given;
	uint32_t id;

	for (uint32_t i = 0; i < given->line_count; i++) {
		lines[i] = given->lines[i];
		lines[i].symbol = translate(republisher, ID_SYMBOL, lines[i].symbol);
		lines[i].file = translate(republisher, ID_STRING, lines[i].file);
	}
	location.id = translate(republisher, ID_LOCATION, given->id);
	location.lines = lines;
	return store_location(republisher, location, &id)
		       ?: define(republisher, ID_LOCATION, given->id, id);
}

static int put_stack(struct republisher *republisher, const struct profd_stack *stack)
{
	uint32_t words[1 + PROFD_MAX_FRAMES];

	words[0] = stack->end;
	for (uint32_t i = 0; i < stack->frame_count; i++)
		words[1 + i] = translate(republisher, ID_LOCATION,
					 PROFD_FRAME_LOCATION(stack->frames[i])) |
			       (stack->frames[i] & PROFD_FRAME_GUESSED);
	return define(republisher, ID_STACK, stack->id,
		      catalog_add_stack(&republisher->catalog, words, stack->frame_count));
}

static int put_translated(struct republisher *republisher, struct profd_event *event)
{
	struct catalog *catalog = &republisher->catalog;

	switch (event->type) {
	case PROFD_EVENT_ATTRIBUTES:
		return put_attributes(republisher, event);
	case PROFD_EVENT_STRING:
		return define(republisher, ID_STRING, event->string.id,
			      catalog_add_text(catalog, event->string.text));
	case PROFD_EVENT_MAPPING:
		return define(republisher, ID_MAPPING, event->mapping.id,
			      catalog_add_mapping(catalog, &event->mapping));
	case PROFD_EVENT_SYMBOL:
		return define(republisher, ID_SYMBOL, event->symbol.id,
			      catalog_add_symbol(catalog, &event->symbol));
	case PROFD_EVENT_LOCATION:
		return put_location(republisher, &event->location);
	case PROFD_EVENT_STACK:
		return put_stack(republisher, &event->stack);
	case PROFD_EVENT_CAUSE:
		return define(republisher, ID_CAUSE, event->cause.id,
			      catalog_add_cause(catalog, &event->cause));
	case PROFD_EVENT_EPOCH:
		subscriber_put(&republisher->subscriber, event);
		forget_ids(republisher);
		return 0;
	default:
		subscriber_put(&republisher->subscriber, event);
		return 0;
	}
}

int republisher_put(struct republisher *republisher, const struct profd_event *event)
{
	struct profd_event copy = *event;
	int error = translate_members(republisher, &copy) ? put_translated(republisher, &copy) : 0;

	return error ?: republisher->catalog.error ?: republisher->subscriber.error;
}

int republisher_settle(struct republisher *republisher)
{
	struct profd_source_line lines[PROFD_MAX_LINES];
	int error = 0;

	for (uint32_t id = 1; !error && id <= republisher->catalog.locations.count; id++) {
		struct profd_location location = catalog_location(&republisher->catalog, id);

		if (location.final)
			continue;
		/* The catalog's own lines move when it grows. */
		for (uint32_t i = 0; i < location.line_count; i++)
			lines[i] = location.lines[i];
		location.lines = lines;
		location.final = true;
		error = store_location(republisher, location, &(uint32_t){ 0 });
	}
	return error ?: republisher->subscriber.error;
}
