/* Finds the binaries, debug files and kernel symbols that a perf.data file refers to. */
#pragma once

#include <stdatomic.h>

#include "daemon/import/file_origin.h"
#include "daemon/import/recorded_kernel.h"
#include "daemon/target/target.h"

struct recorded_files {
	struct target target;
	const struct search_places *places;
	const struct file_origin *origin;
	const struct recorded_kernel *kernel;
	/* What to tell the user. Several jobs may search at once. */
	atomic_bool took_on_trust; /* a binary, with nothing to show that it is the one that ran */
	atomic_uint pid_of_foreign_map;
};

/* Borrows its arguments. */
void recorded_files_init(struct recorded_files *search, const struct search_places *places,
			 const struct file_origin *origin, const struct recorded_kernel *kernel);
