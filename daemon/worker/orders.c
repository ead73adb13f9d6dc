/* What a worker does with each of the broker's messages. */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/packet.h"
#include "daemon/worker/worker.h"

#define MAX_CATALOG_BYTES (24 * MIB)
#define FRUGAL_CATALOG_BYTES (3 * MIB)
#define FRUGAL_CATALOG_BYTES_PER_CPU (128 * KIB)
#define MAX_SPILL_BYTES (256 * MIB)
#define MAX_RECORDER_BYTES (256 * MIB)
/* No word comes that a session is detached: it just gets no subscriber. */
#define FIRST_SUBSCRIBER_PATIENCE_NS (2 * NS_PER_S)

static size_t memory_share(const struct worker *worker, size_t divisor, size_t most)
{
	return worker->setup.memory_bytes ? MIN(worker->setup.memory_bytes / divisor, most) : most;
}

static size_t catalog_limit(const struct worker *worker)
{
	size_t usual = memory_share(worker, 8, MAX_CATALOG_BYTES);
	size_t frugal =
		FRUGAL_CATALOG_BYTES + worker->features.cpu_count * FRUGAL_CATALOG_BYTES_PER_CPU;

	return worker->setup.is_frugal ? MIN(frugal, usual) : usual;
}

static int set_up(struct worker *worker, const struct worker_setup *setup)
{
	if (strncmp(setup->version, worker->features.version, sizeof(setup->version)) != 0)
		_exit(WORKER_EXIT_OTHER_VERSION);
	worker->setup = *setup;
	/* The broker's clock may be that of another time namespace. */
	worker->features.start_monotonic_ns = clock_now_ns();
	worker->features.start_realtime_ns = clock_read_ns(CLOCK_REALTIME);

	int error = pipeline_create(&worker->opener.target, worker->features.start_monotonic_ns,
				    worker->features.start_realtime_ns, catalog_limit(worker),
				    &worker->pipeline);

	if (error)
		return error;
	pipeline_expect_program(worker->pipeline,
				setup->interpreter[0] ? setup->interpreter : setup->target);
	worker->clients = (struct clients){ worker->pipeline, &worker->features, worker->epoll_fd,
					    WORKER_BROKER_FD };
	ring_feed_init(&worker->feed, worker->pipeline, &worker->opener.target,
		       memory_share(worker, 4, MAX_SPILL_BYTES));
	return worker_watch(worker, pipeline_fd(worker->pipeline), EPOLLIN, WAKE_JOBS);
}

/* Loading BPF takes a while, which must not look like a time when the target was idle. */
static int move_start(struct worker *worker, bool uses_bpf)
{
	struct profd_features *features = &worker->features;
	uint64_t start_ns = clock_now_ns();
	int error = ring_feed_scan(&worker->feed);

	/* We may come late. Without BPF, waits are told by records that are not samples. */
	vector_for_each(entry, &worker->feed.merge.incoming)
		if (entry->slot.is_sample || !uses_bpf)
			start_ns = MIN(start_ns, entry->slot.time_ns);
	features->start_realtime_ns += start_ns - features->start_monotonic_ns;
	features->start_monotonic_ns = start_ns;
	pipeline_move_start(worker->pipeline, start_ns);
	return error;
}

static int begin(struct worker *worker, bool uses_bpf)
{
	int error = move_start(worker, uses_bpf);

	if (worker->setup.kernel_frames)
		pipeline_expect_kernel_frames(worker->pipeline);
	worker->features.capture = uses_bpf ? "bpf" : "perf";
	worker->last_round_ns = clock_now_ns();
	worker->next_round_ns = worker->last_round_ns + FIRST_SAMPLE_PAUSE_MS * NS_PER_MS;
	worker->feed_from_ns =
		worker->setup.keep_ns ? 0 : clock_now_ns() + FIRST_SUBSCRIBER_PATIENCE_NS;
	if (error || !worker->setup.keep_ns)
		return error;
	return recorder_create(worker->pipeline, &worker->features, worker->setup.keep_ns,
			       memory_share(worker, 4, MAX_RECORDER_BYTES), &worker->recorder);
}

static int define_attribute(struct worker *worker, const struct worker_attribute *from)
{
	const struct profd_attributes attributes = {
		.id = from->id,
		.kind = from->kind,
		.unit = from->unit,
		.flags = from->flags,
		.name = from->name,
		.perf_type = from->perf_type,
		.perf_config = from->perf_config,
		.period = from->period,
		.frequency_hz = from->frequency_hz,
		.exclude_user = from->exclude_user,
		.exclude_kernel = from->exclude_kernel,
	};

	return pipeline_define_attribute(worker->pipeline, &attributes);
}

