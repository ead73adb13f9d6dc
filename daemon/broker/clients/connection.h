/*
 * The clients' sockets: lines in, answers out, one request at a time, until a worker takes over.
 *
 * A connection frees itself, but only from its own callback, and never while a request is open or a
 * stream is running. So whoever serves it may keep the pointer until it has ended either.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "common/buffer.h"
#include "daemon/broker/access/caller.h"
#include "daemon/broker/access/configuration.h"
#include "daemon/broker/requests/rpc_request.h"
#include "proto/encoder.h"

enum connection_state {
	CONNECTION_IDLE,
	CONNECTION_BUSY,        /* a request is open */
	CONNECTION_SUBSCRIBING, /* the stream follows, once the answer is out */
	CONNECTION_STREAMING,   /* a worker writes to it */
	CONNECTION_CLOSING,
};

struct connection {
	LIST_ENTRY(connection) link;
	struct connections *set;
	struct caller caller;
	enum connection_state state;
	int socket;
	struct event *readable;
	struct event *writable;
	struct buffer input;
	struct buffer output;
	bool input_ended;
	struct rpc_request request; /* the latest */
	void (*answer_sent)(void *context, int error);
	void *context;
};

struct connections {
	struct event_base *loop;
	const struct config *config;
	bool embedded;
	bool closing;
	LIST_HEAD(, connection) all;
	/* Serves the open request. If that returns 0, the request is answered then or later. */
	int (*serve)(struct connections *set, struct connection *client, struct failure *failure);
	void (*one_closed)(struct connections *set);
};

/* Closes each connection as soon as it has no open request and no stream. */
void connections_close(struct connections *set);

/* Takes over @socket, even if it fails. */
int connection_create(struct connections *set, int socket);

/* Each of these closes the open request. @result is one line of JSON. */
void connection_answer(struct connection *connection, const char *result);
/* Takes @result, which is NULL if memory ran out. */
void connection_answer_json(struct connection *connection, json_t *result);
/* @failure is looked at only if @error is FAILURE_IS_SET. */
void connection_refuse(struct connection *connection, int error, const struct failure *failure);

/*
 * Takes @result, and begins a stream. @answer_sent is called, perhaps at once, when the socket is
 * free for a worker or has failed; but not after connection_end_stream().
 */
void connection_answer_and_stream(struct connection *connection, json_t *result,
				  void (*answer_sent)(void *context, int error), void *context);

/* Unless @error is NULL, first appends it and an End, in the worker's place. */
void connection_end_stream(struct connection *connection, enum encoding encoding,
			   const struct profd_error *error, uint64_t time_ns);
