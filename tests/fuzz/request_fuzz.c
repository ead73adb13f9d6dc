/* Any line is refused with a reason, or gives a request that is sound. */
/* Sources: daemon/broker/request.c proto/[ceqj]*.c; libraries: -ljansson -lzstd */
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What the rest of the broker takes for granted. */
static bool is_sound(const struct request *request)
{
	for (size_t i = 0; i < json_array_size(request->pids); i++)
		if ((pid_t)json_integer_value(json_array_get(request->pids, i)) <= 0)
			return false;
	for (size_t i = 0; i < json_array_size(request->events); i++)
		if (!json_is_string(json_array_get(request->events, i)))
			return false;
	return json_array_size(request->pids) <= REQUEST_MAX_PIDS &&
	       json_array_size(request->events) <= REQUEST_MAX_EVENTS && request->interval_ms &&
	       (uint32_t)request->frequency &&
	       (request->method != METHOD_START ||
		request->system == !json_array_size(request->pids));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct failure failure = { 0 };
	struct request request;
	int error = request_parse(&request, (const char *)data, size, &failure);

	if (error ? !failure.code || !*failure.message : !is_sound(&request))
		abort();
	free(json_dumps(request.id, JSON_ENCODE_ANY));
	request_deinit(&request);
	return 0;
}
