/*
 * Reads recordings for commands. These functions log their own failures, with cause and remedy,
 * and loading shows progress if stderr is a terminal and the work is long.
 */
#pragma once

#include "client/profile/profile.h"
#include "client/recordings/history_reader.h"

struct recording_file {
	int fd; /* seekable */
	char *path;
	struct history_reader *history; /* if @fd is a directory */
};

#define AUTO_RECORDING_FILE AUTO(recording_file_close)

/*
 * @path NULL is the newest recording in the store, "-" is stdin, and a directory is a history.
 * Zero-initialise @ret.
 */
int recording_file_open(const char *path, struct recording_file *ret);
void recording_file_close(struct recording_file *file);

/* The memory that a reader may give to the recording in @fd. Past that, it fails with -EFBIG. */
size_t recording_max_memory_of(int fd);
size_t recording_file_max_memory(const struct recording_file *file);

/* Logs why @file cannot be read, and returns @error. */
int recording_file_explain(const struct recording_file *file, int error);

/* Gives every event to @take, from the start. A negative result stops that, and is not logged. */
int recording_file_replay(const struct recording_file *file,
			  int (*take)(void *context, const struct profd_event *event),
			  void *context);

/* @options may be NULL. A recording that was cut short loads, and its summary says so. */
int recording_file_load(const struct recording_file *file, const struct profile_options *options,
			struct profile **ret);

/* Opens, loads and closes. */
int profile_load(const char *path, const struct profile_options *options, struct profile **ret);
