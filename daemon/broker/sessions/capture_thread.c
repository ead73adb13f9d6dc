#include "daemon/broker/sessions/capture_thread.h"

#include <malloc.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/packet.h"
#include "common/text.h"
#include "daemon/broker/loop/thread.h"
#include "daemon/broker/loop/watch.h"
#include "daemon/broker/sessions/worker_queue.h"
#include "daemon/capture/sources/table.h"
#include "daemon/capture/uprobes/uprobes.h"

#define MAINTENANCE_NS (250 * NS_PER_MS)
#define FRUGAL_MAINTENANCE_NS NS_PER_S
#define WALKERS_PATIENCE_NS (100 * NS_PER_MS)
/* A session of waits opens with every thread's stack, and a dump takes no others. */
#define WALKERS_PATIENCE_FOR_WAITS_NS (2 * NS_PER_S)
/* A file that hangs must not keep the session from starting. */
#define PROBES_PATIENCE_NS (40 * NS_PER_S)
#define SOON_NS (5 * NS_PER_MS)

struct capture_state {
	const struct capture_thread_setup *setup;
	struct worker_queue queue;
	struct worker_sender sender;
	struct capture *capture; /* NULL once closed */
	bool stopped;            /* capturing; orders are still passed on */
	bool alerted;            /* maintenance has been brought forward */
	uint64_t maintained_ns;
	bool has_rescanned;                    /* since then */
	struct walker_request deferred_rescan; /* if .found_at_attach */
	struct capture_result result;
	uint64_t maintenance_ns;
	uint64_t report_ns;
	bool awaits_starter; /* as its subscriber */
};

static int send_for_capture(void *context, const struct worker_message *message, size_t size,
			    int fd)
{
	return worker_queue_send(context, message, size, fd);
}

/* Takes the next order if it asks for a walker. False once there are no more such to wait for. */
static bool take_early_walker(struct capture_state *state)
{
	struct capture_order order = { 0 };
	struct walker_request *request = &order.message.walker;

	if (recv(state->setup->orders, &order, sizeof(order), MSG_PEEK) <= 0 || order.tag ||
	    order.message.type != WORKER_WALKER)
		return false;
	recv(state->setup->orders, &order, sizeof(order), 0);
	capture_assign_walker(state->capture, request);
	return request->assignment.walker != WALKER_NONE;
}

/*
 * A walker takes some milliseconds to load, and the first samples would lack its frames. So named
 * processes are first shown to the worker. A command has yet to run, but its name may have told.
 */
static int load_early_walkers(struct capture_state *state)
{
	const struct capture_spec *spec = &state->setup->spec;
	const struct worker_message message = { .type = WORKER_FIND_WALKERS };
	bool times_waits = spec->sources & source_bit_of_parameter("off_cpu");
	uint64_t deadline_ns = clock_now_ns() +
			       (times_waits ? WALKERS_PATIENCE_FOR_WAITS_NS : WALKERS_PATIENCE_NS);
	bool asks = spec->target_count && !spec->on_exec;
	int error =
		asks ? worker_queue_send(&state->queue, &message, WORKER_MESSAGE_SIZE(number), -1)
		     : 0;

	for (uint64_t now_ns; !error && (now_ns = clock_now_ns()) < deadline_ns;) {
		bool backlog = worker_queue_has_backlog(&state->queue);
		struct pollfd waits[] = { { state->setup->orders, POLLIN },
					  { backlog ? state->setup->worker : -1, POLLOUT } };

		if (!poll(waits, ARRAY_SIZE(waits),
			  asks ? (int)howmany(deadline_ns - now_ns, NS_PER_MS) : 0))
			break;
		if (waits[1].revents)
			worker_queue_flush(&state->queue);
		if (waits[0].revents && !take_early_walker(state))
			break;
	}
	return error;
}

static int refuse_probes(struct capture_state *state, const struct worker_text *why)
{
	AUTO_BUFFER struct buffer text = { 0 };

	text_put_printable(&text, why->bytes,
			   MIN(why->size, sizeof(state->result.failure.message) - 1));
	return failure_set(&state->result.failure, PROFD_ERROR_UNKNOWN_EVENT, "%s",
			   buffer_string(&text));
}

/* Until the session has begun, only the worker and notices make orders. */
static int take_order_for_probes(struct capture_state *state, bool *has_found_all)
{
	struct capture_order order;
	const struct worker_message *message = &order.message;

	if (packet_receive(state->setup->orders, &order, sizeof(order), 0, NULL) <= 0)
		return -EPIPE;
	if (message->type == WORKER_WALKER)
		return capture_assign_walker(state->capture, &message->walker);
	if (message->type == WORKER_PROBE_FILE)
		return uprobes_add_file(capture_uprobes(state->capture), &message->probe_file);
	*has_found_all |= message->type == WORKER_PROBES_FOUND;
	return message->type == WORKER_PROBES_FOUND && message->text.size
		       ? refuse_probes(state, &message->text)
		       : 0;
}

