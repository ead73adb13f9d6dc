/* Any line is refused with a reason, or gives parameters for "start" that are sound. */
/* Sources: daemon/broker/requests/rpc_request.c daemon/broker/requests/parameters.c daemon/broker/requests/start_options.c proto/[ceqj]*.c; libraries: -ljansson -lzstd */
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/requests/rpc_request.h"
#include "daemon/broker/requests/start_options.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What the rest of the broker takes for granted. */
static bool is_sound(const struct start_options *start)
{
	for (size_t i = 0; i < json_array_size(start->pids); i++)
		if ((pid_t)json_integer_value(json_array_get(start->pids, i)) <= 0)
			return false;
	for (size_t i = 0; i < json_array_size(start->events); i++)
		if (!json_is_string(json_array_get(start->events, i)))
			return false;
	return json_array_size(start->pids) <= START_MAX_PIDS &&
	       json_array_size(start->events) <= START_MAX_EVENTS && start->interval_ms &&
	       start->clock == (start_options_clock_hz(start) != 0) &&
	       start->system + (start->name != NULL) + (json_array_size(start->pids) != 0) == 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct failure failure = { 0 };
	struct rpc_request request;
	struct start_options start;
	int error = rpc_request_parse(&request, (const char *)data, size, &failure);

	if (!error)
		error = parameters_read(&start_parameters, request.method, request.params, &start,
					&failure);
	if (error ? !failure.code || !*failure.message : !is_sound(&start))
		abort();
	free(json_dumps(request.id, JSON_ENCODE_ANY));
	rpc_request_deinit(&request);
	return 0;
}
