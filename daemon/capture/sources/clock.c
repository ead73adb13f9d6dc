/* The clock: where the targets spend their time on a CPU. */
#include "common/clock.h"
#include "daemon/capture/perf/clock_period.h"
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/source.h"

static int plan_clock(struct planner *planner, struct measure *measure)
{
	const struct capture_spec *spec = planner->spec;

	measure_set_code(measure, planner->host,
			 (struct event_code){ .type = PERF_TYPE_SOFTWARE,
					      .config = PERF_COUNT_SW_CPU_CLOCK });
	measure->attribute.exclude_user = spec->kernel_only;
	measure->attribute.exclude_kernel = spec->user_only;
	measure->attribute.frequency_hz = spec->frequency_hz;
	if (spec->frequency_is_default)
		measure_set_default_rate(measure, planner->host, spec->frequency_hz);
	return plan_check_frequency(planner->host, measure->attribute.frequency_hz,
				    planner->failure);
}

/* With BPF the clock is no single set of events, and clocks.c opens it. */
static size_t describe(const struct perf_setup *setup, const struct measure *measure,
		       struct event_set_spec ret[MAX_SETS_PER_MEASURE])
{
	struct period_sequence periods = { .random = clock_now_ns() };

	if (setup->bpf)
		return 0;
	ret[0] = perf_setup_clock(setup, measure, &setup->sample_rings);
	/* It must last, since no change reaches the copies that new threads have inherited. */
	ret[0].attr.sample_period =
		period_sequence_next(&periods, NS_PER_S / measure->attribute.frequency_hz,
				     NS_PER_S / plan_most_frequency_hz(setup->host));
	return 1;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->clock_attribute = measure->attribute.id;
	skeleton->rodata->clock_samples_kernel = !measure->attribute.exclude_kernel;
	skeleton->rodata->clock_samples_user = !measure->attribute.exclude_user;
	select_program(skeleton->progs.sample_clock);
	if (skeleton->rodata->settings.whole_system)
		return;
	select_program(skeleton->progs.follow_cpu_time);
	select_program(skeleton->progs.list_members);
}

const struct event_source clock_source = {
	.activity = "sampling the clock",
	.allows = ALLOW_WITHOUT_KERNEL_RIGHT | ALLOW_WITHOUT_BPF | ALLOW_LENT_WITHOUT_BPF,
	.is_clock = true,
	.attribute = {
		.name = "cpu-clock",
		.kind = PROFD_ATTRIBUTE_CLOCK,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_PERIODIC | PROFD_FLAG_CPU_TIME,
	},
	.plan = plan_clock,
	.describe = describe,
	.select_programs = select_programs,
};
