/* Allocations and frees. The command's preloaded sampler reports them: see common/heap_report.h. */
#include <linux/hw_breakpoint.h>

#include "common/heap_report.h"
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/memory.h"

#ifdef __aarch64__
#define IS_ARM64 true
#else
#define IS_ARM64 false
#endif

static int plan_memory(struct planner *planner, struct measure *measure)
{
	const struct capture_spec *spec = planner->spec;

	if (IS_ARM64 && planner->host->privileged && spec->way != CAPTURE_PERF &&
	    kernel_version_repeats_breakpoints(planner->host->version))
		return failure_set(planner->failure, PROFD_ERROR_UNSUPPORTED,
				   "this kernel would hang the command at its first allocation; "
				   "add --capture perf, or upgrade to Linux 6.1.55 or 6.6");
	measure->attribute.period = measure->companion.period = spec->memory_interval;
	return 0;
}

static struct event_set_spec break_at(const struct perf_setup *setup, const struct measure *measure,
				      uint64_t address)
{
	struct event_set_spec set =
		perf_setup_sampler(setup, measure, setup->bpf ? NULL : &setup->sample_rings);

	set.attr.type = PERF_TYPE_BREAKPOINT;
	set.attr.sample_period = 1;
	set.attr.bp_type = HW_BREAKPOINT_X;
	set.attr.bp_addr = address;
	set.attr.bp_len = IS_ARM64 ? HW_BREAKPOINT_LEN_4 : HW_BREAKPOINT_LEN_8;
	return set;
}

static size_t describe(const struct perf_setup *setup, const struct measure *measure,
		       struct event_set_spec ret[MAX_SETS_PER_MEASURE])
{
	struct event_set_spec *allocations = &ret[0], *frees = &ret[1];

	*allocations = break_at(setup, measure, HEAP_STACK_ADDRESS);
	*frees = break_at(setup, measure, HEAP_PLAIN_ADDRESS);
	frees->attr.sample_type &= ~(uint64_t)PERF_SAMPLE_STACK_USER;
	frees->attr.sample_stack_user = 0;
	frees->runs_while_paused = true;
	if (setup->bpf) {
		const struct programs *skeleton = bpf_programs_skeleton(setup->bpf);

		allocations->program_fd = bpf_program__fd(skeleton->progs.sample_allocation);
		frees->program_fd = bpf_program__fd(skeleton->progs.sample_free);
	}
	return 2;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->memory_attribute = measure->attribute.id;
	select_program(skeleton->progs.sample_allocation);
	select_program(skeleton->progs.sample_free);
}

static uint64_t read_runs(const struct programs *skeleton)
{
	return __atomic_load_n(&skeleton->bss->breakpoint_runs, __ATOMIC_RELAXED);
}

const struct event_source memory_source = {
	.activity = "sampling allocations",
	.allows = ALLOW_WITHOUT_KERNEL_RIGHT | ALLOW_WITHOUT_BPF | ALLOW_LENT_WITHOUT_BPF,
	.is_on_threads = true,
	.attribute = { ALLOCATED_ATTRIBUTE, .perf_type = PERF_TYPE_BREAKPOINT },
	.companion = { RETAINED_ATTRIBUTE, .perf_type = PERF_TYPE_BREAKPOINT },
	.plan = plan_memory,
	.describe = describe,
	.select_programs = select_programs,
	.read_runs = read_runs,
};
