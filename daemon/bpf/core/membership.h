/* The programs that every session has: they admit its threads, and follow forks and execs. */
#pragma once

#include "daemon/bpf/core/ticks.h"

/* A new thread that stays this near its stack's top never needs its mapping looked up. */
#define NEW_STACK_BYTES (32 << 10)

/* Runs in the broker. A pidfd seeds only a process's first thread; this admits them all. */
SEC("iter/task")
int admit_threads(struct task_iteration *iteration)
{
	struct task_struct *task = iteration->task;

	if (!state.pid_namespace) {
		struct pid *own = BPF_CORE_READ(bpf_get_current_task_btf(), thread_pid);

		state.pid_level = BPF_CORE_READ(own, level);
		state.pid_namespace = (__u64)upid_at(own, state.pid_level).ns;
	}
	if (!task)
		return 0;

	struct member *leader = member_of(task->group_leader);
	struct member *member = member_of(task);

	if (!leader && !settings.whole_system)
		return 0;
	if (!member || !member->pid) {
		member = member_admit(task);
		if (member && leader)
			member->waits_for_exec = leader->waits_for_exec;
	}
	/* A program that sleeps may not look at another task's entry. */
	if (member && leader)
		member->seeded = leader->seeded;
	return 0;
}

SEC("tp_btf/sched_process_fork")
int follow_fork(__u64 *arguments)
{
	struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
	struct member *creator = member_of(parent) ?: member_of(parent->group_leader);

	if (!creator && !settings.whole_system)
		return 0;

	struct member *member = member_admit(child);
	__u64 sp = user_registers(child)[SAVED_SP];

	if (!member)
		return 0;
	want_cpu_clocks();
	if (sp != user_registers(parent)[SAVED_SP])
		member->own_stack =
			(struct address_range){ sp - NEW_STACK_BYTES, sp + TOP_SLACK_BYTES };
	member->waits_for_exec = creator && creator->waits_for_exec;
	member->hidden = creator && creator->hidden;
	member->seeded = creator && creator->seeded;
	return 0;
}

SEC("tp_btf/sched_process_exec")
int follow_exec(__u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct member *member = member_of(task);

	if (!member)
		return 0;
	/* Whichever thread called exec has become the process's first. */
	member->tid = member->pid = visible_id(task);
	member->own_stack = member->last_mapping = member->stack_gap = (struct address_range){};
	member->exec_id = task->self_exec_id;
	/* The worker must open the new program while it runs, so the relay is not left to sleep. */
	if (state.alerts_at_exec)
		alert_broker();
	if (member->waits_for_exec) {
		member->waits_for_exec = false;
		note_member_runs(ticks_here(), member, bpf_ktime_get_ns());
	}
	if (!settings.whole_system && !is_dumpable(task)) {
		struct detached_process process = { bpf_ktime_get_boot_ns(), member->pid };

		bpf_ringbuf_output(&detached, &process, sizeof(process), 0);
		member->hidden = !settings.any_process;
		want_cpu_clocks();
	}
	/* A process that hid needs its events back before the new program maps its libraries. */
	visible_member(task);
	return 0;
}
