/*
 * profd-symbolize NAME replace|copy [DEBUG_DIRECTORY...]
 *
 * The part of `profctl symbolize` that reads ELF and may use the network. It copies the recording
 * on stdin, which messages call NAME, to stdout. A copy that is to replace it must be complete.
 */
#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/log.h"
#include "daemon/symbolize/rewriter.h"
#include "proto/recording_format.h"

#define EVENTS_PER_FRAME 65536 /* damage to a recording costs the rest of one frame */
#define EVENTS_PER_PROGRESS 64

struct job {
	const char *name;
	bool replaces;
	struct progress_bar progress;
	struct builds builds;
	bool ended;
	bool is_too_large;
};

DEFINE_GUARD(struct profd_recording *, profd_recording_close)

static int copy_events(struct job *job, struct profd_recording *recording)
{
	AUTO(recording_writer_destroy_guard) struct recording_writer *writer = NULL;
	AUTO(rewriter_destroy_guard) struct rewriter *rewriter = NULL;
	const struct profd_event *event;
	struct stat input = { 0 };
	int result = recording_writer_create(STDOUT_FILENO, &writer)
			     ?: rewriter_create(&job->builds, writer, &rewriter);

	fstat(STDIN_FILENO, &input);
	for (size_t count = 1; !result; count++) {
		result = profd_recording_next(recording, &event);
		job->is_too_large = result == -EFBIG;
		if (result <= 0)
			break;
		job->ended |= event->type == PROFD_EVENT_END;
		result = rewriter_put(rewriter, event);
		if (!result && count % EVENTS_PER_FRAME == 0)
			result = recording_writer_flush(writer);
		if (job->progress.enabled && count % EVENTS_PER_PROGRESS == 1)
			progress_bar_show(&job->progress, "naming", basename(job->name),
					  (uint64_t)lseek(STDIN_FILENO, 0, SEEK_CUR),
					  (uint64_t)input.st_size);
	}
	if (result == -EBADMSG && !job->replaces)
		log_message("%s is damaged; only what precedes the damage is read", job->name);
	if (result == -EBADMSG)
		result = 0;
	return result ?: rewriter_finish(rewriter) ?: recording_writer_flush(writer);
}

static int run(struct job *job)
{
	AUTO(profd_recording_close_guard) struct profd_recording *recording = NULL;
	int error = profd_recording_open(STDIN_FILENO, &recording) ?: copy_events(job, recording);

	progress_bar_clear(&job->progress);
	if (error == -EMEDIUMTYPE) {
		log_message("%s is not a profd recording; make one with 'profctl attach -o FILE'",
			    job->name);
		return error;
	}
	if (job->is_too_large) {
		log_message("%s " RECORDING_TOO_LARGE, job->name);
		return error;
	}
	if (error)
		return log_errno(error, "cannot symbolize %s", job->name);
	if (!job->ended && job->replaces) {
		log_message(
			"%s is cut short, damaged or still being written, so it was left alone; "
			"write its intact part to another file with -o",
			job->name);
		return -EBADMSG;
	}
	builds_report(&job->builds);
	return 0;
}

/* Each binary of the recording stays open. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

int main(int argc, char **argv)
{
	if (argc < 3) {
		log_message("this program is run by 'profctl symbolize'");
		return 2;
	}

	AUTO(build_id_finder_deinit) struct build_id_finder by_id;
	struct job job = { .name = argv[1],
			   .replaces = strcmp(argv[2], "replace") == 0,
			   .builds = { .by_id = &by_id } };

	raise_descriptor_limit();
	progress_bar_init(&job.progress);
	build_id_finder_init(&by_id, (const char *const *)argv + 3, &job.progress);

	int error = run(&job);

	builds_deinit(&job.builds);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
