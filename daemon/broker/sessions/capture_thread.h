/*
 * The thread that runs one session's capture, and passes the broker's orders on to its worker.
 *
 * Opening and closing events can take a second, which no other session may notice. The loop sends
 * orders down a socket and reads results from it, so the two share nothing that changes.
 */
#pragma once

#include <event2/event.h>

#include "daemon/capture/capture.h"

/* Neither this nor what it points to may change while the thread runs. */
struct capture_thread_setup {
	int orders; /* the thread's end; it exits when the other is shut down */
	int worker;
	struct worker_setup worker_setup;
	struct capture_spec spec;
	const char *events[WORKER_MAX_ATTRIBUTES]; /* for @spec to point to */
	uint64_t interval_ms;
	bool is_detached;
};

/* Does to the capture what @message calls for, and passes it on with the packet's descriptor. */
struct capture_order {
	uint32_t tag;          /* 0 if no result is wanted */
	uint32_t frequency_hz; /* if set: change the rate instead */
	struct worker_message message;
};

#define CAPTURE_ORDER_SIZE(member) \
	(offsetof(struct capture_order, message) + WORKER_MESSAGE_SIZE(member))

struct capture_status {
	bool uses_bpf;
	bool paused;
	uint32_t frequency_hz;
	struct capture_usage usage;
};

enum capture_result_kind {
	CAPTURE_CREATED, /* or not; it comes first */
	CAPTURE_ORDER_DONE,
	CAPTURE_CLOSED, /* after a stop: it holds nothing any more, and has no use for its targets
			 */
};

struct capture_result {
	enum capture_result_kind kind;
	uint32_t tag;
	int error; /* FAILURE_IS_SET if @failure says why */
	struct failure failure;
	struct capture_status status;
};

/* The loop's side. The functions below are for the loop's thread alone. */
struct capture_thread {
	struct capture_thread_setup setup;
	bool running;
	int orders;
	struct event *readable;
	struct capture_status status; /* as of the latest result */
	size_t open_orders;           /* that have a tag, but no result yet */
	unsigned busy_ticks;
	void (*take_result)(struct capture_thread *thread, const struct capture_result *result);
	void (*exited)(struct capture_thread *thread);
};

/* @thread must stay in place, and must not be running when it is deinitialised. */
void capture_thread_init(struct capture_thread *thread);
void capture_thread_deinit(struct capture_thread *thread);

/* The caller has filled in @thread->setup, but for its socket of orders. */
int capture_thread_start(struct capture_thread *thread, struct event_base *loop,
			 void (*take_result)(struct capture_thread *,
					     const struct capture_result *),
			 void (*exited)(struct capture_thread *));

/* Lets it exit when it has carried out the orders so far. */
void capture_thread_stop(struct capture_thread *thread);

/* Never blocks. Borrows @fd, which may be -1. */
int capture_thread_send(struct capture_thread *thread, const struct capture_order *order,
			size_t size, int fd);

/* Returns how many calls in a row have found it with an open order and no new result. */
unsigned capture_thread_tick(struct capture_thread *thread);
