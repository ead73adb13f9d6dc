#include "client/query/event_terms.h"

struct unit_terms {
	const char *name;
	const char *title;
	struct quantity (*format)(uint64_t weight);
};

struct phrase {
	uint32_t flags;
	const char *state;
	const char *noun;
};

/* A unit from a later version is shown as a plain number. */
static const struct unit_terms *terms_of(const struct profile_event *event)
{
	static const struct unit_terms units[] = {
		[PROFD_UNIT_COUNT] = { "count", "Count", format_count },
		[PROFD_UNIT_NANOSECONDS] = { "ns", "Time", format_duration },
		[PROFD_UNIT_BYTES] = { "bytes", "Bytes", format_bytes },
	};

	return &units[event->unit < ARRAY_SIZE(units) ? event->unit : PROFD_UNIT_COUNT];
}

struct quantity event_format_weight(const struct profile_event *event, uint64_t weight)
{
	return terms_of(event)->format(weight);
}

const char *event_weight_title(const struct profile_event *event)
{
	return terms_of(event)->title;
}

const char *event_unit_name(const struct profile_event *event)
{
	return terms_of(event)->name;
}

static const struct phrase *phrase_of(const struct profile_event *event)
{
	/* The first row whose flags the event has applies, and the last fits any. */
	static const struct phrase phrases[] = {
		{ PROFD_FLAG_CPU_TIME, " on a CPU", "sample" },
		{ PROFD_FLAG_BLOCKED, " blocked", "wait" },
		{ PROFD_FLAG_WAIT, " waiting for a CPU", "wait" },
		{ PROFD_FLAG_INTERRUPT, "", "interrupt" },
		{ PROFD_FLAG_DURATION, "", "call" },
		{ PROFD_FLAG_RETAINED, " not freed,", "sample" },
		{ 0, "", "sample" },
	};
	const struct phrase *phrase = phrases;

	while (phrase->flags & ~event->flags)
		phrase++;
	return phrase;
}

const char *event_noun(const struct profile_event *event)
{
	return phrase_of(event)->noun;
}

void event_put_amount(struct buffer *out, const struct profile_event *event, struct amount amount)
{
	const struct phrase *phrase = phrase_of(event);

	buffer_printf(out, "%s%s in %s %s%s", event_format_weight(event, amount.weight).text,
		      phrase->state, format_count(amount.count).text, phrase->noun,
		      amount.count == 1 ? "" : "s");
}
