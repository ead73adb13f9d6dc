/* The Language Server Protocol's framing, on stdin and stdout. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"

/* Reads what stdin has. Returns 0 at its end, 1 otherwise, or a negative errno. */
int transport_read(struct buffer *input);

/*
 * Returns 1 with the next message, which is NULL if it is not JSON; 0 if none is complete; or
 * -EBADMSG if the framing is broken.
 */
int transport_next(struct buffer *input, json_t **ret);

/* These take over the values that they are given, but borrow @id. */
int transport_answer(json_t *id, json_t *result);
int transport_refuse(json_t *id, int code, const char *message);
int transport_notify(const char *method, json_t *params);

/* Sends a request whose answer does not matter. */
int transport_ask(const char *method, uint64_t id);

/* A JSON string of text that may come from a target. */
json_t *transport_text(const char *text);
