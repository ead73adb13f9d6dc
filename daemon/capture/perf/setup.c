#include "daemon/capture/perf/setup.h"

#include <time.h>

#include "daemon/capture/plan/access.h"
#include "daemon/capture/plan/event_source.h"
#include "daemon/capture/plan/ring_sizes.h"
#include "daemon/wire/kernel_entry.h"

#ifdef __x86_64__
/* ax to ip, and r8 to r15. */
#define USER_REGISTERS UINT64_C(0xff01ff)
#else
/* x0 to x30, sp and pc. */
#define USER_REGISTERS UINT64_C(0x1ffffffff)
#endif

bool perf_setup_samples_kernel(const struct perf_setup *setup)
{
	return access_samples_kernel(setup->spec, setup->host, setup->bpf);
}

struct event_set_spec perf_setup_dummy(const struct perf_setup *setup, const struct rings *rings)
{
	struct event_set_spec set = {
		.attr = ring_event_attr(setup->host),
		.placement = PLACE_ON_CPUS,
		.cpus = setup->plan->cpus,
		.rings = rings,
		.program_fd = -1,
	};

	if (setup->spec->target_count) {
		set.placement = rings ? PLACE_ON_THREADS_AND_CPUS : PLACE_ON_THREADS;
		set.attr.inherit = true;
		set.attr.enable_on_exec = setup->spec->on_exec;
	}
	return set;
}

struct event_set_spec perf_setup_sideband(const struct perf_setup *setup)
{
	if (setup->spec->count_only) {
		struct event_set_spec timer = perf_setup_dummy(setup, NULL);

		timer.exact = true;
		return timer;
	}

	struct event_set_spec set = perf_setup_dummy(setup, &setup->sideband_rings);

	/* Code that runs on the chosen CPUs may have been mapped on any. */
	set.cpus = setup->host->cpus;
	if (setup->relays) {
		set.placement = PLACE_ON_CPUS;
		set.attr.inherit = set.attr.enable_on_exec = false;
	}
	set.attr.mmap = set.attr.mmap2 = true;
	set.attr.comm = set.attr.comm_exec = true;
	set.attr.task = true;
	return set;
}

struct event_set_spec perf_setup_forks(const struct perf_setup *setup)
{
	struct event_set_spec set = perf_setup_dummy(setup, &setup->fork_rings);

	set.for_opener = true;
	set.cpus = setup->host->cpus;
	set.attr.task = true;
	set.attr.sample_id_all = false;
	/* The start times in /proc are on this clock. */
	set.attr.clockid = CLOCK_BOOTTIME;
	return set;
}

static void set_rate(struct perf_event_attr *attr, const struct worker_attribute *attribute)
{
	if (!attribute->frequency_hz) {
		attr->sample_period = MAX(attribute->period, 1);
		return;
	}
	attr->freq = true;
	attr->sample_freq = attribute->frequency_hz;
	/* With a fixed period, this bit would make software events sample every time. */
	attr->sample_type |= PERF_SAMPLE_PERIOD;
}

static void ask_for_stacks(const struct perf_setup *setup, struct perf_event_attr *attr)
{
	const struct capture_spec *spec = setup->spec;
	bool kernel_frames = spec->rights.kernel && !spec->user_only && !attr->exclude_kernel;

	attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
			     (kernel_frames ? PERF_SAMPLE_CALLCHAIN : 0);
	attr->sample_regs_user = USER_REGISTERS;
	attr->sample_stack_user =
		stack_copy_bytes(setup->plan, setup->host, setup->sample_rings.data_bytes);
	attr->exclude_callchain_user = true;
	attr->exclude_callchain_kernel = !kernel_frames;
#ifdef __x86_64__
	if (event_is_hardware(attr->type) && !attr->exclude_kernel &&
	    setup->host->lockdown == LOCKDOWN_OFF) {
		attr->sample_type |= PERF_SAMPLE_REGS_INTR;
		attr->sample_regs_intr = X86_PERF_STACK_POINTER;
	}
#endif
}

struct event_set_spec perf_setup_sampler(const struct perf_setup *setup,
					 const struct measure *measure, const struct rings *rings)
{
	const struct worker_attribute *attribute = &measure->attribute;
	struct event_set_spec set = perf_setup_dummy(setup, setup->spec->count_only ? NULL : rings);
	struct perf_event_attr *attr = &set.attr;

	set.measure = measure;
	if (measure->variants.needs_cpu && set.placement == PLACE_ON_THREADS)
		set.placement = PLACE_ON_THREADS_AND_CPUS;
	attr->type = attribute->perf_type;
	attr->config = attribute->perf_config;
	attr->exclude_user = attribute->exclude_user;
	attr->exclude_kernel = attribute->exclude_kernel || !perf_setup_samples_kernel(setup);
	attr->exclude_hv = attr->exclude_user || attr->exclude_kernel;
	if (setup->spec->count_only)
		return set;
	set_rate(attr, attribute);
	attr->precise_ip = measure->precision;
	if (!setup->bpf || measure->source->is_always_plain)
		ask_for_stacks(setup, attr);
	/* Without this, a precise event takes no program that reads the kernel's stack. */
	else if (attr->precise_ip)
		attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	return set;
}

struct event_set_spec perf_setup_tracepoint(const struct perf_setup *setup,
					    const struct measure *measure)
{
	struct event_set_spec set = perf_setup_sampler(setup, measure, &setup->sample_rings);

	set.exact = true;
	if (set.rings)
		set.attr.sample_type |= PERF_SAMPLE_RAW;
	return set;
}

struct event_set_spec perf_setup_clock(const struct perf_setup *setup,
				       const struct measure *measure, const struct rings *rings)
{
	struct event_set_spec set = perf_setup_sampler(setup, measure, rings);

	set.attr.freq = false;
	set.attr.sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
	/* Only "system" wants an idle CPU's interrupts, and only BPF tells them from sleep. */
	set.attr.exclude_idle = !setup->bpf || setup->spec->target_count;
	return set;
}
