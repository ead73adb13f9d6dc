/* profctl dump: every thread's stack, from a session that ends as soon as each has shown one. */
#include <inttypes.h>

#include "client/commands/capturing/follower.h"
#include "client/commands/capturing/request_options.h"
#include "client/commands/commands.h"
#include "client/views/json_report.h"
#include "client/views/print.h"
#include "common/clock.h"
#include "common/log.h"

#define DEFAULT_PATIENCE_MS 500
/* The session ends by itself this long after that, however slowly the stacks come. */
#define OVERTIME_MS 10000
#define LATENCY_MS 5
/* One drain can bring several Progress events, and a drain for each would multiply. */
#define DRAIN_EVERY_NS (5 * NS_PER_MS)

/* clang-format off */
static const struct syntax syntax = {
	.command = FOR_DUMP,
	.introduction =
	"Usage: profctl dump [OPTION...] PID[,PID...]|NAME\n"
	"\n"
	"Prints the stack of every thread, running or blocked, of those processes and their\n"
	"descendants. Threads with the same stack are listed together. The target is neither\n"
	"stopped nor signalled.\n",
	.examples =
	"  profctl dump 1234\n"
	"  profctl dump gunicorn --json --host admin@web1\n",
};
/* clang-format on */

struct dumper {
	struct follower follower;
	struct thread_dump dump;
	uint64_t patience_ns;
	uint64_t next_drain_ns; /* in the stream's time */
};

static void dumper_deinit(struct dumper *dumper)
{
	profile_destroy(dumper->follower.profile);
	follower_deinit(&dumper->follower);
	thread_dump_deinit(&dumper->dump);
}

/* A wait that goes on is sent when the session is drained, and a Progress ends each drain. */
static int take_event(void *context, const struct profd_event *event)
{
	struct dumper *dumper = context;
	struct follower *follower = &dumper->follower;
	int error = thread_dump_add(&dumper->dump, follower->profile, event);

	if (error)
		return log_errno(error, "cannot keep the stacks");
	if (event->type == PROFD_EVENT_FEATURES)
		follower_drain(follower);
	if (event->type != PROFD_EVENT_PROGRESS)
		return 0;
	if (!dumper->dump.awaited ||
	    event->progress.time_ns >= dumper->dump.last_stack_ns + dumper->patience_ns) {
		follower_stop(follower);
	} else if (event->progress.time_ns >= dumper->next_drain_ns) {
		dumper->next_drain_ns = event->progress.time_ns + DRAIN_EVERY_NS;
		follower_drain(follower);
	}
	return 0;
}

static void log_notices(const struct summary *summary)
{
	uint64_t left_out = notices_left_out(&summary->notices);

	if (!strcmp(summary->features.capture ?: "", "perf"))
		log_message("without BPF, stacks lack the frames of Python, Ruby and PHP, and a "
			    "thread that was already "
			    "blocked lacks the kernel's and may lack its outer ones; root or the "
			    "service gets them ('profctl doctor' says more)");
	vector_for_each(notice, &summary->notices.kept)
		log_message("%s", notice->message);
	if (left_out)
		log_message("%" PRIu64 " more notices are left out", left_out);
}

static int print_dump(const struct request *request, struct dumper *dumper)
{
	const struct profile *profile = dumper->follower.profile;
	AUTO_BUFFER struct buffer text = { 0 };
	struct display display = display_of(stdout);

	thread_dump_finish(&dumper->dump, profile);
	if (request->json)
		json_dump_put(&text, profile, &dumper->dump);
	else
		thread_dump_put(&text, &display, profile, &dumper->dump);
	return request_print(&text);
}

/* An older daemon records no wakers, and would refuse the parameter. */
static bool records_wakers(struct daemon *daemon)
{
	json_auto_t *params = json_pack("{s:i}", "protocol", PROFD_PROTOCOL_VERSION);
	json_auto_t *greeting = NULL;
	json_t *capability;
	size_t index;

	if (daemon_call(daemon, "hello", params, &greeting))
		return false;
	json_array_foreach(json_object_get(greeting, "capabilities"), index, capability)
		if (!strcmp(json_string_value(capability) ?: "", "start.wakers"))
			return true;
	return false;
}

static int ask_for_waits(struct request *request, struct daemon *daemon, uint64_t duration_ms)
{
	int status = request_set(request, "duration_ms", json_integer((json_int_t)duration_ms));

	if (!status)
		status = request_set(request, "latency_ms", json_integer(LATENCY_MS));
	if (!status && records_wakers(daemon))
		status = request_set(request, "wakers", json_false());
	return status ?: request_set(request, "off_cpu", json_true());
}

static int take_dump(struct request *request, struct daemon *daemon)
{
	uint64_t patience_ms = member_number(request->params, "duration_ms") ?: DEFAULT_PATIENCE_MS;
	AUTO(dumper_deinit)
	struct dumper dumper = {
		.follower = { .daemon = daemon, .take = take_event, .context = &dumper },
		.patience_ns = patience_ms * NS_PER_MS,
	};

	if (ask_for_waits(request, daemon, patience_ms + OVERTIME_MS))
		return EXIT_FAILURE;

	int error = profile_create(NULL, &dumper.follower.profile);

	if (error) {
		log_errno(error, "cannot keep the stacks");
		return EXIT_FAILURE;
	}
	error = follower_start(&dumper.follower, "start", request->params);
	if (error)
		return error == -EREMOTE ? request_failed(daemon) : EXIT_FAILURE;
	error = follower_run(&dumper.follower);

	int status = error ? EXIT_FAILURE : print_dump(request, &dumper);

	log_notices(&dumper.follower.summary);
	return status;
}

static int parse(struct request *request, int argc, char **argv)
{
	int status = request_parse(request, &syntax, argc, argv);

	if (status)
		return status;
	if (!request->words[0] || request->words[1])
		return usage_error(argv[0], "give one name, or pids with commas between them");
	return 0;
}

int command_dump(int argc, char **argv)
{
	AUTO_REQUEST struct request request = { 0 };
	AUTO_DAEMON struct daemon daemon = { 0 };
	int status = parse(&request, argc, argv);

	if (!status)
		status = request_connect(&request, &daemon);
	if (!status)
		status =
			request_find_targets(&request, &daemon, (const char *const *)request.words);
	return status ?: take_dump(&request, &daemon);
}
