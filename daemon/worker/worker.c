#include "daemon/worker/worker.h"

#include <malloc.h>
#include <sys/epoll.h>

#include "common/clock.h"
#include "common/packet.h"

/* A record is stamped before it becomes visible, so the newest ones wait for stragglers. */
#define HOLD_NS (8 * NS_PER_MS)
#define FIRST_HOLD_NS (4 * NS_PER_MS)
#define CROWDED_HOLD_NS (NS_PER_MS / 2)
/* In a storm of forks, look at the sideband no more often than this. */
#define SIDEBAND_EVERY_NS NS_PER_MS
/* The relay speaks at least this often, so waiting for its next message would be too late. */
#define WATCHED_EARLINESS_NS (32 * NS_PER_MS)
#define FIRST_SAMPLE_HASTE_NS (25 * NS_PER_MS)
/* A session that is always on gives up a few more of a runtime's names, for fewer wake-ups. */
#define RUNTIME_PAUSE_MS 250
#define UNWATCHED_RUNTIME_PAUSE_MS 500
#define SLOW_CLIENT_CHECK_MS 1000

static void look_ahead(struct target *target)
{
	struct worker *worker = container_of(target, struct worker, opener.target);

	worker->scan_error = worker->scan_error ?: ring_feed_scan(&worker->feed);
}

static int request_walker(struct target *target, const struct walker_request *request)
{
	const struct worker *worker = container_of(target, struct worker, opener.target);
	struct worker_message message;

	if (worker->features.capture && strcmp(worker->features.capture, "bpf") != 0)
		return -ENOTSUP;
	message.type = WORKER_WALKER;
	message.walker = *request;
	return packet_send(WORKER_BROKER_FD, &message, WORKER_MESSAGE_SIZE(walker), -1, 0);
}

static int request_probes(struct target *target, const struct probe_file *request)
{
	struct worker_message message;

	message.type = WORKER_PROBE_FILE;
	message.probe_file = *request;
	return packet_send(WORKER_BROKER_FD, &message, WORKER_MESSAGE_SIZE(probe_file), -1, 0);
}

/* The first files have been opened and searched when no job is left. */
static int answer_for_probes(struct worker *worker)
{
	if (!worker->features.capture &&
	    (pipeline_seeks_runtimes(worker->pipeline) || pipeline_is_busy(worker->pipeline)))
		return 0;

	struct worker_message message = { .type = WORKER_PROBES_FOUND };
	AUTO_BUFFER struct buffer refusal = { 0 };

	worker->owes_probes = false;
	probes_conclude(pipeline_probes(worker->pipeline), &refusal);
	message.text.size = (uint32_t)MIN(refusal.size, sizeof(message.text.bytes));
	memcpy(message.text.bytes, buffer_string(&refusal), message.text.size);
	return packet_send(WORKER_BROKER_FD, &message, WORKER_MESSAGE_SIZE(text), -1, 0);
}

int worker_watch(struct worker *worker, int fd, uint32_t events, uint64_t data)
{
	struct epoll_event event = { .events = events, .data.u64 = data };

	return epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int worker_init(struct worker *worker)
{
	uname(&worker->host);
	worker->features = (struct profd_features){
		.version = PACKAGE_VERSION,
		.host = worker->host.nodename,
		.kernel = worker->host.release,
		.arch = worker->host.machine,
		.target = worker->setup.target,
		.cpu_count = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN),
	};
	opener_client_init(&worker->opener, WORKER_OPENER_FD);
	worker->opener.target.look_ahead = look_ahead;
	worker->opener.target.request_walker = request_walker;
	worker->opener.target.request_probes = request_probes;
	worker->feed_from_ns = worker->next_round_ns = UINT64_MAX;
	worker->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (worker->epoll_fd < 0)
		return -errno;
	return worker_watch(worker, WORKER_BROKER_FD, EPOLLIN, WAKE_BROKER);
}

