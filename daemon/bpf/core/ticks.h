/*
 * Helps the broker to keep the clock where the members are, and finds the ticks that our own
 * programs hide from it. daemon/capture/perf/clocks.h describes the whole.
 */
#pragma once

#include "daemon/bpf/core/records.h"
#include "daemon/wire/clock.h"

#define RUN_START_SHIFT 10
#define SHORT_RUN_NS 200000
/* A smaller shortfall of ticks is likely to be chance. */
#define LEAST_OWED_TICKS 3

const volatile __u16 clock_attribute = 0; /* 0 without a clock */
const volatile bool clock_samples_kernel = false;
const volatile bool clock_samples_user = false;
const volatile bool switches_claim_ticks = false;

struct clock_state clock_state;
struct cpu_ticks cpu_ticks[SESSION_MAX_CPUS];

static __always_inline struct cpu_ticks *ticks_of_cpu(__u64 cpu)
{
	opaque(cpu);
	return &cpu_ticks[cpu % SESSION_MAX_CPUS];
}

static __always_inline struct cpu_ticks *ticks_here(void)
{
	return ticks_of_cpu(bpf_get_smp_processor_id());
}

/* A new thread has no clock of its own, and the ticks that tracing hides from one are lost. */
static __always_inline void want_cpu_clocks(void)
{
	if (!clock_attribute || settings.whole_system || clock_state.wants_cpus)
		return;
	clock_state.wants_cpus = true;
	if (clock_state.on_threads)
		alert_broker();
}

static __always_inline void count_time_from(struct cpu_ticks *cpu, __u64 time_ns)
{
	__s64 balance_ns = cpu->balance_ns;

	if (balance_ns >= 0)
		cpu->balance_ns = balance_ns - time_ns;
}

/* A hidden member needs the clock too, since only a tick finds that it is visible again. */
static __always_inline void note_member_runs(struct cpu_ticks *cpu, const struct member *member,
					     __u64 now_ns)
{
	if (!clock_attribute)
		return;
	if (!member->hidden)
		count_time_from(cpu, now_ns);
	cpu->switches++;
	cpu->run_start = now_ns >> RUN_START_SHIFT;
	cpu->run_ticks = 0;
	cpu->run_began_unclocked = !cpu->ticking && !clock_state.on_threads && state.running;
	cpu->expiry_ns = 0;
	if (cpu->ticking || cpu->asked || clock_state.on_threads)
		return;
	cpu->asked = true;
	alert_broker();
}

static __always_inline __s64 run_length_ns(const struct cpu_ticks *cpu)
{
	__u32 now = bpf_ktime_get_ns() >> RUN_START_SHIFT;

	return (__s64)(now - cpu->run_start) << RUN_START_SHIFT;
}

static __always_inline __u64 timer_expiry_ns(__u64 event)
{
	return BPF_CORE_READ((struct perf_event *)event, hw.hrtimer._softexpires);
}

/* The period that a program is shown is the first that the event had. */
static __always_inline __u64 timer_period_ns(__u64 event)
{
	return BPF_CORE_READ((struct perf_event *)event, hw.sample_period);
}

/* Whether this CPU's clock is one whose ticks our programs may stand in for. */
static __always_inline bool may_stand_in(const struct cpu_ticks *cpu)
{
	return clock_attribute && clock_samples_kernel && cpu->ticking && cpu->event;
}

/*
 * The kernel runs no program for a tick that interrupts a tracepoint's, but the timer moves on.
 * Returns the period if that has happened since the last call, and otherwise 0. A global function
 * keeps the verifier from following its paths through the writing of a record.
 */
__noinline int take_hidden_tick(void)
{
	struct cpu_ticks *cpu = ticks_here();

	want_cpu_clocks();
	if (!may_stand_in(cpu))
		return 0;

	__u64 before_ns = cpu->expiry_ns, expiry_ns = timer_expiry_ns(cpu->event);

	cpu->expiry_ns = expiry_ns;
	if (!before_ns || expiry_ns <= before_ns)
		return 0;

	__u64 period_ns = timer_period_ns(cpu->event);

	/* A timer that was restarted has moved by some other amount. */
	return period_ns && (expiry_ns - before_ns) % period_ns == 0 ? period_ns : 0;
}

/*
 * A tick that falls due during a switch is delivered to the next task. Returns its period if one is
 * waiting, and then has the clock's program ignore it. A cgroup's clock keeps it for the cgroup.
 */
__noinline int claim_waiting_tick(void)
{
	struct cpu_ticks *cpu = ticks_here();

	if (!may_stand_in(cpu) || settings.by_cgroup)
		return 0;

	__u64 expiry_ns = timer_expiry_ns(cpu->event);

	if (expiry_ns == cpu->claimed_ns || expiry_ns > bpf_ktime_get_ns())
		return 0;
	cpu->claimed_ns = expiry_ns;
	return timer_period_ns(cpu->event);
}

/*
 * Returns the weight of the sample that is due to a member as it leaves its CPU, or 0.
 *
 * No tick can find a thread setting the hardware timer for its sleep, since it need not do so when
 * a tick is nearer. In a virtual machine that is a third of a short run. So what the ticks in such
 * runs fall short of their length is charged to the places where they end.
 */
__noinline int take_ticks_at_switch(bool preempted)
{
	struct cpu_ticks *cpu = ticks_here();

	want_cpu_clocks();
	if (!may_stand_in(cpu))
		return 0;

	__u32 claimed_ns = claim_waiting_tick();
	__s64 run_ns = run_length_ns(cpu), period_ns = cpu->period_ns;

	if (preempted || settings.whole_system || run_ns > SHORT_RUN_NS)
		return claimed_ns;
	cpu->owed_ns += run_ns - cpu->run_ticks * period_ns - claimed_ns;
	if (claimed_ns || cpu->owed_ns < LEAST_OWED_TICKS * period_ns)
		return claimed_ns;
	cpu->owed_ns -= period_ns;
	return period_ns;
}

/*
 * Writes the sample that a tick would have taken, stamped just before the record of @draft, which
 * it overwrites.
 */
static __always_inline void stand_in_for_tick(void *context, void *walkers, struct draft *draft,
					      const struct member *member, __u32 period_ns)
{
	__u64 time_ns = draft->header.time_ns - 1;

	if (!clock_attribute || !period_ns)
		return;
	*draft = (struct draft){ record_header(BPF_RECORD_SAMPLE, clock_attribute, member) };
	draft->header.time_ns = time_ns;
	draft->header.weight = period_ns;
	draft_in_kernel(draft);
	record_emit(context, walkers, draft);
}