static int take_text(struct worker *worker, const struct worker_message *message)
{
	const struct worker_text *piece = &message->text;

	buffer_put(&worker->text, piece->bytes, piece->size);
	if (piece->more)
		return 0;

	AUTO_BUFFER struct buffer text = worker->text;

	worker->text = (struct buffer){ 0 };
	if (message->type == WORKER_TRACEPOINT_FORMAT)
		return pipeline_define_tracepoint(worker->pipeline, piece->tag,
						  buffer_string(&text), text.size);
	if (message->type == WORKER_EXPECTED_FILE)
		return probes_expect_file(pipeline_probes(worker->pipeline), piece->tag,
					  buffer_string(&text));
	pipeline_put_notice(worker->pipeline, piece->tag, buffer_string(&text));
	return 0;
}

/* It comes before any other message about probes. */
static int add_probe_pattern(struct worker *worker, const struct worker_probe_pattern *pattern)
{
	struct probes *probes = pipeline_probes(worker->pipeline);

	return probes ? probes_add_pattern(probes, pattern->text, pattern->wanted) : -ENOMEM;
}

static int add_ring(struct worker *worker, const struct worker_ring *description, int *fd)
{
	bool sideband = description->kind == WORKER_RING_SIDEBAND;
	struct ring ring;
	int error = ring_map(*fd, description->kind, description->data_bytes, &ring)
			    ?: merge_add_ring(&worker->feed.merge, &ring);

	/* Edge-triggered, since a BPF ring stays readable while we hold records in it. */
	if (!error)
		error = worker_watch(worker, *fd, EPOLLIN | EPOLLET,
				     sideband ? WAKE_SIDEBAND : WAKE_SAMPLES);
	return error ?: vector_push(&worker->ring_fds, take_fd(fd));
}

static int add_perf_ids(struct worker *worker, const struct worker_perf_ids *ids)
{
	const struct perf_layout layout = { ids->attr, ids->attribute, ids->group };

	return perf_decoder_add(&worker->feed.decoder, &layout, ids->ids, ids->count);
}

static int add_tasks(struct worker *worker, const struct worker_tasks *tasks, uint64_t now_ns)
{
	for (const struct worker_task *from = tasks->tasks; from < tasks->tasks + tasks->count;
	     from++) {
		const struct raw_task task = { from->pid, from->tid, from->parent_pid,
					       .name = from->name };
		int error = pipeline_add_task(worker->pipeline, &task, from->running, now_ns);

		if (error)
			return error;
	}
	return pipeline_read_maps(worker->pipeline);
}

static int queue_order(struct worker *worker, const struct worker_message *message, int *fd)
{
	struct timed_order order = { .received_ns = clock_now_ns(), .type = message->type };

	/* Records from after the pause may be older than this message. */
	if (message->type != WORKER_RESUME)
		worker->last_turn_ns = order.received_ns;
	order.turn_ns = worker->last_turn_ns;
	if (message->type == WORKER_SUBSCRIBE)
		order.subscribe = message->subscribe;
	else if (message->type == WORKER_COUNTER)
		order.counter = message->counter;
	else if (message->type == WORKER_TOTALS)
		order.totals = message->totals;
	else
		order.number = message->number;
	if (vector_reserve(&worker->orders, worker->orders.count + 1))
		return -ENOMEM;
	if (message->type == WORKER_TASKS) {
		order.tasks = malloc(sizeof(*order.tasks));
		if (!order.tasks)
			return -ENOMEM;
		*order.tasks = message->tasks;
	}
	order.fd = take_fd(fd);
	worker->orders.items[worker->orders.count++] = order;
	return 0;
}

static int subscribe(struct worker *worker, const struct worker_subscribe *request, int fd,
		     uint64_t replay_end_ns)
{
	int error = clients_add(&worker->clients, request, fd,
				request->last_ns ? worker->recorder : NULL, replay_end_ns);

	if (worker->stopped)
		clients_end(&worker->clients, request->subscription, PROFD_END_STOPPED);
	worker->feed_from_ns = 0;
	worker->next_round_ns =
		MIN(worker->next_round_ns, clock_now_ns() + FIRST_SAMPLE_PAUSE_MS * NS_PER_MS);
	/* The header goes at once, so that the broker can end the stream if we die. */
	clients_flush(&worker->clients);
	return error;
}

static enum worker_wait find_wait(const struct worker *worker)
{
	const struct timed_order *next = worker->orders.count ? worker->orders.items : NULL;

