/*
 * The one model that every view reads: samples, and the things that they refer to.
 *
 * Things are identified by content, so epochs and reused pids do not show here. Fields are for
 * reading. An id indexes its table, whose item 0 is a blank; a "string" is an id for
 * profile_text(), and holds a target's raw bytes (see common/text.h). Pointers last until the next
 * profile_add(), and ids until @generation changes. A profile belongs to one thread.
 */
#pragma once

#include "client/profile/summary.h"
#include "common/interner.h"

/* A good memory limit for a profile that is fed for as long as a session runs. */
#define PROFILE_LIVE_BYTES (32 * MIB)

/* Merges periodic samples that are alike as they come, for a view that needs only their sums. */
struct merging {
	bool is_on;
	bool suits_recordings; /* not only histories, whose reader selects the time itself */
	/* Without these, a merged sample has the CPU, the process or the thread of its first. */
	bool keeps_cpus;
	bool keeps_processes;
	bool keeps_threads;
	/* With only these, it has a made-up process, of which nothing else is true. */
	bool keeps_programs;
	bool keeps_units;
	bool keeps_containers;
	/* Also merges calls and interrupts, whose single lengths and results are then lost. */
	bool takes_calls;
	uint64_t step_ns; /* unless it is 0, no merged sample spans a multiple of this */
};

struct profile_options {
	/*
	 * 0 keeps every sample. Otherwise old samples are merged into ever coarser steps of time,
	 * and if that is not enough, the oldest are forgotten.
	 */
	size_t memory_limit;
	bool details;           /* keep the fields of tracepoints and the results of system calls */
	size_t max_bytes;       /* unless it is 0, a profile that needs more fails with -EFBIG */
	struct merging merging; /* not together with a memory limit */
};

struct amount {
	uint64_t weight; /* in the unit of its event */
	uint64_t count;  /* samples */
};

struct profile_event {
	uint32_t name; /* string */
	enum profd_attribute_kind kind;
	enum profd_unit unit;
	uint32_t flags;  /* of enum profd_attribute_flags */
	uint64_t period; /* the latest; at most one of these two is set */
	uint64_t frequency_hz;
	bool rate_changed;
	bool has_wakers; /* some sample of it has had one */
	bool has_paths;
	struct amount sampled; /* its weight leaves out what has been freed */
	uint64_t lightest;     /* of its samples that weigh anything, before they were merged */
	uint64_t heaviest;
	bool counted;
	struct profd_counter counter; /* the latest exact total, if @counted */
	uint32_t field_names;         /* string: a tracepoint's, each ended by a newline */
};

struct profile_binary {
	enum profd_mapping_kind kind;
	uint32_t path;     /* string */
	uint32_t name;     /* string: the path's last part, or "[jit]" and the like; never empty */
	uint32_t build_id; /* string */
	bool system;       /* the kernel, or the runtime library of C or C++ */
	uint64_t key;
};

struct profile_mapping {
	uint32_t binary;
	uint64_t offset;
	uint64_t address;
	uint64_t size;
};

/* All code of one name in one binary, inlined or not. */
struct profile_function {
	uint32_t name; /* string; never empty: "[unknown in libc.so.6]" */
	uint32_t binary;
	uint32_t linkage_name; /* string, or 0 */
	uint32_t file;         /* string, or 0: where it is declared */
	uint32_t line;
	uint32_t directory; /* string, or 0: where its relative source paths start */
	bool named;
	uint8_t owner; /* an enum code_owner */
	uint64_t key;
};

/* A function at a line. An inlined function has a frame of its own. */
struct profile_frame {
	uint32_t function;
	uint32_t file; /* string, or 0 */
	uint32_t line;
	uint32_t location;
	uint64_t file_key;
};

/* An instruction. It has at least one frame: innermost first, and all but the last are inlined. */
struct profile_location {
	uint32_t mapping;
	uint32_t first_frame;
	uint32_t frame_count;
	bool final;
	bool in_symbol;
	uint64_t address;        /* link-time */
	uint64_t symbol_address; /* these two are set if @in_symbol */
	uint64_t symbol_size;
};

