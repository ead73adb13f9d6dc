/*
 * The contents of the files that the targets have mapped as code. Each is held open, known by its
 * descriptor's identity, and indexed once a sample lands in it, however many processes use it.
 * The pipeline's thread makes all calls, unless one says otherwise.
 */
#pragma once

#include <sys/stat.h>

#include "daemon/code/block_cache.h"
#include "daemon/code/debug_finder.h"
#include "daemon/code/line_reader.h"
#include "daemon/records/record.h"
#include "daemon/unwind/rules.h"
#include "proto/publish/epoch_map.h"

#define MEMFD_PATTERN "/memfd:*"

/* Looks at each binary as it is indexed. Both functions are called in jobs, several at once. */
struct binary_inspector {
	void *(*inspect)(struct binary_inspector *inspector, struct binary *binary);
	void (*release)(void *inspection);
};

enum code_file_state {
	CODE_FILE_OPEN,
	CODE_FILE_INDEXING,
	CODE_FILE_READY,
	CODE_FILE_UNREADABLE,
	CODE_FILE_NOT_ELF,
};

/* What opening a file gave. */
struct opened_file {
	int fd; /* or a negative errno */
	struct stat identity;
	struct archive_member member;
	bool has_status_in_memory; /* so fstat() on it never waits */
};

/* The index job makes this, and nothing else may look at it until the file is ready. */
struct file_index {
	char *image; /* a copy of the file for the job to take over, or NULL */
	struct binary *binary;
	struct unwind_rules *rules;
	void *inspection;
	void (*release_inspection)(void *inspection); /* the file may outlive the inspector */
	int error;
};

struct code_file {
	/* These never change, so jobs may read them. */
	struct code_files *files;
	char *path;
	char recorded_build_id[RAW_BUILD_ID_TEXT_BYTES]; /* lets "symbolize" name a missing file */
	struct opened_file opened;

	enum code_file_state state;
	char *copy;            /* of its bytes, until the index takes it over; or NULL */
	uint64_t copied_ns;    /* when that was made */
	bool is_copied;        /* its index reads that copy, which no write can change */
	bool explained;        /* the user has been told why it has no names */
	bool has_changed;      /* since it was opened, so a new mapping must open it again */
	uint64_t unchanged_ns; /* the latest time at which it is known not to have changed */
	uint64_t checked_ns;   /* when the latest check of that began */
	size_t references;
	uint64_t idle_since; /* a count of releases, to find the longest unused */
	struct job job;      /* indexes it, and in the end destroys it */

	struct file_index index;
	struct debug_finder debug_finder;
	struct block_cache blocks;
	struct block_listener block_listener;
	bool lacked_blocks; /* a sample has gone on without a block that it needed */
	struct line_reader lines;
	uint64_t first_batch_ns;    /* when its lines were first wanted, or 0 */
	bool had_slow_batch;        /* the last one */
	struct epoch_map locations; /* by file offset */
	struct epoch_map symbols;   /* by a function's address */
	struct epoch_map mappings;  /* by a segment's offset */
};

struct code_files {
	struct target *target;
	struct jobs *jobs;
	struct publisher *publisher;
	struct binary_inspector *inspector; /* or NULL */
	VECTOR(struct code_file *) all;
	struct map by_identity;
	size_t copied_bytes; /* of the copies that no index has taken over */
	uint64_t releases;
	uint64_t indexed; /* how many files have been, so far */
	bool must_wait;   /* see code_files_check_reads() */
};

void code_files_init(struct code_files *files, struct target *target, struct jobs *jobs,
		     struct publisher *publisher, struct binary_inspector *inspector);

/* Only when no job is running. */
void code_files_deinit(struct code_files *files);

/*
 * A reference to the file that was @opened for @mapping, whose descriptor it takes over. One that
 * could not be opened still has locations. NULL only without memory.
 */
struct code_file *code_files_add(struct code_files *files, const struct raw_mapping *mapping,
				 const struct opened_file *opened, uint32_t root);

/* Closes unused files, oldest first, until they hold at most @budget_bytes. */
void code_files_trim(struct code_files *files, size_t budget_bytes);

/*
 * MUST_WAIT if, since the last call, a lookup in some file lacked bytes that a job is fetching.
 * What was looked up meanwhile is then void.
 */
static inline int code_files_check_reads(struct code_files *files)
{
	if (!files->must_wait)
		return 0;
	files->must_wait = false;
	return MUST_WAIT;
}

/* Both accept NULL. */
struct code_file *code_file_hold(struct code_file *file);
void code_file_release(struct code_file *file);

/* Takes over a @copy of the whole file, from which it can be indexed after it is overwritten. */
void code_file_keep_copy(struct code_file *file, char *copy);

/* Starts indexing if need be. MUST_WAIT while that is worth waiting for. */
int code_file_prepare(struct code_file *file);

/* These three ask the file system, so they are for jobs unless its status is in memory. */

/* False once the file has been written to, and so may hold other code. */
bool code_file_is_intact(const struct code_file *file);

/* Whether its index reads the file itself, and that is no longer intact. */
bool code_file_index_is_stale(const struct code_file *file);

/* False after any change, even to its name or owner. */
bool code_file_is_unchanged(const struct code_file *file);
