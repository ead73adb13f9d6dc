#include "daemon/broker/clients/connection.h"

#include <sys/socket.h>

#include "common/text.h"
#include "daemon/broker/access/policy.h"
#include "daemon/broker/access/quota.h"
#include "daemon/broker/loop/peer_socket.h"
#include "daemon/broker/loop/watch.h"

#define READ_BYTES (4 * KIB)
#define CLOSING_MS 10000 /* for a client to take the last bytes */

static void connection_destroy(struct connection *connection)
{
	struct connections *set = connection->set;

	LIST_REMOVE(connection, link);
	watch_cancel(&connection->readable);
	watch_cancel(&connection->writable);
	/* A worker that is stopped or blocked may hold the socket too. */
	shutdown(connection->socket, SHUT_RDWR);
	peer_socket_close(&connection->socket);
	caller_deinit(&connection->caller);
	rpc_request_deinit(&connection->request);
	buffer_deinit(&connection->input);
	buffer_deinit(&connection->output);
	free(connection);
	set->one_closed(set);
}

/* Makes it look at its state again, from the loop. */
static void connection_wake(struct connection *connection)
{
	event_active(connection->writable, EV_WRITE, 0);
}

void connections_close(struct connections *set)
{
	struct connection *connection;

	set->closing = true;
	LIST_FOREACH(connection, &set->all, link)
		connection_wake(connection);
}

enum {
	SOCKET_IS_FULL = 1
};

/* Gives 0 once all is sent, SOCKET_IS_FULL, or an error, which is final. */
static int flush(struct connection *connection)
{
	struct buffer *output = &connection->output;

	if (output->failed)
		return -ENOMEM;
	while (output->size) {
		ssize_t sent = send(connection->socket, output->data, output->size,
				    MSG_NOSIGNAL | MSG_DONTWAIT);

		if (sent < 0)
			return errno == EAGAIN ? SOCKET_IS_FULL : -errno;
		buffer_drop_front(output, (size_t)sent);
	}
	buffer_deinit(output);
	return 0;
}

static void put_answer(struct connection *connection, const char *kind, const char *value)
{
	AUTO_FREE char *id = json_dumps(connection->request.id, JSON_ENCODE_ANY);

	if (connection->request.id)
		buffer_printf(&connection->output, "{\"jsonrpc\":\"2.0\",\"id\":%s,\"%s\":%s}\n",
			      id ?: "null", kind, value);
	connection->state = CONNECTION_IDLE;
	connection_wake(connection);
}

static void put_json_answer(struct connection *connection, const char *kind, json_t *value)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);

	json_decref(value);
	connection->output.failed |= !text;
	put_answer(connection, kind, text ?: "");
}

void connection_answer(struct connection *connection, const char *result)
{
	put_answer(connection, "result", result);
}

void connection_answer_json(struct connection *connection, json_t *result)
{
	put_json_answer(connection, "result", result);
}

void connection_refuse(struct connection *connection, int error, const struct failure *failure)
{
	AUTO_BUFFER struct buffer message = { 0 };
	enum profd_error_code code = error == FAILURE_IS_SET ? failure->code : PROFD_ERROR_INTERNAL;

	if (error == FAILURE_IS_SET)
		text_put_printable(&message, failure->message, strlen(failure->message));
	else
		buffer_printf(&message, "profd could not do that: %s", strerror(-error));
	put_json_answer(connection, "error",
			json_pack("{s:i,s:s}", "code", code, "message", buffer_string(&message)));
}

static void hand_over(struct connection *connection)
{
	int error = flush(connection);

	if (error == SOCKET_IS_FULL)
		return;
	connection->state = CONNECTION_STREAMING;
	connection->answer_sent(connection->context, error);
}

void connection_answer_and_stream(struct connection *connection, json_t *result,
				  void (*answer_sent)(void *context, int error), void *context)
{
	connection_answer_json(connection, result);
	connection->answer_sent = answer_sent;
	connection->context = context;
	connection->state = CONNECTION_SUBSCRIBING;
	/* At once, so that the session cannot end before its first subscriber is known. */
	hand_over(connection);
}

void connection_end_stream(struct connection *connection, enum encoding encoding,
			   const struct profd_error *error, uint64_t time_ns)
{
	if (error)
		encoder_abort_stream(encoding, error, time_ns, &connection->output);
	connection->state = CONNECTION_CLOSING;
	connection_wake(connection);
}

static void refuse_and_close(struct connection *connection, const struct failure *failure)
{
	connection->request.id = json_null();
	connection_refuse(connection, FAILURE_IS_SET, failure);
	connection->state = CONNECTION_CLOSING;
}