/* The broker may hold the same rings, so closing them would not stop epoll from watching them. */
static void release_rings(struct worker *worker)
{
	ring_feed_deinit(&worker->feed);
	vector_for_each(fd, &worker->ring_fds) {
		epoll_ctl(worker->epoll_fd, EPOLL_CTL_DEL, *fd, NULL);
		close(*fd);
	}
	vector_deinit(&worker->ring_fds);
}

static void *release_pipeline(void *context)
{
	struct worker *worker = context;

	pipeline_destroy(worker->pipeline);
	opener_client_deinit(&worker->opener);
	malloc_trim(0);
	return NULL;
}

bool worker_has_busy_thread(struct worker *worker)
{
	if (worker->only_replays)
		return !worker->has_releaser || pthread_tryjoin_np(worker->releaser, NULL);
	return worker->pipeline && pipeline_is_busy(worker->pipeline);
}

void worker_deinit(struct worker *worker)
{
	clients_deinit(&worker->clients);
	recorder_destroy(worker->recorder);
	if (!worker->only_replays) {
		release_rings(worker);
		release_pipeline(worker);
	}
	vector_for_each(order, &worker->orders) {
		close_guard(&order->fd);
		free(order->tasks);
	}
	vector_deinit(&worker->orders);
	vector_for_each(order, &worker->awaiting_lines)
		close_guard(&order->fd);
	vector_deinit(&worker->awaiting_lines);
	buffer_deinit(&worker->text);
	close_guard(&worker->epoll_fd);
}

/* Handles the records and orders up to @time_ns. */
static int feed_until(struct worker *worker, uint64_t time_ns)
{
	while (worker->orders.count && worker->orders.items[0].turn_ns <= time_ns) {
		struct timed_order *order = worker->orders.items;
		int error = ring_feed_until(&worker->feed, order->turn_ns);

		if (error)
			return error;
		pipeline_advance(worker->pipeline, order->turn_ns);
		error = orders_carry_out(worker, order);
		if (error)
			return error;
		vector_remove(&worker->orders, 0);
		if (worker->only_replays)
			return 0;
	}
	if (worker->stopped)
		return 0;

	int error = ring_feed_until(&worker->feed, time_ns);

	if (error)
		return error;
	pipeline_advance(worker->pipeline, time_ns);
	if (!worker->recorder)
		return 0;
	return recorder_advance(worker->recorder, orders_earliest_window_end_ns(worker));
}

/* No sample may be handled before the mappings that the broker has yet to relay. */
static int feed_what_is_complete(struct worker *worker, uint64_t time_ns)
{
	const struct merge *merge = &worker->feed.merge;
	uint64_t relayed_ns = merge->relayed_until_ns;
	int error = feed_until(worker, MIN(time_ns, relayed_ns));

	if (error || time_ns <= relayed_ns || worker->only_replays)
		return error;
	return worker->orders.count || merge_is_crowded(merge) ? MUST_WAIT : 0;
}

static bool awaits_first_sample(const struct worker *worker, uint64_t now_ns)
{
	return !worker->only_replays && !worker->feed.has_put_sample &&
	       now_ns < worker->features.start_monotonic_ns + FIRST_SAMPLE_HASTE_NS;
}

static uint32_t longest_pause_ms(const struct worker *worker)
{
	uint32_t with_runtime_ms =
		worker->clients.all.count ? RUNTIME_PAUSE_MS : UNWATCHED_RUNTIME_PAUSE_MS;

	if (worker->only_replays)
		return UINT32_MAX;
	return pipeline_longest_pause_ms(worker->pipeline,
					 worker->setup.is_frugal ? UINT32_MAX : with_runtime_ms);
}

static uint32_t pause_after_ms(const struct worker *worker, uint64_t now_ns, int result)
{
	uint32_t latency_ms = clients_latency_ms(&worker->clients);

	if (result == MORE_TO_FEED)
		return 0;
	if (awaits_first_sample(worker, now_ns))
		latency_ms = MIN(latency_ms, FIRST_SAMPLE_PAUSE_MS);
	/* A job that hangs wakes nobody. */
	if (result == MUST_WAIT || worker->awaiting_lines.count)
		return MIN(latency_ms, PIPELINE_RETRY_MS);
	return latency_ms;
}

