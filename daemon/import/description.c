#include "daemon/import/description.h"

#include "daemon/import/tracing_data.h"
#include "daemon/symbols/elf_file.h"

#define MAX_EVENTS 4096
#define COMPRESSION_ZSTD 1
#define UPDATE_NAME 2
#define BUILD_ID_BYTES 20
#define MISC_BUILD_ID_HAS_SIZE (1 << 15)
/* defer_callchain, in the flags that follow read_format. Headers before Linux 6.19 lack it. */
#define ATTR_DEFERS_CALL_CHAIN (UINT64_C(1) << 38)

void description_deinit(struct description *description)
{
	vector_for_each(event, &description->events)
		vector_deinit(&event->ids);
	vector_deinit(&description->events);
	interner_deinit(&description->texts);
	map_deinit(&description->build_ids);
	map_deinit(&description->tracepoint_formats);
	map_deinit(&description->tracepoint_names);
}

/* The text ends at its first NUL, if it has one. */
static int add_text(struct description *description, struct cursor text, uint32_t *ret_id)
{
	size_t size = cursor_left(&text) ? strnlen((const char *)text.at, cursor_left(&text)) : 0;

	return size ? MIN(interner_add(&description->texts, text.at, size, ret_id), 0) : 0;
}

static struct cursor read_counted_string(struct cursor *data)
{
	return cursor_slice(data, cursor_u32(data));
}

int description_add_event(struct description *description, struct cursor attr, struct cursor ids)
{
	struct described_event event = { 0 };

	if (cursor_left(&attr) < PERF_ATTR_SIZE_VER0 || description->events.count > MAX_EVENTS)
		return 0;
	cursor_read(&attr, &event.attr, MIN(sizeof(event.attr), cursor_left(&attr)));
	if (vector_push(&description->events, event))
		return -ENOMEM;

	struct described_event *added = &description->events.items[description->events.count - 1];
	while (cursor_left(&ids) >= sizeof(uint64_t))
		if (vector_push(&added->ids, cursor_u64(&ids)))
			return -ENOMEM;
	return 0;
}

int description_update_event(struct description *description, struct cursor body)
{
	uint64_t what = cursor_u64(&body), id = cursor_u64(&body);

	if (what != UPDATE_NAME)
		return 0;
	vector_for_each(event, &description->events)
		if (event->ids.count && event->ids.items[0] == id)
			return add_text(description, body, &event->name);
	return 0;
}

static int add_event_names(struct description *description, struct cursor data)
{
	uint32_t count = cursor_u32(&data), attr_size = cursor_u32(&data);
	int error = 0;

	for (size_t i = 0; i < MIN(count, description->events.count) && !error; i++) {
		cursor_take(&data, attr_size);
		uint32_t id_count = cursor_u32(&data);
		error = add_text(description, read_counted_string(&data),
				 &description->events.items[i].name);
		cursor_take_array(&data, id_count, sizeof(uint64_t));
	}
	return error;
}

/* Older versions of perf give no size, and pad a short id with zeros. */
static size_t build_id_size(uint16_t misc, const uint8_t *bytes)
{
	size_t size = BUILD_ID_BYTES;

	if (misc & MISC_BUILD_ID_HAS_SIZE)
		return MIN(bytes[BUILD_ID_BYTES], BUILD_ID_BYTES);
	while (size && memcmp(bytes + size - 4, "\0\0\0", 4) == 0)
		size -= 4;
	return size;
}

int description_add_build_id(struct description *description, uint16_t misc, struct cursor body)
{
	unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
	char hex[BUILD_ID_TEXT_SIZE];
	uint32_t path = 0, id = 0;

	cursor_u32(&body); /* the pid of a guest */
	const uint8_t *bytes = cursor_take(&body, BUILD_ID_BYTES + 4);
	if (!bytes || (mode != PERF_RECORD_MISC_USER && mode != PERF_RECORD_MISC_KERNEL))
		return 0;
	build_id_format(bytes, build_id_size(misc, bytes), hex);
	if (add_text(description, body, &path) ||
	    add_text(description, cursor_over(hex, strlen(hex)), &id))
		return -ENOMEM;
	return path && id ? map_set(&description->build_ids, path, id) : 0;
}

