#include "client/commands/capturing/follow.h"

#include <fnmatch.h>
#include <libgen.h>
#include <sys/wait.h>

#include "client/commands/capturing/follower.h"
#include "client/commands/capturing/survivors.h"
#include "client/commands/commands.h"
#include "client/commands/reading/export.h"
#include "client/exports/exports.h"
#include "client/profile/summary_text.h"
#include "client/text/quantity.h"
#include "client/views/live.h"
#include "client/views/print.h"
#include "common/log.h"

#define TOP_ROWS 20
#define STREAM_LATENCY_MS 25
#define LIVE_LATENCY_MS 250
#define BATCH_LATENCY_MS 500

/* Only a recording that was kept in a file can be given names later. */
static void print_missing_names(const struct follower *follower)
{
	const struct sink *sink = follower->sink;
	uint64_t lacking = follower->missing_names.samples, all = follower->summary.seen.samples;
	AUTO_BUFFER struct buffer text = { 0 };

	if (lacking <= all / WORTH_EXPLAINING || !sink->writer || sink->file.is_stdout ||
	    !sink->file.is_regular)
		return;
	buffer_printf(&text, "%s of stacks pass through binaries that lack symbols.\n",
		      format_share(lacking, all).text);
	missing_names_put_command(&text, sink->file.path);
	fputs(buffer_string(&text), stderr);
}

static int print_ending(const struct follower *follower)
{
	/* A command's stdout may be a file or a pipe that our table would spoil. */
	FILE *out = follower->command ? stderr : stdout;

	if (follower->reader_left)
		return 0;
	/* A session that failed before its first event has only the cause to show. */
	if (!follower->summary.features.version) {
		vector_for_each(notice, &follower->summary.notices.kept)
			log_message("%s", notice->message);
		return 0;
	}
	if (!follower->profile) {
		summary_print(stderr, &follower->summary);
		print_missing_names(follower);
		return 0;
	}

	int error = profile_print_top(out, follower->profile, TOP_ROWS);

	if (!error && fflush(out))
		error = -errno;
	if (!error || error == -EPIPE)
		error = profile_print_summary(stderr, follower->profile, follower->sink->file.path);
	if (error)
		log_errno(error, "cannot print the top functions");
	log_message("kept as %s; 'profctl report' shows more", follower->sink->file.path);
	return error;
}

static int open_profile(struct profile **ret)
{
	int error = profile_create(&(struct profile_options){ .memory_limit = PROFILE_LIVE_BYTES },
				   ret);

	return error ? log_errno(error, "cannot keep a profile") : 0;
}

/* The export that the name of the output asks for, or NULL. */
static const char *export_path(const struct request *request)
{
	if (!request->output || request->has_format || !export_format_of_path(request->output))
		return NULL;
	return request->output;
}

/* An export is written last, so its place is checked before the moment to profile has passed. */
static int check_export_path(const char *path)
{
	AUTO_FREE char *copy = strdup(path);

	if (!access(path, W_OK) || (errno == ENOENT && copy && !access(dirname(copy), W_OK)))
		return 0;
	log_errno(-errno, "cannot write %s", path);
	return EXIT_FAILURE;
}

static int check_output_name(const struct request *request)
{
	if (export_path(request))
		return check_export_path(request->output);
	if (!request->output || request->has_format || fnmatch("*.json", request->output, 0))
		return 0;
	return usage_error(request->command,
			   "%s would hold a recording, despite its name: add --format json, or use "
			   "-o FILE.profd and then 'profctl export'",
			   request->output);
}

/* NULL stands for a new file in the store, where the recording behind an export is kept too. */
static const char *sink_path(const struct request *request)
{
	if (request_takes_stdout(request))
		return "-";
	return export_path(request) ? NULL : request->output;
}

static int write_export(const struct follower *follower, const char *path)
{
	if (!path || !follower->summary.features.version)
		return 0;
	log_message("the recording is kept as %s", follower->sink->file.path);
	return export_recording(follower->sink->file.path, path);
}

static int note_survivors(void *survivors, const struct profd_event *event)
{
	int error = survivors_add(survivors, event);

	return error ? log_errno(error, "cannot follow the command's descendants") : 0;
}

/* A capture that ended before its command does not know what the command left. */
static bool outlasted_command(const struct follower *follower)
{
	return follower->command && follower->command->exit_ns && follower->summary.ended &&
	       follower->summary.totals.reason != PROFD_END_FAILED;
}

int follow_request(struct request *request, const char *method, struct daemon *daemon,
		   struct held_command *command)
{
	bool for_people = !request->output && !request->has_format;
	bool live =
		for_people && !command && !request_has(request, "last_ms") && live_view_available();
	int latency_ms = request->has_format ? STREAM_LATENCY_MS
			 : live              ? LIVE_LATENCY_MS
					     : BATCH_LATENCY_MS;
	AUTO(profile_destroy_guard) struct profile *profile = NULL;
	AUTO_SINK struct sink sink = { 0 };
	AUTO(survivors_deinit) struct survivors survivors;

	survivors_init(&survivors);

	int status = check_output_name(request);

	if (status)
		return status;
	if (request_set(request, "latency_ms", json_integer(latency_ms)) ||
	    sink_init(&sink, sink_path(request), request->has_format ? &request->format : NULL) ||
	    (for_people && open_profile(&profile)))
		return EXIT_FAILURE;

	AUTO_FOLLOWER struct follower follower = {
		.daemon = daemon,
		.command = command,
		.sink = &sink,
		.profile = profile,
		.live = live,
		.announce = !live && !command && !request_has(request, "last_ms"),
		.take = command ? note_survivors : NULL,
		.context = &survivors,
	};
	int error = follower_start(&follower, method, request->params);

	if (error)
		return error == -EREMOTE ? request_failed(daemon) : EXIT_FAILURE;
	error = follower_run(&follower);

	bool knows_survivors = outlasted_command(&follower);

	status = follower_finish(&follower, error);
	if (print_ending(&follower) && !status)
		return EXIT_FAILURE;
	if (command && knows_survivors)
		survivors_report(&survivors, command->name);
	if (write_export(&follower, export_path(request)) && !status)
		return EXIT_FAILURE;
	sink_deinit(&sink);
	return held_command_pass_on(status);
}
