/* What the clock and the counters share: a sample for each overflow of a perf event. */
#pragma once

#include "daemon/bpf/core/records.h"

#define MAX_KERNEL_STACK_BYTES (32 << 10)

WALKER_TABLE(overflow_walkers);

/* The idle task does real work only in interrupts, which have a stack of their own. */
static __always_inline bool is_idle_in_interrupt(struct task_struct *task, __u64 sp)
{
	return is_watched_idle_task(task) && sp - (__u64)task->stack > MAX_KERNEL_STACK_BYTES;
}

/*
 * The kernel has one object for each combination of cgroups, in all hierarchies. It reuses their
 * addresses, but not the ids of the unified one.
 */
static __always_inline __u16 cgroups_mark(struct task_struct *task)
{
	__u64 identity = (__u64)BPF_CORE_READ(task, cgroups) ^ bpf_get_current_cgroup_id() << 32;

	return identity * settings.secret >> 48;
}

/* Returns 0, so that perf writes no sample of its own. */
static __always_inline int sample_overflow(struct overflow *overflow, __u16 attribute, __u64 weight,
					   bool clock)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = visible_member(task);

	if (!member && !(clock ? is_idle_in_interrupt(task, overflow->saved[SAVED_SP])
			       : is_watched_idle_task(task)))
		return 0;

	struct draft draft = { record_header(BPF_RECORD_SAMPLE, attribute, member), .code = true };

	draft.header.weight = weight;
	draft.header.cgroups_mark = cgroups_mark(task);
	if ((__s64)overflow->saved[SAVED_PC] < 0)
		draft_in_kernel(&draft);
	/* For a precise event, this lies a little before where the interrupt arrived. */
	else if (!clock)
		draft.exact_pc = overflow->saved[SAVED_PC];
	if (!clock && draft.header.flags & BPF_RECORD_IN_KERNEL &&
	    interrupts_kernel_entry(overflow, task))
		draft.header.flags |= BPF_RECORD_UNSAVED_REGISTERS;
	record_emit(overflow, &overflow_walkers, &draft);
	return 0;
}