	if (worker->awaiting_lines.count || (next && next->is_finishing))
		return WORKER_WAITS_FOR_LINES;
	if (worker->held_up && next)
		return WORKER_WAITS_FOR_FILES;
	vector_for_each(client, &worker->clients.all)
		if ((*client)->outbox.blocked && !(*client)->subscribed)
			return WORKER_WAITS_FOR_CLIENT;
	return WORKER_WAITS_FOR_NOTHING;
}

static int answer_ping(const struct worker *worker)
{
	struct worker_message message = { .type = WORKER_WAITING, .number = find_wait(worker) };

	return packet_send(WORKER_BROKER_FD, &message, WORKER_MESSAGE_SIZE(number), -1, 0);
}

static int dispatch(struct worker *worker, const struct worker_message *message, int *fd)
{
	if ((message->type == WORKER_SETUP) == (worker->pipeline != NULL))
		return -EPROTO;
	if (message->type == WORKER_PING)
		return answer_ping(worker);
	if (worker->only_replays)
		return queue_order(worker, message, fd);

	switch (message->type) {
	case WORKER_SETUP:
		return set_up(worker, &message->setup);
	case WORKER_FIND_WALKERS:
		worker->owes_walkers = true;
		return 0;
	case WORKER_FIND_PROBES:
		worker->owes_probes = true;
		return 0;
	case WORKER_PROBE_PATTERN:
		return add_probe_pattern(worker, &message->probe_pattern);
	case WORKER_PROBE_NEWS:
		probes_take_news(pipeline_probes(worker->pipeline), &message->probe_news);
		return 0;
	case WORKER_BEGIN:
		return begin(worker, message->begin.uses_bpf);
	case WORKER_ATTRIBUTE:
		return define_attribute(worker, &message->attribute);
	case WORKER_TRACEPOINT_FORMAT:
	case WORKER_EXPECTED_FILE:
	case WORKER_NOTICE:
		return take_text(worker, message);
	case WORKER_RING:
		return add_ring(worker, &message->ring, fd);
	case WORKER_KERNEL_NAMER:
		worker->opener.target.kernel_namer_fd = take_fd(fd);
		return 0;
	case WORKER_PERF_IDS:
		return add_perf_ids(worker, &message->perf_ids);
	case WORKER_SIDEBAND:
		return ring_feed_add_relayed(&worker->feed, &message->sideband);
	case WORKER_TASKS:
		/* Later on, the forks and execs of these very tasks may still be on their way. */
		return worker->features.capture
			       ? queue_order(worker, message, fd)
			       : add_tasks(worker, &message->tasks, clock_now_ns());
	case WORKER_SUBSCRIBE:
		if (!message->subscribe.last_ns)
			return subscribe(worker, &message->subscribe, take_fd(fd), 0);
		return queue_order(worker, message, fd);
	case WORKER_COUNTER:
	case WORKER_TOTALS:
		return queue_order(worker, message, fd);
	default:
		worker->feed_from_ns = 0;
		return queue_order(worker, message, fd);
	}
}

int orders_receive(struct worker *worker)
{
	for (;;) {
		struct worker_message message;
		AUTO_CLOSE int fd = -1;
		ssize_t size = packet_receive(WORKER_BROKER_FD, &message, sizeof(message),
					      MSG_DONTWAIT, &fd);

		if (size <= 0)
			return size == -EAGAIN ? 0 : -EPIPE;

		int error = dispatch(worker, &message, &fd);

		if (error)
			return error;
	}
}

/* Takes over @result. */
static int reply(uint32_t tag, json_t *result)
{
	AUTO_FREE char *text = json_dumps(result, JSON_COMPACT);
	struct worker_message message = { WORKER_REPLY, .text = { .tag = tag, .more = true } };
	struct worker_text *piece = &message.text;
	int error = text ? 0 : -ENOMEM;

	json_decref(result);
	for (const char *at = text; !error && piece->more; at += piece->size) {
		piece->size = (uint32_t)strnlen(at, sizeof(piece->bytes));
		piece->more = at[piece->size];
		memcpy(piece->bytes, at, piece->size);
		error = packet_send(WORKER_BROKER_FD, &message, WORKER_MESSAGE_SIZE(text), -1, 0);
	}
	return error;
}

/* Lines may take long, and the other subscribers must not wait for them. */
static int await_lines(struct worker *worker, struct timed_order *order)
{
	order->lines_mark = pipeline_flush(worker->pipeline);
	order->flushed_ns = pipeline_time_ns(worker->pipeline);
	if (order->type == WORKER_UNSUBSCRIBE)
		clients_close(&worker->clients, order->number);
	return vector_push(&worker->awaiting_lines, *order);
}

