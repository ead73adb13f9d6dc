/*
 * One client's socket: lines in, answers out, one request at a time, until a worker takes it over.
 *
 * A connection frees itself, and only from its own callback and while no request is open. So a
 * request's handler may keep the pointer until it has answered.
 */
#pragma once

#include "common/buffer.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/caller.h"
#include "daemon/broker/request.h"

enum connection_state {
	CONNECTION_IDLE,
	CONNECTION_BUSY,        /* a request is open */
	CONNECTION_SUBSCRIBING, /* the stream follows, once the answer is out */
	CONNECTION_STREAMING,   /* a worker writes to it */
	CONNECTION_CLOSING,
};

struct connection {
	LIST_ENTRY(connection) link;
	struct broker *broker;
	struct caller caller;
	enum connection_state state;
	int socket;
	struct event *readable;
	struct event *writable;
	struct buffer input;
	struct buffer output;
	bool input_ended;
	struct request request; /* the latest */

	/* The session that it waits for or streams, and the number of its order or subscription. */
	struct session *session;
	uint32_t ticket;
	bool cancelled; /* the subscription was ended by request */
};

/* Takes over @socket, even if it fails. */
int connection_create(struct broker *broker, int socket);

/* Makes it look at its state again, from the loop. */
void connection_wake(struct connection *connection);

/* Each of these closes the open request. @result is one line of JSON. */
void connection_answer(struct connection *connection, const char *result);
/* Takes @result, which is NULL if memory ran out. */
void connection_answer_json(struct connection *connection, json_t *result);
/* @failure is looked at only if @error is -ECANCELED. */
void connection_refuse(struct connection *connection, int error, const struct failure *failure);
/* Takes @result, and then hands the socket to the worker of @connection->session. */
void connection_answer_and_stream(struct connection *connection, json_t *result);

/* Ends a stream. Unless @error is NULL, first appends it and an End, in the worker's place. */
void connection_end_stream(struct connection *connection, const struct profd_error *error,
			   uint64_t time_ns);
