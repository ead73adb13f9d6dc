/*
 * Adds lines and inlined functions to locations, later. They are gathered into a batch for each
 * file and looked up in a job, so that cold DWARF never delays a sample.
 */
#pragma once

#include "daemon/code/code_file.h"

struct source_lines {
	struct jobs *jobs;
	struct publisher *publisher;
	LIST_HEAD(, line_batch) unsent;
	struct map unsent_by_file;
	LIST_HEAD(, line_batch) running;
	uint64_t batches_made;
	uint64_t deadline_ns; /* while batches are awaited */
};

void source_lines_init(struct source_lines *lines, struct jobs *jobs, struct publisher *publisher);

/* Only when no batch is running. */
void source_lines_deinit(struct source_lines *lines);

int source_lines_request(struct source_lines *lines, struct code_file *file, uint32_t location,
			 uint64_t address);

/* Sends the batches that have waited for up to @patience_ns. */
void source_lines_submit(struct source_lines *lines, uint64_t patience_ns);

/*
 * MUST_WAIT while any of the first @batch_count batches is unfinished. It gives up on a file that
 * hangs, and on all when no batch has finished for a minute.
 */
int source_lines_await(struct source_lines *lines, uint64_t batch_count);

/* Gives up on all that is pending: those locations become final as they stand. */
void source_lines_abandon(struct source_lines *lines);
