/* Writes a sample for something that had a duration, such as a system call or an interrupt. */
#pragma once

#include "daemon/bpf/core/records.h"

/* The start of struct bpf_call, which saves stack where there is no name. */
struct unnamed_call {
	__s64 number;
	__s64 result;
};

/* @call is an unnamed_call or a bpf_call, of @bytes. */
static __always_inline void draft_call(struct draft *draft, const void *call, __u32 bytes)
{
	draft->payload_type = BPF_SECTION_CALL;
	draft->payload_bytes = bytes;
	draft->payload = call;
	draft->payload_head = ((const struct unnamed_call *)call)->number;
}

static __always_inline void emit_call(void *context, void *walkers, struct draft *draft,
				      __u64 start_ns, const void *call, __u32 bytes)
{
	draft->header.weight = draft->header.time_ns - start_ns;
	draft_call(draft, call, bytes);
	record_emit(context, walkers, draft);
}
