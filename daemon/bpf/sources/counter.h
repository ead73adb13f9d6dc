/* Hardware and software counters. */
#pragma once

#include "daemon/bpf/core/overflow.h"

const volatile __u16 counter_attributes[SESSION_MAX_COUNTERS] = {};

/* An inherited event loses its cookie, so each counter needs a program of its own. */
#define COUNTER_PROGRAM(slot)                                                                \
	SEC("perf_event")                                                                    \
	int sample_counter##slot(struct overflow *overflow)                                  \
	{                                                                                    \
		return sample_overflow(overflow, counter_attributes[slot], overflow->period, \
				       false);                                               \
	}

COUNTER_PROGRAM(0)
COUNTER_PROGRAM(1)
COUNTER_PROGRAM(2)
COUNTER_PROGRAM(3)
