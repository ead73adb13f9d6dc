#include "daemon/capture/perf/privilege_watch.h"

#include "common/clock.h"
#include "common/proc_tasks.h"
#include "daemon/capture/plan/access.h"
#include "daemon/capture/plan/sender.h"

#define MAX_NAMED_PROCESSES 8

void privilege_watch_init(struct privilege_watch *watch, const struct capture_rights *rights,
			  const struct worker_sender *sender, struct perf_events *perf)
{
	*watch = (struct privilege_watch){ .rights = rights, .sender = sender, .perf = perf };
}

void privilege_watch_deinit(struct privilege_watch *watch)
{
	map_deinit(&watch->given_up);
}

static bool may_read(const struct privilege_watch *watch, pid_t pid)
{
	const struct capture_rights *rights = watch->rights;

	return rights->any_process || rights->may_read(rights->context, pid);
}

/* Says so once for each process. Of a flood of them, it says only that there are more. */
static int give_up(struct privilege_watch *watch, pid_t pid)
{
	if (map_get(&watch->given_up, pid) || watch->given_up.count > MAX_NAMED_PROCESSES)
		return 0;
	if (map_set(&watch->given_up, pid, true))
		return -ENOMEM;
	if (watch->given_up.count > MAX_NAMED_PROCESSES)
		return send_notice(
			watch->sender,
			"more processes have gained privileges or stopped being dumpable, "
			"and are no longer sampled; run as root to follow them");
	return send_notice(
		watch->sender,
		"process %d gained privileges or stopped being dumpable, and is no longer "
		"sampled; run as root to follow it",
		pid);
}

/* The record of a privileged exec would otherwise undo the following that comes after it. */
static void catch_up_with_records(const struct privilege_watch *watch)
{
	if (perf_events_relay(watch->perf))
		relay_pass_on(perf_events_relay(watch->perf));
}

/* Children from before the exec still have the events that they inherited. */
static int reopen_process(struct privilege_watch *watch, pid_t pid, uint64_t exec_ticks,
			  struct failure *failure)
{
	AUTO(task_list_deinit) struct task_list tasks;

	catch_up_with_records(watch);
	task_list_init_family(&tasks, watch->rights, exec_ticks);

	int error = task_list_add_root(&tasks, pid);

	if (error || !listed_leader_lives(&tasks.processes.items[0]))
		return error == -ESRCH ? 0 : error;
	if (!may_read(watch, pid))
		return give_up(watch, pid);

	int found = task_list_scan(&tasks);

	if (found < 0)
		return found;
	error = perf_events_reopen_threads(watch->perf, &tasks, failure);
	return error ?: task_list_announce(&tasks, watch->sender, false);
}

static bool is_member(const void *bpf, pid_t pid)
{
	return bpf_programs_follow(bpf, pid);
}

/* One batch of the programs' reports. */
struct reports {
	struct privilege_watch *watch;
	const struct bpf_programs *bpf;
	struct failure *failure;
	struct map changed; /* pids that have become hidden, or visible again */
	bool replaced_events;
};

/* An inherited event ends only with its original, so one process's change replaces them all. */
int privilege_watch_replace_events(struct privilege_watch *watch, const struct bpf_programs *bpf,
				   struct failure *failure)
{
	AUTO(task_list_deinit) struct task_list tasks;

	catch_up_with_records(watch);
	task_list_init_family(&tasks, watch->rights, 0);

	int found = task_list_adopt(&tasks, is_member, bpf) ?: task_list_scan(&tasks);

	if (found < 0)
		return found;
	return perf_events_replace_threads(watch->perf, &tasks, failure);
}

static int follow_change(struct reports *reports, pid_t pid)
{
	struct privilege_watch *watch = reports->watch;
	AUTO(task_list_deinit) struct task_list alone;

	task_list_init_family(&alone, watch->rights, UINT64_MAX);

	int error = task_list_add_root(&alone, pid);

	if (error || !listed_process_lives(&alone.processes.items[0]))
		return error == -ESRCH ? 0 : error;
	if (!reports->replaced_events)
		error = privilege_watch_replace_events(watch, reports->bpf, reports->failure);
	reports->replaced_events = true;
	if (!may_read(watch, pid))
		return give_up(watch, pid) ?: error;
	if (error)
		return error;

	/* The worker has missed what it mapped meanwhile. */
	int found = task_list_scan(&alone);

	return found < 0 ? found : task_list_announce(&alone, watch->sender, false);
}

static int take_report(void *context, const struct detached_process *process)
{
	struct reports *reports = context;
	uint64_t tick_ns = NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK);

	if (!process->boot_time_ns || !perf_events_can_reopen_threads(reports->watch->perf))
		return map_set(&reports->changed, process->pid, true);

	/* It is compared with start times from /proc, which are those of our time namespace. */
	uint64_t time_ns = process->boot_time_ns + (uint64_t)proc_own_time_offsets().boot_ns;

	return reopen_process(reports->watch, (pid_t)process->pid, time_ns / tick_ns,
			      reports->failure);
}

int privilege_watch_take_reports(struct privilege_watch *watch, struct bpf_programs *bpf,
				 struct failure *failure)
{
	struct reports reports = { .watch = watch, .bpf = bpf, .failure = failure };
	int error = bpf_programs_take_detached(bpf, take_report, &reports);

	map_for_each(entry, &reports.changed)
		if (!error)
			error = follow_change(&reports, (pid_t)entry->key);
	map_deinit(&reports.changed);
	return error;
}

int privilege_watch_poll(struct privilege_watch *watch, const struct task_list *tasks,
			 const struct host *host, struct failure *failure)
{
	bool lent = access_is_lent(host, watch->rights);
	int error = 0;

	vector_for_each(process, &tasks->processes) {
		if (error || map_get(&watch->given_up, process->pid))
			continue;
		if (perf_events_were_detached(watch->perf, process->pid) &&
		    listed_leader_lives(process)) {
			error = reopen_process(watch, process->pid, 0, failure);
		} else if (lent && !may_read(watch, process->pid) &&
			   listed_process_lives(process)) {
			perf_events_close_process(watch->perf, process->pid);
			error = give_up(watch, process->pid);
		}
	}
	return error;
}
