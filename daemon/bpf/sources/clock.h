/* The clock. Only the ticks that find a member become samples. */
#pragma once

#include "daemon/bpf/core/overflow.h"
#include "daemon/bpf/core/ticks.h"

/* A longer time without a clock cannot be put down to the code that runs just after it. */
#define MAX_UNCLOCKED_NS 20000000

/* On a busy machine, the broker may take a time slice or two to start a CPU's clock. */
static __always_inline void note_unclocked_time(struct cpu_ticks *cpu, struct member *member,
						__s64 clocked_ns)
{
	__s64 total_ns = member->unclocked_ns + run_length_ns(cpu) - clocked_ns;

	if (clock_samples_kernel && clock_samples_user && state.running && !member->hidden &&
	    total_ns > member->unclocked_ns)
		member->unclocked_ns = total_ns < MAX_UNCLOCKED_NS ? total_ns : MAX_UNCLOCKED_NS;
	cpu->run_began_unclocked = false;
}

/* The thread's next samples make that up, a little each. */
static __always_inline __u32 take_unclocked_time(struct member *member, __u32 period_ns)
{
	__u32 part_ns = member->unclocked_ns < period_ns / 4 ? member->unclocked_ns : period_ns / 4;

	member->unclocked_ns -= part_ns;
	return part_ns;
}

/* A change of period restarts the timer, which on average discards half of the old period. */
static __always_inline __u32 weight_after(__u32 *last_ns, __u32 period_ns)
{
	__u32 half_ns = *last_ns == period_ns ? 0 : *last_ns / 2;

	*last_ns = period_ns;
	return period_ns + (half_ns < period_ns ? half_ns : 0);
}

/* Keeps the CPU's figures. Returns the tick's weight, or 0 if it is to take no sample. */
__noinline int weigh_tick(__u64 context)
{
	struct perf_event *event = BPF_CORE_READ((struct bpf_perf_event_data_kern *)context, event);
	struct member *member = member_of(bpf_get_current_task_btf());
	struct cpu_ticks *cpu = ticks_here();
	__u64 period_ns = timer_period_ns((__u64)event), claimed_ns = cpu->claimed_ns;
	bool is_cpus = BPF_CORE_READ(event, cpu) >= 0;

	/* Both kinds of clock run while the broker changes from one to the other. */
	if (is_cpus != cpu->ticking)
		return 0;
	if (is_cpus) {
		cpu->event = (__u64)event;
		cpu->expiry_ns = cpu->claimed_ns = 0;
		if (claimed_ns && claimed_ns == timer_expiry_ns((__u64)event))
			return 0;
	}
	if (!member) {
		cpu->stranger_us += period_ns / 1000;
		return weight_after(&cpu->period_ns, period_ns);
	}
	cpu->member_ticks++;
	cpu->run_ticks++;
	/* No switch has told of a member that was running when the session began. */
	if (!settings.whole_system && cpu->balance_ns >= 0 && !member->hidden &&
	    !member->waits_for_exec)
		count_time_from(cpu, bpf_ktime_get_ns() - period_ns);
	if (cpu->run_began_unclocked)
		note_unclocked_time(cpu, member, period_ns);

	__u32 weight = is_cpus ? weight_after(&cpu->period_ns, period_ns)
			       : weight_after(&member->period_ns, period_ns);

	return weight == period_ns ? weight + take_unclocked_time(member, period_ns) : weight;
}

SEC("perf_event")
int sample_clock(struct overflow *overflow)
{
	__u32 weight = weigh_tick(address_of(overflow));

	return weight ? sample_overflow(overflow, clock_attribute, weight, true) : 0;
}

/* Adds up the members' time on each CPU, and asks for a clock where one runs without. */
SEC("tp_btf/sched_switch")
int follow_cpu_time(__u64 *arguments)
{
	struct task_struct *next = (void *)arguments[2];
	struct member *member = next->flags & PF_KTHREAD ? NULL : member_of(next);
	struct cpu_ticks *cpu = ticks_here();
	bool arrives = member && !member->waits_for_exec;

	if (!arrives && cpu->balance_ns >= 0)
		return 0;
	if (cpu->run_began_unclocked && !cpu->ticking) {
		struct member *last = member_of((void *)arguments[1]);

		if (last)
			note_unclocked_time(cpu, last, 0);
	}
	cpu->run_began_unclocked = false;
	/* If the last task was a member, it has had its turn to claim the tick. */
	if (switches_claim_ticks && arrives)
		claim_waiting_tick();

	__u64 now_ns = bpf_ktime_get_ns();

	if (cpu->balance_ns < 0)
		cpu->balance_ns += now_ns;
	if (arrives)
		note_member_runs(cpu, member, now_ns);
	return 0;
}

/* Runs in the broker. Writes each member's thread id, and asks for the CPUs of those that run. */
SEC("iter/task")
int list_members(struct task_iteration *iteration)
{
	struct task_struct *task = iteration->task;
	struct member *member = task ? member_of(task) : NULL;

	if (!member || !member->tid || task->exit_state)
		return 0;
	if (task->__state == TASK_RUNNING)
		ticks_of_cpu(task->wake_cpu)->asked = true;
	bpf_seq_write(iteration->meta->seq, &member->tid, sizeof(member->tid));
	return 0;
}
