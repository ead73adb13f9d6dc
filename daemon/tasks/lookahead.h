/*
 * Changes to address spaces that have happened, but whose turn in time order has not yet come.
 *
 * A file must be opened as soon as its mapping is seen, while the process still lives. And /proc
 * shows the present, so it says nothing of the past where such a change is pending.
 */
#pragma once

#include "daemon/code/mapped_files.h"

/* Zero-initialise it. */
struct lookahead {
	struct map by_pid;
};

void lookahead_deinit(struct lookahead *lookahead);

/* An exec or a fork changes every address. */
struct pending_change {
	uint64_t time_ns;
	uint64_t start;
	uint64_t end;
	uint64_t offset;
	struct mapped_file *file; /* or NULL */
};

/* Takes over the reference to the file. */
int lookahead_add(struct lookahead *lookahead, uint32_t pid, struct pending_change change);

/* A guess at the last change to @address by @time_ns: it looks at only the first few. */
const struct pending_change *lookahead_find(const struct lookahead *lookahead, uint32_t pid,
					    uint64_t time_ns, uint64_t address);

/* Removes a change whose turn has come, and returns its reference to a file, if any. */
struct mapped_file *lookahead_take(struct lookahead *lookahead, uint32_t pid, uint64_t time_ns,
				   uint64_t start);

/* When the next exec or fork replaces all of the memory of @pid; UINT64_MAX if none is pending. */
uint64_t lookahead_next_replacement_ns(const struct lookahead *lookahead, uint32_t pid);

bool lookahead_overlaps(const struct lookahead *lookahead, uint32_t pid, uint64_t start,
			uint64_t end);
