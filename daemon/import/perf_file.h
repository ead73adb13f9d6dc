/*
 * Reads perf.data, in its file or pipe form, as a run of the kernel's records in the order stored.
 * It inflates compressed records, and gathers perf's own into a description.
 */
#pragma once

#include <zstd.h>

#include "common/buffer.h"
#include "daemon/import/description.h"

/* perf has emptied each of its rings once more. */
#define RECORD_TYPE_FINISHED_ROUND 68

/* Bytes that have been fetched, of which the first @used are done with. */
struct window {
	struct buffer bytes;
	size_t used;
};

struct perf_file {
	/* In the pipe form, this is complete only once a record has been read. */
	struct description description;
	/* Once the records have ended: why there should have been more; or NULL. */
	const char *early_end;

	int fd;
	FILE *spool;
	bool has_length;
	uint64_t unread_bytes;
	struct window stored;
	struct window inflated;
	ZSTD_DStream *inflater;
	ZSTD_inBuffer packed; /* in @stored */
	bool inflating;
};

/* Borrows @fd. Call perf_file_close() even if it fails. */
int perf_file_open(struct perf_file *file, int fd, struct failure *failure);
void perf_file_close(struct perf_file *file);

/* Returns 1 and a record with its header, which lasts until the next call; or 0 at the end. */
int perf_file_next(struct perf_file *file, struct cursor *ret);
