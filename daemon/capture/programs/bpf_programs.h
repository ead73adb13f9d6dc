/* The BPF programs of one session (bpf/programs.bpf.c): loading, attaching and steering them. */
#pragma once

#include "daemon/capture/plan/plan.h"
#include "daemon/capture/plan/task_list.h"
#include "daemon/capture/programs/bpf_rings.h"
#include "daemon/wire/bpf_maps.h"

struct bpf_programs;
struct bpf_program; /* of libbpf */
struct programs;    /* of skeleton.h */

/*
 * Loads the programs that @plan needs, without attaching them. Touches nothing but its arguments,
 * which it only reads, so it may run beside the opening of perf events. It borrows @plan for life.
 */
int bpf_programs_create(const struct plan *plan, const struct capture_spec *spec,
			struct bpf_ring_sizes ring_sizes, struct bpf_programs **ret);
void bpf_programs_destroy(struct bpf_programs *bpf);

/* Attaches the programs of tracepoints. They stay silent until bpf_programs_run(). */
int bpf_programs_attach(struct bpf_programs *bpf, const struct host *host, struct failure *failure);

/*
 * Attaches the program that times the members. It comes after the others, so that what they do as a
 * member leaves its CPU counts as its time. It runs at every switch on the machine, and the kernel
 * holds it up if a session has just ended, so it should come as late as it can.
 */
int bpf_programs_time_members(struct bpf_programs *bpf);

/* Makes members of the processes in @tasks, which it scans until none is missed. */
int bpf_programs_admit(struct bpf_programs *bpf, const struct capture_spec *spec,
		       struct task_list *tasks);

/* Whether the session has followed the process @pid, though its parent may be gone. */
bool bpf_programs_follow(const struct bpf_programs *bpf, pid_t pid);

/* Starting also has each source report what is already so, such as the threads that wait. */
int bpf_programs_run(struct bpf_programs *bpf, bool running);

int bpf_programs_try_walkers(struct bpf_programs *bpf);
int bpf_programs_assign_walker(struct bpf_programs *bpf, const struct walker_request *request);

struct bpf_rings *bpf_programs_rings(struct bpf_programs *bpf);
int bpf_programs_members_fd(const struct bpf_programs *bpf);
/* The program of daemon/wire/kernel_query.h, or -1 if the session has no kernel frames. */
int bpf_programs_namer_fd(const struct bpf_programs *bpf);
size_t bpf_programs_descriptors(const struct bpf_programs *bpf);

uint64_t bpf_programs_lost_tasks(const struct bpf_programs *bpf);

/*
 * How often the kernel did not run a program, since one was running on that CPU already. It counts
 * the hits of every task, and those of a plain tracepoint only since Linux 6.7.
 */
uint64_t bpf_programs_skipped_runs(const struct bpf_programs *bpf);

typedef int detached_visitor(void *context, const struct detached_process *process);

/* Takes each process whose perf events need attention, until @visit fails. */
int bpf_programs_take_detached(struct bpf_programs *bpf, detached_visitor *visit, void *context);

/* Readable while there is one to take. */
int bpf_programs_detached_fd(const struct bpf_programs *bpf);

/* Whether a program has asked for the broker since the last call. Its variables say what for. */
bool bpf_programs_take_alerts(struct bpf_programs *bpf);
int bpf_programs_alert_fd(const struct bpf_programs *bpf);

/* Has each exec of a member raise an alert too. */
void bpf_programs_alert_at_exec(struct bpf_programs *bpf);

/* The rest is for the sources. */

const struct programs *bpf_programs_skeleton(const struct bpf_programs *bpf);

/* Takes the descriptor @link, and closes it with the programs. Passes on a negative errno. */
int bpf_programs_keep_link(struct bpf_programs *bpf, int link);

/* Attaches to a raw tracepoint, which is NULL for a program that names it in its section. */
int bpf_programs_attach_tracer(struct bpf_programs *bpf, const struct bpf_program *program,
			       const char *tracepoint);

/*
 * Attaches @entry before @exit, so that no exit meets a stale start. They go to PREFIX_entry and
 * PREFIX_exit, or with no @prefix to the tracepoints that their sections name.
 */
int bpf_programs_attach_pair(struct bpf_programs *bpf, const struct bpf_program *entry,
			     const struct bpf_program *exit, const char *prefix);

/* Runs an iterator over every task. It must write nothing to its own output. */
int bpf_programs_iterate(const struct bpf_program *program);

/* The same for one that does write, which is appended to @output. */
int bpf_programs_read_iterator(const struct bpf_program *program, struct buffer *output);
