/* The executable memory of one process. Zero-initialise it. */
#pragma once

#include "daemon/code/mapped_files.h"
#include "daemon/unwind/unwind.h"

#define REGION_IN_DOUBT UINT64_MAX

/*
 * A program may copy its code to huge pages or a memfd, at the same addresses. Its data is then
 * still mapped from its file, a little further on, and tells what the code is.
 */
struct following_data {
	struct mapped_file *file; /* a reference, or NULL */
	uint64_t address;
	uint64_t offset;
};

struct region {
	struct code_region code; /* its bias and rules are set once it is @bound */
	uint64_t offset;
	struct mapped_file *file; /* a reference; NULL for anonymous memory */
	/* Records were lost, and before this time of the session other code may have lain here. */
	uint64_t certain_from_ns;
	struct following_data data; /* until it has shown this memory to hold its file's code */
	bool replaced_file;         /* so /proc must show whether such data follows */
	bool bound;
	bool is_shared; /* anonymous memory that forks have in common */
	bool reused;    /* another file lay here before */
	bool unmapped;  /* since missing from /proc; kept for samples that are still on their way */
};

struct address_space {
	VECTOR(struct region) regions; /* sorted, without overlaps */
};

void address_space_deinit(struct address_space *space);

/* @to must be empty. */
int address_space_copy(struct address_space *to, const struct address_space *from);

/* Replaces whatever it overlaps, since the kernel reports no unmapping. Borrows @file. */
int address_space_map(struct address_space *space, uint64_t start, uint64_t end, uint64_t offset,
		      struct mapped_file *file);

struct region *address_space_find(const struct address_space *space, uint64_t address);

/* For executable memory at @start, which maps @file or, without one, is anonymous. */
bool memory_may_hold_generated_code(const struct mapped_file *file, uint64_t start);

/* Makes the file of @region's data its own, if that file has code at @address. May give MUST_WAIT.
 */
int region_adopt_moved_code(struct region *region, uint64_t address);

/* Drops the regions that are marked unmapped, and marks the rest; mapping one clears its mark. */
void address_space_age(struct address_space *space);

/* Makes every region uncertain from now on. */
void address_space_doubt(struct address_space *space);
