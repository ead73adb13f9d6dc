#include "client/recordings/load.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/recordings/history.h"
#include "client/recordings/store.h"
#include "client/text/progress.h"
#include "common/log.h"
#include "proto/recording_format.h"

#define PERF_DATA_MAGIC "PERFILE2"

DEFINE_GUARD(struct profd_recording *, profd_recording_close)

void recording_file_close(struct recording_file *file)
{
	history_reader_destroy(take_ptr(file->history));
	if (file->path)
		close_guard(&file->fd);
	free(take_ptr(file->path));
}

size_t recording_max_memory_of(int fd)
{
	struct stat status;

	return recording_max_memory(fstat(fd, &status) ? 0 : (uint64_t)status.st_size);
}

size_t recording_file_max_memory(const struct recording_file *file)
{
	return file->history ? recording_max_memory(history_reader_bytes(file->history))
			     : recording_max_memory_of(file->fd);
}

int recording_file_explain(const struct recording_file *file, int error)
{
	char start[sizeof(PERF_DATA_MAGIC)] = "";

	if (error == -EPROTONOSUPPORT)
		log_message("%s was made by a newer profd; upgrade profctl to read it", file->path);
	else if (error == -EFBIG)
		log_message("%s " RECORDING_TOO_LARGE, file->path);
	else if (error != -EMEDIUMTYPE)
		log_errno(error, "cannot read %s", file->path);
	else if (!pread(file->fd, start, sizeof(start) - 1, 0))
		log_message("%s is empty, not a recording; its capture never began", file->path);
	else if (!strcmp(start, PERF_DATA_MAGIC))
		log_message(
			"%s is a perf.data file, not a recording; convert it with 'profctl import'",
			file->path);
	else
		log_message(
			"%s is not a profd recording; make one with 'profctl attach -o FILE PID'",
			file->path);
	return error;
}

static int begin_reading(const struct recording_file *file, struct profd_recording **ret)
{
	return lseek(file->fd, 0, SEEK_SET) ? -errno : profd_recording_open(file->fd, ret);
}

static int check_header(const struct recording_file *file)
{
	AUTO(profd_recording_close_guard) struct profd_recording *recording = NULL;

	return begin_reading(file, &recording);
}

/* Some exports read a recording twice. Copying stops early if the pipe holds something else. */
static int copy_pipe(struct recording_file *file)
{
	AUTO_CLOSE int source = take_fd(&file->fd);
	char piece[64 * KIB];

	file->fd = memfd_create("recording", MFD_CLOEXEC);
	if (file->fd < 0)
		return -errno;
	for (size_t size = 0;;) {
		ssize_t got = TEMP_FAILURE_RETRY(read(source, piece, sizeof(piece)));

		if (got <= 0)
			return got ? -errno : 0;
		if (pwrite(file->fd, piece, (size_t)got, (off_t)size) != got)
			return -ENOMEM;
		if (size < sizeof(piece) && size + (size_t)got >= sizeof(piece) &&
		    check_header(file))
			return 0;
		size += (size_t)got;
	}
}

static int explain_unopened(const char *path, int error)
{
	bool is_of_service = !strcmp(path, HISTORY_OF_SERVICE);

	if (is_of_service && error == -ENOENT)
		log_message("the service has no history; 'sudo systemctl enable --now profd-agent' "
			    "begins one");
	else if (is_of_service && error == -EACCES)
		log_message("the history shows every user's processes; use sudo, or join the "
			    "admin_group of profd.conf");
	else
		log_errno(error, "cannot open %s", path);
	return error;
}

static int prepare(struct recording_file *file)
{
	struct stat status;

	if (!fstat(file->fd, &status) && S_ISDIR(status.st_mode))
		return history_reader_create(file->fd, file->path, &file->history);

	int r = lseek(file->fd, 0, SEEK_CUR) < 0 ? copy_pipe(file) : 0;

	r = r ?: check_header(file);
	return r ? recording_file_explain(file, r) : 0;
}

int recording_file_open(const char *path, struct recording_file *ret)
{
	AUTO_RECORDING_FILE struct recording_file file = { .fd = -1 };
	bool from_stdin = path && !strcmp(path, "-");
	int r = path ? 0 : store_newest(false, &file.path);

	if (r)
		return r;
	if (path && !(file.path = strdup(from_stdin ? "standard input" : path)))
		return log_errno(-ENOMEM, "cannot open %s", path);
	file.fd = from_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
			     : open(file.path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (file.fd < 0)
		return explain_unopened(file.path, -errno);
	r = prepare(&file);
	if (r)
		return r;
	*ret = file;
	file = (struct recording_file){ 0 };
	return 0;
}

static int replay(const struct recording_file *file, struct progress progress,
		  int (*take)(void *context, const struct profd_event *event), void *context)
{
	if (file->history)
		return history_reader_replay(file->history, &progress, take, context);

	AUTO(profd_recording_close_guard) struct profd_recording *recording = NULL;
	const struct profd_event *event;
	int stopped = 0, r = begin_reading(file, &recording);

	if (r)
		return recording_file_explain(file, r);
	while (!stopped && (r = profd_recording_next(recording, &event)) > 0) {
		r = take(context, event);
		stopped = MIN(r, 0);
		progress_step_in_file(&progress, file->fd);
	}
	progress_clear(&progress);
	if (stopped)
		return stopped;
	if (r != -EBADMSG)
		return r ? recording_file_explain(file, r) : 0;
	log_message("%s is damaged; only what precedes the damage is read", file->path);
	return 0;
}

int recording_file_replay(const struct recording_file *file,
			  int (*take)(void *context, const struct profd_event *event),
			  void *context)
{
	return replay(file, (struct progress){ 0 }, take, context);
}

struct loading {
	struct profile *profile;
	int error;
};

static int add_to_profile(void *context, const struct profd_event *event)
{
	struct loading *loading = context;

	loading->error = profile_add(loading->profile, event);
	return loading->error;
}

int recording_file_load(const struct recording_file *file, const struct profile_options *options,
			struct profile **ret)
{
	AUTO(profile_destroy_guard) struct profile *profile = NULL;
	struct profile_options limited = options ? *options : (struct profile_options){ 0 };

	limited.max_bytes = recording_file_max_memory(file);
	limited.merging.is_on &= file->history || limited.merging.suits_recordings;
	/* A recording has few threads, so it need not do without any view of them. */
	limited.merging.keeps_threads |= !file->history;

	int r = profile_create(&limited, &profile);
	struct loading loading = { profile, r };

	r = r ?: replay(file, progress_begin("Reading the recording"), add_to_profile, &loading);
	if (!r)
		loading.error = profile_check_size(profile);
	if (loading.error)
		return recording_file_explain(file, loading.error);
	if (r)
		return r;
	if (file->history)
		profile_finish_history(profile);
	*ret = take_ptr(profile);
	return 0;
}

int profile_load(const char *path, const struct profile_options *options, struct profile **ret)
{
	AUTO_RECORDING_FILE struct recording_file file = { 0 };

	return recording_file_open(path, &file) ?: recording_file_load(&file, options, ret);
}