#define NO_STACK_NAME "[no stack]"

/* Locations, innermost first. A stack that came empty has one, in the function of that name. */
struct profile_stack {
	enum profd_stack_end end;
	uint32_t count;
	uint32_t locations[];
};

/* An exec begins a new one. */
struct profile_process {
	uint32_t pid;
	uint32_t moves;     /* to another cgroup; each begins a new record, with the same key */
	bool is_superseded; /* by such a record */
	uint32_t name;      /* string */
	/* These are strings too, or 0 if unknown. */
	uint32_t executable;
	uint32_t cgroup;
	uint32_t unit;
	uint32_t container;
	uint64_t key;
};

/* A thread under one name and in one cgroup: a rename or a move begins a new one. */
struct profile_thread {
	uint32_t tid;
	uint32_t process;
	uint32_t name;      /* string; never empty */
	uint32_t last_wait; /* private: perhaps the index of its latest */
	uint64_t birth_key; /* the same under all its names */
	uint64_t key;
};

/* What ended a wait, or the file that a call used. Several may have the same content. */
struct profile_cause {
	enum profd_cause_kind kind;
	bool known; /* it is false in the blank, and while a wait goes on */
	bool moves_bytes;
	bool withheld;   /* see query/causes.h */
	uint32_t name;   /* string, or 0 */
	uint32_t thread; /* 0 unless the waker is one of the session */
	uint32_t stack;  /* or 0 */
};

struct profile_sample {
	uint64_t time_ns; /* where a duration ends */
	uint64_t weight;
	uint64_t freed_ns; /* 0 unless it is retained memory; see sample_is_freed_before() */
	uint32_t count;    /* more than 1 once merged */
	uint32_t stack;
	uint32_t thread;
	uint32_t label;  /* string, or 0: the system call or interrupt */
	uint32_t detail; /* string, or 0: see profile_options */
	uint32_t cause;  /* every slice of a wait has that of the whole */
	uint32_t bytes;  /* that a system call moved */
	uint16_t event;
	uint16_t cpu : 14;
	uint16_t continued : 1; /* a slice of a wait that goes on: it has weight, but does not count
				 */
	uint16_t failed : 1;    /* a system call that returned an error */
};

struct profile {
	struct summary summary; /* the target, the time covered, losses, notices */
	/* Where a stream began late in its session. The profile's times count from there. */
	uint64_t origin_ns;
	uint64_t generation;
	uint64_t discarded_samples;          /* by resets */
	VECTOR(struct profile_event) events; /* their ids never change */
	VECTOR(struct profile_binary) binaries;
	VECTOR(struct profile_mapping) mappings;
	VECTOR(struct profile_function) functions;
	VECTOR(struct profile_frame) frames;
	VECTOR(struct profile_location) locations;
	VECTOR(struct profile_process) processes;
	VECTOR(struct profile_thread) threads;
	VECTOR(struct profile_cause) causes;
	VECTOR(struct profile_sample) samples; /* in time order, from index 0 */
	struct interner strings;
	struct interner stacks;
	struct intake *intake; /* private */
};

/* @options may be NULL. */
int profile_create(const struct profile_options *options, struct profile **ret);
void profile_destroy(struct profile *profile);
DEFINE_GUARD(struct profile *, profile_destroy)

/* Takes the next event of a stream, whose ids a decoder has checked. Failure is final. */
int profile_add(struct profile *profile, const struct profd_event *event);

/*
 * Call it after the last event. -EFBIG if the stacks, with their inlined functions spelt out as
 * every view has them, are past the limit.
 */
int profile_check_size(const struct profile *profile);

/* Call it after the last event of a stream that was joined from the files of a history. */
void profile_finish_history(struct profile *profile);

/* Drops the first @count samples, but leaves them in the totals. */
void profile_forget_samples(struct profile *profile, size_t count);

/* Discards the samples so far, as a session's reset does. */
void profile_reset(struct profile *profile);

