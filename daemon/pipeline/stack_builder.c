#include "daemon/pipeline/stack_builder.h"

#include <fnmatch.h>

#include "daemon/code/file_locations.h"
#include "daemon/pipeline/walked_runs.h"

static struct catalog *catalog_of(const struct stack_builder *builder)
{
	return &builder->parts.publisher->catalog;
}

static void note_result(struct stack_builder *builder, int result)
{
	builder->error = builder->error ?: result;
}

static bool is_certain(const struct stack_builder *builder, const struct region *region)
{
	return builder->parts.publisher->now_ns >= region->certain_from_ns;
}

/* Gives the region what the unwinder needs, once its file is indexed. */
static void bind_region(struct stack_builder *builder, struct region *region, uint64_t address)
{
	struct mapped_file *file = region->file;
	uint64_t offset = address - region->code.start + region->offset;
	struct segment segment;

	if (!file || !is_certain(builder, region))
		return;
	note_result(builder, mapped_file_prepare(file));
	if (!mapped_file_binary(file) ||
	    !binary_find_segment(mapped_file_binary(file), offset, &segment))
		return;
	region->code.bias = address - (offset - segment.offset + segment.address);
	region->code.rules = file->code->index.rules;
	region->bound = true;
	if (builder->watcher)
		builder->watcher(builder->watcher_context, file);
	runtimes_see_file(
		builder->parts.runtimes,
		(struct runtime_sighting){ .file = file,
					   .pid = builder->memory->for_runtimes.pid,
					   .address = address,
					   .offset = offset,
					   .mapped_bytes = region->code.end - region->code.start });
}

static struct code_region *find_code(struct code_finder *finder, uint64_t address)
{
	struct stack_builder *builder = container_of(finder, struct stack_builder, finder);
	struct region *region = builder->last_region;

	if (!region || address < region->code.start || address >= region->code.end)
		region = address_space_find(&builder->memory->space, address);
	if (!region)
		return NULL;
	if (!region->bound) {
		int result = region->data.file ? region_adopt_moved_code(region, address) : 0;

		note_result(builder, result);
		/* A copy may pass for a binary, and must not be bound before its origin is read. */
		if (!result)
			bind_region(builder, region, address);
	}
	builder->last_region = region;
	return &region->code;
}

static bool is_waiting(struct code_finder *finder)
{
	const struct stack_builder *builder = container_of(finder, struct stack_builder, finder);

	return builder->error || builder->parts.files->must_wait;
}

static bool step_generated(struct code_finder *finder, struct walk *walk,
			   struct unwound_frame *frame, int *ret_step)
{
	struct stack_builder *builder = container_of(finder, struct stack_builder, finder);
	const struct region *region = container_of(frame->region, struct region, code);

	if (region->file || !is_certain(builder, region))
		return false;
	/* A stack that will be built again is not worth any more of a runtime's reads. */
	if (!builder->error)
		note_result(builder, runtimes_step_generated(builder->parts.runtimes,
							     &builder->memory->for_runtimes, walk,
							     frame, ret_step));
	if (builder->error)
		*ret_step = -EINVAL;
	return builder->error || frame->location;
}

void stack_builder_init(struct stack_builder *builder, struct stack_builder_parts parts)
{
	/* The arrays are left alone, since their pages cost nothing until they are touched. */
	memset(builder, 0, offsetof(struct stack_builder, words));
	builder->parts = parts;
	builder->finder = (struct code_finder){ .find = find_code,
						.is_waiting = is_waiting,
						.step_generated = step_generated };
}

void stack_builder_deinit(struct stack_builder *builder)
{
	epoch_map_deinit(&builder->stray_locations);
}

void stack_builder_watch_files(struct stack_builder *builder, file_watcher *watcher, void *context)
{
	builder->watcher = watcher;
	builder->watcher_context = context;
}

