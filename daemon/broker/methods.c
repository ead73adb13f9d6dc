#include "daemon/broker/methods.h"

#include <inttypes.h>

#include "daemon/broker/diagnostics.h"

/* The parameters of every method that acts on a session begin with its id. */
struct control {
	uint64_t session;
	union {
		uint64_t subscription;
		uint64_t frequency;
		struct stream_options stream;
	};
};

struct call {
	struct session_list *sessions;
	struct connection *client;
	struct session *session; /* for a method that acts on one */
	union {
		uint64_t protocol;
		struct start_options start;
		struct control control;
	} given;
};

struct method {
	const char *name;
	const struct parameter_table *parameters;
	int (*serve)(const struct call *call, struct failure *failure);
	/* If it acts on a session: the last state of a session's life in which it still can. */
	enum session_state until;
};

static json_t *list_capabilities(void);

static int serve_hello(const struct call *call, struct failure *failure)
{
	if (call->given.protocol != PROFD_PROTOCOL_VERSION)
		return failure_set(failure, PROFD_ERROR_VERSION,
				   "profd " PACKAGE_VERSION " speaks protocol %d, not %" PRIu64
				   "; use a client and a daemon of the same release",
				   PROFD_PROTOCOL_VERSION, call->given.protocol);
	connection_answer_json(call->client,
			       json_pack("{s:i,s:s,s:o}", "protocol", PROFD_PROTOCOL_VERSION,
					 "version", PACKAGE_VERSION, "capabilities",
					 list_capabilities()));
	return 0;
}

static int serve_start(const struct call *call, struct failure *failure)
{
	const struct session_spec spec = {
		.caller = &call->client->caller,
		.start = &call->given.start,
		.params = call->client->request.params,
		.client = call->client,
	};

	return session_list_add(call->sessions, &spec, failure, NULL);
}

static int serve_subscribe(const struct call *call, struct failure *failure)
{
	return session_subscribe(call->session, call->client, &call->given.control.stream, failure);
}

static int serve_unsubscribe(const struct call *call, struct failure *failure)
{
	return session_unsubscribe(call->session, call->client, call->given.control.subscription,
				   failure);
}

static int serve_pause(const struct call *call, struct failure *failure)
{
	if (session_state(call->session) == SESSION_PAUSED)
		return session_refuse(call->session, "is already paused", failure);
	return session_set_paused(call->session, call->client, true);
}

static int serve_resume(const struct call *call, struct failure *failure)
{
	if (session_state(call->session) != SESSION_PAUSED)
		return session_refuse(call->session, "is not paused", failure);
	return session_set_paused(call->session, call->client, false);
}

static int serve_drain(const struct call *call, struct failure *failure)
{
	return session_ask_worker(call->session, call->client, WORKER_DRAIN);
}

static int serve_reset(const struct call *call, struct failure *failure)
{
	if (session_state(call->session) != SESSION_PAUSED)
		return session_refuse(call->session, "is running; pause it before a reset",
				      failure);
	return session_ask_worker(call->session, call->client, WORKER_RESET);
}

static int serve_rate(const struct call *call, struct failure *failure)
{
	return session_set_rate(call->session, call->client,
				(uint32_t)call->given.control.frequency, failure);
}

static int serve_stop(const struct call *call, struct failure *failure)
{
	session_stop(call->session, PROFD_END_STOPPED);
	connection_answer(call->client, "{}");
	return 0;
}

static int serve_sessions(const struct call *call, struct failure *failure)
{
	json_t *list = session_list_describe(call->sessions, &call->client->caller);

	connection_answer_json(call->client, json_pack("{s:o}", "sessions", list));
	return 0;
}

static int serve_mappings(const struct call *call, struct failure *failure)
{
	return session_ask_worker(call->session, call->client, WORKER_LIST_MAPPINGS);
}

static int serve_errors(const struct call *call, struct failure *failure)
{
	return session_ask_worker(call->session, call->client, WORKER_LIST_ERRORS);
}

static int serve_events(const struct call *call, struct failure *failure)
{
	return diagnostics_start(call->client, DIAGNOSTICS_EVENTS, failure);
}

static int serve_check(const struct call *call, struct failure *failure)
{
	return diagnostics_start(call->client, DIAGNOSTICS_CHECKS, failure);
}

static void set_hello_defaults(void *protocol)
{
	*(uint64_t *)protocol = 1;
}

static void set_subscribe_defaults(void *control)
{
	*(struct control *)control = (struct control){ .stream = STREAM_DEFAULTS };
}

#define AN_ID(name)                                                                     \
#name, offsetof(struct control, name), parameter_read_number, .required = true, \
								      .max = UINT32_MAX

