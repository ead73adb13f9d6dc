/* Which tasks belong to the session, and whether the caller may still see them. */
#pragma once

#include "daemon/bpf/core/kernel.h"
#include "daemon/wire/bpf_maps.h"

#define MAX_USER_NAMESPACE_DEPTH 32

const volatile struct session_settings settings = {};
struct session_state state;

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct member);
} members SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 4);
} cgroups SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096); /* libbpf rounds it up to a page */
} detached SEC(".maps");

static __always_inline struct member *member_of(struct task_struct *task)
{
	return bpf_task_storage_get(&members, task, 0, 0);
}

static __always_inline struct upid upid_at(struct pid *pid, __u32 level)
{
	struct upid upid;
	const char *numbers = (const char *)pid + bpf_core_field_offset(pid->numbers);

	bpf_probe_read_kernel(&upid, sizeof(upid), numbers + level * sizeof(upid));
	return upid;
}

/* As the broker's namespace numbers it, or 0 if it cannot be seen from there. */
static __always_inline __u32 visible_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);

	if (BPF_CORE_READ(pid, level) < state.pid_level)
		return 0;

	struct upid upid = upid_at(pid, state.pid_level);

	return (__u64)upid.ns == state.pid_namespace ? upid.nr : 0;
}

/* Allocates, so it must not run in an interrupt or under the scheduler's locks. */
static __always_inline struct member *member_admit(struct task_struct *task)
{
	__u32 tid = visible_id(task);

	if (!tid)
		return NULL;

	struct member *member =
		bpf_task_storage_get(&members, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!member) {
		__sync_fetch_and_add(&state.lost_tasks, 1);
		return NULL;
	}
	member->exec_id = task->self_exec_id;
	member->tid = tid;
	member->pid = visible_id(BPF_CORE_READ(task, group_leader));
	return member;
}

static __always_inline bool is_process_exiting(struct task_struct *task)
{
	return BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT;
}

static __always_inline bool is_dumpable(struct task_struct *task)
{
	if (bpf_core_field_exists(task->exec_state))
		return BPF_CORE_READ(task, exec_state, dumpable) == DUMPABLE_BY_OWNER;

	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	struct mm_struct___bitmap *newer = (void *)mm;
	unsigned long flags = 0;

	if (!mm)
		return true;
	if (bpf_core_field_exists(mm->flags))
		flags = BPF_CORE_READ(mm, flags);
	else
		bpf_core_read(&flags, sizeof(flags), &newer->flags);
	return (flags & DUMPABLE_MASK) == DUMPABLE_BY_OWNER;
}

/* Reads a kuid_t or a kgid_t. No task has the id -1. */
#define READ_ID(field)                                              \
	({                                                          \
		__u32 id_;                                          \
		bpf_core_read(&id_, sizeof(id_), field) ? -1 : id_; \
	})

/*
 * The kernel's PTRACE_MODE_READ rule, for the credentials at @address. A global function is
 * verified once, however many paths lead to it.
 */
__noinline int credentials_are_callers(__u64 address)
{
	const struct cred *cred = (const void *)address;
	struct user_namespace *space = BPF_CORE_READ(cred, user_ns);
	int level = BPF_CORE_READ(space, level);
	__u32 uid = settings.uid, gid = settings.gid;
	__u64 capabilities;

	/* Whoever made a user namespace, as for a rootless container, may read all inside it. */
	if (level) {
		for (int i = 1; i < MAX_USER_NAMESPACE_DEPTH && i < level; i++)
			space = BPF_CORE_READ(space, parent);
		return READ_ID(&space->owner) == uid;
	}
	return !bpf_core_read(&capabilities, sizeof(capabilities), &cred->cap_permitted) &&
	       !capabilities && READ_ID(&cred->uid) == uid && READ_ID(&cred->euid) == uid &&
	       READ_ID(&cred->suid) == uid && READ_ID(&cred->gid) == gid &&
	       READ_ID(&cred->egid) == gid && READ_ID(&cred->sgid) == gid;
}

static __always_inline bool is_callers(struct task_struct *task)
{
	return is_dumpable(task) && credentials_are_callers((__u64)BPF_CORE_READ(task, real_cred));
}

/* The member for @task if it may be reported now, wherever it runs. */
static __always_inline struct member *visible_member(struct task_struct *task)
{
	struct member *member = state.running ? member_of(task) : NULL;

	if (!member || !member->pid || member->waits_for_exec)
		return NULL;
	/* A thread that calls exec takes the process's id well before follow_exec() runs. */
	if (task->pid == task->tgid)
		member->tid = member->pid;
	if (settings.any_process)
		return member;

	bool hidden = !is_callers(task);

	if (hidden != member->hidden &&
	    !bpf_ringbuf_output(&detached, &(struct detached_process){ 0, member->pid },
				sizeof(struct detached_process), 0))
		member->hidden = hidden;
	return hidden ? NULL : member;
}

/* Whether the current task and CPU lie in the part of the system that was asked for. */
static __always_inline bool in_scope(void)
{
	if (settings.by_cpu) {
		__u32 cpu = bpf_get_smp_processor_id();

		if (cpu >= SESSION_MAX_CPUS || !(settings.cpus[cpu / 64] >> cpu % 64 & 1))
			return false;
	}
	return !settings.by_cgroup || bpf_current_task_under_cgroup(&cgroups, 0) == 1;
}

static __always_inline bool is_watched_idle_task(struct task_struct *task)
{
	return settings.whole_system && state.running && !task->pid;
}
