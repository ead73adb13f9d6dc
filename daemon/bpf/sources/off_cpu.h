/* Time off the CPU: when each member leaves one, is woken, and gets one again. */
#pragma once

#include "daemon/bpf/core/blocked.h"
#include "daemon/bpf/core/ticks.h"
#include "daemon/bpf/sources/wakers.h"

const volatile __u16 off_cpu_attribute = 0;

WALKER_TABLE(switch_walkers);

/* A switch cannot interrupt another. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64[KERNEL_FRAMES_BYTES / 8]);
} switch_frames SEC(".maps");

/*
 * The kernel's unwinder is a third of what a switch costs, and slowest in the frames of BPF. So it
 * is called from the program's outermost frame, rather than from where the record is written.
 */
static __always_inline void draft_switch_frames(void *context, struct draft *draft, __u64 *frames)
{
	long bytes = bpf_get_stack(context, frames, KERNEL_FRAMES_BYTES, 0);

	draft->payload_type = BPF_SECTION_KERNEL_FRAMES;
	draft->payload_bytes = bytes < 8 ? 8 : bytes;
	draft->payload = frames;
	draft->payload_head = frames[0];
}

static __always_inline void switch_out(void *context, struct task_struct *task, bool preempted)
{
	struct member *member = visible_member(task);

	if (!member || !in_scope())
		return;

	__u64 *frames = bpf_map_lookup_elem(&switch_frames, &(__u32){ 0 });

	if (!frames)
		return;

	struct draft draft = { record_header(BPF_RECORD_SWITCH_OUT, off_cpu_attribute, member) };

	member->state = preempted ? MEMBER_RUNNABLE : MEMBER_BLOCKED;
	draft.header.flags = BPF_RECORD_IN_KERNEL | (preempted ? BPF_RECORD_PREEMPTED : 0);
	if (settings.kernel_frames)
		draft_switch_frames(context, &draft, frames);
	record_emit(context, &switch_walkers, &draft);
	stand_in_for_tick(context, &switch_walkers, &draft, member,
			  take_ticks_at_switch(preempted));
}

static __always_inline void switch_in(struct task_struct *task)
{
	struct member *member = visible_member(task);

	/* Only the current task's scope can be told, so the way in counts if the way out did. */
	if (!member ||
	    ((settings.by_cgroup || settings.by_cpu) && member->state == MEMBER_UNWATCHED))
		return;
	member->state = MEMBER_UNWATCHED;
	record_emit_bare(record_header(BPF_RECORD_SWITCH_IN, off_cpu_attribute, member));
}

SEC("tp_btf/sched_switch")
int follow_switch(__u64 *arguments)
{
	__u32 previous_state = arguments[3];

	wakers_see_switch();
	switch_in((void *)arguments[2]);
	if (!(previous_state & TASK_DEAD))
		switch_out(arguments, (void *)arguments[1],
			   (__u8)arguments[0] || previous_state == TASK_RUNNING);
	return 0;
}

SEC("tp_btf/sched_wakeup")
int follow_wakeup(__u64 *arguments)
{
	struct member *member = visible_member((void *)arguments[0]);

	if (!member || member->state != MEMBER_BLOCKED)
		return 0;
	member->state = MEMBER_RUNNABLE;
	record_emit_bare(record_header(BPF_RECORD_WAKEUP, off_cpu_attribute, member));
	return 0;
}

/* The task's entry if it is to be reported, in which case blocked.header is filled in. */
static __always_inline struct member *begin_blocked(struct task_struct *task)
{
	struct member *member = blocked_begin(task, BPF_RECORD_BLOCKED, off_cpu_attribute);

	if (member)
		member->state = MEMBER_BLOCKED;
	return member;
}

/* Runs in the broker, and reports the threads that will not pass through a switch. */
SEC("iter.s/task")
int report_blocked(struct task_iteration *iteration)
{
	struct task_struct *task = iteration->task;

	if (begin_blocked(task))
		blocked_write(iteration, task, false);
	return 0;
}
