#include "daemon/runtimes/runtimes.h"

#include <fnmatch.h>
#include <stdio.h>

#include "daemon/target/proc_files.h"

/* Each row defines NAME_runtime. Generated code goes to the first that claims it. */
#define RUNTIMES(ROW) \
	ROW(go)       \
	ROW(php)      \
	ROW(ruby)     \
	ROW(python)   \
	ROW(hotspot)  \
	ROW(v8)       \
	ROW(perf_map) /* last, since it claims any */

#define DECLARE_RUNTIME(name) extern const struct runtime_type name##_runtime;
#define RUNTIME_ADDRESS(name) &name##_runtime,

RUNTIMES(DECLARE_RUNTIME)

static const struct runtime_type *const types[] = { RUNTIMES(RUNTIME_ADDRESS) };

#define RUNTIME_COUNT ARRAY_SIZE(types)

#define for_each_with_hook(index, hook)                        \
	for (size_t index = 0; index < RUNTIME_COUNT; index++) \
		if (types[index]->hook)

struct runtimes {
	struct runtime_host *host;
	struct binary_inspector inspector;
	struct runtime *states[RUNTIME_COUNT];
	bool walker_announced[RUNTIME_COUNT];
	bool are_in_use;
	char program[THREAD_NAME_BYTES];                /* the start of its name */
	VECTOR(struct runtime_sighting) awaiting_index; /* each holds its file */
};

/* One program may embed several runtimes. */
struct inspection {
	void *layouts[RUNTIME_COUNT];
};

DEFINE_GUARD(struct runtimes *, runtimes_destroy)

int runtimes_create(struct runtime_host *host, struct runtimes **ret)
{
	AUTO(runtimes_destroy_guard) struct runtimes *runtimes = calloc(1, sizeof(*runtimes));

	if (!runtimes)
		return -ENOMEM;
	runtimes->host = host;
	for (size_t i = 0; i < RUNTIME_COUNT; i++) {
		runtimes->states[i] = calloc(1, types[i]->size);
		if (!runtimes->states[i])
			return -ENOMEM;
		runtimes->states[i]->host = host;
	}
	*ret = take_ptr(runtimes);
	return 0;
}

void runtimes_destroy(struct runtimes *runtimes)
{
	if (!runtimes)
		return;
	for (size_t i = 0; i < RUNTIME_COUNT; i++) {
		if (runtimes->states[i] && types[i]->deinit)
			types[i]->deinit(runtimes->states[i]);
		free(runtimes->states[i]);
	}
	vector_for_each(sighting, &runtimes->awaiting_index)
		mapped_file_release(sighting->file);
	vector_deinit(&runtimes->awaiting_index);
	free(runtimes);
}

static void *inspect_binary(struct binary_inspector *inspector, struct binary *binary)
{
	struct inspection *inspection = calloc(1, sizeof(*inspection));

	if (!inspection)
		return NULL;
	for_each_with_hook(i, recognise)
		inspection->layouts[i] = types[i]->recognise(binary);
	return inspection;
}

static void release_inspection(void *result)
{
	struct inspection *inspection = result;

	for (size_t i = 0; inspection && i < RUNTIME_COUNT; i++)
		free(inspection->layouts[i]);
	free(inspection);
}

struct binary_inspector *runtimes_inspector(struct runtimes *runtimes)
{
	runtimes->inspector = (struct binary_inspector){ .inspect = inspect_binary,
							 .release = release_inspection };
	return &runtimes->inspector;
}

static bool find_bias(const struct runtime_sighting *sighting, uint64_t *ret)
{
	const struct binary *binary = mapped_file_binary(sighting->file);
	struct segment segment;

	/* A mapping starts on a page boundary, which may lie before its segment. */
	if (!binary_find_segment(binary, sighting->offset, &segment) &&
	    !binary_find_segment(binary, sighting->offset + (uint64_t)getpagesize() - 1, &segment))
		return false;
	*ret = sighting->address - (sighting->offset - segment.offset + segment.address);
	return true;
}