static void serve_line(struct connection *connection, const char *line, size_t size)
{
	struct failure failure;

	if (strspn(line, " \t\r\n") >= size)
		return;
	rpc_request_deinit(&connection->request);
	connection->state = CONNECTION_BUSY;

	int error = rpc_request_parse(&connection->request, line, size, &failure);

	if (!error)
		error = connection->set->serve(connection->set, connection, &failure);
	if (error)
		connection_refuse(connection, error, &failure);
}

/* False if it needs more input. */
static bool serve_next(struct connection *connection)
{
	struct buffer *input = &connection->input;
	uint64_t limit = connection->set->config->limits.request_size;
	const char *text = buffer_string(input);
	const char *newline = input->failed ? NULL : memchr(text, '\n', input->size);
	size_t size = newline ? (size_t)(newline - text) + 1 : input->size;
	struct failure failure;

	if (input->failed || connection->set->closing || (!size && connection->input_ended)) {
		connection->state = CONNECTION_CLOSING;
	} else if (size > limit) {
		quota_refuse(&failure, "request_size", limit, "send a shorter request");
		refuse_and_close(connection, &failure);
	} else if (newline || connection->input_ended) {
		serve_line(connection, text, size);
		buffer_drop_front(input, size);
	} else {
		return false;
	}
	return true;
}

static void advance(struct connection *connection)
{
	struct timeval closing = timeval_from_ms(CLOSING_MS);
	int error = 0;

	if (connection->state == CONNECTION_SUBSCRIBING)
		hand_over(connection);
	/* Nothing is read while an answer waits, so a client that does not read costs no memory. */
	while (connection->state != CONNECTION_BUSY && !(error = flush(connection)) &&
	       connection->state == CONNECTION_IDLE) {
		if (!serve_next(connection)) {
			event_add(connection->readable, NULL);
			return;
		}
	}
	event_del(connection->readable);
	if (connection->state == CONNECTION_STREAMING)
		return;
	if (connection->state == CONNECTION_SUBSCRIBING) {
		event_add(connection->writable, NULL);
	} else if (error == SOCKET_IS_FULL && !connection->set->closing) {
		event_add(connection->writable,
			  connection->state == CONNECTION_CLOSING ? &closing : NULL);
	} else if (error || connection->state == CONNECTION_CLOSING) {
		connection_destroy(connection);
	}
}

static void on_writable(int fd, short what, void *context)
{
	if (what & EV_TIMEOUT)
		connection_destroy(context);
	else
		advance(context);
}

static void on_readable(int fd, short what, void *context)
{
	struct connection *connection = context;
	uint8_t *room = buffer_reserve(&connection->input, READ_BYTES);
	ssize_t size = room ? peer_socket_receive(fd, room, READ_BYTES) : 0;

	if (size > 0)
		connection->input.size += (size_t)size;
	else if (size != -EAGAIN)
		connection->input_ended = true;
	advance(connection);
}

static int connection_init(struct connection *connection)
{
	struct event_base *loop = connection->set->loop;
	int socket = connection->socket;

	caller_init_self(&connection->caller);
	connection->readable =
		event_new(loop, socket, EV_READ | EV_PERSIST, on_readable, connection);
	connection->writable = event_new(loop, socket, EV_WRITE, on_writable, connection);
	if (!connection->readable || !connection->writable)
		return -ENOMEM;
	if (evutil_make_socket_nonblocking(socket) < 0)
		return -errno;
	return connection->set->embedded ? 0 : caller_init_peer(&connection->caller, socket);
}

/* One user may have thousands of subordinate uids, so all who are not known count as one. */
static bool share_a_limit(const struct caller *a, const struct caller *b)
{
	return caller_is_known(a) == caller_is_known(b) &&
	       (!caller_is_known(a) || a->uid == b->uid);
}

static int check_limit(const struct connections *set, const struct caller *caller,
		       struct failure *failure)
{
	uint64_t limit = set->config->limits.connections;
	const struct connection *connection;
	uint64_t count = 0;

	if (!policy_rights(set->config, caller, set->embedded).limited)
		return 0;
	LIST_FOREACH(connection, &set->all, link)
		count += share_a_limit(&connection->caller, caller);
	return count > limit ? quota_refuse(failure, "connections", limit, "close one of yours")
			     : 0;
}

int connection_create(struct connections *set, int socket)
{
	struct connection *connection = malloc(sizeof(*connection));
	struct failure failure;

	if (!connection) {
		peer_socket_close(&socket);
		return -ENOMEM;
	}
	*connection = (struct connection){ .set = set, .socket = socket };
	LIST_INSERT_HEAD(&set->all, connection, link);

	int error = connection_init(connection);

	if (error) {
		connection_destroy(connection);
		return error;
	}
	if (check_limit(set, &connection->caller, &failure))
		refuse_and_close(connection, &failure);
	connection_wake(connection);
	return 0;
}
