/* The kernel's tracepoints. One program serves them all, and its cookie says which was hit. */
#pragma once

#include "daemon/bpf/core/ticks.h"

const volatile struct tracepoint_layout tracepoints[SESSION_MAX_TRACEPOINTS] = {};
/* Every CPU writes these, so they share no cache line with what every sample reads. */
__u64 tracepoint_hits[SESSION_MAX_TRACEPOINTS] __attribute__((aligned(64)));

WALKER_TABLE(tracepoint_walkers);

/* The kernel's __perf_regs: registers for a task, a soft interrupt, a hard one and an NMI. */
const volatile struct per_cpu_variable perf_registers = {};
#define INTERRUPT_LEVELS 4

/*
 * A record's own flags are filled in only after we have run, and reading the preemption count would
 * need CONFIG_KALLSYMS_ALL. But its first word now points to the registers that perf keeps for the
 * present level of interrupt. Each CPU's area starts on a page, so the low bits give the level.
 */
static __always_inline __u8 interrupt_flags(void *raw)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 level_bytes = perf_registers.size / INTERRUPT_LEVELS;
	__u64 registers;

	bpf_probe_read_kernel(&registers, sizeof(registers), (void *)address_of(raw));
	/* A system call's tracepoint passes registers at a random place on the task's stack. */
	if (!level_bytes || is_on_kernel_stack(task, registers))
		return 0;

	__u32 offset = (registers - perf_registers.offset) % PAGE_BYTES;

	if (offset == level_bytes)
		return BPF_RECORD_IN_SOFTIRQ;
	return offset == 2 * level_bytes || offset == 3 * level_bytes ? BPF_RECORD_IN_HARDIRQ : 0;
}

static __always_inline __u32 tracepoint_bytes(void *raw,
					      const volatile struct tracepoint_layout *tracepoint)
{
	struct {
		__u16 offset;
		__u16 size;
	} last;

	if (!tracepoint->locator_offset)
		return tracepoint->fixed_bytes;
	bpf_probe_read_kernel(&last, sizeof(last),
			      (void *)address_of(raw) + tracepoint->locator_offset);

	__u32 bytes = last.offset + last.size;

	if (tracepoint->locator_is_relative)
		bytes += tracepoint->locator_offset + sizeof(last);
	if (bytes < tracepoint->fixed_bytes)
		return tracepoint->fixed_bytes;
	return bytes < MAX_PAYLOAD_BYTES ? bytes : MAX_PAYLOAD_BYTES;
}

static __always_inline void emit_hit(void *raw, const volatile struct tracepoint_layout *tracepoint,
				     struct draft *draft)
{
	draft->payload_type = BPF_SECTION_TRACEPOINT;
	draft->payload_bytes = tracepoint_bytes(raw, tracepoint);
	draft->payload = raw;
	/* The kernel has put a pointer where the common fields belong: the type, flags and pid. */
	draft->payload_head = tracepoint->id | (__u64)draft->header.tid << 32;
	draft->header.weight = tracepoint->period;
	draft->header.flags = interrupt_flags(raw);
	draft_in_kernel(draft);
	record_emit(raw, &tracepoint_walkers, draft);
}

/* Returns 1: anything else would hide the hit from every other user of perf. */
SEC("tracepoint")
int sample_tracepoint(void *raw)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = visible_member(task);
	__u64 index = bpf_get_attach_cookie(raw);

	if ((!member && !is_watched_idle_task(task)) || !in_scope() ||
	    index >= SESSION_MAX_TRACEPOINTS)
		return 1;

	const volatile struct tracepoint_layout *tracepoint = &tracepoints[index];

	/* One that the last hit hid as it ended is counted now, as is one that this hit hides. */
	__u32 hidden_ns = take_hidden_tick();
	struct draft draft = { record_header(BPF_RECORD_SAMPLE, tracepoint->attribute, member) };

	if ((__sync_fetch_and_add(&tracepoint_hits[index], 1) + 1) % tracepoint->period == 0)
		emit_hit(raw, tracepoint, &draft);
	if (member)
		stand_in_for_tick(raw, &tracepoint_walkers, &draft, member,
				  hidden_ns + take_hidden_tick());
	return 1;
}
