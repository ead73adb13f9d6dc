/* The names of events: the kernel's generic ones, the CPU's own through libpfm4, and tracepoints.
 */
#pragma once

#include "daemon/capture/host.h"

/* What perf_event_open() calls an event. */
struct event_code {
	uint32_t type;
	uint64_t config;
	uint64_t config1;
	uint64_t config2;
};

struct catalog_entry {
	const char *name;
	const char *kind; /* as the "events" request gives it */
	const char *description;
	struct event_code code; /* not filled in for tracepoints */
};

typedef void catalog_visitor(void *context, const struct catalog_entry *entry);

/* Leaves out tracepoints if @tracefs_fd is negative. */
void catalog_visit(int tracefs_fd, catalog_visitor *visit, void *context);

/* Generic events, by any of perf's names for them, and raw ones. */
bool catalog_find_generic(const char *name, struct event_code *ret);

/* One code for each kind of core that knows @name. Returns how many. */
size_t catalog_find_native(const char *name, struct event_code ret[MAX_CORE_KINDS]);

/* Whether any name is near enough to @name to be what was meant. */
bool catalog_suggest(int tracefs_fd, const char *name, char *ret, size_t size);

static inline bool event_is_hardware(uint32_t type)
{
	return type != PERF_TYPE_SOFTWARE && type != PERF_TYPE_TRACEPOINT;
}
