/* V8, as Node.js embeds it. Its walker says whose the frames of each sample are. */
#include "common/clock.h"
#include "daemon/runtimes/v8/late_walks.h"
#include "daemon/runtimes/v8/stack.h"
#include "daemon/symbols/elf_file.h"

/* A process that has just shown a new script may show more, and end before they are read. */
#define HASTE_NS NS_PER_S

struct v8_process {
	struct v8_build build;       /* at run-time addresses */
	struct v8_late_walks *walks; /* only without BPF */
};

struct v8 {
	struct runtime runtime;
	struct v8_descriptions descriptions;
	struct map by_pid;
	uint64_t haste_until_ns;
};

static struct v8 *v8_of(struct runtime *runtime)
{
	return container_of(runtime, struct v8, runtime);
}

static void process_destroy(struct v8_process *process)
{
	if (process)
		v8_late_walks_destroy(process->walks);
	free(process);
}

static void deinit(struct runtime *runtime)
{
	struct v8 *v8 = v8_of(runtime);

	v8_descriptions_deinit(&v8->descriptions);
	map_for_each(entry, &v8->by_pid)
		process_destroy(entry->pointer);
	map_deinit(&v8->by_pid);
}

static void *recognise(struct binary *binary)
{
	struct v8_build build;
	struct v8_build *copy =
		v8_build_find(binary_file(binary), &build) ? malloc(sizeof(build)) : NULL;

	if (copy)
		*copy = build;
	return copy;
}

static void hasten(struct v8 *v8)
{
	v8->haste_until_ns = runtime_host_now_ns(v8->runtime.host) + HASTE_NS;
}

static void forget(struct v8 *v8, uint32_t pid)
{
	process_destroy(map_get_pointer(&v8->by_pid, pid));
	map_remove(&v8->by_pid, pid);
}

/* NULL without memory. */
static struct v8_process *remember(struct v8 *v8, uint32_t pid, const struct v8_build *build)
{
	struct v8_process *process = malloc(sizeof(*process));

	forget(v8, pid);
	if (!process || map_set_pointer(&v8->by_pid, pid, process)) {
		free(process);
		return NULL;
	}
	*process = (struct v8_process){ .build = *build };
	return process;
}

static bool explain_refusal(struct runtime_host *host, const struct v8_build *build)
{
	if (host->target->machine != MACHINE_X86_64)
		publisher_notice(host->publisher, PROFD_ERROR_RUNTIME_HINT,
				 "reading V8 is supported only on x86-64, so JavaScript functions "
				 "are named only with --perf-basic-prof here");
	else if (!build->is_supported)
		publisher_notice(
			host->publisher, PROFD_ERROR_RUNTIME_HINT,
			"JavaScript functions are named only with --perf-basic-prof in V8 %s, "
			"whose layout is unknown: profd reads Node.js 18 to 26",
			build->version);
	else
		return false;
	return true;
}

static void attach(struct runtime *runtime, const struct runtime_image *image)
{
	struct v8 *v8 = v8_of(runtime);
	struct v8_build build = *(const struct v8_build *)image->layout;
	struct v8_process *process = map_get_pointer(&v8->by_pid, image->pid);
	struct target *target = runtime->host->target;
	struct walker_request request = { .assignment.walker = WALKER_V8,
					  .pid = image->pid,
					  .found_at_attach = image->found_at_attach };

	/* V8 may map its builtins a second time, beside its generated code. */
	if (explain_refusal(runtime->host, &build) ||
	    image->mapped_bytes < build.layout.text_size / 4)
		return;
	build.layout.text_start += image->bias;
	if (!process || memcmp(&process->build.layout, &build.layout, sizeof(build.layout)) != 0)
		process = remember(v8, image->pid, &build);
	hasten(v8);
	memcpy(request.assignment.layout, &build.layout, sizeof(build.layout));
	if (target->request_walker(target, &request) == -ENOTSUP && process && !process->walks)
		process->walks = v8_late_walks_create(runtime->host, &v8->descriptions,
						      &build.layout, image->pid);
}

static int take_description(struct runtime *runtime, struct cursor bytes)
{
	return v8_descriptions_add(&v8_of(runtime)->descriptions, bytes,
				   runtime->host->publisher->now_ns);
}

static int name_stack(struct runtime *runtime, const struct runtime_process *process,
		      const struct runtime_sample *sample, struct unwound_stack *stack)
{
	struct v8 *v8 = v8_of(runtime);
	const struct v8_process *known = map_get_pointer(&v8->by_pid, process->pid);

	if (!known)
		return 0;

	struct v8_namer namer = { .host = runtime->host,
				  .descriptions = &v8->descriptions,
				  .build = &known->build,
				  .pid = process->pid,
				  .is_late = known->walks };
	struct cursor entries = sample->walk;
	int result = 0;

	if (known->walks && v8_stack_may_have_javascript(stack))
		result = v8_late_walks_list(known->walks, sample->tid, sample->snapshot, &entries);
	result = result ?: v8_name_stack(&namer, entries, stack);
	if (namer.has_met_new_script || (known->walks && v8_late_walks_met_new_code(known->walks)))
		hasten(v8);
	return result;
}

/* The child may already have been seen to run a program of its own. */
static int follow_fork(struct runtime *runtime, const struct runtime_process *parent,
		       const struct runtime_process *child)
{
	struct v8 *v8 = v8_of(runtime);
	const struct v8_process *known = map_get_pointer(&v8->by_pid, parent->pid);

	if (!known || map_get(&v8->by_pid, child->pid))
		return 0;
	return remember(v8, child->pid, &known->build) ? 0 : -ENOMEM;
}

/* Without BPF, the process's memory is read through a descriptor that an exec makes useless. */
static int follow_exec(struct runtime *runtime, const struct runtime_process *process)
{
	struct v8 *v8 = v8_of(runtime);
	struct v8_process *known = map_get_pointer(&v8->by_pid, process->pid);

	if (known)
		v8_late_walks_destroy(take_ptr(known->walks));
	return 0;
}

static void follow_exit(struct runtime *runtime, const struct runtime_process *process)
{
	forget(v8_of(runtime), process->pid);
}

static bool is_in_haste(struct runtime *runtime)
{
	return runtime_host_now_ns(runtime->host) < v8_of(runtime)->haste_until_ns;
}

const struct runtime_type v8_runtime = {
	.size = sizeof(struct v8),
	.deinit = deinit,
	.own_heaps = OWN_HEAPS({ .file_names = "@(node|nodejs|libnode.so*)",
				 .with_sampler = HEAP_NOT_SEEN("V8") }),
	.file_names = (const char *const[]){ "node", "nodejs", "libnode.so*", NULL },
	.recognise = recognise,
	.attach = attach,
	.walker = WALKER_V8,
	.take_description = take_description,
	.name_stack = name_stack,
	.fork = follow_fork,
	.exec = follow_exec,
	.exit = follow_exit,
	.is_in_haste = is_in_haste,
};
