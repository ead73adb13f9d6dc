/*
 * Follows the targets' changes of privilege. The kernel takes a process's perf events away at a
 * privileged exec, so they are reopened if the caller may still read it. It leaves them on a
 * process that only stops being dumpable, so they are closed.
 */
#pragma once

#include "daemon/capture/perf/perf_events.h"

struct privilege_watch {
	const struct capture_rights *rights;
	const struct worker_sender *sender;
	struct perf_events *perf;
	struct map given_up; /* the pids that the user has been told are no longer sampled */
};

void privilege_watch_init(struct privilege_watch *watch, const struct capture_rights *rights,
			  const struct worker_sender *sender, struct perf_events *perf);
void privilege_watch_deinit(struct privilege_watch *watch);

/* Acts on the changes that the programs of @bpf have reported. */
int privilege_watch_take_reports(struct privilege_watch *watch, struct bpf_programs *bpf,
				 struct failure *failure);

/* Gives new events to the members that the caller may read, and takes all others away. */
int privilege_watch_replace_events(struct privilege_watch *watch, const struct bpf_programs *bpf,
				   struct failure *failure);

/* Without BPF, only the processes of @tasks can be watched, which have events of their own. */
int privilege_watch_poll(struct privilege_watch *watch, const struct task_list *tasks,
			 const struct host *host, struct failure *failure);
