/* What the kernel reported, decoded from a ring or a file. A record borrows the bytes that it came
 * from.
 */
#pragma once

#include <stdbool.h>

#include "common/cursor.h"
#include "common/heap_report.h"
#include "daemon/unwind/snapshot.h"
#include "proto/profd.h"

/* By DWARF number. */
static inline int snapshot_stack_register(enum machine machine)
{
	return machine == MACHINE_ARM64 ? 31 : 7;
}

/* That of a system call's first argument. */
static inline int snapshot_argument_register(enum machine machine)
{
	return machine == MACHINE_ARM64 ? 0 : 5;
}

enum record_type {
	RECORD_IGNORED,
	RECORD_SAMPLE,
	RECORD_SWITCH_OUT, /* these four use .sample, which may hold no stack */
	RECORD_WAKEUP,
	RECORD_SWITCH_IN,
	RECORD_BLOCKED,
	RECORD_WAKING, /* of the thread .sample.weight, by this one unless .sample.waker is set */
	RECORD_DESCRIPTION, /* of a function, in .sample.walk */
	RECORD_MAPPING,
	RECORD_COMMAND,
	RECORD_FORK,
	RECORD_EXIT,
	RECORD_LOST,
};

/* Who hit a tracepoint: the running task, or a handler that had interrupted it. */
enum hit_context {
	HIT_IN_TASK,
	HIT_IN_SOFTIRQ,
	HIT_IN_HARDIRQ,
};

struct raw_sample {
	uint32_t attribute;
	uint64_t weight;
	enum hit_context context;
	uint16_t cgroups_mark; /* see struct bpf_record */
	bool in_kernel;
	bool preempted;
	bool kernel_only; /* the task has no user side */
	bool leaves_call; /* so the innermost frame is left out, and the label stands for it */
	bool has_snapshot;
	bool in_sampler; /* its innermost binary is our own, and is left out */
	/* 64-bit addresses, innermost first. User frames are used only without a snapshot. */
	struct cursor kernel_frames;
	struct cursor user_frames;
	struct cursor tracepoint;
	uint64_t walker; /* which made @walk; see daemon/wire/walkers.h */
	struct cursor walk;
	/* A system call or an interrupt. */
	int64_t number;
	int64_t result;
	struct cursor name;      /* or a system call's file; see daemon/wire/descriptors.h */
	struct cursor waker;     /* a struct bpf_waker */
	struct heap_report heap; /* unless it is in the registers */
	struct snapshot snapshot;
};

#define RAW_BUILD_ID_BYTES 20
#define RAW_BUILD_ID_TEXT_BYTES (2 * RAW_BUILD_ID_BYTES + 1)

/* Executable memory. */
struct raw_mapping {
	uint32_t pid;
	uint64_t start;
	uint64_t end;
	uint64_t offset;
	uint64_t device;
	uint64_t inode;
	uint64_t generation; /* of the inode; 0 if unknown */
	const char *path;
	char build_id[RAW_BUILD_ID_TEXT_BYTES]; /* in hex; only in imported files */
};

/* The task that a fork, exit or rename is about. */
struct raw_task {
	uint32_t pid;
	uint32_t tid;
	uint32_t parent_pid;
	uint32_t parent_tid;
	const char *name;
	bool exec;
};

struct raw_loss {
	enum profd_lost_cause cause;
	uint64_t count;
};

struct record {
	enum record_type type;
	uint64_t time_ns; /* on the records' clock */
	/* The task that was running. */
	uint32_t pid;
	uint32_t tid;
	uint32_t cpu;
	/* With a @group, only one @event_id counts for each thread and CPU. */
	uint32_t group;
	uint64_t event_id;
	union {
		struct raw_sample sample;
		struct raw_mapping mapping;
		struct raw_task task;
		struct raw_loss loss;
	};
};