static int add_build_ids(struct description *description, struct cursor data)
{
	int error = 0;

	while (cursor_left(&data) && !error) {
		struct perf_event_header header;

		cursor_read(&data, &header, sizeof(header));
		error = description_add_build_id(description, header.misc,
						 cursor_slice(&data, header.size - sizeof(header)));
	}
	return error;
}

static void add_clock(struct description *description, struct cursor data)
{
	cursor_u64(&data); /* a version, and the clock's id */
	uint64_t realtime_ns = cursor_u64(&data), clock_ns = cursor_u64(&data);

	description->realtime_offset_ns = realtime_ns - clock_ns;
}

int description_add_feature(struct description *description, uint64_t feature, struct cursor data)
{
	if (feature < 64)
		description->features |= UINT64_C(1) << feature;
	switch (feature) {
	case FEATURE_TRACING_DATA:
		return tracing_data_read(description, data);
	case FEATURE_BUILD_ID:
		return add_build_ids(description, data);
	case FEATURE_HOSTNAME:
		return add_text(description, read_counted_string(&data), &description->host);
	case FEATURE_OS_RELEASE:
		return add_text(description, read_counted_string(&data), &description->kernel);
	case FEATURE_ARCH:
		return add_text(description, read_counted_string(&data), &description->arch);
	case FEATURE_EVENT_NAMES:
		return add_event_names(description, data);
	case FEATURE_CPU_COUNT:
		description->cpu_count = cursor_u32(&data);
		return 0;
	case FEATURE_COMPRESSION:
		description->compression = cursor_u64(&data) >> 32;
		return 0;
	case FEATURE_CLOCK:
		add_clock(description, data);
		return 0;
	default:
		return 0;
	}
}

static const char *unreadable_in_event(const struct perf_event_attr *attr)
{
	uint64_t flags;

	memcpy(&flags,
	       (const char *)attr + offsetof(struct perf_event_attr, read_format) +
		       sizeof(uint64_t),
	       sizeof(flags));
	if (attr->sample_type & PERF_SAMPLE_READ && attr->read_format & PERF_FORMAT_GROUP)
		return "leader sampling; record without the :S modifier";
	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK &&
	    attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
		return "LBR call stacks; record with --call-graph dwarf";
	if (flags & ATTR_DEFERS_CALL_CHAIN)
		return "deferred call chains; record with --call-graph dwarf";
	return NULL;
}

static const char *unreadable_in(const struct description *description)
{
	if (description->features & 1 << FEATURE_AUXTRACE)
		return "a hardware trace (AUX data); decode it first with perf inject --itrace "
		       "--strip";
	if (description->features & 1 << FEATURE_STAT)
		return "the counts of perf stat; show those with perf stat report";
	if (description->features & 1 << FEATURE_DIRECTORY)
		return "the directory form; record without --threads";
	if (description->compression > COMPRESSION_ZSTD)
		return "a compression other than zstd; record without it";
	if (description->events.count > MAX_EVENTS)
		return "more than 4096 events; record fewer";
	for (size_t i = 0; i < description->events.count; i++) {
		const char *unreadable = unreadable_in_event(&description->events.items[i].attr);

		if (unreadable)
			return unreadable;
	}
	return NULL;
}

int description_check(const struct description *description, struct failure *failure)
{
	const char *arch = description_text(description, description->arch);
	const char *unreadable = unreadable_in(description);

	if (arch[0] && strcmp(arch, "x86_64") != 0 && strcmp(arch, "aarch64") != 0)
		return failure_set(failure, PROFD_ERROR_UNSUPPORTED,
				   "it was recorded on %s; only x86_64 and aarch64 can be read",
				   arch);
	if (unreadable)
		return failure_set(failure, PROFD_ERROR_UNSUPPORTED, "profd cannot read %s",
				   unreadable);
	if (!description->events.count)
		return failure_set(
			failure, PROFD_ERROR_BAD_FILE,
			"it describes no event, so was cut short or damaged; record it again");
	return 0;
}

enum machine description_machine(const struct description *description)
{
#ifdef __aarch64__
	if (!description->arch)
		return MACHINE_ARM64;
#endif
	return strcmp(description_text(description, description->arch), "aarch64") == 0
		       ? MACHINE_ARM64
		       : MACHINE_X86_64;
}

const char *description_build_id(const struct description *description, const char *path)
{
	uint32_t id = interner_find(&description->texts, path, strlen(path));

	return description_text(description, map_get(&description->build_ids, id));
}
