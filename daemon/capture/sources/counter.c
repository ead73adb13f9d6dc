/* Hardware and software counters, by perf's generic names, the CPU's own names or raw codes. */
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/source.h"

#define DEFAULT_COUNTER_HZ 999
/*
 * At a frequency, the kernel weighs a fault by the period that follows it, and a burst can make
 * that period a hundred times too long. This many faults take less time than one tick of the clock.
 */
#define DEFAULT_FAULT_PERIOD 101
/* With this one, a burst needs no more room in the rings than DEFAULT_COUNTER_HZ. */
#define LONGER_FAULT_PERIOD 503
/* The kernel lengthens a timer's shorter period without saying so. */
#define MIN_TIMER_PERIOD_NS 10000

static int try_event(const void *host, const struct event_code *code, int cpu)
{
	return perf_try_on(host, code, cpu, 0);
}

static int find_codes(struct planner *planner, const char *name, struct measure *measure)
{
	const struct host *host = planner->host;
	struct event_code codes[MAX_CORE_KINDS];
	struct core_pmus pmus;
	struct event_variant variant;

	core_pmus_init(&pmus, PMU_DIRECTORY, &host->cpus);
	if (strchr(name, '/')) {
		if (core_pmus_encode(&pmus, name, planner->failure, &variant))
			return -ECANCELED;
		measure_set_code(measure, host, variant.code);
		measure->variants.items[0] = variant;
		return 0;
	}
	if (event_names_find_generic(name, codes)) {
		measure_set_code(measure, host, codes[0]);
		core_pmus_spread(&pmus, try_event, host, &measure->variants);
		return 0;
	}

	size_t count = event_names_find_native(name, codes);

	if (!count)
		return -ENOENT;
	measure_set_code(measure, host, codes[0]);
	core_pmus_match(&pmus, codes, count, &measure->variants);
	return 0;
}

/* The highest that every kind of core accepts. */
static unsigned find_precision(const struct host *host, const struct event_variants *variants)
{
	unsigned precision = MAX_PRECISION;

	for (const struct event_variant *variant = variants->items;
	     variant < variants->items + variants->count; variant++)
		while (precision &&
		       perf_try_on(host, &variant->code, cpu_next(&variant->cpus, 0), precision))
			precision--;
	return precision;
}

static bool is_software(const struct worker_attribute *attribute, uint64_t config)
{
	return attribute->perf_type == PERF_TYPE_SOFTWARE && attribute->perf_config == config;
}

static int set_rate(struct planner *planner, struct measure *measure,
		    const struct event_spec *event)
{
	struct worker_attribute *attribute = &measure->attribute;
	bool timer = event_is_timer(attribute->perf_type, attribute->perf_config);
	bool faults = is_software(attribute, PERF_COUNT_SW_PAGE_FAULTS) ||
		      is_software(attribute, PERF_COUNT_SW_PAGE_FAULTS_MIN);

	if (timer && event->period && event->period < MIN_TIMER_PERIOD_NS)
		return failure_set(planner->failure, PROFD_ERROR_BAD_RATE,
				   "the period of '%s' is in nanoseconds; give at least %d",
				   event->event, MIN_TIMER_PERIOD_NS);
	attribute->period = event->period;
	attribute->frequency_hz = event->frequency_hz;
	if (event->frequency_hz)
		return plan_check_frequency(planner->host, event->frequency_hz, planner->failure);
	if (event->period)
		return 0;
	if (timer || event_is_hardware(attribute->perf_type))
		measure_set_default_rate(measure, planner->host, DEFAULT_COUNTER_HZ);
	else
		attribute->period = faults ? DEFAULT_FAULT_PERIOD : 1;
	if (faults)
		measure->longer_period = LONGER_FAULT_PERIOD;
	return 0;
}

static int resolve(struct planner *planner, const struct event_spec *event, struct measure *measure)
{
	int error = find_codes(planner, event->event, measure);

	if (error || planner->spec->count_only)
		return error;
	if (measure->index >= SESSION_MAX_COUNTERS)
		return failure_set(
			planner->failure, PROFD_ERROR_TOO_MANY_COUNTERS,
			"at most %d counters can be sampled at once, and '%s' is one too "
			"many; leave some out, or count them with `profctl stat`",
			SESSION_MAX_COUNTERS, event->text);
	measure->precision = event->most_precise ? find_precision(planner->host, &measure->variants)
						 : event->precision;
	return set_rate(planner, measure, event);
}

static struct bpf_program *program_of(const struct programs *skeleton,
				      const struct measure *measure)
{
	struct bpf_program *const all[SESSION_MAX_COUNTERS] = {
		skeleton->progs.sample_counter0,
		skeleton->progs.sample_counter1,
		skeleton->progs.sample_counter2,
		skeleton->progs.sample_counter3,
	};

	return all[measure->index];
}

/* A program writes its own samples. It needs a ring only to hear of throttling. */
static const struct rings *rings_for(const struct perf_setup *setup, const struct measure *measure)
{
	if (!setup->bpf)
		return &setup->sample_rings;
	if (!setup->spec->target_count)
		return &setup->sideband_rings;
	/* With a ring, it would need an event for each thread on each CPU. */
	if (setup->relays)
		return NULL;
	/* A thread born just before the program is attached would write plain samples to it. */
	if (event_is_hardware(measure->attribute.perf_type) && setup->spec->rights.kernel)
		return &setup->sideband_rings;
	return NULL;
}

static size_t describe(const struct perf_setup *setup, const struct measure *measure,
		       struct event_set_spec ret[MAX_SETS_PER_MEASURE])
{
	ret[0] = perf_setup_sampler(setup, measure, rings_for(setup, measure));
	ret[0].exact = true;
	if (setup->bpf)
		ret[0].program_fd =
			bpf_program__fd(program_of(bpf_programs_skeleton(setup->bpf), measure));
	return 1;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->counter_attributes[measure->index] = measure->attribute.id;
	select_program(program_of(skeleton, measure));
}

const struct event_source counter_source = {
	.activity = "sampling counters",
	.allows = ALLOW_WITHOUT_KERNEL_RIGHT | ALLOW_WITHOUT_BPF | ALLOW_LENT_WITHOUT_BPF |
		  ALLOW_COUNT_ONLY,
	.is_on_threads = true,
	.attribute = {
		.kind = PROFD_ATTRIBUTE_COUNTER,
		.unit = PROFD_UNIT_COUNT,
		.flags = PROFD_FLAG_PERIODIC,
	},
	.resolve = resolve,
	.describe = describe,
	.select_programs = select_programs,
};
