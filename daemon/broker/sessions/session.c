#include "daemon/broker/sessions/session.h"

#include <malloc.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/broker/loop/thread.h"
#include "daemon/broker/loop/watch.h"
#include "daemon/broker/sessions/dispatcher.h"
#include "daemon/broker/sessions/end_watch.h"
#include "daemon/broker/sessions/helpers.h"
#include "daemon/capture/perf/shared_rings.h"

/* How long a worker may take to exit when nobody is left to hear it, and a helper once it is
 * killed. */
#define UNHEARD_WORKER_MS 2000
#define KILLED_HELPER_MS 3000

/* The steps of SESSION_STOPPING. */
enum teardown {
	TEARDOWN_NONE,      /* the worker may finish its streams */
	TEARDOWN_KILLED,    /* the worker has been sent SIGKILL */
	TEARDOWN_DISMISSED, /* no client waits any more, and the other parts are ending */
	TEARDOWN_BLOCKED,   /* they cannot, so the session is no longer listed or waited for */
};

/* The search for the targets reads /proc, which can block, so it has a thread of its own. */
struct target_search {
	bool running;
	int error;
	struct failure failure;
};

struct session {
	struct session_host *host;
	uint32_t id;
	enum session_state state;
	bool has_begun;

	/* What was asked for, and by whom. The threads read these, so they never change. */
	json_t *params;
	struct start_options start;
	struct caller caller;
	struct rights rights;

	struct charge charge;
	struct target_search search;
	struct target_set targets;
	struct end_watch end_watch;
	struct helpers helpers;
	struct dispatcher dispatcher;
	struct shared_rings shared_rings;
	bool is_capture_closed;
	bool is_window_sealed; /* so the worker has unmapped its rings */

	struct connection *starter; /* until its request is answered */
	void (*finished)(void *context, struct session *session, bool failed);
	void *context;
	uint32_t rate_tag; /* of a change of rate that is under way */

	struct event *deadline; /* of the start, and later of each step of the teardown */
	enum teardown teardown;
	int error; /* why it failed; FAILURE_IS_SET if @failure says */
	struct failure failure;
};

void session_destroy(struct session *session)
{
	watch_cancel(&session->deadline);
	dispatcher_deinit(&session->dispatcher);
	helpers_deinit(&session->helpers);
	shared_rings_deinit(&session->shared_rings);
	end_watch_deinit(&session->end_watch);
	target_set_deinit(&session->targets);
	charge_deinit(&session->charge);
	caller_deinit(&session->caller);
	json_decref(session->params);
	free(session);
}

uint32_t session_id(const struct session *session)
{
	return session->id;
}

enum session_state session_state(const struct session *session)
{
	return session->state;
}

int session_refuse(const struct session *session, const char *what, struct failure *failure)
{
	return failure_set(failure, PROFD_ERROR_WRONG_STATE, "session %u %s", session->id, what);
}

static bool capture_is_over(const struct session *session)
{
	return session->state == SESSION_ENDED || session->state == SESSION_STOPPING;
}

static bool has_threads(const struct session *session)
{
	return session->search.running || session->dispatcher.capture.running;
}

static void set_deadline(struct session *session, uint64_t after_ms)
{
	struct timeval delay = timeval_from_ms(after_ms);

	event_add(session->deadline, &delay);
}

static void begin_teardown_step(struct session *session, enum teardown step)
{
	session->state = SESSION_STOPPING;
	session->teardown = step;
	end_watch_deinit(&session->end_watch);
	if (step != TEARDOWN_NONE)
		set_deadline(session, KILLED_HELPER_MS);
}

static void kill_worker(struct session *session)
{
	if (session->teardown != TEARDOWN_NONE)
		return;
	begin_teardown_step(session, TEARDOWN_KILLED);
	child_kill(&session->helpers.worker);
}

