/* Turns a raw sample into a stack in the catalog: unwinds it, and locates each frame. */
#pragma once

#include "daemon/code/kernel_code.h"
#include "daemon/code/source_lines.h"
#include "daemon/tasks/process_maps.h"

/* What it borrows. */
struct stack_builder_parts {
	struct publisher *publisher;
	struct process_maps *maps;
	struct code_files *files;
	struct source_lines *lines;
	struct kernel_code *kernel;
	struct runtimes *runtimes;
};

typedef void file_watcher(void *context, const struct mapped_file *file);

struct stack_builder {
	struct stack_builder_parts parts;
	struct epoch_map stray_locations; /* by address, for code in no known mapping */
	file_watcher *watcher;
	void *watcher_context;

	/* For the sample at hand. */
	struct code_finder finder;
	struct process_memory *memory;
	struct region *last_region;
	int error; /* or MUST_WAIT */
	bool saw_generated_code;
	bool too_deep;
	size_t frame_count;
	uint32_t words[1 + PROFD_MAX_FRAMES]; /* as catalog_add_stack() takes them */
	struct unwound_stack unwound;
};

void stack_builder_init(struct stack_builder *builder, struct stack_builder_parts parts);
void stack_builder_deinit(struct stack_builder *builder);

/* @watcher will hear of each binary when a stack first passes through a mapping of it. */
void stack_builder_watch_files(struct stack_builder *builder, file_watcher *watcher, void *context);

/*
 * A @traced sample was taken at a tracepoint, whose own frames are left out. Gives MUST_WAIT if a
 * job must finish first.
 */
int stack_builder_build(struct stack_builder *builder, struct process_memory *memory, uint32_t tid,
			const struct raw_sample *sample, bool traced, uint32_t *ret_stack);

/* The stack just built, with another end reason. */
uint32_t stack_builder_end_with(struct stack_builder *builder, enum profd_stack_end end);
