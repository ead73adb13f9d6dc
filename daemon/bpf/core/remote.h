/*
 * Reads a task other than the current one. The task may wake and run a setuid program at any
 * moment, and the worker can see even a record that is later discarded. So everything is read into
 * memory of our own first, and passed on only if the task is then still what it was.
 */
#pragma once

#include "daemon/bpf/core/machine.h"
#include "daemon/bpf/core/members.h"

#define MAX_REMOTE_READ_BYTES 32768
#define EBUSY 16

/* Only one thread runs the iterator. */
static struct {
	struct task_struct *task;
	__u64 exec_id;
	__u64 registers[SAVED_WORDS];
	__u64 wanted;                   /* the address that is being read */
	struct vm_area_struct *mapping; /* of that, while the kernel holds its lock for us */
	/* These are 0 for a read that must fail. */
	__u64 user_source;
	__u64 checked_source;
	__u8 bytes[MAX_REMOTE_READ_BYTES];
} remote_copy;

/* The registers may be used once remote_is_unchanged() has said so. */
static __always_inline void remote_begin(struct task_struct *task)
{
	remote_copy.task = task;
	remote_copy.exec_id = task->self_exec_id;
	bpf_probe_read_kernel(remote_copy.registers, sizeof(remote_copy.registers),
			      user_registers(task));
}

/* An exec changes the id before it loads anything of the new program. */
static __always_inline bool remote_is_unchanged(void)
{
	struct task_struct *task = remote_copy.task;

	return (settings.any_process || is_callers(task)) &&
	       BPF_CORE_READ(task, self_exec_id) == remote_copy.exec_id;
}

/*
 * Any user can serve a file that never answers. Other files hold a runtime's own data. This and the
 * other judges are global, so that they are verified once and not at every read.
 */
__noinline int remote_judge_mapping(void)
{
	struct vm_area_struct *mapping = remote_copy.mapping;

	if (BPF_CORE_READ(mapping, vm_file, f_inode, i_sb, s_magic) != FUSE_SUPER_MAGIC)
		remote_copy.user_source = remote_copy.wanted;
	return 0;
}

static long vet_mapping(struct task_struct *task, struct vm_area_struct *vma, void *unused)
{
	remote_copy.mapping = vma;
	remote_judge_mapping();
	return 0;
}

/*
 * A thread that keeps changing the mappings is next in line for their lock after every wait, and no
 * search then succeeds. Its process must still have stacks.
 */
__noinline int remote_judge_search(int error)
{
	if (error == -EBUSY)
		remote_copy.user_source = remote_copy.wanted;
	return 0;
}

__noinline int remote_judge_read(int error)
{
	remote_copy.checked_source = !error && remote_is_unchanged() ? (__u64)remote_copy.bytes : 0;
	return error;
}

/* Leaves zeros if it fails. The verifier walks this anew at every call, so it has no branch. */
static __noinline long remote_read(struct task_struct *task, void *to, __u32 size, __u64 from)
{
	/* The search fails while the mappings are being changed. A read waits for that to end. */
	bpf_copy_from_user_task(remote_copy.bytes, 1, NULL, task, 0);
	remote_copy.wanted = from;
	remote_copy.user_source = 0;
	remote_judge_search(bpf_find_vma(task, from, vet_mapping, NULL, 0));
	remote_judge_read(bpf_copy_from_user_task(remote_copy.bytes, size,
						  (void *)remote_copy.user_source, task, 0));
	return bpf_probe_read_kernel(to, size, (void *)remote_copy.checked_source);
}