/* The first cause is the one that clients hear. @failure is looked at only for FAILURE_IS_SET. */
static void fail(struct session *session, int error, const struct failure *failure)
{
	if (!session->error && session->teardown == TEARDOWN_NONE) {
		session->error = error;
		if (error == FAILURE_IS_SET)
			session->failure = *failure;
	}
	kill_worker(session);
}

static void fail_because(struct session *session, enum profd_error_code code, const char *why)
{
	struct failure failure;

	fail(session, failure_set(&failure, code, "%s", why), &failure);
}

/* Call when the worker will write no more. */
static void dismiss_clients(struct session *session)
{
	bool has_failed = session->has_begun && session->error;

	begin_teardown_step(session, TEARDOWN_DISMISSED);
	child_kill(&session->helpers.opener);
	if (has_failed && session->error != FAILURE_IS_SET)
		failure_set(&session->failure, PROFD_ERROR_WORKER_DIED, "the session failed: %s",
			    strerror(-session->error));
	if (has_failed && !session->host->embedded)
		log_message("session %u: %s", session->id, session->failure.message);
	dispatcher_close(&session->dispatcher, has_failed ? &session->failure : NULL);
}

/* A start that fails is refused only now, so that nothing of it is left when the client hears. */
static void announce_finish(struct session *session)
{
	if (session->starter)
		connection_refuse(take_ptr(session->starter), session->error, &session->failure);
	else if (session->has_begun && !session->host->embedded)
		log_message("session %u has ended", session->id);
	else if (!session->has_begun)
		log_message("cannot record %s: %s", session->start.unit ?: "a target",
			    session->error == FAILURE_IS_SET ? session->failure.message
							     : strerror(-session->error));
	if (session->finished)
		session->finished(session->context, session, session->error);
}

/* Call when one of its parts has ended. */
static void destroy_if_idle(struct session *session)
{
	if (session->teardown == TEARDOWN_KILLED && !session->helpers.worker.pid)
		dismiss_clients(session);
	if (has_threads(session) || helpers_are_running(&session->helpers)) {
		session->host->part_ended(session->host, NULL);
		return;
	}
	if (session->teardown != TEARDOWN_BLOCKED)
		announce_finish(session);
	session->host->part_ended(session->host, session);
	session_destroy(session);
	malloc_trim(0);
}

/* A process that waits for a dead filesystem does not exit even on SIGKILL. */
static void leave_blocked(struct session *session)
{
	if (session->teardown == TEARDOWN_KILLED)
		dismiss_clients(session);
	session->teardown = TEARDOWN_BLOCKED;
	session->charge.reason = CHARGE_BLOCKED;
	announce_finish(session);
	session->host->part_ended(session->host, NULL);
}

static void on_deadline(int fd, short what, void *context)
{
	struct session *session = context;

	if (session->state == SESSION_STARTING)
		fail_because(session, PROFD_ERROR_TIMED_OUT,
			     "gave up after a minute of waiting for the kernel to describe the "
			     "targets and open their events; one of them may be blocked");
	else if (session->teardown == TEARDOWN_NONE)
		kill_worker(session);
	/* Closing many events takes the capture thread a while, but it does end. */
	else if (!session->has_begun || helpers_are_running(&session->helpers))
		leave_blocked(session);
}

static void on_worker_exit(void *context, const siginfo_t *how)
{
	struct session *session = context;

	if (session->teardown == TEARDOWN_DISMISSED || session->teardown == TEARDOWN_BLOCKED) {
		destroy_if_idle(session);
		return;
	}

	bool succeeded = how->si_code == CLD_EXITED && !how->si_status;
	bool expected = session->teardown == TEARDOWN_KILLED ||
			(session->state == SESSION_STOPPING && succeeded);
	/* A broken socket is how the capture thread sees the worker's death, not its cause. */
	bool saw_only_symptom = session->error == -EPIPE || session->error == -ECONNRESET;

	if (!expected || saw_only_symptom)
		session->error =
			helpers_explain_exit(how, session->rights.limited, &session->failure);
	begin_teardown_step(session, TEARDOWN_KILLED);
	worker_channel_read_rest(&session->dispatcher.channel);
	destroy_if_idle(session);
}

