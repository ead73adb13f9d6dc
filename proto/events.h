/*
 * The fields of every event, described once. The json encoding follows these tables throughout, and
 * the compact one for all events that it has no denser form for. Their order is the order on the
 * wire, so new fields go at the end.
 */
#pragma once

#include "proto/profd.h"

/* The kinds of id. Each counts from 1 on its own. */
enum id_kind {
	ID_ATTRIBUTES,
	ID_STRING,
	ID_MAPPING,
	ID_SYMBOL,
	ID_LOCATION,
	ID_STACK,
	ID_CAUSE,
	ID_KINDS,
};

enum member_kind {
	MEMBER_BOOL,
	MEMBER_U32,
	MEMBER_I32,
	MEMBER_U64,
	MEMBER_I64,
	MEMBER_ENUM,
	MEMBER_FLAGS, /* bit N has the Nth of its names */
	MEMBER_TEXT,
	MEMBER_ADDRESS,
	MEMBER_TIME,       /* close to that of the previous timed event */
	MEMBER_CLOCK,      /* a reading of a system clock, too large for a double */
	MEMBER_NEW_ID,     /* the next of its kind */
	MEMBER_ID,         /* defined earlier */
	MEMBER_ID_OR_NONE, /* the same, or 0 */
	MEMBER_PLAIN_ID,   /* the same, but a reader that skips it stays in step */
};

struct enum_names {
	const char *const *names;
	uint32_t count;
	uint32_t fallback; /* stands for values that a later version adds */
};

struct event_member {
	const char *name;
	enum member_kind kind;
	uint16_t offset; /* in struct profd_event */
	enum id_kind ids;
	const struct enum_names *values;
};

struct event_layout {
	const char *name;
	const struct event_member *members;
	size_t member_count;
	size_t added_count; /* of the last members, which older writers leave out */
};

/* The outermost frame of a tracepoint's hit in an interrupt's handler. */
#define HARDIRQ_ROOT_NAME "[hardirq]"
#define SOFTIRQ_ROOT_NAME "[softirq]"

#define EVENT_TYPE_COUNT (PROFD_EVENT_CAUSE + 1)

extern const struct enum_names stack_end_names;
extern const struct enum_names field_type_names;
extern const struct enum_names cause_kind_names;

/* NULL for an unknown type. */
const struct event_layout *event_layout(uint64_t type);

bool event_is_timed(const struct profd_event *event);

/* Of a timed event. Every one begins with its time. */
static inline uint64_t *event_time(struct profd_event *event)
{
	return &event->progress.time_ns;
}

/* Makes its times, if it has any, count from @origin_ns. Earlier ones become 0. */
void event_rebase(struct profd_event *event, uint64_t origin_ns);

/* Whether it is a timed event that holds until another replaces it, as a thread's name does. */
bool event_is_state(const struct profd_event *event);

/* Sets the unit and the flags that the kind of @attributes implies. */
void attributes_describe(struct profd_attributes *attributes);

static inline bool member_is_reference(const struct event_member *member)
{
	return member->kind == MEMBER_ID || member->kind == MEMBER_ID_OR_NONE ||
	       member->kind == MEMBER_PLAIN_ID;
}

/* Any member but text, widened; signed ones keep their sign. */
uint64_t member_get(const struct event_member *member, const struct profd_event *event);

/* False if @value does not fit. */
bool member_set(const struct event_member *member, struct profd_event *event, uint64_t value);

/* NULL reads as "". */
const char *member_get_text(const struct event_member *member, const struct profd_event *event);
void member_set_text(const struct event_member *member, struct profd_event *event,
		     const char *text);

static inline uint32_t enum_known(const struct enum_names *values, uint64_t value)
{
	return value < values->count ? (uint32_t)value : values->fallback;
}

static inline const char *enum_name(const struct enum_names *values, uint64_t value)
{
	return values->names[enum_known(values, value)];
}
