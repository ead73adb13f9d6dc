/*
 * The kernel's side of one session: its perf events, rings and BPF programs.
 *
 * Capture runs in the broker and never reads a sample. It describes what it opened to the worker,
 * through messages. The broker has already decided what the caller may see. One thread at a time
 * may use a capture; any thread may, and different captures share only a counter.
 */
#pragma once

#include "daemon/capture/plan/spec.h"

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