/* A session that only keeps its window may last for days. */
static void release_unread_rings(struct session *session)
{
	if (session->is_capture_closed && session->is_window_sealed && !session->helpers.opener.pid)
		shared_rings_deinit(&session->shared_rings);
}

static void on_opener_exit(void *context, const siginfo_t *how)
{
	static const char text[] = "the session's opener has died, so code that is loaded from now "
				   "on will have no names; start a new session";
	struct session *session = context;
	struct capture_order order = { .message = { .type = WORKER_NOTICE,
						    .text = { .tag = PROFD_ERROR_CAPTURE_REDUCED,
							      .size = sizeof(text) - 1 } } };

	memcpy(order.message.text.bytes, text, sizeof(text));
	if (!capture_is_over(session) && (how->si_code != CLD_EXITED || how->si_status))
		capture_thread_send(&session->dispatcher.capture, &order, CAPTURE_ORDER_SIZE(text),
				    -1);
	release_unread_rings(session);
	destroy_if_idle(session);
}

static void order_end(struct session *session, enum dispatcher_phase phase,
		      enum profd_end_reason reason)
{
	if (dispatcher_end(&session->dispatcher, phase, reason))
		fail_because(session, PROFD_ERROR_WORKER_DIED,
			     "the session did not take the order to stop");
}

static void expect_worker_exit(struct session *session)
{
	if (session->teardown == TEARDOWN_NONE && !dispatcher_count_streams(&session->dispatcher))
		set_deadline(session, UNHEARD_WORKER_MS);
}

void session_stop(struct session *session, enum profd_end_reason reason)
{
	if (session->state == SESSION_STOPPING)
		return;
	if (!session->has_begun) {
		fail_because(session, PROFD_ERROR_WRONG_STATE,
			     reason == PROFD_END_SHUTDOWN ? "profd is shutting down"
							  : "the session was stopped as it began");
		return;
	}
	begin_teardown_step(session, TEARDOWN_NONE);
	order_end(session, DISPATCHER_STOPPING, reason);
	expect_worker_exit(session);
}

void session_end_capture(struct session *session, enum profd_end_reason reason)
{
	if (capture_is_over(session))
		return;
	if (!session->start.keep_ms || !session->has_begun) {
		session_stop(session, reason);
		return;
	}
	session->state = SESSION_ENDED;
	session->charge.reason = CHARGE_KEEPS_HISTORY;
	end_watch_deinit(&session->end_watch);
	if (!session->host->embedded)
		log_message("session %u has finished capturing, and keeps its history",
			    session->id);
	order_end(session, DISPATCHER_REPLAYING, reason);
}

static void on_end_reached(struct end_watch *watch, enum profd_end_reason reason)
{
	session_end_capture(container_of(watch, struct session, end_watch), reason);
}

int session_subscribe(struct session *session, struct connection *client,
		      const struct stream_options *stream, struct failure *failure)
{
	if (stream->last_ms && !session->start.keep_ms)
		return session_refuse(session, "keeps no history; start one with --keep", failure);
	if (!stream->last_ms && session->state == SESSION_ENDED)
		return session_refuse(session, SESSION_HAS_ENDED, failure);
	return dispatcher_subscribe(&session->dispatcher, client, stream);
}

int session_unsubscribe(struct session *session, struct connection *client, uint64_t subscription,
			struct failure *failure)
{
	return dispatcher_unsubscribe(&session->dispatcher, client, subscription, failure);
}

int session_ask_worker(struct session *session, struct connection *client,
		       enum worker_message_type question)
{
	struct capture_order order = { .message.type = question };

	return dispatcher_order(&session->dispatcher, client, WAITS_FOR_WORKER, &order);
}