static void attach_recognised(struct runtimes *runtimes, const struct runtime_sighting *sighting)
{
	const struct inspection *inspection = mapped_file_inspection(sighting->file);

	for (size_t i = 0; inspection && i < RUNTIME_COUNT; i++) {
		struct runtime_image image = { .layout = inspection->layouts[i],
					       .pid = sighting->pid,
					       .mapped_bytes = sighting->mapped_bytes,
					       .found_at_attach = sighting->found_at_attach };

		if (!image.layout || !find_bias(sighting, &image.bias))
			continue;
		runtimes->are_in_use = true;
		types[i]->attach(runtimes->states[i], &image);
	}
}

static bool matches_any(const char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, name, 0))
			return true;
	return false;
}

/* The broker verifies the walker while we index the file, so that neither waits for the other. */
static void announce_walker(struct runtimes *runtimes, size_t index)
{
	struct target *target = runtimes->host->target;
	const struct walker_request request = { .assignment.walker = types[index]->walker };

	if (types[index]->walker == WALKER_NONE || runtimes->walker_announced[index])
		return;
	runtimes->walker_announced[index] = true;
	target->request_walker(target, &request);
}

/* If it is, that runtime's walker is loaded now. */
static bool is_named_like_a_runtime(struct runtimes *runtimes, const char *path)
{
	bool is_likely = false;

	for_each_with_hook(i, file_names) {
		if (matches_any(types[i]->file_names, basename(path))) {
			announce_walker(runtimes, i);
			is_likely = true;
		}
	}
	return is_likely;
}

void runtimes_expect_program(struct runtimes *runtimes, const char *label)
{
	snprintf(runtimes->program, sizeof(runtimes->program), "%.*s", (int)strcspn(label, " "),
		 label);
	is_named_like_a_runtime(runtimes, runtimes->program);
}

/* A command that has just started will be sampled anyway, and may have a runtime linked in. */
static bool is_worth_indexing(struct runtimes *runtimes, const struct runtime_sighting *sighting)
{
	const char *path = sighting->file->path;

	if (is_named_like_a_runtime(runtimes, path))
		return true;
	return !sighting->found_at_attach && runtimes->program[0] &&
	       !strncmp(basename(path), runtimes->program, sizeof(runtimes->program) - 1);
}

int runtimes_see_file(struct runtimes *runtimes, struct runtime_sighting sighting)
{
	runtimes->are_in_use |= memory_may_hold_generated_code(sighting.file, sighting.address);
	if (!sighting.file || !runtimes->host->target->request_walker)
		return 0;
	if (!is_worth_indexing(runtimes, &sighting) ||
	    mapped_file_prepare(sighting.file) != MUST_WAIT) {
		attach_recognised(runtimes, &sighting);
		return 0;
	}
	if (vector_push(&runtimes->awaiting_index, sighting))
		return -ENOMEM;
	mapped_file_hold(sighting.file);
	return 0;
}

bool runtimes_are_starting(struct runtimes *runtimes)
{
	for_each_with_hook(i, is_starting)
		if (types[i]->is_starting(runtimes->states[i]))
			return true;
	return runtimes->awaiting_index.count;
}

void runtimes_continue(struct runtimes *runtimes)
{
	size_t kept = 0;

	/* In order, since a process may have run one interpreter and then another. */
	vector_for_each(sighting, &runtimes->awaiting_index) {
		if (mapped_file_prepare(sighting->file) == MUST_WAIT) {
			runtimes->awaiting_index.items[kept++] = *sighting;
			continue;
		}
		attach_recognised(runtimes, sighting);
		mapped_file_release(sighting->file);
	}
	runtimes->awaiting_index.count = kept;
}

int runtimes_take_description(struct runtimes *runtimes, uint64_t walker, struct cursor bytes)
{
	for_each_with_hook(i, take_description)
		if (types[i]->walker == walker)
			return types[i]->take_description(runtimes->states[i], bytes);
	return 0;
}

uint32_t runtimes_locate_walked(struct runtimes *runtimes, uint64_t walker,
				const struct walk_entry *entry)
{
	for_each_with_hook(i, locate_walked)
		if (types[i]->walker == walker)
			return types[i]->locate_walked(runtimes->states[i], entry);
	return 0;
}

int runtimes_name_stack(struct runtimes *runtimes, const struct runtime_process *process,
			struct runtime_sample *sample, struct unwound_stack *stack)
{
	for_each_with_hook(i, name_stack) {
		struct runtime_sample own = *sample;

		*(types[i]->walker == sample->walker ? &sample->walk : &own.walk) =
			(struct cursor){ 0 };

		int result = types[i]->name_stack(runtimes->states[i], process, &own, stack);

		if (result)
			return result;
	}
	return 0;
}

