/* Where threads wait: blocked, or runnable but without a CPU. */
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/source.h"

static int plan(struct planner *planner, struct measure *measure)
{
	measure->without_wakers = planner->spec->without_wakers;
	return 0;
}

static size_t describe(const struct perf_setup *setup, const struct measure *measure,
		       struct event_set_spec ret[MAX_SETS_PER_MEASURE])
{
	size_t count = 0;

	if (setup->bpf)
		return 0;
	/* A switch happens in the kernel, so without it the waits have lengths but no stacks. */
	if (perf_setup_samples_kernel(setup))
		ret[count++] = perf_setup_sampler(setup, measure, &setup->sample_rings);
	ret[count] = perf_setup_dummy(setup, &setup->sample_rings);
	ret[count].attr.context_switch = true;
	return count + 1;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->off_cpu_attribute = measure->attribute.id;
	skeleton->rodata->switches_claim_ticks = true;
	select_program(skeleton->progs.follow_switch);
	select_program(skeleton->progs.follow_wakeup);
	select_program(skeleton->progs.report_blocked);
	if (measure->without_wakers)
		return;
	select_program(skeleton->progs.follow_waking);
	select_program(skeleton->progs.note_device);
	select_program(skeleton->progs.note_timer);
	select_program(skeleton->progs.note_irq_work);
	select_program(skeleton->progs.note_softirq);
	select_program(skeleton->progs.note_hard_end);
	select_program(skeleton->progs.note_soft_end);
}

static int attach_for_wakers(struct bpf_programs *bpf, const struct programs *skeleton)
{
	/* Each exit comes before its entry, so that no handler seems to go on for ever. */
	const struct {
		const char *tracepoint;
		const struct bpf_program *program;
	} hooks[] = {
		{ "irq_handler_exit", skeleton->progs.note_hard_end },
		{ "irq_handler_entry", skeleton->progs.note_device },
		{ "hrtimer_expire_exit", skeleton->progs.note_hard_end },
		{ "hrtimer_expire_entry", skeleton->progs.note_timer },
		{ "softirq_exit", skeleton->progs.note_soft_end },
		{ "softirq_entry", skeleton->progs.note_softirq },
#ifdef __x86_64__
		/* Elsewhere this interrupt has a handler like a device's. */
		{ "irq_work_exit", skeleton->progs.note_hard_end },
		{ "irq_work_entry", skeleton->progs.note_irq_work },
#endif
		{ NULL, skeleton->progs.follow_waking },
	};
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(hooks) && !error; i++)
		error = bpf_programs_attach_tracer(bpf, hooks[i].program, hooks[i].tracepoint);
	return error;
}

static int attach_programs(struct bpf_programs *bpf, const struct measure *measure,
			   const struct host *host, struct failure *failure)
{
	const struct programs *skeleton = bpf_programs_skeleton(bpf);
	int error = bpf_programs_attach_pair(bpf, skeleton->progs.follow_switch,
					     skeleton->progs.follow_wakeup, NULL);

	return error || measure->without_wakers ? error : attach_for_wakers(bpf, skeleton);
}

static int report_blocked(const struct programs *skeleton)
{
	return bpf_programs_iterate(skeleton->progs.report_blocked);
}

const struct event_source off_cpu_source = {
	.activity = "timing waits",
	.allows = ALLOW_WITHOUT_KERNEL_RIGHT | ALLOW_WITHOUT_BPF | ALLOW_LENT_WITHOUT_BPF,
	.times_switches = true,
	.attribute = {
		.name = "off-cpu",
		.kind = PROFD_ATTRIBUTE_OFF_CPU,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_DURATION | PROFD_FLAG_WAIT | PROFD_FLAG_BLOCKED,
		.perf_type = PERF_TYPE_SOFTWARE,
		.perf_config = PERF_COUNT_SW_CONTEXT_SWITCHES,
	},
	.companion = {
		.name = "runnable",
		.kind = PROFD_ATTRIBUTE_RUNNABLE,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_DURATION | PROFD_FLAG_WAIT,
	},
	.plan = plan,
	.describe = describe,
	.select_programs = select_programs,
	.attach_programs = attach_programs,
	.report_present = report_blocked,
};