int session_set_paused(struct session *session, struct connection *client, bool paused)
{
	struct capture_order order = { .message.type = paused ? WORKER_PAUSE : WORKER_RESUME };
	int error = dispatcher_order(&session->dispatcher, client, WAITS_FOR_CAPTURE, &order);

	if (!error)
		session->state = paused ? SESSION_PAUSED : SESSION_RUNNING;
	return error;
}

int session_set_rate(struct session *session, struct connection *client, uint32_t frequency_hz,
		     struct failure *failure)
{
	struct capture_order order = { .frequency_hz = frequency_hz };
	uint32_t present_hz = session->dispatcher.capture.status.frequency_hz;
	int error = 0;

	if (!present_hz || session->start.count_only)
		return session_refuse(session, "samples no clock, so it has no rate to change",
				      failure);
	if (session->rate_tag)
		return session_refuse(session, "is changing its rate; try again", failure);

	/* A cut is always allowed, even if the limit has been lowered meanwhile. */
	if (frequency_hz > present_hz) {
		session->charge.promised_hz = frequency_hz - present_hz;
		error = charge_check(&session->charge, failure);
	}
	if (!error)
		error = dispatcher_order(&session->dispatcher, client, WAITS_FOR_CAPTURE, &order);
	if (error)
		session->charge.promised_hz = 0;
	else
		session->rate_tag = order.tag;
	return error;
}

static int begin(struct session *session, struct failure *failure)
{
	/* Again: sessions that start together were each offered all that was left. */
	int error = charge_check(&session->charge, failure);

	if (!error)
		error = end_watch_init(&session->end_watch, session->host->loop, &session->start,
				       &session->targets, on_end_reached);
	if (error)
		return error;
	session->state = SESSION_RUNNING;
	session->has_begun = true;
	event_del(session->deadline);
	if (!session->host->embedded)
		log_message("session %u of uid %u profiles %s", session->id, session->rights.uid,
			    session->targets.label);
	if (!session->starter)
		return 0;
	if (session->start.detach)
		connection_answer_json(session->starter,
				       json_pack("{s:I,s:s}", "session", (json_int_t)session->id,
						 "capture",
						 dispatcher_way_of_capture(&session->dispatcher)));
	else
		error = session_subscribe(session, session->starter, &session->start.stream,
					  failure);
	if (!error)
		session->starter = NULL;
	return error;
}

static struct session *session_of(struct dispatcher *dispatcher)
{
	return container_of(dispatcher, struct session, dispatcher);
}

static void on_capture_result(struct dispatcher *dispatcher, const struct capture_result *result)
{
	struct session *session = session_of(dispatcher);
	struct failure failure = result->failure;
	int error = 0;

	session->charge.usage = result->status.usage;
	switch (result->kind) {
	case CAPTURE_CREATED:
		if (session->state == SESSION_STARTING)
			error = result->error ?: begin(session, &failure);
		if (error)
			fail(session, error, &failure);
		break;
	case CAPTURE_ORDER_DONE:
		if (result->tag == session->rate_tag)
			session->rate_tag = session->charge.promised_hz = 0;
		if (result->error && !capture_is_over(session))
			session->state = result->status.paused ? SESSION_PAUSED : SESSION_RUNNING;
		break;
	case CAPTURE_CLOSED:
		target_set_deinit(&session->targets);
		session->charge.target_count = 0;
		session->is_capture_closed = true;
		release_unread_rings(session);
		break;
	}
}

static void on_capture_exit(struct dispatcher *dispatcher)
{
	struct session *session = session_of(dispatcher);

	session->charge.usage = (struct capture_usage){ 0 };
	destroy_if_idle(session);
}

/* A kept window needs no files, so no privileged process need stay for it. */
static void on_window_sealed(struct dispatcher *dispatcher)
{
	struct session *session = session_of(dispatcher);

	session->is_window_sealed = true;
	child_kill(&session->helpers.opener);
	release_unread_rings(session);
}

