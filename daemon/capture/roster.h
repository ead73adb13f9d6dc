/* The processes and threads that a session covers, as /proc shows them. Scans only add to it. */
#pragma once

#include "common/map.h"
#include "common/vector.h"
#include "daemon/capture/capture.h"

struct roster_process {
	pid_t pid;
	uint64_t start_ticks; /* tells it from a later process with the same pid */
};

struct roster_thread {
	pid_t pid;
	pid_t tid;
};

/* Zero-initialise it, and set the first four. */
struct roster {
	const struct capture_rights *rights;
	bool whole_system;
	int cgroup_fd;             /* narrows the whole system; or -1 */
	uint64_t born_after_ticks; /* leaves out older descendants */
	VECTOR(struct roster_process) processes;
	VECTOR(struct roster_thread) threads;
	size_t barred_count; /* descendants that the caller may not read */
	struct map verdicts; /* by pid */
	struct map listed;   /* by tid */
};

void roster_deinit(struct roster *roster);

/* Adds a process whose descendants are wanted too; -ESRCH if it is gone. */
int roster_add_root(struct roster *roster, pid_t pid);

/* Leaves out a descendant that the kernel refuses us. False for a root, which must not be. */
bool roster_bar(struct roster *roster, pid_t pid);

/* Appends the processes and threads that have appeared. Returns the number of new threads. */
int roster_scan(struct roster *roster);

typedef bool roster_filter(const void *context, pid_t pid);

/* Adds as descendants the processes that @belongs knows, such as orphans, which no scan finds. */
int roster_adopt(struct roster *roster, roster_filter *belongs, const void *context);

/* Forgets what has ended, so that the next scan gives the present state. */
int roster_forget_ended(struct roster *roster);

/* Whether its first thread, or any, has yet to begin to exit. */
bool roster_leader_lives(const struct roster_process *process);
bool roster_process_lives(const struct roster_process *process);

/* Sends WORKER_TASKS. */
int roster_announce(const struct roster *roster, const struct capture_outlet *outlet,
		    bool all_running);
