/* Prints the function that each sample of a process lands in, for one second: hot SOCKET PID */
#include <errno.h>
#include <poll.h>
#include <profd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A real client grows its tables; ids count from 1, so arrays are all that it needs. */
#define MAX_IDS (1 << 20)

struct tables {
	char *strings[MAX_IDS];
	uint32_t symbol_names[MAX_IDS];
	uint32_t location_symbols[MAX_IDS];
	uint32_t stack_leaves[MAX_IDS];
};

static void handle(struct tables *tables, const struct profd_event *event)
{
	if (event->type == PROFD_EVENT_STRING && event->string.id < MAX_IDS) {
		free(tables->strings[event->string.id]); /* ids start again after an Epoch */
		tables->strings[event->string.id] = strdup(event->string.text);
	} else if (event->type == PROFD_EVENT_SYMBOL && event->symbol.id < MAX_IDS) {
		tables->symbol_names[event->symbol.id] = event->symbol.name;
	} else if (event->type == PROFD_EVENT_LOCATION && event->location.id < MAX_IDS) {
		tables->location_symbols[event->location.id] = event->location.symbol;
	} else if (event->type == PROFD_EVENT_STACK && event->stack.id < MAX_IDS) {
		tables->stack_leaves[event->stack.id] =
			event->stack.frame_count ? PROFD_FRAME_LOCATION(event->stack.frames[0]) : 0;
	} else if (event->type == PROFD_EVENT_SAMPLE && event->sample.stack < MAX_IDS) {
		uint32_t leaf = tables->stack_leaves[event->sample.stack];
		uint32_t symbol = leaf < MAX_IDS ? tables->location_symbols[leaf] : 0;
		uint32_t name = symbol < MAX_IDS ? tables->symbol_names[symbol] : 0;

		puts(name && name < MAX_IDS ? tables->strings[name] : "[unknown]");
	} else if (event->type == PROFD_EVENT_ERROR) {
		fprintf(stderr, "%s\n", event->error.message);
	}
}

static int follow(struct profd_connection *connection)
{
	static struct tables tables;
	struct pollfd input = { .fd = profd_connection_fd(connection), .events = POLLIN };
	const struct profd_event *event;
	int result;

	while ((result = profd_next_event(connection, &event)) > 0 || result == -EAGAIN) {
		if (result > 0)
			handle(&tables, event);
		else
			poll(&input, 1, -1);
	}
	return result;
}

int main(int argc, char **argv)
{
	struct profd_connection *connection = NULL;
	char params[64];

	if (argc != 3)
		return 2;
	snprintf(params, sizeof(params), "{\"pids\": [%.10s], \"duration_ms\": 1000}", argv[2]);

	int result = profd_connect(argv[1], &connection);

	if (!result)
		result = profd_call(connection, "start", params, NULL);
	if (!result)
		result = follow(connection);
	if (result)
		fprintf(stderr, "%s\n",
			result == -EREMOTE ? profd_refusal(connection)->message
					   : strerror(-result));
	profd_disconnect(connection);
	return result != 0;
}