/* The limit on its memory, or SIZE_MAX. A view that outgrows it fails with -EOVERFLOW. */
size_t profile_max_bytes(const struct profile *profile);

/* Roughly the memory that it holds. */
size_t profile_bytes(const struct profile *profile);

/* 0 if there is none. */
uint32_t profile_find_event(const struct profile *profile, const char *name);

/* The first event that has samples, or else the first; 0 if there are no events. */
uint32_t profile_default_event(const struct profile *profile);

/* Of all its samples since the last reset, even those that a memory limit has made it forget. */
static inline const struct event_figures *profile_event_figures(const struct profile *profile,
								uint32_t event)
{
	return &profile->summary.events.items[event - 1];
}

static inline const char *profile_text(const struct profile *profile, uint32_t string)
{
	return interner_text(&profile->strings, string);
}

/* A hash of the text, which unlike its id outlasts a generation. */
uint64_t profile_text_key(const struct profile *profile, uint32_t string);

/* Stack ids run from 1 to interner_count(&profile->stacks). */
static inline const struct profile_stack *profile_stack(const struct profile *profile, uint32_t id)
{
	return interner_get(&profile->stacks, id)->data;
}

static inline const struct profile_function *profile_frame_function(const struct profile *profile,
								    uint32_t frame)
{
	return &profile->functions.items[profile->frames.items[frame].function];
}

static inline const struct profile_binary *profile_frame_binary(const struct profile *profile,
								uint32_t frame)
{
	return &profile->binaries.items[profile_frame_function(profile, frame)->binary];
}

/*
 * The string that names a thread's program. A process that was gone before its executable could be
 * read has only its own name, which is usually the same.
 */
static inline uint32_t profile_thread_program(const struct profile *profile,
					      const struct profile_thread *thread)
{
	const struct profile_process *process = &profile->processes.items[thread->process];

	return process->executable ?: process->name ?: thread->name;
}

/* Where to begin to look for a function's sources, for source_path_find(). */
static inline const char *profile_source_start(const struct profile *profile,
					       const struct profile_function *function)
{
	return profile_text(profile,
			    function->directory ?: profile->binaries.items[function->binary].path);
}

static inline bool function_is_no_stack(const struct profile *profile,
					const struct profile_function *function)
{
	const char *name = function->named ? "" : profile_text(profile, function->name);

	/* This is asked of every frame, and the first letter nearly always settles it. */
	return name[0] == NO_STACK_NAME[0] && !strcmp(name, NO_STACK_NAME);
}

/* The frame of the function that holds the code, into which the others are inlined. */
static inline uint32_t location_outer_frame(const struct profile_location *location)
{
	return location->first_frame + location->frame_count - 1;
}

/* Release it with vector_deinit() or AUTO(vector_guard). */
typedef VECTOR(uint32_t) id_vector;

/* Replaces the contents of @frames with those of @stack, inlined ones too, innermost first. */
int profile_stack_frames(const struct profile *profile, uint32_t stack, id_vector *frames);

static inline bool cause_is_file(const struct profile_cause *cause)
{
	return cause->kind == PROFD_CAUSE_FILE;
}

static inline bool cause_is_waker(const struct profile_cause *cause)
{
	return cause->known && !cause_is_file(cause);
}

static inline bool event_is_duration(const struct profile_event *event)
{
	return event->flags & PROFD_FLAG_DURATION;
}

static inline bool event_is_retained(const struct profile_event *event)
{
	return event->flags & PROFD_FLAG_RETAINED;
}

/* Whether @sample is retained memory that was freed before @time_ns. */
static inline bool sample_is_freed_before(const struct profile_sample *sample, uint64_t time_ns)
{
	return sample->freed_ns && sample->freed_ns < MIN(time_ns, (uint64_t)INT64_MAX + 1);
}

static inline bool event_weighs_time(const struct profile_event *event)
{
	return event->unit == PROFD_UNIT_NANOSECONDS;
}

static inline void amount_add(struct amount *sum, struct amount more)
{
	sum->weight += more.weight;
	sum->count += more.count;
}
