/* CPython. Its walker lists the frames of each sample, and describes their code objects. */
#include "daemon/runtimes/python/codes.h"
#include "daemon/runtimes/python/thread_query.h"
#include "daemon/runtimes/required_walker.h"

struct python {
	struct runtime runtime;
	struct described_functions codes;
	struct thread_query *query; /* the latest */
	bool has_answered;          /* with its name */
};

static struct described_functions *codes_of(struct runtime *runtime)
{
	return &container_of(runtime, struct python, runtime)->codes;
}

static void deinit(struct runtime *runtime)
{
	described_functions_deinit(codes_of(runtime));
	thread_query_release(container_of(runtime, struct python, runtime)->query);
}

static void *recognise(struct binary *binary)
{
	struct python_build build = python_build_find(binary);
	struct python_build *copy = build.support == PYTHON_NONE ? NULL : malloc(sizeof(build));

	if (copy)
		*copy = build;
	return copy;
}

static void attach(struct runtime *runtime, const struct runtime_image *image)
{
	const struct python_build *build = image->layout;
	struct runtime_host *host = runtime->host;
	struct python_process process = build->process;
	struct walker_assignment assignment = { .walker = WALKER_PYTHON };

	if (build->support == PYTHON_UNSUPPORTED) {
		publisher_notice(
			host->publisher, PROFD_ERROR_RUNTIME_HINT,
			"only native frames are shown for Python %s, whose layout is unknown",
			build->version);
		return;
	}
	process.runtime += image->bias;
	process.code_type += image->bias;
	process.evaluator += process.evaluator ? image->bias : 0;
	memcpy(assignment.layout, &process, sizeof(process));
	require_walker(host, "Python", image, &assignment);
}

static int take_description(struct runtime *runtime, struct cursor bytes)
{
	return python_codes_add(codes_of(runtime), runtime->host->publisher, bytes);
}

static uint32_t locate_walked(struct runtime *runtime, const struct walk_entry *entry)
{
	return python_codes_locate(codes_of(runtime), runtime->host->publisher, entry);
}

static int name_thread(struct runtime *runtime, const struct runtime_process *process,
		       const struct runtime_thread *thread, const char **ret_name)
{
	struct python *python = container_of(runtime, struct python, runtime);
	struct cursor walk = thread->walk;
	struct walk_entry last;

	if (thread->walker != WALKER_PYTHON)
		return 0;
	cursor_take(&walk, cursor_left(&walk) - sizeof(last));
	cursor_read(&walk, &last, sizeof(last));
	if (walk.failed || last.kind != WALK_THREAD)
		return 0;
	if (!python->query || python->has_answered || python->query->tid != thread->tid) {
		thread_query_release(python->query);
		python->query = thread_query_start(runtime->host, process->pid, thread->tid, last);
		python->has_answered = false;
	}
	if (!python->query)
		return -ENOMEM;
	if (!python->query->finished && !job_is_overdue(&python->query->job))
		return MUST_WAIT;
	python->has_answered = true;
	*ret_name = python->query->finished ? buffer_string(&python->query->name) : "";
	return 0;
}

const struct runtime_type python_runtime = {
	.size = sizeof(struct python),
	.deinit = deinit,
	.own_heaps = OWN_HEAPS(
		{ .file_names = "?(lib)python[23]*([.0-9a-z])",
		  .with_sampler = "Python's small objects are seen only as the arenas that hold "
				  "them; start it with PYTHONMALLOC=malloc to see each" }),
	.file_names = (const char *const[]){ "python*", "libpython*", NULL },
	.recognise = recognise,
	.attach = attach,
	.walker = WALKER_PYTHON,
	.take_description = take_description,
	.locate_walked = locate_walked,
	.name_thread = name_thread,
};
