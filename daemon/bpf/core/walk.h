/*
 * How a program that takes a sample calls a walker (daemon/wire/walkers.h).
 *
 * It makes a tail call from within a function, so the walker returns in that function's place. The
 * loader fills in a walker only when the session meets its runtime. So a session verifies only the
 * walkers that it needs, and a walker has a BPF stack of its own.
 */
#pragma once

#include "daemon/bpf/core/members.h"
#include "daemon/wire/walkers.h"

#define WALK_SCRATCH_WORDS 224

/* With a process's first thread. It lasts exactly as long as the process, however idle that is. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct walker_assignment);
} assignments SEC(".maps");

/* Newer kernels tie a table to one hook, so each hook that takes stacks has its own. */
#define WALKER_TABLE(name)                             \
	struct {                                       \
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY); \
		__uint(max_entries, WALKER_COUNT);     \
		__type(key, __u32);                    \
		__type(value, __u32);                  \
	} name SEC(".maps")

/* All that a walker is told, and all that it answers. */
struct walk_slot {
	__u32 busy;
	__u32 count;
	__u64 caller; /* in the later slot, the task that is calling a walker; or 0 */
	__u64 time_ns;
	__u64 own_tid; /* as the thread's own namespace numbers it */
	__u64 layout[WALKER_LAYOUT_WORDS];
	__u64 thread_notes[MEMBER_WALKER_NOTES]; /* kept between a thread's samples; untrusted */
	__u64 earlier_notes[MEMBER_WALKER_NOTES];
	__u64 scratch[WALK_SCRATCH_WORDS];
	struct walk_entry entries[WALK_MAX_ENTRIES];
};

/* Two, since the clock may interrupt a program on a tracepoint. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, struct walk_slot);
} walks SEC(".maps");

/* The result of a walk is one number, since a global function can return nothing else. */
#define WALKED(walker, count, slot) ((walker) << 16 | (count) << 1 | (slot))
#define WALKED_WALKER(walked) ((walked) >> 16)
#define WALKED_BYTES(walked) (((walked) >> 1 & 0x7fff) * sizeof(struct walk_entry))
#define WALKED_SLOT(walked) ((walked)&1)

static __always_inline struct walk_slot *walk_at(__u32 slot)
{
	return bpf_map_lookup_elem(&walks, &slot);
}

/* A forked child has its parent's runtime, until the worker says so itself. */
static __always_inline struct walker_assignment *assignment_of(struct task_struct *task)
{
	struct task_struct *leader = task->group_leader;
	struct walker_assignment *own = bpf_task_storage_get(&assignments, leader, 0, 0);

	if (own || !(leader->flags & PF_FORKNOEXEC))
		return own;
	return bpf_task_storage_get(&assignments, leader->real_parent->group_leader, 0, 0);
}

/* For a program that sleeps, which newer kernels do not let follow a pointer to another task. */
static __always_inline struct walker_assignment *own_assignment_of(struct task_struct *task)
{
	return bpf_task_storage_get(&assignments, task, 0, 0);
}

