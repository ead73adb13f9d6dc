/* The envelope of one line of JSON-RPC, as docs/protocol.md defines it. Touches nothing else. */
#pragma once

#include <jansson.h>

#include "daemon/wire/failure.h"

/* The other members point into @document. */
struct rpc_request {
	json_t *document;
	json_t *id; /* NULL in a notification, which gets no answer */
	const char *method;
	json_t *params; /* or NULL */
};

/* Initialises @request even if it fails, so that the refusal can carry the id. */
int rpc_request_parse(struct rpc_request *request, const char *line, size_t size,
		      struct failure *failure);
void rpc_request_deinit(struct rpc_request *request);
