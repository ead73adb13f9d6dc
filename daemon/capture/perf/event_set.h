/* One perf event, opened on all the threads or CPUs that it must cover. */
#pragma once

#include "daemon/capture/perf/rings.h"
#include "daemon/capture/plan/plan.h"
#include "daemon/capture/plan/task_list.h"

/* What the event sets of one session share. */
struct perf_context {
	const struct host *host;
	const struct capture_rights *rights;
	const struct worker_sender *sender;
	int cgroup_fd; /* or -1 */
	size_t descriptors;
	uint32_t last_group;
};

enum placement {
	PLACE_ON_CPUS,
	PLACE_ON_THREADS,
	PLACE_ON_THREADS_AND_CPUS, /* an inherited event can write to a ring only this way */
};

struct reading {
	uint64_t value;
	uint64_t enabled_ns;
	uint64_t running_ns;
	uint64_t lost;
};

struct opened_event {
	int fd;
	int cpu;
	struct listed_thread thread;
	bool maybe_duplicate; /* the thread may have inherited this event as well */
	bool announced;
};

struct event_set_spec {
	struct perf_event_attr attr;
	const struct measure *measure; /* NULL for a dummy */
	enum placement placement;
	cpu_set_t cpus;
	const struct rings *rings; /* or NULL */
	int program_fd;            /* or -1 */
	bool exact;                /* its total is reported, so no thread may have it twice */
	bool for_opener;           /* its rings are not the worker's */
	bool runs_while_paused;
};

struct event_set {
	struct event_set_spec spec;
	VECTOR(struct opened_event) events;
	struct reading retired; /* of events since closed */
};

void event_set_init(struct event_set *set, const struct event_set_spec *spec);

/* Opens it, still disabled, on @cpu. An offline CPU is passed over. */
int event_set_open_cpu(struct event_set *set, struct perf_context *context, int cpu,
		       struct failure *failure);

/* Opens it, still disabled, on one thread for all CPUs. A thread that has ended is passed over. */
int event_set_open_thread(struct event_set *set, struct perf_context *context, pid_t tid,
			  struct failure *failure);

/* Opens it, still disabled, on the threads of @tasks, which it scans until none is missed. */
int event_set_open_threads(struct event_set *set, struct perf_context *context,
			   struct task_list *tasks, struct failure *failure);

/* Tells the worker the ids of the events opened since the last call. */
int event_set_announce(struct event_set *set, struct perf_context *context);

int event_set_enable(const struct event_set *set, bool enable);
struct reading event_set_read(const struct event_set *set);

/* These keep the totals. Closing a thread's event also ends the copies that were inherited. */
void event_set_close_cpu(struct event_set *set, struct perf_context *context, int cpu);
void event_set_close_process(struct event_set *set, struct perf_context *context, pid_t pid);
void event_set_close_threads(struct event_set *set, struct perf_context *context,
			     const struct map *tids);
void event_set_deinit(struct event_set *set, struct perf_context *context);

/* Adds to @tids the threads whose event neither they nor any heir has now. Needs a ring. */
int event_set_find_ended(const struct event_set *set, struct map *tids);

/* Whether the kernel has taken the event from the first thread of @pid, and from its heirs. */
bool event_set_was_detached(const struct event_set *set, pid_t pid);
