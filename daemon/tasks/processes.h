/* The processes and threads of a session, as they stood at the pipeline's present time. */
#pragma once

#include "daemon/target/status_query.h"
#include "daemon/tasks/identities.h"
#include "daemon/tasks/process_maps.h"

struct process {
	uint32_t pid;
	uint32_t parent_pid;
	struct process_memory memory;
	struct identity identity;
	LIST_HEAD(, thread) threads;
};

enum thread_state {
	THREAD_RUNNING,
	THREAD_RUNNABLE,
	THREAD_BLOCKED,
};

/* Kept by off_cpu.c. */
struct thread_wait {
	enum thread_state state;
	uint64_t began_ns;
	uint64_t since_ns; /* what came before has been sent */
	uint32_t cpu;
	uint32_t stack;
	bool is_watched;     /* while it runs: @since_ns is known */
	bool unseen_start;   /* it was waiting already when we began to watch */
	bool seen_switch;    /* we saw it leave its CPU, and have not seen it return */
	bool awaits_copy;    /* of its stack, from /proc */
	uint32_t next_stack; /* holds from @next_stack_ns on, if the thread has not run since */
	uint64_t next_stack_ns;
	uint32_t cause; /* what is ending the wait, or one that is about to begin */
	uint64_t cause_ns;
};

/* What a language runtime calls a thread, which is shown in place of the kernel's name. */
struct runtime_name {
	char *text;      /* or NULL */
	uint64_t due_ns; /* the runtime is not asked again before then */
	uint64_t pause_ns;
	bool was_renamed; /* in the kernel */
};

/* Likewise. The thread's latest wait for something other than a CPU, which may be over. */
struct thread_block {
	uint64_t address; /* of its lock, if it has one: the first argument of its system call */
	uint64_t began_ns;
	uint64_t released_ns; /* when @cause released the lock */
	uint32_t cause;
};

struct thread {
	uint32_t tid;
	struct process *process;
	char name[THREAD_NAME_BYTES];
	struct runtime_name runtime_name;
	bool ended; /* it is kept a while, for the samples of its last moments in the kernel */
	bool exit_was_false; /* the kernel reports one at a privileged exec */
	uint64_t ended_ns;   /* the time of its exit, or of its latest record since */
	uint64_t check_ns;   /* if set, its exit may go unreported: ask /proc after this time */
	bool being_checked;
	bool unannounced; /* no record or list named it, so perhaps none will tell of its exit */
	struct map accepted_events; /* by group and CPU */
	struct thread_wait wait;
	struct thread_block block;
	LIST_ENTRY(thread) in_process;
	TAILQ_ENTRY(thread) in_ended;
};

static inline const char *thread_best_name(const struct thread *thread)
{
	return thread->runtime_name.text ?: thread->name;
}

struct processes {
	struct process_maps *maps;
	struct target *target;
	struct jobs *jobs;
	struct publisher *publisher;
	struct map by_pid;
	struct map by_tid;
	TAILQ_HEAD(, thread) ended;
	struct identities identities;
	struct status_query *newcomer; /* about the unknown thread of the record that waits */
	struct status_query *check;    /* about threads that may have gone */
};

void processes_init(struct processes *processes, struct process_maps *maps, struct target *target,
		    struct jobs *jobs, struct publisher *publisher);

/* Only when no job is running. */
void processes_deinit(struct processes *processes);

/* Call it after jobs have been collected. */
void processes_continue(struct processes *processes);

/* NULL if it is not known. */
static inline struct thread *processes_find(const struct processes *processes, uint32_t tid)
{
	return map_get_pointer(&processes->by_tid, tid);
}

/* Finds a thread, or adds it. MUST_WAIT while /proc is asked for a new one's name. */
int processes_thread(struct processes *processes, uint32_t pid, uint32_t tid, struct thread **ret);

bool process_is_alive(const struct process *process);

/* A thread that was there before we looked. */
struct thread *processes_add_existing(struct processes *processes, const struct raw_task *task);

/* Takes note of a record from a thread that was said to have ended. */
void processes_see_ended(struct processes *processes, struct thread *thread,
			 const struct raw_sample *sample);

/* Records were lost, so any thread may have ended unseen. */
void processes_doubt_threads(struct processes *processes);

/* Asks /proc about some of the threads in doubt. Those that it no longer has are ended. */
void processes_check_doubts(struct processes *processes);

/* As process_maps_note_loss(). */
void processes_doubt_mappings(struct processes *processes, uint64_t end_ns);

void processes_mark_maps_stale(struct processes *processes);

/* Reads /proc for all whose mappings are stale, and gives MUST_WAIT meanwhile. */
int processes_refresh_maps(struct processes *processes);

/* Applies a mapping whose turn has come. May give MUST_WAIT. */
int processes_map(struct processes *processes, const struct record *record);

/* MUST_WAIT while a fork or an exec must not be applied, because /proc is being read. */
int processes_await_maps(struct processes *processes, const struct record *record);

int processes_fork(struct processes *processes, const struct raw_task *task);
int processes_rename(struct processes *processes, const struct raw_task *task);

/* Renames a thread if its runtime has a better name than the kernel. May give MUST_WAIT. */
int processes_ask_name(struct processes *processes, struct thread *thread,
		       const struct raw_sample *sample);

/* Takes the record of an exit. */
void processes_exit(struct processes *processes, struct thread *thread);

/* Frees the threads that ended before @time_ns, and the processes that have none left. */
void processes_reap(struct processes *processes, uint64_t time_ns);

/* Sends ThreadStart and Command for every live thread, and then Process for every live process. */
void processes_restate(struct processes *processes, struct subscriber *subscriber);