static uint32_t locate_stray(struct stack_builder *builder, uint64_t address)
{
	struct publisher *publisher = builder->parts.publisher;
	struct catalog *catalog = &publisher->catalog;
	uint32_t id = epoch_map_get(&builder->stray_locations, publisher, address);

	if (id)
		return id;

	const struct profd_mapping mapping = { .kind = PROFD_MAPPING_UNKNOWN,
					       .path = catalog_add_text(catalog, "[unknown]") };
	const struct profd_location location = { .mapping = catalog_add_mapping(catalog, &mapping),
						 .offset = address,
						 .final = true };

	return epoch_map_set(&builder->stray_locations, publisher, address,
			     catalog_put_location(catalog, &location));
}

/* Some runtimes keep their generated code in a memfd. */
static bool is_generated(const struct mapped_file *file)
{
	return !file || (mapped_file_is_not_elf(file) && !fnmatch(MEMFD_PATTERN, file->path, 0));
}

static uint32_t locate(struct stack_builder *builder, const struct unwound_frame *frame)
{
	if (frame->location)
		return frame->location;
	if (!frame->region)
		return locate_stray(builder, frame->address);

	const struct region *region = container_of(frame->region, struct region, code);

	if (!region->bound && !is_certain(builder, region))
		return locate_stray(builder, frame->address);
	if (region->bound || !is_generated(region->file))
		return file_locations_find(builder->parts.lines, region->file->code,
					   frame->address - region->code.start + region->offset);

	uint32_t location = 0;
	int result = runtimes_locate_generated(builder->parts.runtimes,
					       &builder->memory->for_runtimes, frame, &location);

	builder->saw_generated_code = true;
	note_result(builder, result);
	return location || result ? location : locate_stray(builder, frame->address);
}

static void push_frame(struct stack_builder *builder, uint32_t frame)
{
	if (builder->frame_count < PROFD_MAX_FRAMES)
		builder->words[++builder->frame_count] = frame;
	else
		builder->too_deep = true;
}

static void push_walked_run(struct stack_builder *builder, uint64_t walker, struct cursor run)
{
	for (struct walk_entry entry; cursor_left(&run) >= sizeof(entry);) {
		cursor_read(&run, &entry, sizeof(entry));

		uint32_t location =
			entry.kind == WALK_FRAME
				? runtimes_locate_walked(builder->parts.runtimes, walker, &entry)
				: 0;

		if (location)
			push_frame(builder, location);
		builder->too_deep |= entry.kind == WALK_TOO_DEEP;
	}
}

/* Most frames lie in the same file as the one before, at an offset that has been seen already. */
static void push_native_frames(struct stack_builder *builder, const struct unwound_frame *frame,
			       const struct unwound_frame *end)
{
	static const struct map nothing;
	const struct code_region *code = NULL;
	const struct map *known = &nothing;
	uint64_t to_offset = 0;

	for (; frame < end; frame++) {
		if (frame->region != code) {
			code = frame->region;
			known = &nothing;

			const struct region *region =
				code ? container_of(code, struct region, code) : NULL;

			if (region && region->bound) {
				known = file_locations_known(builder->parts.lines,
							     region->file->code);
				to_offset = region->offset - code->start;
			}
		}

		uint32_t location = (uint32_t)map_get(known, frame->address + to_offset)
					    ?: locate(builder, frame);

		push_frame(builder, location | (frame->guessed ? PROFD_FRAME_GUESSED : 0));
	}
}

static const struct code_file *file_of(const struct unwound_frame *frame)
{
	const struct region *region =
		frame->region ? container_of(frame->region, struct region, code) : NULL;

	return region && region->file ? region->file->code : NULL;
}

/* They are not only the innermost: its operator new calls the C++ library's, which calls malloc. */
static void drop_sampler_frames(struct unwound_stack *stack)
{
	const struct code_file *sampler = stack->count ? file_of(&stack->frames[0]) : NULL;
	size_t kept = 0;

	if (!sampler)
		return;
	for (size_t i = 0; i < stack->count; i++)
		if (file_of(&stack->frames[i]) != sampler || (!kept && i + 1 == stack->count))
			stack->frames[kept++] = stack->frames[i];
	stack->count = kept;
}