static const struct parameter hello_rows[] = {
	{ "protocol", 0, parameter_read_number, .max = UINT32_MAX },
};

static const struct parameter session_rows[] = { { AN_ID(session) } };

static const struct parameter subscribe_rows[] = {
	{ AN_ID(session) },
	STREAM_PARAMETERS(struct control),
	{ "last_ms", offsetof(struct control, stream.last_ms), parameter_read_number,
	  .max = YEAR_MS },
};

static const struct parameter unsubscribe_rows[] = { { AN_ID(session) }, { AN_ID(subscription) } };

static const struct parameter rate_rows[] = {
	{ AN_ID(session) },
	{ "frequency", offsetof(struct control, frequency), parameter_read_frequency,
	  .required = true },
};

/* A client of a later version must still get as far as comparing versions. */
static const struct parameter_table hello_parameters = { PARAMETER_ROWS(hello_rows),
							 .init = set_hello_defaults,
							 .allows_unknown = true };
static const struct parameter_table subscribe_parameters = { PARAMETER_ROWS(subscribe_rows),
							     .init = set_subscribe_defaults };
static const struct parameter_table unsubscribe_parameters = { PARAMETER_ROWS(unsubscribe_rows) };
static const struct parameter_table rate_parameters = { PARAMETER_ROWS(rate_rows) };
static const struct parameter_table session_only = { PARAMETER_ROWS(session_rows) };
static const struct parameter_table no_parameters = { .count = 0 };

static const struct method methods[] = {
	{ "hello", &hello_parameters, serve_hello },
	{ "start", &start_parameters, serve_start },
	{ "subscribe", &subscribe_parameters, serve_subscribe, .until = SESSION_ENDED },
	{ "unsubscribe", &unsubscribe_parameters, serve_unsubscribe, .until = SESSION_ENDED },
	{ "pause", &session_only, serve_pause, .until = SESSION_PAUSED },
	{ "resume", &session_only, serve_resume, .until = SESSION_PAUSED },
	{ "drain", &session_only, serve_drain, .until = SESSION_ENDED },
	{ "reset", &session_only, serve_reset, .until = SESSION_PAUSED },
	{ "rate", &rate_parameters, serve_rate, .until = SESSION_PAUSED },
	/* Stopping twice is no mistake: the target may have exited just then. */
	{ "stop", &session_only, serve_stop, .until = SESSION_STOPPING },
	{ "sessions", &no_parameters, serve_sessions },
	{ "mappings", &session_only, serve_mappings, .until = SESSION_PAUSED },
	{ "errors", &session_only, serve_errors, .until = SESSION_PAUSED },
	{ "events", &no_parameters, serve_events },
	{ "check", &no_parameters, serve_check },
};

/* Each method, and each of its parameters as METHOD.PARAMETER. */
static json_t *list_capabilities(void)
{
	json_t *list = json_array();

	for (const struct method *method = methods; method < methods + ARRAY_SIZE(methods);
	     method++) {
		json_array_append_new(list, json_string(method->name));
		parameter_for_each(row, method->parameters)
			json_array_append_new(list, json_sprintf("%s.%s", method->name, row->name));
	}
	return list;
}

static const struct method *find_method(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (!strcmp(name, methods[i].name))
			return &methods[i];
	return NULL;
}

static int find_session(struct call *call, enum session_state until, struct failure *failure)
{
	uint64_t id = call->given.control.session;

	/* Someone else's session looks like none at all. */
	call->session = session_list_find(call->sessions, &call->client->caller, id);
	if (!call->session)
		return failure_set(failure, PROFD_ERROR_NO_SUCH_SESSION,
				   "there is no session %" PRIu64
				   "; \"profctl session list\" shows yours",
				   id);

	enum session_state state = session_state(call->session);

	if (state <= until)
		return 0;
	return session_refuse(call->session,
			      state == SESSION_ENDED ? SESSION_HAS_ENDED : "is stopping", failure);
}

int methods_call(struct session_list *sessions, struct connection *client, struct failure *failure)
{
	const struct rpc_request *request = &client->request;
	const struct method *method = find_method(request->method);
	struct call call = { .sessions = sessions, .client = client };

	if (!method)
		return failure_set(failure, PROFD_ERROR_UNKNOWN_METHOD,
				   "there is no method \"%.64s\"", request->method);

	int error = parameters_read(method->parameters, method->name, request->params, &call.given,
				    failure);

	if (!error && method->until)
		error = find_session(&call, method->until, failure);
	return error ?: method->serve(&call, failure);
}
