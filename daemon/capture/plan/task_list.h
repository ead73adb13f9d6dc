/* The processes and threads that a session covers, as /proc shows them. Scans only add to it. */
#pragma once

#include "common/map.h"
#include "common/vector.h"
#include "daemon/capture/plan/spec.h"

struct listed_process {
	pid_t pid;
	uint64_t start_ticks; /* tells it from a later process with the same pid */
};

struct listed_thread {
	pid_t pid;
	pid_t tid;
};

struct task_list {
	const struct capture_rights *rights;
	bool whole_system;
	int cgroup_fd;             /* narrows the whole system; or -1 */
	uint64_t born_after_ticks; /* leaves out older descendants */
	VECTOR(struct listed_process) processes;
	VECTOR(struct listed_thread) threads;
	size_t barred_count; /* descendants that the caller may not read */
	struct map verdicts; /* by pid */
	struct map listed;   /* by tid */
};

/* For the whole system, or the cgroup @cgroup_fd unless that is -1. Borrows the descriptor. */
void task_list_init_system(struct task_list *tasks, int cgroup_fd);
/* For the roots that are added next, and those of their descendants that @rights may read. */
void task_list_init_family(struct task_list *tasks, const struct capture_rights *rights,
			   uint64_t born_after_ticks);
void task_list_deinit(struct task_list *tasks);

/* Adds a process whose descendants are wanted too; -ESRCH if it is gone. */
int task_list_add_root(struct task_list *tasks, pid_t pid);

/* Leaves out a descendant that the kernel refuses us. False for a root, which must not be. */
bool task_list_bar(struct task_list *tasks, pid_t pid);

/* Appends the processes and threads that have appeared. Returns the number of new threads. */
int task_list_scan(struct task_list *tasks);

typedef bool process_filter(const void *context, pid_t pid);

/* Adds as descendants the processes that @belongs knows, such as orphans, which no scan finds. */
int task_list_adopt(struct task_list *tasks, process_filter *belongs, const void *context);

/* Forgets what has ended, so that the next scan gives the present state. */
int task_list_forget_ended(struct task_list *tasks);

/* Whether its first thread, or any, has yet to begin to exit. */
bool listed_leader_lives(const struct listed_process *process);
bool listed_process_lives(const struct listed_process *process);

/* Sends WORKER_TASKS. */
int task_list_announce(const struct task_list *tasks, const struct worker_sender *sender,
		       bool all_running);