/* Walked frames go just inside the native frame of the interpreter that runs them. */
static void push_user_frames(struct stack_builder *builder, const struct raw_sample *sample,
			     struct cursor entries, bool whole)
{
	const struct unwound_frame *end = builder->unwound.frames + builder->unwound.count;
	const struct unwound_frame *frame = builder->unwound.frames, *unpushed = frame;
	struct walked_runs runs;
	struct cursor run;

	walked_runs_init(&runs, entries, &builder->finder, &builder->unwound, whole);

	uint64_t run_at = walked_runs_take(&runs, &run);

	while (cursor_left(&run) && frame + 1 < end) {
		if (run_at < frame->stack_pointer || run_at >= frame[1].stack_pointer) {
			frame++;
			continue;
		}
		push_native_frames(builder, unpushed, frame);
		unpushed = frame;
		push_walked_run(builder, sample->walker, run);
		run_at = walked_runs_take(&runs, &run);
	}
	push_native_frames(builder, unpushed, end);
	/* A walk that ended early has not reached the rest. */
	for (; !runs.is_complete && cursor_left(&run); walked_runs_take(&runs, &run))
		push_walked_run(builder, sample->walker, run);
}

static void push_kernel_frames(struct stack_builder *builder, const struct raw_sample *sample,
			       bool traced)
{
	struct cursor addresses = sample->kernel_frames;
	uint32_t nameless = kernel_code_locate(builder->parts.kernel, 0);

	for (uint64_t address, back = 0; (address = cursor_u64(&addresses)); back = 1) {
		uint32_t location = kernel_code_locate(builder->parts.kernel, address - back);
		size_t count = builder->frame_count;
		bool unwanted = count ? location == nameless && builder->words[count] == nameless
				      : traced && kernel_code_role(builder->parts.kernel,
								   location) == KERNEL_ROLE_TRACING;

		if (!unwanted)
			push_frame(builder, location);
	}
	if (!builder->frame_count)
		push_frame(builder, nameless);
}

/* A chain that the kernel made by following frame pointers; nothing shows whether it is whole. */
static enum profd_stack_end follow_chain(struct stack_builder *builder, struct cursor addresses)
{
	struct unwound_stack *stack = &builder->unwound;

	while (cursor_left(&addresses) >= sizeof(uint64_t) && stack->count < PROFD_MAX_FRAMES) {
		bool is_caller = stack->count;
		uint64_t address = cursor_u64(&addresses) - is_caller;
		struct code_region *region = find_code(&builder->finder, address);

		if (!region && is_caller)
			return PROFD_STACK_BAD_FRAME;
		stack->frames[stack->count++] = (struct unwound_frame){ .address = address,
									.region = region,
									.guessed = is_caller };
	}
	return stack->count > 1 ? PROFD_STACK_NO_RULE : PROFD_STACK_NOT_CAPTURED;
}

/* Within execve() the old program is gone, but its registers remain until the new one starts. */
static bool is_between_programs(struct process_memory *memory, const struct raw_sample *sample)
{
	if (memory->in_exec && sample->has_snapshot &&
	    (!sample->in_kernel || (sample->snapshot.range_count &&
				    address_space_find(&memory->space, sample->snapshot.pc))))
		memory->in_exec = false;
	return memory->in_exec && sample->has_snapshot;
}

static enum profd_stack_end walk(struct stack_builder *builder, const struct raw_sample *sample)
{
	builder->unwound.count = 0;
	builder->last_region = NULL;
	if (sample->kernel_only || is_between_programs(builder->memory, sample))
		return PROFD_STACK_ROOT;
	if (!sample->has_snapshot)
		return follow_chain(builder, sample->user_frames);
	return unwind_snapshot(&sample->snapshot, &builder->finder, &builder->unwound);
}

static int walk_with_fresh_maps(struct stack_builder *builder, const struct raw_sample *sample,
				enum profd_stack_end *ret_end)
{
	const struct unwound_stack *stack = &builder->unwound;
	struct process_memory *memory = builder->memory;