/* No call may be missed once the session has begun, so it waits for the first files' probes. */
static int place_early_probes(struct capture_state *state)
{
	const struct worker_message message = { .type = WORKER_FIND_PROBES };
	struct uprobes *uprobes = capture_uprobes(state->capture);
	uint64_t deadline_ns = clock_now_ns() + PROBES_PATIENCE_NS;
	int error = worker_queue_send(&state->queue, &message, WORKER_MESSAGE_SIZE(number), -1);
	bool has_found_all = false;

	/* The probes' own timer ends each wait. */
	while (!error && (!has_found_all || uprobes_are_pending(uprobes)) &&
	       clock_now_ns() < deadline_ns) {
		bool backlog = worker_queue_has_backlog(&state->queue);
		struct pollfd waits[] = { { state->setup->orders, POLLIN },
					  { backlog ? state->setup->worker : -1, POLLOUT },
					  { uprobes_fd(uprobes), POLLIN } };

		poll(waits, ARRAY_SIZE(waits), -1);
		if (waits[2].revents)
			uprobes_work(uprobes);
		if (waits[1].revents)
			worker_queue_flush(&state->queue);
		if (waits[0].revents)
			error = take_order_for_probes(state, &has_found_all);
	}
	return error;
}

static int create_capture(struct capture_state *state)
{
	const struct capture_thread_setup *setup = state->setup;
	struct worker_message message = { .type = WORKER_SETUP, .setup = setup->worker_setup };
	int error = worker_queue_send(&state->queue, &message, WORKER_MESSAGE_SIZE(setup), -1);

	if (!error)
		error = capture_create(&setup->spec, &state->sender, &state->result.failure,
				       &state->capture);
	if (!error && capture_uprobes(state->capture))
		error = place_early_probes(state);
	if (!error && capture_uses_bpf(state->capture))
		error = load_early_walkers(state);
	if (!error)
		error = capture_start(state->capture, &state->result.failure);
	if (error)
		return error;

	uint64_t now_ns = clock_now_ns();

	state->maintenance_ns = now_ns + MAINTENANCE_NS;
	state->report_ns = now_ns + setup->interval_ms * NS_PER_MS;
	state->result.status.frequency_hz = capture_frequency_hz(state->capture);
	state->result.status.uses_bpf = capture_uses_bpf(state->capture);
	message.type = WORKER_BEGIN;
	message.begin = (struct worker_begin){ .uses_bpf = state->result.status.uses_bpf };
	return worker_queue_send(&state->queue, &message, WORKER_MESSAGE_SIZE(begin), -1);
}

static void destroy_capture(struct capture_state *state)
{
	if (state->capture)
		capture_destroy(take_ptr(state->capture));
}

static void send_result(struct capture_state *state, enum capture_result_kind kind, uint32_t tag,
			int error)
{
	state->result.kind = kind;
	state->result.tag = tag;
	state->result.error = error;
	state->result.status.usage =
		state->capture ? capture_usage(state->capture) : (struct capture_usage){ 0 };
	packet_send(state->setup->orders, &state->result, sizeof(state->result), -1, 0);
}

static int change_rate(struct capture_state *state, uint32_t frequency_hz)
{
	int error = capture_set_frequency(state->capture, frequency_hz, &state->result.failure);

	if (!error)
		state->result.status.frequency_hz = frequency_hz;
	return error;
}

/* A process found at attach makes capture visit every task, which a worker may not ask for at will.
 */
static int assign_walker(struct capture_state *state, struct walker_request request)
{
	if (request.found_at_attach && state->has_rescanned) {
		state->deferred_rescan = request;
		request.found_at_attach = false;
	}
	if (request.found_at_attach)
		state->has_rescanned = true;
	return capture_assign_walker(state->capture, &request);
}

static void do_deferred_rescan(struct capture_state *state)
{
	state->has_rescanned = false;
	if (state->deferred_rescan.found_at_attach)
		assign_walker(state, state->deferred_rescan);
	state->deferred_rescan.found_at_attach = false;
}

static bool ends_capture(enum worker_message_type type)
{
	return type == WORKER_STOP || type == WORKER_END_CAPTURE;
}

static int pass_on(struct capture_state *state, const struct capture_order *order, size_t size,
		   int fd)
{
	return worker_queue_send(&state->queue, &order->message,
				 size - offsetof(struct capture_order, message), fd);
}