static void on_last_stream_ended(struct dispatcher *dispatcher)
{
	struct session *session = session_of(dispatcher);

	if (session->state == SESSION_STOPPING)
		expect_worker_exit(session);
	else if (dispatcher->abandoned && !session->start.detach)
		session_stop(session, PROFD_END_STOPPED);
}

static void on_dispatcher_failure(struct dispatcher *dispatcher, const struct failure *failure)
{
	fail(session_of(dispatcher), FAILURE_IS_SET, failure);
}

static const struct dispatcher_handlers dispatcher_handlers = {
	.capture_result = on_capture_result,
	.capture_exited = on_capture_exit,
	.window_sealed = on_window_sealed,
	.last_stream_ended = on_last_stream_ended,
	.failed = on_dispatcher_failure,
};

static struct worker_setup describe_for_worker(const struct session *session)
{
	const struct start_options *start = &session->start;
	struct worker_setup setup = {
		.version = PACKAGE_VERSION,
		.keep_ns = start->keep_ms * NS_PER_MS,
		.is_frugal = start->frugal,
		.memory_bytes =
			session->rights.limited ? session->host->config->limits.worker_memory : 0,
		.kernel_frames = session->rights.kernel && !start->user_only && !start->count_only,
	};

	memcpy(setup.target, session->targets.label, sizeof(setup.target));
	snprintf(setup.interpreter, sizeof(setup.interpreter), "%s", start->interpreter ?: "");
	return setup;
}

static int start_capture(struct session *session)
{
	const struct start_options *start = &session->start;
	struct capture_thread_setup *setup = &session->dispatcher.capture.setup;

	for (size_t i = 0; i < json_array_size(start->events); i++)
		setup->events[i] = json_string_value(json_array_get(start->events, i));
	setup->worker = session->helpers.worker_socket;
	setup->worker_setup = describe_for_worker(session);
	setup->interval_ms = start->interval_ms;
	setup->is_detached = start->detach;
	setup->spec = (struct capture_spec){
		.targets = session->targets.processes.items,
		.target_count = session->targets.processes.count,
		.cgroup_fd = session->targets.cgroup_fd,
		.cpus = start->cpus,
		.opener_fd = session->helpers.grants_socket,
		.shared_rings = &session->shared_rings,
		.on_exec = start->on_exec,
		.frequency_hz = start_options_clock_hz(start),
		.frequency_is_default = !start->frequency,
		.events = setup->events,
		.event_count = json_array_size(start->events),
		.sources = start->sources,
		.memory_interval = start->memory_interval,
		.probes = start->probes,
		.usdt = start->usdt,
		.probe_files = start->probe_files,
		.probe_budget_percent = (unsigned)start->probe_budget,
		.helpers = helpers_for_capture(&session->helpers),
		.without_wakers = !start->wakers,
		.user_only = start->user_only,
		.kernel_only = start->kernel_only,
		.count_only = start->count_only,
		.way = start->capture,
		.rights = policy_capture_rights(&session->rights),
	};

	int error = charge_limit_capture(&session->charge, &setup->spec.rights);

	if (error)
		return error;
	return dispatcher_start(&session->dispatcher, session->host->loop, session->id,
				&session->helpers.worker);
}

/* The helpers come first, and load while capture does. */
static int start_parts(struct session *session, struct failure *failure)
{
	struct session_host *host = session->host;
	const struct helpers_spec helpers = {
		.caller = &session->caller,
		.rights = &session->rights,
		.limits = &host->config->limits,
		.worker_exited = on_worker_exit,
		.opener_exited = on_opener_exit,
		.context = session,
	};
	int error = helpers_start(&session->helpers, host->loop, &helpers, failure);

	if (error)
		return error;
	session->id = ++host->last_id;
	session->charge.target_count = session->targets.processes.count;
	return start_capture(session);
}

static void search_for_targets(void *context)
{
	struct session *session = context;

	session->search.error =
		target_set_init(&session->targets, &session->start, &session->caller,
				&session->rights, &session->search.failure);
}

