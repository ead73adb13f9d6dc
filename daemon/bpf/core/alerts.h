/* Wakes the broker, which finds the reason in the session's variables. */
#pragma once

#include "daemon/bpf/core/members.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} alerts SEC(".maps");

static __always_inline void alert_broker(void)
{
	bpf_ringbuf_output(&alerts, &state, sizeof(__u64), BPF_RB_FORCE_WAKEUP);
}
