#include "proto/events.h"

#include <string.h>

#include "common/macros.h"

#define NAMES(fallback, ...)                                                                    \
	{                                                                                       \
		(const char *const[]){ __VA_ARGS__ },                                           \
			sizeof((const char *const[]){ __VA_ARGS__ }) / sizeof(char *), fallback \
	}

static const struct enum_names attribute_kind_names =
	NAMES(PROFD_ATTRIBUTE_COUNTER, "clock", "counter", "tracepoint", "off-cpu", "runnable",
	      "syscall", "hardirq", "softirq", "call");
static const struct enum_names unit_names =
	NAMES(PROFD_UNIT_COUNT, "count", "nanoseconds", "bytes");
static const struct enum_names attribute_flag_names =
	NAMES(0, "periodic", "cpu-time", "duration", "wait", "blocked", "label", "result",
	      "interrupt", "retained");
static const struct enum_names mapping_kind_names =
	NAMES(PROFD_MAPPING_UNKNOWN, "unknown", "file", "vdso", "kernel", "jit", "interpreter");
const struct enum_names stack_end_names =
	NAMES(PROFD_STACK_UNSUPPORTED, "root", "no-rule", "unreadable", "too-deep", "bad-frame",
	      "unsupported", "partial", "not-captured");
const struct enum_names field_type_names =
	NAMES(PROFD_FIELD_BYTES, "signed", "unsigned", "string", "bytes");
const struct enum_names cause_kind_names =
	NAMES(PROFD_CAUSE_HIDDEN, "hidden", "thread", "exit", "outsider", "kernel", "timer",
	      "interrupt", "file");
static const struct enum_names lost_cause_names =
	NAMES(PROFD_LOST_DAMAGED, "ring-full", "slow-client", "sideband", "throttled", "damaged",
	      "ring-busy");
