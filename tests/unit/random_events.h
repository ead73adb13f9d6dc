/* Seeded streams that keep the rules of profd.h, with every event and awkward values in them. */
#pragma once

#include "proto/events.h"

struct random_events {
	uint64_t seed;
	uint64_t time_ns;
	uint32_t defined[ID_KINDS];
	struct profd_event event;
	char text[48];
	struct profd_source_line lines[4];
	uint32_t frames[PROFD_MAX_FRAMES];
	uint32_t frame_count;
	struct profd_value values[4];
};

/* The ids of attributes in every epoch. */
enum {
	RANDOM_CLOCK = 1,
	RANDOM_SYSCALL,
	RANDOM_TRACEPOINT,
};

/* Any event but End. It lasts until the next call. */
const struct profd_event *random_event(struct random_events *source);