/* Runs in the broker before such a program, and gives each thread a copy of its process's. */
SEC("iter/task")
int copy_assignments(struct task_iteration *iteration)
{
	struct task_struct *task = iteration->task;
	struct walker_assignment *shared = task && member_of(task) ? assignment_of(task) : NULL;

	if (!shared)
		return 0;

	struct walker_assignment *own =
		bpf_task_storage_get(&assignments, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (own)
		*own = *shared;
	return 0;
}

/* Claims a slot and fills it in. Gives NULL if none is free. */
static __always_inline struct walk_slot *walk_begin(struct task_struct *task,
						    const struct member *member,
						    const struct walker_assignment *assignment,
						    __u64 time_ns, __u32 *ret_slot)
{
	struct walk_slot *first = walk_at(0);
	__u32 slot = first ? first->busy != 0 : 0;
	struct walk_slot *walk = slot ? walk_at(1) : first;
	struct pid *pid = BPF_CORE_READ(task, thread_pid);

	if (!walk || walk->busy)
		return NULL;
	walk->busy = 1;
	walk->count = 0;
	walk->time_ns = time_ns;
	walk->own_tid = upid_at(pid, BPF_CORE_READ(pid, level)).nr;
	__builtin_memcpy(walk->layout, assignment->layout, sizeof(walk->layout));
	__builtin_memcpy(walk->thread_notes, member->walker_notes, sizeof(walk->thread_notes));
	__builtin_memcpy(walk->earlier_notes, walk->thread_notes, sizeof(walk->thread_notes));
	*ret_slot = slot;
	return walk;
}

/* Gives WALKED(), or 0 without frames. The slot of any frames stays busy until walk_deliver(). */
static __always_inline int walk_end(struct walk_slot *walk, struct task_struct *task, __u32 walker,
				    __u32 slot)
{
	__u32 count = walk->count;
	__u64 changes = 0;

	/* The notes seldom change, and finding the thread's entry again takes time. */
	for (int i = 0; i < MEMBER_WALKER_NOTES; i++)
		changes |= walk->thread_notes[i] ^ walk->earlier_notes[i];

	struct member *member = changes ? member_of(task) : NULL;

	if (member)
		__builtin_memcpy(member->walker_notes, walk->thread_notes,
				 sizeof(walk->thread_notes));
	walk->busy = count;
	return count ? WALKED(walker, count, slot) : 0;
}

/* Gives WALKED() with no entries yet, or 0. Global, so that it is verified only once. */
__noinline int walk_begin_current(__u64 time_ns)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct walker_assignment *assignment = assignment_of(task);
	struct member *member = assignment ? member_of(task) : NULL;
	__u32 slot;
	struct walk_slot *walk =
		member ? walk_begin(task, member, assignment, time_ns, &slot) : NULL;

	if (!walk)
		return 0;
	if (slot)
		walk->caller = bpf_get_current_pid_tgid();
	return WALKED(assignment->walker, 0, slot);
}

__noinline int walk_end_current(__u32 begun)
{
	struct walk_slot *walk = walk_at(WALKED_SLOT(begun));

	if (!walk)
		return 0;
	walk->caller = 0;
	return walk_end(walk, bpf_get_current_task_btf(), WALKED_WALKER(begun), WALKED_SLOT(begun));
}

/* A tail call passes nothing on, so a walker looks for its slot. An interrupt has the later one. */
static __always_inline struct walk_slot *walk_of_caller(void)
{
	struct walk_slot *later = walk_at(1);

	if (later && later->caller && later->caller == bpf_get_current_pid_tgid())
		return later;
	return walk_at(0);
}

static __noinline int call_walker(void *context, void *table, __u32 walker)
{
	int result = 0;

	bpf_tail_call(context, table, walker);
	/* The verifier insists on a result, which the compiler would otherwise drop. */
	opaque(result);
	return result;
}

/* The verifier allows this only where the program's stack so far is under 256 bytes. */
static __always_inline __u32 walk_current_task(void *context, void *table, __u64 time_ns)
{
	__u32 begun = state.has_walkers ? walk_begin_current(time_ns) : 0;

	if (!begun)
		return 0;
	call_walker(context, table, WALKED_WALKER(begun));
	return walk_end_current(begun);
}

/* Copies the entries to @record, if there is one, and frees their slot. */
static __always_inline void walk_deliver(__u32 walked, struct bpf_dynptr *record, __u64 offset)
{
	struct walk_slot *walk = walked ? walk_at(WALKED_SLOT(walked)) : NULL;
	__u64 bytes = WALKED_BYTES(walked);

	opaque(bytes);
	if (!walk)
		return;
	if (record && bytes <= sizeof(walk->entries))
		bpf_dynptr_write(record, offset, walk->entries, bytes, 0);
	walk->busy = 0;
}