static void flush_if_due(struct worker *worker, uint64_t now_ns, enum round_outcome outcome)
{
	uint64_t due_ns = flush_schedule_note_round(
		&worker->flushes, now_ns, clients_latency_ms(&worker->clients) * NS_PER_MS,
		outcome);

	if (due_ns > now_ns)
		worker->next_round_ns = MIN(worker->next_round_ns, due_ns);
	else
		clients_flush(&worker->clients);
}

static int run_round(struct worker *worker, uint64_t now_ns)
{
	struct merge *merge = &worker->feed.merge;
	uint64_t hold_ns = awaits_first_sample(worker, now_ns) ? FIRST_HOLD_NS : HOLD_NS;
	bool is_only_for_ring =
		worker->ring_is_filling && !worker->orders.count && !worker->awaiting_lines.count;
	int error = ring_feed_scan(&worker->feed);

	worker->ring_is_filling = false;
	pipeline_set_latency(worker->pipeline, clients_latency_ms(&worker->clients) * NS_PER_MS);
	if (!error)
		error = now_ns < worker->feed_from_ns
				? MUST_WAIT
				: feed_what_is_complete(worker, now_ns - hold_ns);
	if (!error && !worker->only_replays && merge_is_crowded(merge))
		error = feed_what_is_complete(worker, now_ns - CROWDED_HOLD_NS);
	/* Their files can be indexed while the first samples wait for stragglers. */
	if (!error && awaits_first_sample(worker, now_ns))
		ring_feed_read_ahead(&worker->feed);
	worker->next_round_ns = now_ns + pause_after_ms(worker, now_ns, error) * NS_PER_MS;
	worker->last_round_ns = now_ns;
	worker->informed_ns = MIN(now_ns, merge->relayed_until_ns);

	bool waits_for_job = error == MUST_WAIT && !worker->awaiting_lines.count;

	worker->held_up = error == MUST_WAIT || error == MORE_TO_FEED;
	if (worker->held_up) {
		error = merge_sort(merge);
		merge_release(merge);
		if (merge_is_crowded(merge))
			merge_spill(merge);
	}
	error = error ?: orders_complete(worker);
	flush_if_due(worker, now_ns,
		     waits_for_job      ? ROUND_AWAITS_JOB
		     : is_only_for_ring ? ROUND_MADE_ROOM
					: ROUND_COMPLETE);
	return error ?: worker->scan_error;
}

static int scan_sideband(struct worker *worker)
{
	uint64_t now_ns = clock_now_ns(), due_ns = worker->last_sideband_ns + SIDEBAND_EVERY_NS;

	/* No longer than need be: a script may delete a program as soon as it has run. */
	if (now_ns < due_ns)
		nanosleep(&(struct timespec){ .tv_nsec = (long)(due_ns - now_ns) }, NULL);
	worker->last_sideband_ns = clock_now_ns();

	int error = ring_feed_scan(&worker->feed);

	if (merge_is_crowded(&worker->feed.merge))
		worker->next_round_ns = 0;
	return error;
}

/*
 * A round that is made now, while we are awake anyway, saves the wake-up for it. One that follows
 * the relay's news also finds the most that it may handle.
 */
static bool is_round_near(const struct worker *worker)
{
	uint64_t latency_ns = clients_latency_ms(&worker->clients) * NS_PER_MS;
	uint64_t early_ns = latency_ns / 2;

	if (worker->clients.all.count)
		early_ns = MIN(early_ns, WATCHED_EARLINESS_NS);
	return MIN(worker->next_round_ns, worker->informed_ns + latency_ns) <
	       clock_now_ns() + early_ns;
}

static int handle_wake(struct worker *worker, const struct epoll_event *event)
{
	switch (event->data.u64) {
	case WAKE_BROKER:
		if (worker->held_up || is_round_near(worker))
			worker->next_round_ns = 0;
		return orders_receive(worker);
	case WAKE_JOBS:
		pipeline_collect(worker->pipeline);
		if (worker->held_up || worker->awaiting_lines.count)
			worker->next_round_ns = 0;
		return 0;
	case WAKE_SAMPLES:
		worker->ring_is_filling = true;
		worker->next_round_ns = 0;
		return 0;
	case WAKE_SIDEBAND:
		return scan_sideband(worker);
	default:
		if (event->events & (EPOLLHUP | EPOLLERR))
			clients_note_hang_up(&worker->clients, (uint32_t)event->data.u64);
		clients_flush(&worker->clients);
		return 0;
	}
}