static const struct enum_names end_reason_names =
	NAMES(PROFD_END_STOPPED, "stopped", "duration", "target-exited", "unsubscribed", "shutdown",
	      "failed", "end-of-input");

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names of members. */
#define MEMBER(kind, part, name, ...) \
	{ #name, MEMBER_##kind, offsetof(struct profd_event, part.name), __VA_ARGS__ }
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct event_member features_members[] = {
	MEMBER(TEXT, features, version),
	MEMBER(TEXT, features, host),
	MEMBER(TEXT, features, kernel),
	MEMBER(TEXT, features, arch),
	MEMBER(TEXT, features, capture),
	MEMBER(TEXT, features, target),
	MEMBER(U32, features, cpu_count),
	MEMBER(CLOCK, features, start_monotonic_ns),
	MEMBER(CLOCK, features, start_realtime_ns),
};

static const struct event_member attributes_members[] = {
	MEMBER(U32, attributes, id),
	MEMBER(ENUM, attributes, kind, .values = &attribute_kind_names),
	MEMBER(TEXT, attributes, name),
	MEMBER(U32, attributes, perf_type),
	MEMBER(U64, attributes, perf_config),
	MEMBER(U64, attributes, period),
	MEMBER(U64, attributes, frequency_hz),
	MEMBER(BOOL, attributes, exclude_user),
	MEMBER(BOOL, attributes, exclude_kernel),
	MEMBER(ENUM, attributes, unit, .values = &unit_names),
	MEMBER(FLAGS, attributes, flags, .values = &attribute_flag_names),
};

static const struct event_member string_members[] = {
	MEMBER(NEW_ID, string, id, ID_STRING),
};

static const struct event_member mapping_members[] = {
	MEMBER(NEW_ID, mapping, id, ID_MAPPING),
	MEMBER(ENUM, mapping, kind, .values = &mapping_kind_names),
	MEMBER(ID_OR_NONE, mapping, path, ID_STRING),
	MEMBER(ID_OR_NONE, mapping, build_id, ID_STRING),
	MEMBER(ADDRESS, mapping, offset),
	MEMBER(ADDRESS, mapping, address),
	MEMBER(U64, mapping, size),
};

static const struct event_member symbol_members[] = {
	MEMBER(NEW_ID, symbol, id, ID_SYMBOL),
	MEMBER(ID_OR_NONE, symbol, mapping, ID_MAPPING),
	MEMBER(ID_OR_NONE, symbol, name, ID_STRING),
	MEMBER(ID_OR_NONE, symbol, linkage_name, ID_STRING),
	MEMBER(ID_OR_NONE, symbol, file, ID_STRING),
	MEMBER(U32, symbol, line),
	MEMBER(ADDRESS, symbol, offset),
	MEMBER(U64, symbol, size),
	MEMBER(BOOL, symbol, unnamed),
	MEMBER(PLAIN_ID, symbol, directory, ID_STRING),
};

static const struct event_member location_members[] = {
	MEMBER(U32, location, id),
	MEMBER(ID, location, mapping, ID_MAPPING),
	MEMBER(ADDRESS, location, offset),
	MEMBER(ID_OR_NONE, location, symbol, ID_SYMBOL),
	MEMBER(BOOL, location, final),
};

static const struct event_member stack_members[] = {
	MEMBER(NEW_ID, stack, id, ID_STACK),
	MEMBER(ENUM, stack, end, .values = &stack_end_names),
};

/* The first readers skip these records, so their ids do not count as references. */
static const struct event_member cause_members[] = {
	MEMBER(NEW_ID, cause, id, ID_CAUSE),
	MEMBER(ENUM, cause, kind, .values = &cause_kind_names),
	MEMBER(PLAIN_ID, cause, name, ID_STRING),
	MEMBER(U32, cause, pid),
	MEMBER(U32, cause, tid),
	MEMBER(PLAIN_ID, cause, stack, ID_STACK),
	MEMBER(BOOL, cause, moves_bytes),
};

#define THREAD_MEMBERS(part) \
	MEMBER(TIME, part, time_ns), MEMBER(U32, part, pid), MEMBER(U32, part, tid)

static const struct event_member thread_start_members[] = {
	THREAD_MEMBERS(thread),
	MEMBER(U32, thread, parent_pid),
	MEMBER(BOOL, thread, existing),
};

static const struct event_member thread_end_members[] = {
	THREAD_MEMBERS(thread),
};

static const struct event_member command_members[] = {
	THREAD_MEMBERS(thread),
	MEMBER(ID_OR_NONE, thread, name, ID_STRING),
	MEMBER(BOOL, thread, exec),
};

/* A TracePoint begins with a sample, and so shares these. */
_Static_assert(offsetof(struct profd_tracepoint, sample) == 0, "the sample comes first");
static const struct event_member sample_members[] = {
	THREAD_MEMBERS(sample),
	MEMBER(U32, sample, cpu),
	MEMBER(ID, sample, attributes, ID_ATTRIBUTES),
	MEMBER(ID, sample, stack, ID_STACK),
	MEMBER(U64, sample, weight),
	MEMBER(ID_OR_NONE, sample, label, ID_STRING),
	MEMBER(I64, sample, number),
	MEMBER(I64, sample, result),
	MEMBER(PLAIN_ID, sample, cause, ID_CAUSE),
};

static const struct event_member format_members[] = {
	MEMBER(ID, tracepoint_format, attributes, ID_ATTRIBUTES),
	MEMBER(TEXT, tracepoint_format, system),
	MEMBER(TEXT, tracepoint_format, name),
};

static const struct event_member context_switch_members[] = {
	THREAD_MEMBERS(context_switch),
	MEMBER(U32, context_switch, cpu),
	MEMBER(BOOL, context_switch, out),
	MEMBER(BOOL, context_switch, preempted),
};

static const struct event_member counter_members[] = {
	MEMBER(TIME, counter, time_ns),
	MEMBER(ID, counter, attributes, ID_ATTRIBUTES),
	MEMBER(U64, counter, value),
	MEMBER(U64, counter, enabled_ns),
	MEMBER(U64, counter, running_ns),
};

static const struct event_member lost_members[] = {
	MEMBER(TIME, lost, time_ns),
	MEMBER(U64, lost, since_ns),
	MEMBER(ENUM, lost, cause, .values = &lost_cause_names),
	MEMBER(U64, lost, count),
};

static const struct event_member error_members[] = {
	MEMBER(I32, error, code),
	MEMBER(BOOL, error, fatal),
	MEMBER(TEXT, error, message),
};

static const struct event_member progress_members[] = {
	MEMBER(TIME, progress, time_ns),
	MEMBER(U64, progress, done),
	MEMBER(U64, progress, total),
	MEMBER(U64, progress, cpu_time_ns),
};

/* The times of Epoch and End stand alone, so that these can follow any record. */
static const struct event_member epoch_members[] = {
	MEMBER(U64, epoch, time_ns),
	MEMBER(BOOL, epoch, reset),
};

static const struct event_member end_members[] = {
	MEMBER(U64, end, time_ns),
	MEMBER(ENUM, end, reason, .values = &end_reason_names),
	MEMBER(U64, end, samples),
	MEMBER(U64, end, whole_stacks),
	MEMBER(U64, end, frames),
	MEMBER(U64, end, named_frames),
	MEMBER(U64, end, lost_samples),
	MEMBER(U64, end, cpu_time_ns),
	MEMBER(U64, end, sampled_time_ns),
};

/* The first readers skip these records, so they have no references, and their times stand alone. */
static const struct event_member process_members[] = {
	MEMBER(U64, process, time_ns),
	MEMBER(U32, process, pid),
	MEMBER(TEXT, process, executable),
	MEMBER(TEXT, process, cgroup),
	MEMBER(TEXT, process, unit),
	MEMBER(TEXT, process, container),
	MEMBER(BOOL, process, moved),
};

static const struct event_member pause_members[] = {
	MEMBER(U64, pause, time_ns),
};

static const struct event_member free_members[] = {
	MEMBER(U64, freed, time_ns),
	MEMBER(U64, freed, block),
};

#define LAYOUT(type, name, members, ...) \
	[PROFD_EVENT_##type] = { name, members, ARRAY_SIZE(members), __VA_ARGS__ }

static const struct event_layout layouts[EVENT_TYPE_COUNT] = {
	LAYOUT(FEATURES, "Features", features_members),
	LAYOUT(ATTRIBUTES, "Attributes", attributes_members, .added_count = 2),
	LAYOUT(STRING, "String", string_members),
	LAYOUT(MAPPING, "Mapping", mapping_members),
	LAYOUT(SYMBOL, "Symbol", symbol_members, .added_count = 1),
	LAYOUT(LOCATION, "Location", location_members),
	LAYOUT(STACK, "Stack", stack_members),
	LAYOUT(THREAD_START, "ThreadStart", thread_start_members),
	LAYOUT(THREAD_END, "ThreadEnd", thread_end_members),
	LAYOUT(COMMAND, "Command", command_members),
	LAYOUT(SAMPLE, "Sample", sample_members),
	LAYOUT(TRACEPOINT_FORMAT, "TracePointFormat", format_members),
	LAYOUT(TRACEPOINT, "TracePoint", sample_members),
	LAYOUT(CONTEXT_SWITCH, "ContextSwitch", context_switch_members),
	LAYOUT(COUNTER, "Counter", counter_members),
	LAYOUT(LOST, "Lost", lost_members),
	LAYOUT(ERROR, "Error", error_members),
	LAYOUT(PROGRESS, "Progress", progress_members, .added_count = 1),
	LAYOUT(EPOCH, "Epoch", epoch_members),
	LAYOUT(END, "End", end_members),
	LAYOUT(PROCESS, "Process", process_members, .added_count = 1),
	LAYOUT(PAUSE, "Pause", pause_members),
	LAYOUT(RESUME, "Resume", pause_members),
	LAYOUT(FREE, "Free", free_members),
	LAYOUT(CAUSE, "Cause", cause_members),
};
/* clang-format on */

const struct event_layout *event_layout(uint64_t type)
{
	return type && type < ARRAY_SIZE(layouts) ? &layouts[type] : NULL;
}

/* Programs that were built with the first header copy events, and index arrays of these. */
_Static_assert(sizeof(struct profd_event) == 88 && sizeof(struct profd_sample) == 64 &&
		       sizeof(struct profd_source_line) == 16 && sizeof(struct profd_field) == 16 &&
		       sizeof(struct profd_value) == 16,
	       "libprofd.so.1 fixes these sizes");

bool event_is_timed(const struct profd_event *event)
{
	return !strcmp(layouts[event->type].members[0].name, "time_ns");
}

void event_rebase(struct profd_event *event, uint64_t origin_ns)
{
	if (event_is_timed(event))
		*event_time(event) -= MIN(*event_time(event), origin_ns);
	if (event->type == PROFD_EVENT_LOST)
		event->lost.since_ns -= MIN(event->lost.since_ns, origin_ns);
}

bool event_is_state(const struct profd_event *event)
{
	switch (event->type) {
	case PROFD_EVENT_THREAD_START:
	case PROFD_EVENT_THREAD_END:
	case PROFD_EVENT_COMMAND:
	case PROFD_EVENT_PROCESS:
	case PROFD_EVENT_PAUSE:
	case PROFD_EVENT_RESUME:
		return true;
	default:
		return false;
	}
}

void attributes_describe(struct profd_attributes *attributes)
{
	enum {
		WAIT = PROFD_FLAG_DURATION | PROFD_FLAG_WAIT,
		CALL = PROFD_FLAG_DURATION | PROFD_FLAG_LABEL,
	};
	static const struct {
		enum profd_unit unit;
		uint32_t flags;
	} kinds[] = {
		[PROFD_ATTRIBUTE_CLOCK] = { PROFD_UNIT_NANOSECONDS,
					    PROFD_FLAG_PERIODIC | PROFD_FLAG_CPU_TIME },
		[PROFD_ATTRIBUTE_COUNTER] = { PROFD_UNIT_COUNT, PROFD_FLAG_PERIODIC },
		[PROFD_ATTRIBUTE_TRACEPOINT] = { PROFD_UNIT_COUNT, 0 },
		[PROFD_ATTRIBUTE_OFF_CPU] = { PROFD_UNIT_NANOSECONDS, WAIT | PROFD_FLAG_BLOCKED },
		[PROFD_ATTRIBUTE_RUNNABLE] = { PROFD_UNIT_NANOSECONDS, WAIT },
		[PROFD_ATTRIBUTE_SYSCALL] = { PROFD_UNIT_NANOSECONDS, CALL | PROFD_FLAG_RESULT },
		[PROFD_ATTRIBUTE_HARDIRQ] = { PROFD_UNIT_NANOSECONDS, CALL | PROFD_FLAG_INTERRUPT },
		[PROFD_ATTRIBUTE_SOFTIRQ] = { PROFD_UNIT_NANOSECONDS, CALL | PROFD_FLAG_INTERRUPT },
	};

	if (attributes->kind < ARRAY_SIZE(kinds)) {
		attributes->unit = kinds[attributes->kind].unit;
		attributes->flags = kinds[attributes->kind].flags;
	}
}

static bool is_wide(const struct event_member *member)
{
	return member->kind == MEMBER_U64 || member->kind == MEMBER_I64 ||
	       member->kind == MEMBER_ADDRESS || member->kind == MEMBER_TIME ||
	       member->kind == MEMBER_CLOCK;
}

uint64_t member_get(const struct event_member *member, const struct profd_event *event)
{
	const void *place = (const char *)event + member->offset;

	if (member->kind == MEMBER_BOOL)
		return *(const bool *)place;
	if (member->kind == MEMBER_I32)
		return (uint64_t) * (const int32_t *)place;
	return is_wide(member) ? *(const uint64_t *)place : *(const uint32_t *)place;
}

bool member_set(const struct event_member *member, struct profd_event *event, uint64_t value)
{
	void *place = (char *)event + member->offset;

	if (member->kind == MEMBER_BOOL)
		*(bool *)place = value;
	else if (is_wide(member))
		*(uint64_t *)place = value;
	else
		*(uint32_t *)place = (uint32_t)value;
	return member_get(member, event) == value;
}

const char *member_get_text(const struct event_member *member, const struct profd_event *event)
{
	const char *text;

	memcpy(&text, (const char *)event + member->offset, sizeof(text));
	return text ? text : "";
}

void member_set_text(const struct event_member *member, struct profd_event *event, const char *text)
{
	memcpy((char *)event + member->offset, &text, sizeof(text));
}

const char *profd_event_type_name(enum profd_event_type type)
{
	const struct event_layout *layout = event_layout(type);

	return layout ? layout->name : "Unknown";
}

const char *profd_stack_end_name(enum profd_stack_end end)
{
	return enum_name(&stack_end_names, end);
}

const char *profd_lost_cause_name(enum profd_lost_cause cause)
{
	return enum_name(&lost_cause_names, cause);
}

const char *profd_end_reason_name(enum profd_end_reason reason)
{
	return enum_name(&end_reason_names, reason);
}
