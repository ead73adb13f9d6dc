/* How an event is shown, which follows from its unit and its flags alone. */
#pragma once

#include "client/profile/profile.h"
#include "client/text/quantity.h"

static inline bool event_has_flag(const struct profile_event *event,
				  enum profd_attribute_flags flag)
{
	return event->flags & flag;
}

/* Whether tables count its samples, which all weigh about the same, rather than add their weight.
 */
static inline bool event_shows_samples(const struct profile_event *event)
{
	return event_has_flag(event, PROFD_FLAG_CPU_TIME);
}

/* Waits, calls and tracepoints all end in the same few system functions, which tell nothing. */
static inline bool event_belongs_to_caller(const struct profile_event *event)
{
	return !event_has_flag(event, PROFD_FLAG_PERIODIC);
}

/* Whether its counter had to take turns with others, and so missed some occurrences. */
static inline bool event_is_multiplexed(const struct profile_event *event)
{
	return event->counted && event->counter.running_ns < event->counter.enabled_ns;
}

struct quantity event_format_weight(const struct profile_event *event, uint64_t weight);

/* The heading of a column of its weights: "Time", "Bytes" or "Count". */
const char *event_weight_title(const struct profile_event *event);

/* Its unit, as JSON reports and the web page spell it: "ns", "bytes" or "count". */
const char *event_unit_name(const struct profile_event *event);

/* The same as pprof and OpenTelemetry spell it. */
static inline const char *event_unit_word(const struct profile_event *event)
{
	return event_weighs_time(event) ? "nanoseconds" : event_unit_name(event);
}

/* What one of its samples is called, such as "wait" or "call". */
const char *event_noun(const struct profile_event *event);

/* Appends a phrase such as "1.20 s blocked in 7 waits". */
void event_put_amount(struct buffer *out, const struct profile_event *event, struct amount amount);