static int complete(struct worker *worker, struct timed_order *order)
{
	if (order->type == WORKER_SUBSCRIBE)
		return subscribe(worker, &order->subscribe, take_fd(&order->fd), order->flushed_ns);
	if (order->type == WORKER_UNSUBSCRIBE) {
		clients_end(&worker->clients, order->number, PROFD_END_UNSUBSCRIBED);
		return 0;
	}
	clients_flush(&worker->clients);
	return reply(order->number, json_object());
}

int orders_complete(struct worker *worker)
{
	int error = 0;

	while (!error && worker->awaiting_lines.count &&
	       pipeline_has_lines(worker->pipeline, worker->awaiting_lines.items[0].lines_mark)) {
		error = complete(worker, worker->awaiting_lines.items);
		vector_remove(&worker->awaiting_lines, 0);
	}
	return error;
}

uint64_t orders_earliest_window_end_ns(const struct worker *worker)
{
	vector_for_each(order, &worker->awaiting_lines)
		if (order->type == WORKER_SUBSCRIBE)
			return order->flushed_ns;
	return pipeline_time_ns(worker->pipeline);
}

static int reset(struct worker *worker, struct timed_order *order)
{
	/* A window that was asked for earlier is copied before it goes. */
	int error = pipeline_reset(worker->pipeline) ?: orders_complete(worker);

	if (!error && worker->recorder)
		error = recorder_clear(worker->recorder);
	return error ?: complete(worker, order);
}

static int list_mappings(struct worker *worker, uint32_t tag)
{
	json_t *mappings;

	return pipeline_list_mappings(worker->pipeline, &mappings) ?: reply(tag, mappings);
}

static int add_tasks_in_turn(struct worker *worker, struct timed_order *order)
{
	AUTO_FREE struct worker_tasks *tasks = take_ptr(order->tasks);

	return add_tasks(worker, tasks, order->turn_ns);
}

static int finish(struct worker *worker, struct timed_order *order)
{
	order->is_finishing = true;

	int error = pipeline_finish(worker->pipeline) ?: orders_complete(worker);

	if (error)
		return error;
	clients_end(&worker->clients, 0, order->number);
	worker->only_replays = order->type == WORKER_END_CAPTURE && worker->recorder;
	worker->stopped = !worker->only_replays;
	if (worker->only_replays)
		recorder_seal(worker->recorder);
	return 0;
}

static int carry_out_replay(struct worker *worker, struct timed_order *order)
{
	if (order->type == WORKER_SUBSCRIBE && order->subscribe.last_ns)
		return complete(worker, order);
	close_guard(&order->fd);
	free(take_ptr(order->tasks));
	worker->stopped |= order->type == WORKER_STOP;
	return order->type == WORKER_DRAIN ? complete(worker, order) : 0;
}

int orders_carry_out_replays(struct worker *worker)
{
	int error = 0;

	while (!error && worker->orders.count) {
		error = carry_out_replay(worker, worker->orders.items);
		vector_remove(&worker->orders, 0);
	}
	return error;
}

int orders_carry_out(struct worker *worker, struct timed_order *order)
{
	switch (order->type) {
	case WORKER_COUNTER:
		pipeline_put_counter(
			worker->pipeline,
			(struct profd_counter){ .attributes = order->counter.attribute,
						.value = order->counter.value,
						.enabled_ns = order->counter.enabled_ns,
						.running_ns = order->counter.running_ns });
		return 0;
	case WORKER_TOTALS:
		ring_feed_put_totals(&worker->feed, &order->totals);
		return 0;
	case WORKER_TASKS:
		return add_tasks_in_turn(worker, order);
	case WORKER_PAUSE:
		pipeline_pause(worker->pipeline);
		return 0;
	case WORKER_RESUME:
		pipeline_resume(worker->pipeline, order->received_ns);
		return 0;
	case WORKER_LIST_MAPPINGS:
		return list_mappings(worker, order->number);
	case WORKER_LIST_ERRORS:
		return reply(order->number, pipeline_list_errors(worker->pipeline));
	case WORKER_STOP:
	case WORKER_END_CAPTURE:
		return finish(worker, order);
	case WORKER_SUBSCRIBE:
	case WORKER_UNSUBSCRIBE:
	case WORKER_DRAIN:
		return await_lines(worker, order);
	case WORKER_RESET:
		return reset(worker, order);
	default:
		return -EPROTO;
	}
}
