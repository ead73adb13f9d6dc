#include "daemon/broker/requests/rpc_request.h"

#include <string.h>

static int read_envelope(struct rpc_request *request, struct failure *failure)
{
	json_t *version = json_object_get(request->document, "jsonrpc");
	json_t *method = json_object_get(request->document, "method");
	json_t *id = json_object_get(request->document, "id");

	if (id && !json_is_string(id) && !json_is_number(id) && !json_is_null(id))
		return failure_set(failure, PROFD_ERROR_INVALID_REQUEST,
				   "\"id\" must be a number or a string");
	request->id = id ?: json_null();
	if (!json_is_string(method))
		return failure_set(failure, PROFD_ERROR_INVALID_REQUEST,
				   "a request is one object with a \"method\"");
	if (version && strcmp(json_string_value(version) ?: "", "2.0") != 0)
		return failure_set(failure, PROFD_ERROR_INVALID_REQUEST,
				   "\"jsonrpc\" must be \"2.0\"");
	request->id = id;
	request->method = json_string_value(method);
	request->params = json_object_get(request->document, "params");
	return 0;
}

int rpc_request_parse(struct rpc_request *request, const char *line, size_t size,
		      struct failure *failure)
{
	json_error_t syntax;

	*request = (struct rpc_request){
		.document =
			json_loadb(line, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &syntax),
		.id = json_null(),
	};
	if (!request->document)
		return failure_set(failure, PROFD_ERROR_PARSE,
				   "a request is one line of JSON; at byte %d: %s", syntax.position,
				   syntax.text);
	return read_envelope(request, failure);
}

void rpc_request_deinit(struct rpc_request *request)
{
	json_decref(request->document);
}
