/*
 * A kind of event. Each has one file in this folder, its BPF programs in a file of the same name in
 * daemon/bpf/sources/, and one row in table.h. docs/development.md shows how to add one.
 */
#pragma once

#include "daemon/capture/perf/setup.h"
#include "daemon/capture/plan/event_source.h"
#include "daemon/capture/programs/bpf_programs.h"
#include "daemon/capture/sources/table.h"

_Static_assert(SOURCE_COUNT <= MAX_SOURCES, "a plan has room for each");

#define DECLARE_SOURCE(name, parameter) extern const struct event_source name##_source;
#define SOURCE_ADDRESS(name, parameter) &name##_source,

EVENT_SOURCES(DECLARE_SOURCE)

static const struct event_source *const event_sources[] = { EVENT_SOURCES(SOURCE_ADDRESS) };