	if ((memory->stale || memory->reading) && !sample->kernel_only) {
		int error = process_maps_refresh(builder->parts.maps, memory);

		if (error)
			return error;
	}
	*ret_end = walk(builder, sample);
	note_result(builder, code_files_check_reads(builder->parts.files));
	if (builder->error)
		return builder->error;
	/* mremap() moves code without a record. */
	if (stack->count && (!stack->frames[0].region || *ret_end == PROFD_STACK_BAD_FRAME))
		return process_maps_recheck(builder->parts.maps, memory);
	return 0;
}

/* How many of the kernel frames, from the innermost, are known to be the handler's own. */
static size_t count_handler_frames(struct stack_builder *builder, enum hit_context context)
{
	enum kernel_role entry =
		context == HIT_IN_SOFTIRQ ? KERNEL_ROLE_SOFTIRQ_ENTRY : KERNEL_ROLE_HARDIRQ_ENTRY;

	for (size_t count = 1; count <= builder->frame_count; count++)
		if (kernel_code_role(builder->parts.kernel, builder->words[count]) == entry)
			return count;
	return kernel_code_role(builder->parts.kernel, builder->words[1]) == KERNEL_ROLE_NONE;
}

/* The code that an interrupt landed on has no part in what its handler does. */
static int build_for_interrupt(struct stack_builder *builder, const struct raw_sample *sample,
			       uint32_t *ret_stack)
{
	if (cursor_left(&sample->kernel_frames)) {
		if (kernel_code_prepare(builder->parts.kernel))
			return MUST_WAIT;
		push_kernel_frames(builder, sample, true);
		builder->frame_count = count_handler_frames(builder, sample->context);
	}
	push_frame(builder, kernel_code_locate_interrupt(builder->parts.kernel, sample->context));
	*ret_stack = stack_builder_end_with(builder, PROFD_STACK_ROOT);
	return catalog_of(builder)->error;
}

int stack_builder_build(struct stack_builder *builder, struct process_memory *memory, uint32_t tid,
			const struct raw_sample *sample, bool traced, uint32_t *ret_stack)
{
	bool has_kernel_frames = cursor_left(&sample->kernel_frames);
	struct runtime_sample seen = { .tid = tid,
				       .snapshot = &sample->snapshot,
				       .walker = sample->walker,
				       .walk = sample->walk };
	enum profd_stack_end end;

	builder->memory = memory;
	builder->frame_count = 0;
	builder->error = 0;
	builder->saw_generated_code = builder->too_deep = false;
	if (sample->context != HIT_IN_TASK)
		return build_for_interrupt(builder, sample, ret_stack);

	int error = walk_with_fresh_maps(builder, sample, &end);

	if (!error && has_kernel_frames)
		error = kernel_code_prepare(builder->parts.kernel);
	if (!error && sample->has_snapshot)
		error = runtimes_name_stack(builder->parts.runtimes, &memory->for_runtimes, &seen,
					    &builder->unwound);
	if (error)
		return error;

	if (has_kernel_frames || sample->in_kernel)
		push_kernel_frames(builder, sample, traced);
	if (sample->leaves_call && builder->unwound.count > 1)
		memmove(builder->unwound.frames, builder->unwound.frames + 1,
			--builder->unwound.count * sizeof(*builder->unwound.frames));
	if (sample->in_sampler)
		drop_sampler_frames(&builder->unwound);
	push_user_frames(builder, sample, seen.walk, end == PROFD_STACK_ROOT);
	note_result(builder, code_files_check_reads(builder->parts.files));
	if (builder->error)
		return builder->error;
	if (builder->too_deep)
		end = PROFD_STACK_TOO_DEEP;
	if (builder->saw_generated_code)
		runtimes_count_stack(builder->parts.runtimes, &memory->for_runtimes, end);
	*ret_stack = stack_builder_end_with(builder, end);
	return catalog_of(builder)->error;
}

uint32_t stack_builder_end_with(struct stack_builder *builder, enum profd_stack_end end)
{
	builder->words[0] = end;
	return catalog_add_stack(catalog_of(builder), builder->words, builder->frame_count);
}
