/*
 * What a worker may ask of its opener, one request a packet (common/packet.h). Each reply carries
 * the request's tag and, on success, one read-only descriptor.
 *
 * Replies come in any order. A request for a filesystem or a process that has hung several earlier
 * ones fails with -ETIMEDOUT. The opener must assume that a worker lies.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

enum opener_what {
	/*
	 * Of one of the session's processes, and through a live thread if its leader has gone. Any
	 * other process, and one that the caller may not read, gives -EACCES.
	 */
	OPENER_MAPS,
	OPENER_MEMORY,
	OPENER_PROCESS_STAT,   /* /proc/PID/stat */
	OPENER_THREAD_STATUS,  /* /proc/PID/task/TID/status */
	OPENER_THREAD_SYSCALL, /* /proc/PID/task/TID/syscall */
	/*
	 * The file mapped at @start to @end: through map_files or, failing that, by @path with the
	 * caller's credentials. Either way it has @inode, and was not made after
	 * @mapped_realtime_ns. Unless the process still maps it, the next rule holds too.
	 */
	OPENER_MAPPED_FILE,

	/*
	 * By @path, with the caller's credentials. A file that is not ELF, a jitdump or a perf map
	 * gives -ENOEXEC, and so does a core dump.
	 */
	OPENER_TARGET_FILE, /* inside the target's root */
	OPENER_HOST_FILE,

	/* Only if the caller may see kernel frames. */
	OPENER_KERNEL_SYMBOLS, /* /proc/kallsyms */
	OPENER_KERNEL_MODULES, /* /proc/modules */

	/* Again of one of the session's processes. */
	OPENER_TIME_OFFSETS, /* /proc/PID/timens_offsets */
	OPENER_IDENTITY,     /* the path of its program, a NUL, and the text of /proc/PID/cgroup */
};

/* Sent only as far as the NUL of @path. */
struct opener_request {
	uint64_t tag;
	enum opener_what what;
	uint32_t pid;
	uint32_t tid;
	uint32_t root; /* from an earlier reply: the root to use if @pid has gone; or 0 */
	uint64_t start;
	uint64_t end;
	uint64_t inode;
	uint64_t generation;         /* of the inode; 0 if unknown */
	uint64_t mapped_realtime_ns; /* 0 if unknown */
	char path[PATH_MAX];
};

/* The handle on the root that the opener has itself, and so searches for OPENER_HOST_FILE. */
#define OPENER_HOST_ROOT 1

struct opener_reply {
	uint64_t tag;
	int32_t error; /* 0 or a negative errno */
	/* A handle on the process's root and mounts, which the opener keeps alive; or 0. */
	uint32_t root;
};