static bool needs_totals(const struct capture_state *state, enum worker_message_type type)
{
	/* The starter's begin at zero, and reading them can take a call for each thread and CPU. */
	if (type == WORKER_SUBSCRIBE)
		return !state->awaits_starter;
	return type == WORKER_PAUSE || ends_capture(type) || type == WORKER_DRAIN ||
	       type == WORKER_RESET || type == WORKER_LIST_ERRORS || type == WORKER_UNSUBSCRIBE;
}

static int prepare_for(struct capture_state *state, enum worker_message_type type)
{
	if ((type == WORKER_PAUSE || ends_capture(type)) && !state->result.status.paused) {
		do_deferred_rescan(state);

		int error = capture_pause(state->capture);

		/* A session must be able to stop, whatever has become of its events. */
		if (error && type == WORKER_PAUSE)
			return error;
		state->result.status.paused = true;
	}
	if (ends_capture(type) && capture_uprobes(state->capture))
		uprobes_report_end(capture_uprobes(state->capture));
	/* Totals that cannot be read now are no reason to refuse: the next report repeats them. */
	if (needs_totals(state, type))
		capture_report(state->capture);
	state->awaits_starter &= type != WORKER_SUBSCRIBE;
	if (ends_capture(type))
		capture_finish(state->capture);
	return 0;
}

static int carry_out(struct capture_state *state, const struct capture_order *order, size_t size,
		     int fd)
{
	enum worker_message_type type = order->message.type;

	/* An order without a tag is a notice, or something that the worker wants of capture. */
	if (state->stopped)
		return order->tag ? pass_on(state, order, size, fd) : 0;
	if (order->frequency_hz)
		return change_rate(state, order->frequency_hz);
	if (type == WORKER_WALKER)
		return assign_walker(state, order->message.walker);
	if (type == WORKER_PROBE_FILE && capture_uprobes(state->capture))
		return uprobes_add_file(capture_uprobes(state->capture),
					&order->message.probe_file);
	if (type == WORKER_PROBE_FILE || type == WORKER_PROBES_FOUND)
		return 0;
	if (type == WORKER_SUBSCRIBE && !order->message.subscribe.last_ns)
		capture_expect_latency(state->capture, order->message.subscribe.latency_ms);

	int error = prepare_for(state, type);

	if (!error)
		error = pass_on(state, order, size, fd);
	if (!error && type == WORKER_RESUME) {
		error = capture_resume(state->capture);
		state->result.status.paused = error;
	}
	return error;
}

/* False once the loop wants no more. */
static bool take_order(struct capture_state *state)
{
	struct capture_order order;
	AUTO_CLOSE int fd = -1;
	ssize_t size = packet_receive(state->setup->orders, &order, sizeof(order), 0, &fd);

	if (size <= 0)
		return false;

	int error = carry_out(state, &order, (size_t)size, fd);

	close_guard(&fd);
	if (order.tag)
		send_result(state, CAPTURE_ORDER_DONE, order.tag, error);
	if (ends_capture(order.message.type)) {
		state->stopped = true;
		state->maintenance_ns = clock_now_ns() + SOON_NS;
	}
	return true;
}

/* Keeps to the beat, so that intervals do not drift, but does not make up for missed ones. */
static bool is_due(uint64_t *due_ns, uint64_t interval_ns, uint64_t now_ns)
{
	if (now_ns < *due_ns)
		return false;
	*due_ns += ((now_ns - *due_ns) / interval_ns + 1) * interval_ns;
	return true;
}

static void maintain(struct capture_state *state, uint64_t now_ns)
{
	state->maintained_ns = now_ns;
	state->alerted = false;
	if (!state->stopped) {
		do_deferred_rescan(state);
		capture_maintain(state->capture);
		return;
	}
	/* The worker finishes while we close the events. Its rings stay mapped. */
	destroy_capture(state);
	send_result(state, CAPTURE_CLOSED, 0, 0);
}

/* Without BPF, only this polling finds a target that has stopped being dumpable. */
static uint64_t maintenance_interval_ns(const struct capture_state *state)
{
	bool may_wait = state->setup->worker_setup.is_frugal && state->result.status.uses_bpf;

	return may_wait && !state->stopped ? FRUGAL_MAINTENANCE_NS : MAINTENANCE_NS;
}

/* Waking costs more than this work, so it is done early if something else has woken the thread. */
static bool is_maintenance_near(const struct capture_state *state, uint64_t now_ns)
{
	return now_ns >= state->maintenance_ns ||
	       (!state->stopped &&
		now_ns >= state->maintained_ns + maintenance_interval_ns(state) * 3 / 4);
}

