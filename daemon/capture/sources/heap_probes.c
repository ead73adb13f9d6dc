/* Allocations and frees in processes that are already running, from probes on their allocators. */
#include "daemon/wire/heap_probes.h"

#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/memory.h"
#include "daemon/capture/uprobes/uprobes.h"

/* The budget allows so few calls that most of them can have a sample. */
#define DEFAULT_INTERVAL_BYTES 1024

/* The C++ library's operators call malloc and free, but those of an allocator do not. */
static const struct {
	const char *pattern;
	enum heap_probe tag;
} functions[] = {
	{ "free", HEAP_PROBE_FREE },
	{ "je_free", HEAP_PROBE_FREE },
	{ "*dallocx", HEAP_PROBE_FREE },
	{ "*malloc*:operator delete*", HEAP_PROBE_FREE },
	{ "libc:munmap", HEAP_PROBE_MUNMAP },
	{ "realloc", HEAP_PROBE_REALLOC },
	{ "je_realloc", HEAP_PROBE_REALLOC },
	{ "rallocx", HEAP_PROBE_REALLOC },
	{ "je_rallocx", HEAP_PROBE_REALLOC },
	{ "malloc", HEAP_PROBE_MALLOC },
	{ "je_malloc", HEAP_PROBE_MALLOC },
	{ "mallocx", HEAP_PROBE_MALLOC },
	{ "je_mallocx", HEAP_PROBE_MALLOC },
	{ "valloc", HEAP_PROBE_MALLOC },
	{ "pvalloc", HEAP_PROBE_MALLOC },
	{ "*malloc*:operator new*", HEAP_PROBE_MALLOC },
	{ "calloc", HEAP_PROBE_CALLOC },
	{ "je_calloc", HEAP_PROBE_CALLOC },
	{ "memalign", HEAP_PROBE_MEMALIGN },
	{ "aligned_alloc", HEAP_PROBE_MEMALIGN },
	{ "posix_memalign", HEAP_PROBE_POSIX_MEMALIGN },
	{ "libc:mmap", HEAP_PROBE_MMAP },
	{ "libc:mremap", HEAP_PROBE_MREMAP },
	{ "libjvm:AllocTracer::send_allocation_in_new_tlab*", HEAP_PROBE_JVM_BUFFER },
	{ "libjvm:AllocTracer::send_allocation_outside_tlab*", HEAP_PROBE_JVM_OBJECT },
	/* Go calls it whenever it takes a span, for small objects or for a large one. */
	{ "runtime.(*gcControllerState).update", HEAP_PROBE_GO },
};

static int plan(struct planner *planner, struct measure *measure)
{
	int error = 0;

	measure->attribute.period = planner->spec->memory_interval ?: DEFAULT_INTERVAL_BYTES;
	measure->companion.period = measure->attribute.period;
	for (size_t i = 0; !error && i < ARRAY_SIZE(functions); i++) {
		enum heap_probe tag = functions[i].tag;
		/* Without free, every block would pass for a leak. */
		const struct probe_pattern pattern = {
			.kind = HEAP_PROBE_BIT(tag) & HEAP_PROBES_AT_ENTRY ? PROBE_ENTRY
									   : PROBE_CALL,
			.flags =
				PROBE_OPTIONAL | PROBE_READS_ARGUMENTS |
				(HEAP_PROBE_BIT(tag) & HEAP_PROBES_IN_RUNTIME ? 0 : PROBE_TOGETHER),
			.tag = tag,
		};

		error = planner_add_probe(planner, measure, pattern, functions[i].pattern);
	}
	return error;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->memory_attribute = measure->attribute.id;
	skeleton->rodata->heap_probe_interval = measure->attribute.period;
	uprobes_select(skeleton, skeleton->progs.probe_heap);
}

static const struct bpf_program *probe_program(const struct programs *skeleton)
{
	return skeleton->progs.probe_heap;
}

const struct event_source heap_probes_source = {
	.activity = "following the memory of a running program",
	.without_probes = "start it with 'profctl run --memory', which needs none",
	.attribute = { ALLOCATED_ATTRIBUTE },
	.companion = { RETAINED_ATTRIBUTE },
	.plan = plan,
	.select_programs = select_programs,
	.probe_program = probe_program,
};
