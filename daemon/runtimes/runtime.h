/*
 * What a language runtime gives the pipeline. A runtime is one folder, perhaps a BPF walker, and a
 * row of the table in runtimes.c. It sets only the hooks that it needs.
 *
 * All hooks but recognise() run on the pipeline's thread, so they read a target's files and memory
 * only in jobs. Times are on the source's clock.
 */
#pragma once

#include "daemon/code/address_space.h"
#include "daemon/runtimes/own_heap.h"
#include "daemon/wire/walkers.h"

/* What the pipeline lends to every runtime. Embed it in a structure of your own. */
struct runtime_host {
	struct target *target;
	struct jobs *jobs;
	struct mapped_files *files;
	struct publisher *publisher;
	uint64_t realtime_offset_ns; /* makes a time into one on CLOCK_REALTIME */
	/* When a process ran an exec whose turn has not yet come; UINT64_MAX if it has not. */
	uint64_t (*foreseen_exec_ns)(struct runtime_host *host, uint32_t pid);
};

/* A process at the pipeline's present time. It stays put until the exit() hook. */
struct runtime_process {
	uint32_t pid;
	uint64_t began_ns; /* its fork or its latest exec; 0 if that was not seen */
	const struct address_space *space;
};

/* A file that a runtime has recognised, as one process has loaded it. */
struct runtime_image {
	const void *layout; /* from recognise() */
	uint32_t pid;
	uint64_t bias;         /* run-time address less link-time address */
	uint64_t mapped_bytes; /* of the mapping in which it was seen */
	bool found_at_attach;
};

/* A thread, as a record shows it. */
struct runtime_thread {
	uint32_t tid;
	const char *kernel_name;
	uint64_t walker;
	struct cursor walk; /* the entries that @walker gave for this record, if any */
};

/* What a sample has besides its unwound stack. */
struct runtime_sample {
	uint32_t tid;
	const struct snapshot *snapshot;
	uint64_t walker;
	struct cursor walk; /* the entries that @walker gave; a hook sees only its own walker's */
};

/* A runtime's state in one session begins with this. */
struct runtime {
	struct runtime_host *host;
};

struct runtime_type {
	size_t size; /* of its state, which begins zeroed but for the host */
	void (*deinit)(struct runtime *runtime);
	const struct own_heap *own_heaps; /* from OWN_HEAPS() */

	/* Finding the runtime in a live process. */

	/* A file with such a name is read at once. Others are read when a sample lands in them. */
	const char *const *file_names; /* patterns, up to a NULL */
	/* On any thread. Gives what attach() needs, in one block from malloc(); or NULL. */
	void *(*recognise)(struct binary *binary);
	/* Comes as early as possible, even ahead of the process's own records, and may come again.
	 */
	void (*attach)(struct runtime *runtime, const struct runtime_image *image);
	/* Whether it is reading something that must come before the first sample. */
	bool (*is_starting)(struct runtime *runtime);

	/* Frames that its BPF walker found. */

	enum walker_id walker;
	int (*take_description)(struct runtime *runtime, struct cursor bytes);
	/* The location of a WALK_FRAME, or 0 to leave it out. */
	uint32_t (*locate_walked)(struct runtime *runtime, const struct walk_entry *entry);

	/*
	 * In place of locate_walked(), for a runtime whose frames are those of the native stack. It
	 * names a frame by setting its location and clearing its region, and may add and drop
	 * frames. Its walker's entries mean what it likes. May give MUST_WAIT.
	 */
	int (*name_stack)(struct runtime *runtime, const struct runtime_process *process,
			  const struct runtime_sample *sample, struct unwound_stack *stack);

	/* Frames of generated code. */

	/*
	 * For a runtime that knows the shapes of its frames. It takes @frame by setting its
	 * location, moves @walk to the caller, and sets *@ret_step as daemon/unwind/walk.h says.
	 * May give MUST_WAIT. Native frames never come here, and a frame that it takes goes no
	 * further.
	 */
	int (*step_generated)(struct runtime *runtime, const struct runtime_process *process,
			      struct walk *walk, struct unwound_frame *frame, int *ret_step);
	/*
	 * Leaves *@ret_location 0 for code that is not its own. Inlined functions are the lines of
	 * the one location. May give MUST_WAIT, and then the whole stack is built again later.
	 */
	int (*locate_generated)(struct runtime *runtime, const struct runtime_process *process,
				const struct unwound_frame *frame, uint32_t *ret_location);
	/* Tells how a stack that passed through generated code has ended. */
	void (*count_stack)(struct runtime *runtime, const struct runtime_process *process,
			    enum profd_stack_end end);

	/* The life of a process. */

	/*
	 * Gives the name that the program has for a thread, valid until the next call. That is ""
	 * if there is none, and stays NULL if this record cannot tell. May give MUST_WAIT.
	 */
	int (*name_thread)(struct runtime *runtime, const struct runtime_process *process,
			   const struct runtime_thread *thread, const char **ret_name);

	int (*map)(struct runtime *runtime, const struct runtime_process *process,
		   const struct region *region);
	int (*fork)(struct runtime *runtime, const struct runtime_process *parent,
		    const struct runtime_process *child);
	/* @process still has the regions of its old program, but its began_ns has moved on. */
	int (*exec)(struct runtime *runtime, const struct runtime_process *process);
	void (*exit)(struct runtime *runtime, const struct runtime_process *process);

	/* The passing of time. */

	/* Whether it is reading what will soon be gone, so that samples should not lie in the
	 * rings. */
	bool (*is_in_haste)(struct runtime *runtime);
	void (*maintain)(struct runtime *runtime); /* about once a second */
	/* Makes its locations final, since an epoch or the session ends. May give MUST_WAIT. */
	int (*settle)(struct runtime *runtime, bool session_ends);
};

static inline uint64_t runtime_host_now_ns(const struct runtime_host *host)
{
	return host->publisher->start_ns + host->publisher->now_ns;
}