static uint64_t round_due_ns(const struct worker *worker)
{
	if (!worker->features.capture)
		return UINT64_MAX;

	/* A runtime may have turned up since the last round. */
	uint64_t due_ns = MIN(worker->next_round_ns,
			      worker->last_round_ns + longest_pause_ms(worker) * NS_PER_MS);

	/* Periodic figures are not worth a round of their own. */
	vector_for_each(order, &worker->orders)
		if (!worker->held_up && order->type != WORKER_TOTALS &&
		    order->type != WORKER_COUNTER)
			return MIN(due_ns, order->turn_ns + HOLD_NS);
	return due_ns;
}

static int wait_and_work(struct worker *worker)
{
	struct epoll_event events[16];
	uint64_t due_ns = round_due_ns(worker), now_ns = clock_now_ns();
	int timeout_ms =
		due_ns == UINT64_MAX ? -1 : (int)howmany(due_ns - MIN(due_ns, now_ns), NS_PER_MS);
	int count = epoll_wait(worker->epoll_fd, events, ARRAY_SIZE(events), timeout_ms);
	int error = count < 0 && errno != EINTR ? -errno : 0;

	for (int i = 0; !error && i < count; i++)
		error = handle_wake(worker, &events[i]);
	now_ns = clock_now_ns();

	bool is_round_due = now_ns >= round_due_ns(worker);

	/* We may have been off the CPU, while a client subscribed to the records that come next. */
	if (!error && is_round_due)
		error = orders_receive(worker);
	if (!error && worker->owes_probes)
		error = answer_for_probes(worker);
	if (!error && worker->owes_walkers &&
	    (worker->features.capture || !pipeline_seeks_runtimes(worker->pipeline))) {
		worker->owes_walkers = false;
		request_walker(&worker->opener.target,
			       &(struct walker_request){ .assignment.walker = WALKER_NONE });
	}
	return error || !is_round_due ? error : run_round(worker, now_ns);
}

static bool is_done(const struct worker *worker)
{
	return worker->stopped && !worker->clients.all.count;
}

/* Closing a file can block for ever, which must not keep anyone from the window. */
static int release_capture(struct worker *worker)
{
	struct worker_message message = { .type = WORKER_CAPTURE_ENDED };

	release_rings(worker);
	epoll_ctl(worker->epoll_fd, EPOLL_CTL_DEL, pipeline_fd(worker->pipeline), NULL);
	/* Without a thread, the pipeline stays until we exit. */
	worker->has_releaser = !pthread_create(&worker->releaser, NULL, release_pipeline, worker);
	return packet_send(WORKER_BROKER_FD, &message, WORKER_MESSAGE_SIZE(number), -1, 0);
}

/* With no client, it sleeps until the broker speaks. */
static int serve_replays(struct worker *worker)
{
	int error = release_capture(worker);

	while (!error) {
		error = orders_carry_out_replays(worker);
		clients_flush(&worker->clients);
		if (error || is_done(worker))
			break;

		struct epoll_event event;
		int timeout_ms = worker->clients.all.count ? SLOW_CLIENT_CHECK_MS : -1;

		if (epoll_wait(worker->epoll_fd, &event, 1, timeout_ms) > 0)
			error = handle_wake(worker, &event);
	}
	return error;
}

int worker_run(struct worker *worker)
{
	int error = 0;

	while (!error && !worker->only_replays && !is_done(worker))
		error = wait_and_work(worker);
	if (!error && worker->only_replays)
		error = serve_replays(worker);
	/* After any other failure it is the broker that tells the clients. */
	if (error == -EPIPE) {
		clients_fail(&worker->clients, "profd has gone");
		clients_flush(&worker->clients);
		return 0;
	}
	return error;
}
