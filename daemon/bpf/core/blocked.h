/* Writes a record of a blocked thread, from an iterator that the broker runs. */
#pragma once

#include "daemon/bpf/core/calls.h"

/*
 * The verifier follows every path through a program, and does not look inside a map. So each step
 * in reporting a blocked thread is a function that leaves its result here, and the paths of the
 * steps add up instead of multiplying. Only one thread runs the iterators.
 */
static struct {
	struct bpf_record header;
	struct stack_plan plan;
	struct unnamed_call call;
	const void *volatile payload; /* @call, or a struct bpf_call that begins like it */
	volatile __u32 payload_bytes;
} blocked;

/* As a callback it would count as a loop, in which newer verifiers merge far fewer paths. */
static __noinline void plan_blocked(struct task_struct *task)
{
	blocked.header.flags |= plan_user(task, true, false, &blocked.plan);
}

/* The writer has a frame of its own, for the reason that record_write_planned() gives. */
static __noinline int write_blocked(void *context, struct task_struct *task, struct draft *draft,
				    __u32 payload_type)
{
	record_write(context, task, true, draft, payload_type, &blocked.plan, 0);
	return 0;
}

/* The task's entry if it is a blocked member, in which case blocked.header is filled in. */
static __always_inline struct member *blocked_begin(struct task_struct *task,
						    enum bpf_record_kind kind, __u16 attribute)
{
	struct member *member = task ? visible_member(task) : NULL;

	if (!member || settings.by_cpu || (settings.by_cgroup && !member->seeded))
		return NULL;
	/* Stamped before the test, so that a wake-up that races with it sorts later. */
	blocked.header = record_header(kind, attribute, member);
	if (task->__state == TASK_RUNNING || task->exit_state)
		return NULL;
	remote_begin(task);
	return member;
}

/* Writes blocked.header with the task's stacks, and with blocked.payload if it @is_call. */
static __always_inline void blocked_write(struct task_iteration *iteration,
					  struct task_struct *task, bool is_call)
{
	blocked.plan = (struct stack_plan){};
	plan_blocked(task);
	if (!remote_is_unchanged())
		return;

	struct draft draft = { blocked.header };

	if (is_call) {
		draft_call(&draft, &blocked.call, blocked.payload_bytes);
		draft.payload = blocked.payload;
	} else {
		draft_in_kernel(&draft);
	}
	write_blocked(iteration, task, &draft, is_call ? BPF_SECTION_CALL : 0);
}
