/* One session's worker: its state, shared by the loop (worker.c) and the broker's orders
 * (orders.c). */
#pragma once

#include <pthread.h>
#include <sys/utsname.h>

#include "daemon/worker/clients.h"
#include "daemon/worker/flush_schedule.h"
#include "daemon/worker/opener_client.h"
#include "daemon/worker/ring_feed.h"

/* The data of epoll events. Smaller numbers are subscriptions. */
#define WAKE_BROKER (UINT64_C(1) << 32)
#define WAKE_JOBS (WAKE_BROKER + 1)
#define WAKE_SAMPLES (WAKE_BROKER + 2)
#define WAKE_SIDEBAND (WAKE_BROKER + 3)

/* Someone is watching for the first sample, so a new session looks for it this often. */
#define FIRST_SAMPLE_PAUSE_MS 3

/* An order that takes its place among the records. */
struct timed_order {
	uint64_t turn_ns;
	uint64_t received_ns;
	uint64_t lines_mark;
	uint64_t flushed_ns; /* the pipeline's time at that mark, where a replay's window ends */
	bool is_finishing;   /* its turn has come, but the last lines have not */
	int fd;
	struct worker_tasks *tasks; /* its own copy, or NULL */
	enum worker_message_type type;
	union {
		uint32_t number;
		struct worker_subscribe subscribe;
		struct worker_counter counter;
		struct worker_totals totals;
	};
};

struct worker {
	struct utsname host;
	struct worker_setup setup;
	struct profd_features features;
	struct opener_client opener;
	int epoll_fd;
	VECTOR(int) ring_fds;
	struct pipeline *pipeline; /* NULL until SETUP */
	struct clients clients;
	struct recorder *recorder;
	struct buffer text; /* the pieces so far of a long message */
	VECTOR(struct timed_order) orders;
	VECTOR(struct timed_order) awaiting_lines; /* their turn is past, and records flow on */
	uint64_t last_turn_ns;
	uint64_t feed_from_ns; /* records wait until then for the first subscriber */
	uint64_t last_round_ns;
	uint64_t next_round_ns;
	uint64_t informed_ns; /* up to when the last round had heard of all mappings */
	uint64_t last_sideband_ns;
	bool owes_walkers; /* WORKER_FIND_WALKERS has yet to be answered in full */
	bool owes_probes;  /* likewise, WORKER_FIND_PROBES */
	struct flush_schedule flushes;
	bool ring_is_filling; /* and has asked for the next round */
	bool held_up;         /* the last round ended early */
	bool stopped;
	bool only_replays; /* the capture has ended, and the recorder is sealed */
	bool has_releaser;
	pthread_t releaser; /* which has taken over the pipeline and the opener, to free them */
	int scan_error;
	struct ring_feed feed;
};

/* Does what needs more than a confined process may. @worker must be zeroed. */
int worker_init(struct worker *worker);
void worker_deinit(struct worker *worker);

/* Whether a thread is still at work, and so may be blocked. If so, do not call worker_deinit(). */
bool worker_has_busy_thread(struct worker *worker);

/* Serves the session until it has ended. */
int worker_run(struct worker *worker);

int worker_watch(struct worker *worker, int fd, uint32_t events, uint64_t data);

/* Reads all that the broker has sent. -EPIPE once it has gone. */
int orders_receive(struct worker *worker);

/* Carries out an order whose turn has come. May be MUST_WAIT. */
int orders_carry_out(struct worker *worker, struct timed_order *order);

/* Carries out all the orders that are queued, for a worker that only replays. */
int orders_carry_out_replays(struct worker *worker);

/* Completes the orders whose lines have come. */
int orders_complete(struct worker *worker);

/* Of the replays that wait for lines, and of any that is yet to be asked for. */
uint64_t orders_earliest_window_end_ns(const struct worker *worker);
