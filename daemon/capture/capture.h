/*
 * The kernel's side of one session: its perf events, rings and BPF programs.
 *
 * Capture runs in the broker and never reads a sample. It describes what it opened to the worker,
 * through messages. The broker has already decided what the caller may see. One thread at a time
 * may use a capture; any thread may, and different captures share only a counter.
 */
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
	int cgroup_fd;    /* or -1 */
	const char *cpus; /* or NULL */
	int opener_fd;    /* for daemon/wire/opener_grants.h */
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

/* What to charge to the user. */
struct capture_usage {
	size_t descriptors;
	size_t locked_bytes;
	uint64_t rate_hz; /* the sum of the clock's and the counters' frequencies */
};

struct capture;

/*
 * Opens everything, and lists the tasks. Copies what it keeps of @spec. On failure nothing stays
 * open, and @failure is filled in. May take tens of milliseconds.
 */
int capture_create(const struct capture_spec *spec, const struct worker_sender *sender,
		   struct failure *failure, struct capture **ret);

/* Starts sampling. Until then, only walkers may be assigned. */
int capture_start(struct capture *capture, struct failure *failure);

/* Call before the worker is told to end, so that it waits for no more from capture. */
void capture_finish(struct capture *capture);

/* Closing tracepoints takes up to a second: keep this off the event loop. */
void capture_destroy(struct capture *capture);

bool capture_uses_bpf(const struct capture *capture);
/* The rate of the clock, or 0 if there is none. */
uint32_t capture_frequency_hz(struct capture *capture);
struct capture_usage capture_usage(const struct capture *capture);

int capture_pause(struct capture *capture);
int capture_resume(struct capture *capture);
int capture_set_frequency(struct capture *capture, uint32_t frequency_hz, struct failure *failure);

/* Adds a runtime's frames to a process's samples. @request comes from the worker, which may lie. */
int capture_assign_walker(struct capture *capture, const struct walker_request *request);

/* See uprobes/uprobes.h. NULL unless the session has probes. */
struct uprobes *capture_uprobes(const struct capture *capture);

/* Sends the counters and totals as they stand. */
int capture_report(struct capture *capture);

/* Call every 250 ms: reopens events that a CPU's return or a privileged exec has killed. */
int capture_maintain(struct capture *capture);

/* Readable while capture_maintain() has something to do at once; or -1. The capture owns it. */
int capture_maintenance_fd(const struct capture *capture);

/*
 * Keeps the clock where the targets run, and relays their mappings. Call without delay when
 * capture_steering_fd() is readable, and by the time that it last returned. More calls cost little.
 * @on_beat says that capture_maintain() is due too, so that slow work can share its wake-ups.
 */
uint64_t capture_steer(struct capture *capture, bool on_beat);
int capture_steering_fd(const struct capture *capture);

/* A subscriber has come that wants its samples this soon. */
void capture_expect_latency(struct capture *capture, uint32_t latency_ms);

/* The result of the "events" request. */
int capture_list_events(const struct capture_rights *rights, json_t **ret);

/* Appends to the array @checks what this kernel and our privileges allow, for "check". */
int capture_check(const struct capture_rights *rights, json_t *checks);
