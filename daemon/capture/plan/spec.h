/* What the broker gives a capture: the request, the caller's rights, and the way to the worker. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "daemon/wire/failure.h"
#include "daemon/wire/worker_messages.h"

enum capture_way {
	CAPTURE_AUTO,
	CAPTURE_BPF,
	CAPTURE_PERF,
};

struct capture_target {
	pid_t pid; /* in the broker's namespace */
	int pidfd; /* borrowed for the life of the capture */
};

/* What the caller is entitled to. */
struct capture_rights {
	bool kernel;      /* kernel frames, tracepoints and interrupts */
	bool any_process; /* otherwise only the dumpable tasks of @uid and @gid */
	bool contained;   /* the caller is in a pid namespace, and may see nothing outside it */
	uid_t uid;
	gid_t gid;
	/* Asked about each descendant found at attach, and again after a privileged exec. */
	bool (*may_read)(const void *context, pid_t pid);
	const void *context;
	/* Past either of these, capture refuses with PROFD_ERROR_LIMIT. */
	size_t max_descriptors;
	size_t max_locked_bytes;
	/* Counts the events of all the user's captures against @max_descriptors; or NULL. */
	atomic_size_t *user_descriptors;
	/* Adds up the rates of the user's clocks that may interrupt others; NULL for no bound. */
	atomic_size_t *user_clock_hz;
};

/* The session's other processes, as far as probes need them. */
struct capture_helpers {
	pid_t worker_pid;
	/* On any thread. Borrows both descriptors. Gives a child to reap, or a negative errno. */
	pid_t (*start_places)(const void *context, int socket, int file_fd);
	const void *context;
};

/* The parameters of "start", which the broker has checked for contradictions. */
struct capture_spec {
	const struct capture_target *targets; /* none means the whole system */
	size_t target_count;
	int cgroup_fd;                     /* or -1 */
	const char *cpus;                  /* or NULL */
	int opener_fd;                     /* for daemon/wire/opener_grants.h */
	struct shared_rings *shared_rings; /* takes the rings that the helpers map */
	bool on_exec;
	uint32_t frequency_hz;     /* 0 for no clock */
	bool frequency_is_default; /* so it may be lowered to what the kernel allows */
	const char *const *events;
	size_t event_count;
	uint32_t sources;         /* the bits of source_bit_of_parameter() */
	uint64_t memory_interval; /* in bytes; 0 if it adapts */
	const json_t *probes;     /* these three are lists of strings, or NULL */
	const json_t *usdt;
	const json_t *probe_files;
	unsigned probe_budget_percent;
	struct capture_helpers helpers;
	bool without_wakers;
	bool user_only;
	bool kernel_only;
	bool count_only;
	enum capture_way way;
	struct capture_rights rights;
};

/* Queues a message for the worker without blocking. Borrows @fd, which may be -1. */
struct worker_sender {
	int (*send)(void *context, const struct worker_message *message, size_t size, int fd);
	void *context;
};
