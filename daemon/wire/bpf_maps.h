/* What the BPF programs and their loader (bpf_programs.c) both know. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define SESSION_MAX_COUNTERS 4
#define SESSION_MAX_TRACEPOINTS 32
#define SESSION_MAX_CPUS 1024
#define SESSION_MAX_RINGS 32
#define SESSION_SPARE_RING SESSION_MAX_RINGS /* its place in the table of rings */

struct tracepoint_layout {
	__u64 period;
	__u16 attribute;
	__u16 id;
	__u16 fixed_bytes;    /* of its record, without strings and other arrays of varying size */
	__u16 locator_offset; /* of the field that locates the last such array, or 0 */
	bool locator_is_relative;
};

/* Where a variable lies in each CPU's own area of the kernel. Its size is 0 if that is unknown. */
struct per_cpu_variable {
	__u32 offset;
	__u32 size;
};

/* Fixed before loading, so that the verifier drops what a session does not use. */
struct session_settings {
	__u32 ring_bytes; /* of each */
	__u32 ring_count; /* a power of two */
	__u64 cpus[SESSION_MAX_CPUS / 64];
	__u64 secret; /* odd; it keeps a mark from giving away a kernel address */
	__u32 uid;
	__u32 gid;
	bool whole_system;
	bool by_cgroup;
	bool by_cpu;
	bool any_process;
	bool contained;
	bool kernel_frames;
};

struct session_state {
	__u64 pid_namespace; /* the broker's */
	__u32 pid_level;
	bool running;
	bool has_walkers;
	bool wants_spare_ring;
	bool alerts_at_exec;
	__u8 gap[48]; /* what follows is written from every CPU, so it has other cache lines */
	__u64 last_wakeup_ns;
	__u64 lost_tasks;
};

/* Records that some of the CPUs could not write. */
struct ring_losses {
	__u64 full;
	__u64 busy;   /* an NMI found the ring's lock held */
	__u8 gap[48]; /* to fill a cache line */
};

enum member_state {
	MEMBER_UNWATCHED, /* on a CPU, or it left one unseen */
	MEMBER_BLOCKED,
	MEMBER_RUNNABLE,
};

struct address_range {
	__u64 start;
	__u64 end;
};

#define MEMBER_WALKER_NOTES 2

/* Kept in task storage for each thread of the session. */
struct member {
	__u32 pid; /* in the broker's namespace; 0 while it is only a seed */
	__u32 tid;
	bool waits_for_exec;
	bool seeded; /* the loader named this process, or one that it descends from */
	bool hidden; /* from the caller, when it was last looked at */
	__u8 state;
	__u32 exec_id;                     /* differs from the task's while it is inside exec */
	struct address_range own_stack;    /* as far as it is known */
	struct address_range last_mapping; /* that held the stack pointer */
	struct address_range second_stack; /* the part of it that was last in use */
	struct address_range stack_gap;    /* a walker has found that no frame lies here */
	__u64 left_own_stack_at;           /* when it moved there */
	__u64 second_stack_copies_left;
	__u64 syscall_start_ns;
	__s64 syscall_number;
	__u32 period_ns;    /* of the last tick of its own clock */
	__u32 unclocked_ns; /* that it ran before a clock came, and no sample has made up yet */
	__u64 walker_notes[MEMBER_WALKER_NOTES];
};

/*
 * The kernel detaches perf events from a process whose exec makes it undumpable. A time of 0
 * means instead that the process has become hidden from the caller, or visible again.
 */
struct detached_process {
	__u64 boot_time_ns;
	__u64 pid;
};

_Static_assert(sizeof(struct tracepoint_layout) == 24, "shared with BPF");
_Static_assert(sizeof(struct per_cpu_variable) == 8, "shared with BPF");
_Static_assert(sizeof(struct session_settings) == 160, "shared with BPF");
_Static_assert(sizeof(struct session_state) == 80, "shared with BPF");
_Static_assert(sizeof(struct ring_losses) == 64, "shared with BPF");
_Static_assert(sizeof(struct member) == 136, "shared with BPF");
_Static_assert(sizeof(struct detached_process) == 16, "shared with BPF");