/* Returns how long to sleep, for poll(). */
static int do_periodic_work(struct capture_state *state)
{
	uint64_t now_ns = clock_now_ns();

	if (!state->capture)
		return -1;

	bool maintains = is_maintenance_near(state, now_ns);
	uint64_t due_ns = capture_steer(state->capture, maintains);

	if (is_due(&state->report_ns, state->setup->interval_ms * NS_PER_MS, now_ns) &&
	    !state->result.status.paused && !worker_queue_has_backlog(&state->queue))
		capture_report(state->capture);
	if (maintains) {
		state->maintenance_ns = now_ns + maintenance_interval_ns(state);
		maintain(state, now_ns);
	}
	due_ns = MIN(due_ns, MIN(state->report_ns, state->maintenance_ns));
	return (int)howmany(due_ns - MIN(due_ns, now_ns), NS_PER_MS);
}

static void serve(struct capture_state *state)
{
	for (;;) {
		int timeout_ms = do_periodic_work(state);
		bool backlog = worker_queue_has_backlog(&state->queue);
		bool listening = !state->stopped && !state->alerted;
		struct uprobes *uprobes = state->stopped ? NULL : capture_uprobes(state->capture);
		struct pollfd waits[] = {
			{ state->setup->orders, POLLIN },
			{ backlog ? state->setup->worker : -1, POLLOUT },
			{ listening ? capture_maintenance_fd(state->capture) : -1, POLLIN },
			{ state->stopped ? -1 : capture_steering_fd(state->capture), POLLIN },
			{ uprobes ? uprobes_fd(uprobes) : -1, POLLIN },
		};

		poll(waits, ARRAY_SIZE(waits), timeout_ms);
		if (waits[4].revents)
			uprobes_work(uprobes);
		if (waits[2].revents) {
			/* At once, unless alerts come in a flood. */
			state->maintenance_ns = state->maintained_ns + SOON_NS;
			state->alerted = true;
		}
		if (waits[1].revents)
			worker_queue_flush(&state->queue);
		if (waits[0].revents && !take_order(state))
			return;
	}
}

static void run(void *context)
{
	const struct capture_thread_setup *setup = &((struct capture_thread *)context)->setup;
	struct capture_state state = { .setup = setup,
				       .awaits_starter = !setup->is_detached,
				       .queue.socket = setup->worker,
				       .sender = { send_for_capture, &state.queue } };
	int error = create_capture(&state);

	send_result(&state, CAPTURE_CREATED, 0, error);
	/* Loading BPF reads megabytes of type information that are not needed again. */
	malloc_trim(0);
	/* A target that has moved to another CPU goes unsampled until this thread has run. */
	shorten_time_slice();
	if (!error)
		serve(&state);
	destroy_capture(&state);
	worker_queue_deinit(&state.queue);
}

/* The rest runs on the loop's thread. */

void capture_thread_init(struct capture_thread *thread)
{
	*thread = (struct capture_thread){ .setup.orders = -1, .orders = -1 };
}

void capture_thread_deinit(struct capture_thread *thread)
{
	watch_cancel(&thread->readable);
	close_guard(&thread->orders);
	close_guard(&thread->setup.orders);
}

static bool read_result(struct capture_thread *thread)
{
	struct capture_result result;

	if (packet_receive(thread->orders, &result, sizeof(result), MSG_DONTWAIT, NULL) <= 0)
		return false;
	thread->status = result.status;
	thread->open_orders -= result.kind == CAPTURE_ORDER_DONE;
	thread->busy_ticks = 0;
	thread->take_result(thread, &result);
	return true;
}

static void on_readable(int fd, short what, void *context)
{
	read_result(context);
}

static void on_exited(void *context)
{
	struct capture_thread *thread = context;

	while (read_result(thread))
		continue;
	thread->running = false;
	thread->exited(thread);
}

int capture_thread_start(struct capture_thread *thread, struct event_base *loop,
			 void (*take_result)(struct capture_thread *,
					     const struct capture_result *),
			 void (*exited)(struct capture_thread *))
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	thread->orders = ends[0];
	thread->setup.orders = ends[1];
	thread->take_result = take_result;
	thread->exited = exited;

	int error = watch_input(loop, thread->orders, on_readable, thread, &thread->readable);

	if (!error)
		error = thread_start(loop, run, on_exited, thread);
	thread->running = !error;
	return error;
}

void capture_thread_stop(struct capture_thread *thread)
{
	if (thread->running)
		shutdown(thread->orders, SHUT_WR);
}

int capture_thread_send(struct capture_thread *thread, const struct capture_order *order,
			size_t size, int fd)
{
	int error = packet_send(thread->orders, order, size, fd, MSG_DONTWAIT);

	thread->open_orders += !error && order->tag;
	return error;
}

unsigned capture_thread_tick(struct capture_thread *thread)
{
	thread->busy_ticks += thread->open_orders != 0;
	return thread->busy_ticks;
}
