/*
 * libpfm4, loaded when it is first needed. Few sessions name one of the CPU's own events, and
 * relocating its tables would cost every broker 2 MB.
 */
#pragma once

#include <perfmon/pfmlib_perf_event.h>

struct libpfm {
	typeof(pfm_get_pmu_info) *get_pmu_info;
	typeof(pfm_get_event_info) *get_event_info;
	typeof(pfm_get_event_attr_info) *get_event_attr_info;
	typeof(pfm_get_event_next) *get_event_next;
	typeof(pfm_get_os_event_encoding) *get_os_event_encoding;
};

/* NULL if it cannot be loaded, after logging why. Any thread may call. */
const struct libpfm *libpfm(void);
