/* The duration of each system call. */
#pragma once

#include "daemon/bpf/core/blocked.h"
#include "daemon/bpf/sources/descriptors.h"

const volatile __u16 syscall_attribute = 0;

WALKER_TABLE(syscall_walkers);

SEC("tp_btf/sys_enter")
int enter_syscall(__u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = member_of(task);

	if (!member)
		return 0;
	member->syscall_number = (__s64)arguments[1];
	member->syscall_start_ns = 0;
	if (!state.running)
		return 0;

	/* The clock is read last, so that finding the file is no part of the call's duration. */
	struct file_call *file = in_scope() ? file_call_begin(task, member->syscall_number) : NULL;

	member->syscall_start_ns = bpf_ktime_get_ns();
	if (file)
		file->start_ns = member->syscall_start_ns;
	return 0;
}

SEC("tp_btf/sys_exit")
int exit_syscall(__u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = visible_member(task);

	if (!member || !member->syscall_start_ns || !in_scope())
		return 0;

	struct draft draft = { record_header(BPF_RECORD_SAMPLE, syscall_attribute, member) };
	struct unnamed_call call = { member->syscall_number, (__s64)arguments[1] };
	struct file_call *file = file_call_of(task, member);

	/* The process's exit interrupts each blocked call, but no thread lives to see an error. */
	if (call.result < 0 && is_process_exiting(task))
		call.result = 0;
	if (file)
		file_call_return(task, file, call.result);
	emit_call(arguments, &syscall_walkers, &draft, member->syscall_start_ns,
		  file ? &file->call : &call, file ? file_call_bytes(file) : sizeof(call));
	member->syscall_start_ns = 0;
	return 0;
}

/* Runs as sampling begins or resumes. A call that is blocked counts from now. */
SEC("iter/task")
int begin_blocked_syscalls(struct task_iteration *iteration)
{
	struct task_struct *task = iteration->task;
	struct member *member = task ? visible_member(task) : NULL;

	/* A task that a signal or a debugger has stopped has left its call, but keeps the number.
	 */
	if (!member || task->__state == TASK_RUNNING || task->__state & TASK_STOPPED_OR_TRACED ||
	    !user_stack_start(task, member))
		return 0;

	__s32 number = saved_syscall(task);

	if (number < 0)
		return 0;

	__u64 start_ns = bpf_ktime_get_ns();

	member->syscall_number = number;
	member->syscall_start_ns = start_ns;

	struct file_call *file = file_call_begin(task, number);

	if (file)
		file->start_ns = start_ns;
	return 0;
}

/* Runs as sampling pauses or ends. A call that is blocked counts until now, and has no result. */
SEC("iter.s/task")
int end_blocked_syscalls(struct task_iteration *iteration)
{
	struct task_struct *task = iteration->task;
	struct member *member = blocked_begin(task, BPF_RECORD_SAMPLE, syscall_attribute);
	__u64 start_ns = member ? member->syscall_start_ns : 0;

	if (!start_ns || start_ns >= blocked.header.time_ns || saved_syscall(task) < 0)
		return 0;

	struct file_call *file = file_call_of(task, member);

	blocked.call = (struct unnamed_call){ member->syscall_number };
	blocked.payload = file ? &file->call : &blocked.call;
	blocked.payload_bytes = file ? file_call_bytes(file) : sizeof(blocked.call);
	member->syscall_start_ns = 0;
	blocked.header.weight = blocked.header.time_ns - start_ns;
	blocked_write(iteration, task, true);
	return 0;
}
