#include "daemon/host/event_names.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#include "common/buffer.h"
#include "common/text.h"
#include "daemon/host/event_spec.h"
#include "daemon/host/libpfm.h"

#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name

static const struct generic_event {
	const char *name;
	const char *alias;
	uint32_t type;
	uint64_t config;
	const char *description;
} generic_events[] = {
	{ "cycles", "cpu-cycles", HARDWARE(CPU_CYCLES), "CPU cycles" },
	{ "instructions", "", HARDWARE(INSTRUCTIONS), "Instructions completed" },
	{ "cache-references", "", HARDWARE(CACHE_REFERENCES),
	  "Accesses, mostly to the last cache" },
	{ "cache-misses", "", HARDWARE(CACHE_MISSES), "Misses, mostly in the last cache" },
	{ "branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS), "Branches completed" },
	{ "branch-misses", "", HARDWARE(BRANCH_MISSES), "Branches mispredicted" },
	{ "bus-cycles", "", HARDWARE(BUS_CYCLES), "Bus cycles" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND),
	  "Cycles spent waiting for instructions" },
	{ "stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND),
	  "Cycles spent waiting for data or execution units" },
	{ "ref-cycles", "", HARDWARE(REF_CPU_CYCLES), "Cycles at the nominal frequency" },
	{ "cpu-clock", "", SOFTWARE(CPU_CLOCK), "Nanoseconds on a CPU" },
	{ "task-clock", "", SOFTWARE(TASK_CLOCK), "Nanoseconds on a CPU, by the task's own clock" },
	{ "page-faults", "faults", SOFTWARE(PAGE_FAULTS), "Page faults" },
	{ "minor-faults", "", SOFTWARE(PAGE_FAULTS_MIN), "Page faults served from memory" },
	{ "major-faults", "", SOFTWARE(PAGE_FAULTS_MAJ), "Page faults that waited for storage" },
	{ "context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES), "Times that a thread left a CPU" },
	{ "cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS), "Moves to another CPU" },
	{ "alignment-faults", "", SOFTWARE(ALIGNMENT_FAULTS), "Unaligned accesses that trapped" },
	{ "emulation-faults", "", SOFTWARE(EMULATION_FAULTS),
	  "Instructions emulated by the kernel" },
};

/* These two are in the order of the kernel's numbers. */
static const char *const caches[][2] = {
	{ "L1-dcache", "first-level data cache" },
	{ "L1-icache", "first-level instruction cache" },
	{ "LLC", "last-level cache" },
	{ "dTLB", "data TLB" },
	{ "iTLB", "instruction TLB" },
	{ "branch", "branch predictor" },
	{ "node", "local memory node" },
};
static const char *const cache_accesses[][2] = {
	{ "loads", "load-misses" },
	{ "stores", "store-misses" },
	{ "prefetches", "prefetch-misses" },
};

static void visit_generic(named_event_visitor *visit, void *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(generic_events); i++) {
		const struct generic_event *event = &generic_events[i];
		const char *kind = event_is_hardware(event->type) ? "hardware" : "software";

		visit(context, &(struct named_event){ event->name,
						      kind,
						      event->description,
						      { event->type, event->config } });
	}
	for (size_t i = 0; i < ARRAY_SIZE(caches) * ARRAY_SIZE(cache_accesses) * 2; i++) {
		size_t missed = i % 2, access = i / 2 % ARRAY_SIZE(cache_accesses);
		size_t cache = i / 2 / ARRAY_SIZE(cache_accesses);
		struct event_code code = { PERF_TYPE_HW_CACHE, cache | access << 8 | missed << 16 };
		char name[64], description[96];

		snprintf(name, sizeof(name), "%s-%s", caches[cache][0],
			 cache_accesses[access][missed]);
		snprintf(description, sizeof(description), "%s %s in the %s",
			 missed ? "Missed" : "All", cache_accesses[access][0], caches[cache][1]);
		visit(context, &(struct named_event){ name, "cache", description, code });
	}
}

struct name_search {
	const char *name;
	struct event_code *code;
	bool found;
};

static void match_name(void *context, const struct named_event *entry)
{
	struct name_search *search = context;

	if (!strcasecmp(search->name, entry->name)) {
		*search->code = entry->code;
		search->found = true;
	}
}

static bool parse_raw(const char *name, struct event_code *ret)
{
	if (name[0] != 'r')
		return false;

	const char *digits = name + (strncmp(name, "r0x", 3) ? 1 : 3);
	size_t count = strspn(digits, "0123456789abcdefABCDEF");

	if (!count || count > 16 || digits[count])
		return false;
	*ret = (struct event_code){ PERF_TYPE_RAW, strtoull(digits, NULL, 16) };
	return true;
}

bool event_names_find_generic(const char *name, struct event_code *ret)
{
	struct name_search search = { name, ret };

	for (size_t i = 0; i < ARRAY_SIZE(generic_events); i++)
		if (*name && !strcasecmp(name, generic_events[i].alias))
			search.name = generic_events[i].name;
	visit_generic(match_name, &search);
	return search.found || parse_raw(name, ret);
}

/* Advances @unit to the next one that describes this machine's cores. Start with it zeroed. */
static bool next_core_unit(pfm_pmu_info_t *unit)
{
	for (int id = (int)unit->pmu + 1; libpfm() && id < PFM_PMU_MAX; id++) {
		*unit = (pfm_pmu_info_t){ .size = sizeof(*unit) };
		if (libpfm()->get_pmu_info(id, unit) == PFM_SUCCESS && unit->is_present &&
		    unit->type == PFM_PMU_TYPE_CORE)
			return true;
	}
	return false;
}

static bool encode_native(const pfm_pmu_info_t *unit, const char *name, struct event_code *ret)
{
	struct perf_event_attr attr = { .size = sizeof(attr) };
	pfm_perf_encode_arg_t request = { .attr = &attr, .size = sizeof(request) };
	char qualified[2 * EVENT_TEXT_BYTES];

	snprintf(qualified, sizeof(qualified), "%s::%s", unit->name, name);
	if (libpfm()->get_os_event_encoding(strstr(name, "::") ? name : qualified,
					    PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT,
					    &request) != PFM_SUCCESS)
		return false;
	*ret = (struct event_code){ attr.type, attr.config, attr.config1, attr.config2 };
	/* libpfm4 would take modifiers of its own, which we would then silently drop. */
	return event_is_hardware(attr.type) && !attr.exclude_user && !attr.exclude_kernel;
}

size_t event_names_find_native(const char *name, struct event_code ret[MAX_CORE_KINDS])
{
	size_t count = 0;

	for (pfm_pmu_info_t unit = { 0 }; count < MAX_CORE_KINDS && next_core_unit(&unit);) {
		bool wanted = encode_native(&unit, name, &ret[count]);

		for (size_t i = 0; i < count; i++)
			wanted &= ret[i].type != ret[count].type;
		count += wanted;
	}
	return count;
}

static void visit_native_event(const pfm_pmu_info_t *unit, int index, named_event_visitor *visit,
			       void *context)
{
	pfm_event_info_t event = { .size = sizeof(event) };
	struct named_event entry = { .kind = "pmu" };
	char name[EVENT_TEXT_BYTES];

	if (libpfm()->get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
		return;
	entry.name = event.name;
	entry.description = event.desc;
	if (encode_native(unit, entry.name, &entry.code))
		visit(context, &entry);
	for (int i = 0; i < event.nattrs; i++) {
		pfm_event_attr_info_t mask = { .size = sizeof(mask) };

		if (libpfm()->get_event_attr_info(index, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
		    mask.type != PFM_ATTR_UMASK)
			continue;
		snprintf(name, sizeof(name), "%s.%s", event.name, mask.name);
		entry.name = name;
		entry.description = mask.desc;
		if (encode_native(unit, entry.name, &entry.code))
			visit(context, &entry);
	}
}

static void visit_tracepoints(int tracefs_fd, named_event_visitor *visit, void *context)
{
	AUTO_CLOSE int fd = openat(tracefs_fd, "available_events", O_RDONLY | O_CLOEXEC);
	AUTO_BUFFER struct buffer names = { 0 };
	struct named_event entry = { NULL, "tracepoint", "", { PERF_TYPE_TRACEPOINT } };

	if (fd < 0 || buffer_read_fd(&names, fd, 16 * MIB) || !*buffer_string(&names))
		return;
	for (char *rest = (char *)names.data; (entry.name = strsep(&rest, "\n"));)
		if (*entry.name)
			visit(context, &entry);
}

void event_names_visit(int tracefs_fd, named_event_visitor *visit, void *context)
{
	visit_generic(visit, context);
	for (pfm_pmu_info_t unit = { 0 }; next_core_unit(&unit);)
		for (int index = unit.first_event; index >= 0;
		     index = libpfm()->get_event_next(index))
			visit_native_event(&unit, index, visit, context);
	if (tracefs_fd >= 0)
		visit_tracepoints(tracefs_fd, visit, context);
}

struct suggestion {
	const char *typed;
	size_t distance;
	char name[EVENT_TEXT_BYTES];
};

static void keep_nearest(void *context, const struct named_event *entry)
{
	struct suggestion *best = context;
	size_t distance = text_edit_distance(best->typed, entry->name);
	const char *colon = strchr(entry->name, ':');

	/* People leave out a tracepoint's subsystem. */
	if (colon)
		distance = MIN(distance, text_edit_distance(best->typed, colon + 1) + 1);
	if (distance < best->distance) {
		best->distance = distance;
		snprintf(best->name, sizeof(best->name), "%s", entry->name);
	}
}

bool event_names_suggest(int tracefs_fd, const char *name, char *ret, size_t size)
{
	struct suggestion best = { name, strlen(name) / 3 + 2 };

	event_names_visit(tracefs_fd, keep_nearest, &best);
	snprintf(ret, size, "%s", best.name);
	return *best.name;
}