/* The code may be that of a runtime whose file is still being indexed. */
static bool awaits_runtime(struct runtimes *runtimes, uint32_t pid)
{
	runtimes_continue(runtimes);
	vector_for_each(sighting, &runtimes->awaiting_index)
		if (sighting->pid == pid)
			return true;
	return false;
}

int runtimes_step_generated(struct runtimes *runtimes, const struct runtime_process *process,
			    struct walk *walk, struct unwound_frame *frame, int *ret_step)
{
	if (runtimes->awaiting_index.count && awaits_runtime(runtimes, process->pid))
		return MUST_WAIT;
	for_each_with_hook(i, step_generated) {
		int result = types[i]->step_generated(runtimes->states[i], process, walk, frame,
						      ret_step);

		if (result || frame->location)
			return result;
	}
	return 0;
}

int runtimes_locate_generated(struct runtimes *runtimes, const struct runtime_process *process,
			      const struct unwound_frame *frame, uint32_t *ret_location)
{
	*ret_location = 0;
	for_each_with_hook(i, locate_generated) {
		int result = types[i]->locate_generated(runtimes->states[i], process, frame,
							ret_location);

		if (result || *ret_location)
			return result;
	}
	return 0;
}

void runtimes_count_stack(struct runtimes *runtimes, const struct runtime_process *process,
			  enum profd_stack_end end)
{
	for_each_with_hook(i, count_stack)
		types[i]->count_stack(runtimes->states[i], process, end);
}

int runtimes_name_thread(struct runtimes *runtimes, const struct runtime_process *process,
			 const struct runtime_thread *thread, const char **ret_name)
{
	*ret_name = NULL;
	for_each_with_hook(i, name_thread) {
		int result = types[i]->name_thread(runtimes->states[i], process, thread, ret_name);

		if (result || *ret_name)
			return result;
	}
	return 0;
}

int runtimes_map(struct runtimes *runtimes, const struct runtime_process *process,
		 const struct region *region)
{
	int error = 0;

	for_each_with_hook(i, map)
		error = error ?: types[i]->map(runtimes->states[i], process, region);
	return error;
}

int runtimes_fork(struct runtimes *runtimes, const struct runtime_process *parent,
		  const struct runtime_process *child)
{
	int error = 0;

	for_each_with_hook(i, fork)
		error = error ?: types[i]->fork(runtimes->states[i], parent, child);
	return error;
}

int runtimes_exec(struct runtimes *runtimes, const struct runtime_process *process)
{
	int error = 0;

	for_each_with_hook(i, exec)
		error = error ?: types[i]->exec(runtimes->states[i], process);
	return error;
}

void runtimes_exit(struct runtimes *runtimes, const struct runtime_process *process)
{
	for_each_with_hook(i, exit)
		types[i]->exit(runtimes->states[i], process);
}

static bool keeps_heap(const struct own_heap *heap, const struct mapped_file *file)
{
	if (heap->is_in)
		return heap->is_in(file);
	return !fnmatch(heap->file_names, basename(file->path), FNM_EXTMATCH);
}

const char *runtimes_heap_notice(const struct mapped_file *file, bool has_probes)
{
	for_each_with_hook(i, own_heaps)
		for (const struct own_heap *heap = types[i]->own_heaps; heap->with_sampler; heap++)
			if (keeps_heap(heap, file))
				return has_probes && heap->with_probes ? heap->with_probes
								       : heap->with_sampler;
	return NULL;
}

bool runtimes_are_in_use(const struct runtimes *runtimes)
{
	return runtimes->are_in_use;
}

bool runtimes_are_in_haste(struct runtimes *runtimes)
{
	bool any = false;

	for_each_with_hook(i, is_in_haste)
		any |= types[i]->is_in_haste(runtimes->states[i]);
	return any;
}

void runtimes_maintain(struct runtimes *runtimes)
{
	for_each_with_hook(i, maintain)
		types[i]->maintain(runtimes->states[i]);
}

int runtimes_settle(struct runtimes *runtimes, bool session_ends)
{
	int result = 0;

	for_each_with_hook(i, settle)
		result = result ?: types[i]->settle(runtimes->states[i], session_ends);
	return result;
}
