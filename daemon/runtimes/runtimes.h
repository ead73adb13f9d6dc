/*
 * All the runtimes of a session. Each function passes something on to those that have a hook for
 * it; runtime.h says what the hooks mean. Only the pipeline's thread may call them.
 */
#pragma once

#include "daemon/runtimes/runtime.h"

struct runtimes;

/* Borrows @host. */
int runtimes_create(struct runtime_host *host, struct runtimes **ret);
void runtimes_destroy(struct runtimes *runtimes);

/* Recognises the runtimes in a binary. Give it to the code files of a live target. */
struct binary_inspector *runtimes_inspector(struct runtimes *runtimes);

/* @label begins with the name of the program that the session is about. */
void runtimes_expect_program(struct runtimes *runtimes, const char *label);

/* An address in a process, and what is mapped there. */
struct runtime_sighting {
	struct mapped_file *file; /* NULL for anonymous memory */
	uint32_t pid;
	uint64_t address;
	uint64_t offset;
	uint64_t mapped_bytes;
	bool found_at_attach;
};

/* Attaches the runtime that the file holds, if any: now, or once the file has been indexed. */
int runtimes_see_file(struct runtimes *runtimes, struct runtime_sighting sighting);

/* Whether any such file has yet to be indexed, or any runtime is starting. */
bool runtimes_are_starting(struct runtimes *runtimes);

/* Call it after jobs have been collected. */
void runtimes_continue(struct runtimes *runtimes);

/* Both ignore a @walker that is unknown. */
int runtimes_take_description(struct runtimes *runtimes, uint64_t walker, struct cursor bytes);
uint32_t runtimes_locate_walked(struct runtimes *runtimes, uint64_t walker,
				const struct walk_entry *entry);

/* Empties the sample's entries if they have been used. */
int runtimes_name_stack(struct runtimes *runtimes, const struct runtime_process *process,
			struct runtime_sample *sample, struct unwound_stack *stack);

int runtimes_step_generated(struct runtimes *runtimes, const struct runtime_process *process,
			    struct walk *walk, struct unwound_frame *frame, int *ret_step);
int runtimes_locate_generated(struct runtimes *runtimes, const struct runtime_process *process,
			      const struct unwound_frame *frame, uint32_t *ret_location);
void runtimes_count_stack(struct runtimes *runtimes, const struct runtime_process *process,
			  enum profd_stack_end end);

int runtimes_name_thread(struct runtimes *runtimes, const struct runtime_process *process,
			 const struct runtime_thread *thread, const char **ret_name);

int runtimes_map(struct runtimes *runtimes, const struct runtime_process *process,
		 const struct region *region);
int runtimes_fork(struct runtimes *runtimes, const struct runtime_process *parent,
		  const struct runtime_process *child);
int runtimes_exec(struct runtimes *runtimes, const struct runtime_process *process);
void runtimes_exit(struct runtimes *runtimes, const struct runtime_process *process);

/*
 * What a session that follows memory misses in a process that runs @file, as a notice; or NULL. The
 * file has been indexed. A session @has_probes, or else the preloaded sampler.
 */
const char *runtimes_heap_notice(const struct mapped_file *file, bool has_probes);

bool runtimes_are_in_haste(struct runtimes *runtimes);

/* Whether any runtime has been met, or memory that may come to hold generated code. */
bool runtimes_are_in_use(const struct runtimes *runtimes);
void runtimes_maintain(struct runtimes *runtimes);
int runtimes_settle(struct runtimes *runtimes, bool session_ends);