static void on_search_done(void *context)
{
	struct session *session = context;
	struct target_search *search = &session->search;

	search->running = false;
	if (!search->error && session->state == SESSION_STARTING)
		search->error = start_parts(session, &search->failure);
	if (search->error)
		fail(session, search->error, &search->failure);
	if (session->state != SESSION_STARTING)
		destroy_if_idle(session);
}

static int admit(struct session *session, const struct caller *caller, struct failure *failure)
{
	const struct start_options *start = &session->start;
	int error = caller_init_copy(&session->caller, caller);

	if (error)
		return error;
	session->charge.usage.rate_hz = start->count_only ? 0 : start_options_clock_hz(start);
	if (policy_check_caller(caller, failure) ||
	    policy_check_start(&session->rights, start, failure) ||
	    charge_check(&session->charge, failure))
		return FAILURE_IS_SET;
	error = watch_delay(session->host->loop, KERNEL_DEADLINE_S * UINT64_C(1000), on_deadline,
			    session, &session->deadline);
	if (error)
		return error;
	return thread_start(session->host->loop, search_for_targets, on_search_done, session);
}

int session_create(struct session_host *host, const struct session_spec *spec,
		   struct failure *failure, struct session **ret)
{
	struct session *session = malloc(sizeof(*session));

	if (!session)
		return -ENOMEM;
	*session = (struct session){
		.host = host,
		.params = json_incref(spec->params),
		.start = *spec->start,
		.rights = policy_rights(host->config, spec->caller, host->embedded),
		.search.running = true,
		.targets.cgroup_fd = -1,
		.starter = spec->client,
		.finished = spec->finished,
		.context = spec->context,
	};
	charge_init(&session->charge, &host->quota, session->rights.uid, session->rights.limited);
	helpers_init(&session->helpers);
	dispatcher_init(&session->dispatcher, &dispatcher_handlers);

	int error = admit(session, spec->caller, failure);

	if (error)
		session_destroy(session);
	else
		*ret = session;
	return error;
}

bool session_is_finished(const struct session *session)
{
	return session->teardown == TEARDOWN_BLOCKED && !has_threads(session);
}

void session_kill(struct session *session)
{
	fail_because(session, PROFD_ERROR_WORKER_DIED, "profd is shutting down");
}

bool session_is_visible(const struct session *session, const struct caller *caller)
{
	return session->has_begun && session->teardown != TEARDOWN_BLOCKED &&
	       policy_may_see_session(caller, session->rights.uid, session->caller.pid_namespace);
}

json_t *session_describe(const struct session *session)
{
	static const char *const states[] = {
		[SESSION_RUNNING] = "running",
		[SESSION_PAUSED] = "paused",
		[SESSION_ENDED] = "ended",
		[SESSION_STOPPING] = "stopping",
	};
	const struct start_options *start = &session->start;
	const struct dispatcher *dispatcher = &session->dispatcher;
	uint64_t elapsed_ms = (clock_now_ns() - dispatcher->waiters.start_ns) / NS_PER_MS;

	/* clang-format off */
	return json_pack("{s:I,s:I,s:s,s:s,s:s,s:I,s:o,s:I,s:b,s:I,s:I,s:o*}",
			 "session", (json_int_t)session->id,
			 "uid", (json_int_t)session->rights.uid,
			 "state", states[session->state],
			 "target", session->targets.label,
			 "capture", dispatcher_way_of_capture(dispatcher),
			 "frequency", (json_int_t)dispatcher->capture.status.frequency_hz,
			 "events", json_incref(start->events) ?: json_array(),
			 "subscribers", (json_int_t)dispatcher_count_streams(dispatcher),
			 "detached", start->detach,
			 "keep_ms", (json_int_t)start->keep_ms,
			 "elapsed_ms", (json_int_t)elapsed_ms,
			 "waiting_for", dispatcher_describe_wait(dispatcher));
	/* clang-format on */
}
