/*
 * All the perf events and rings of one session. The sideband reports forks, exits, names and
 * mappings, and runs through pauses. Without BPF, the forks also go to rings of the opener's. The
 * samplers are the event sets that the sources describe.
 *
 * A function that takes @tasks opens events on those threads, and scans for new ones meanwhile.
 */
#pragma once

#include "daemon/capture/perf/clocks.h"
#include "daemon/capture/perf/relay.h"
#include "daemon/capture/programs/bpf_programs.h"

struct perf_events;

/* Opens nothing yet, and borrows its arguments for its whole life. */
int perf_events_create(const struct plan *plan, const struct capture_spec *spec,
		       const struct host *host, const struct worker_sender *sender,
		       struct perf_events **ret);
void perf_events_destroy(struct perf_events *perf);

/* Lets the sideband be relayed, where that costs less. It cannot do without BPF. */
void perf_events_expect_bpf(struct perf_events *perf, const struct task_list *tasks);
struct relay *perf_events_relay(const struct perf_events *perf);

/* These open their events disabled. The rings may lock up to @budget_bytes. @bpf may be NULL. */
int perf_events_open_sideband(struct perf_events *perf, struct task_list *tasks,
			      size_t budget_bytes, struct failure *failure);
int perf_events_open_forks(struct perf_events *perf, struct task_list *tasks, size_t budget_bytes,
			   struct failure *failure);
int perf_events_open_sample_rings(struct perf_events *perf, const struct bpf_programs *bpf,
				  size_t budget_bytes, struct failure *failure);
int perf_events_open_samplers(struct perf_events *perf, struct task_list *tasks,
			      struct failure *failure);

/* Of each CPU's ring for plain samples, or 0. It may be less than was wanted. */
size_t perf_events_sample_ring_bytes(const struct perf_events *perf);

/* These leave disabled the events that wait for an exec. */
int perf_events_start_sideband(struct perf_events *perf);
int perf_events_start_samplers(struct perf_events *perf);

/* The clock of a session with BPF, which is none of the samplers; otherwise NULL. */
struct clocks *perf_events_clocks(const struct perf_events *perf);

int perf_events_set_paused(struct perf_events *perf, bool paused);

/* Opens the one sampler of @measure anew, after its rate has changed. A failure keeps the old. */
int perf_events_reopen_measure(struct perf_events *perf, const struct measure *measure,
			       struct task_list *tasks, struct failure *failure);

/* Reopens the events of each CPU that has come back online. */
int perf_events_reopen_cpus(struct perf_events *perf, struct failure *failure);

/* Gives threads their events back, and closes those of threads that have ended. */
int perf_events_reopen_threads(struct perf_events *perf, struct task_list *tasks,
			       struct failure *failure);

/* If not, they must be replaced instead. */
bool perf_events_can_reopen_threads(const struct perf_events *perf);

/* Replaces the events of all threads by new ones on @tasks, which ends every inherited copy. */
int perf_events_replace_threads(struct perf_events *perf, struct task_list *tasks,
				struct failure *failure);

void perf_events_close_process(struct perf_events *perf, pid_t pid);

/* Whether the kernel has taken the events from the first thread of @pid, and from its heirs. */
bool perf_events_were_detached(const struct perf_events *perf, pid_t pid);

struct reading perf_events_read_sideband(const struct perf_events *perf);

/* Sends the total of each counter, and says how many samples the rings had no room for. */
int perf_events_report(const struct perf_events *perf, uint64_t *ret_lost_samples);

/* How often the events of @measure have been hit. */
uint64_t perf_events_count_hits(const struct perf_events *perf, const struct measure *measure);

size_t perf_events_descriptors(const struct perf_events *perf);
size_t perf_events_locked_bytes(const struct perf_events *perf);
