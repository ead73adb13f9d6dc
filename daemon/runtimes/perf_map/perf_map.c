/* Any runtime that lists its generated code in a perf map or a jitdump file. */
#include <fnmatch.h>

#include "daemon/runtimes/perf_map/jit_code.h"
#include "daemon/unwind/walk.h"

#define JITDUMP_PATTERN "*/jit-*.dump"

struct perf_map {
	struct runtime runtime;
	struct map by_pid;        /* only processes with a sign of generated code; references */
	struct jit_code_list all; /* also those that have ended, while something needs them */
};

static struct perf_map *perf_map_of(struct runtime *runtime)
{
	return container_of(runtime, struct perf_map, runtime);
}

static void deinit(struct runtime *runtime)
{
	struct perf_map *perf_map = perf_map_of(runtime);

	jit_code_destroy_all(&perf_map->all);
	map_deinit(&perf_map->by_pid);
}

static struct jit_code *find(struct runtime *runtime, const struct runtime_process *process)
{
	return map_get_pointer(&perf_map_of(runtime)->by_pid, process->pid);
}

/* NULL without memory. */
static struct jit_code *find_or_add(struct runtime *runtime, const struct runtime_process *process)
{
	struct perf_map *perf_map = perf_map_of(runtime);
	struct jit_code *jit = find(runtime, process);

	if (jit)
		return jit;
	jit = jit_code_create(runtime->host, process, &perf_map->all);
	if (jit && map_set_pointer(&perf_map->by_pid, process->pid, jit))
		jit_code_release(take_ptr(jit));
	return jit;
}

/* It takes only a root. The unwinder leaves any other frame by its frame pointer. */
static int step_generated(struct runtime *runtime, const struct runtime_process *process,
			  struct walk *walk, struct unwound_frame *frame, int *ret_step)
{
	struct jit_code *jit = find_or_add(runtime, process);

	*ret_step = AT_ROOT;
	return jit ? jit_code_locate_root(jit, frame->address, &frame->location) : -ENOMEM;
}

static int locate_generated(struct runtime *runtime, const struct runtime_process *process,
			    const struct unwound_frame *frame, uint32_t *ret_location)
{
	struct jit_code *jit = find_or_add(runtime, process);

	return jit ? jit_code_locate(jit, frame->address, ret_location) : -ENOMEM;
}

static void count_stack(struct runtime *runtime, const struct runtime_process *process,
			enum profd_stack_end end)
{
	struct jit_code *jit = find(runtime, process);

	if (jit)
		jit_code_count_stack(jit, end == PROFD_STACK_ROOT);
}

static int map_region(struct runtime *runtime, const struct runtime_process *process,
		      const struct region *region)
{
	/* A runtime maps its jitdump file just so that profilers notice it. */
	if (region->file && !fnmatch(JITDUMP_PATTERN, region->file->path, 0)) {
		struct jit_code *jit = find_or_add(runtime, process);

		if (!jit)
			return -ENOMEM;
		jit_code_use_dump(jit, region->file);
		return 0;
	}

	struct jit_code *jit = region->file ? NULL : find(runtime, process);

	if (jit)
		jit_code_disinherit(jit, region->code.start, region->code.end);
	return 0;
}

static bool may_generate_code(const struct runtime_process *process)
{
	vector_for_each(region, &process->space->regions)
		if (memory_may_hold_generated_code(region->file, region->code.start))
			return true;
	return false;
}

static int follow_fork(struct runtime *runtime, const struct runtime_process *parent,
		       const struct runtime_process *child)
{
	if (!may_generate_code(parent))
		return 0;

	struct jit_code *of_parent = find_or_add(runtime, parent);
	struct jit_code *of_child = find_or_add(runtime, child);

	if (!of_parent || !of_child)
		return -ENOMEM;
	jit_code_inherit(of_child, of_parent);
	return 0;
}

static void end_program(struct runtime *runtime, const struct runtime_process *process,
			bool by_exec)
{
	struct jit_code *jit = find(runtime, process);

	if (!jit)
		return;
	map_remove(&perf_map_of(runtime)->by_pid, process->pid);
	jit_code_end(jit, by_exec);
	jit_code_release(jit);
}

static int follow_exec(struct runtime *runtime, const struct runtime_process *process)
{
	end_program(runtime, process, true);
	if (!may_generate_code(process))
		return 0;

	struct jit_code *jit = find_or_add(runtime, process);

	if (!jit)
		return -ENOMEM;
	jit_code_skip_predecessor(jit);
	return 0;
}

static void follow_exit(struct runtime *runtime, const struct runtime_process *process)
{
	end_program(runtime, process, false);
}

static void maintain(struct runtime *runtime)
{
	map_for_each(entry, &perf_map_of(runtime)->by_pid)
		jit_code_maintain(entry->pointer);
}

static int settle(struct runtime *runtime, bool session_ends)
{
	return jit_code_settle_all(&perf_map_of(runtime)->all, session_ends);
}

const struct runtime_type perf_map_runtime = {
	.size = sizeof(struct perf_map),
	.deinit = deinit,
	.own_heaps = OWN_HEAPS(
		{ .file_names = "libcoreclr.so", .with_sampler = HEAP_NOT_SEEN(".NET") },
		{ .file_names = "beam.smp", .with_sampler = HEAP_NOT_SEEN("Erlang") },
		{ .file_names = "?(lib)luajit*", .with_sampler = HEAP_NOT_SEEN("LuaJIT") }),
	.step_generated = step_generated,
	.locate_generated = locate_generated,
	.count_stack = count_stack,
	.map = map_region,
	.fork = follow_fork,
	.exec = follow_exec,
	.exit = follow_exit,
	.maintain = maintain,
	.settle = settle,
};
