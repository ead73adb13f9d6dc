/*
 * Who ends each wait. sched_waking runs in the waker itself, while sched_wakeup may run later on
 * the CPU of the thread that is woken.
 *
 * An interrupt wakes threads too, and the task that it landed on has no part in that. The kernel's
 * own count of interrupts cannot be read without a typed __ksym, so a few small programs note which
 * handler each CPU is in.
 */
#pragma once

#include "daemon/bpf/core/records.h"

/* Of the kernel's soft interrupts. */
#define TIMER_SOFTIRQ 1
#define HRTIMER_SOFTIRQ 8

WALKER_TABLE(waking_walkers);

struct cpu_handlers {
	const struct irqaction *device; /* whose handler runs; or NULL */
	__u32 softirq;                  /* its number plus 1; or 0 */
	bool in_timer;
	bool in_irq_work;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct cpu_handlers);
} handlers SEC(".maps");

static __always_inline struct cpu_handlers *cpu_handlers(void)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&handlers, &key);
}

#define NOTE_PROGRAM(name, statement)                      \
	SEC("raw_tp")                                      \
	int name(__u64 *arguments)                         \
	{                                                  \
		struct cpu_handlers *cpu = cpu_handlers(); \
		if (cpu)                                   \
			statement;                         \
		return 0;                                  \
	}

NOTE_PROGRAM(note_device, cpu->device = (void *)arguments[1])
NOTE_PROGRAM(note_timer, cpu->in_timer = true)
NOTE_PROGRAM(note_irq_work, cpu->in_irq_work = true)
NOTE_PROGRAM(note_softirq, cpu->softirq = (__u32)arguments[0] + 1)
NOTE_PROGRAM(note_hard_end, *cpu = (struct cpu_handlers){ .softirq = cpu->softirq })
NOTE_PROGRAM(note_soft_end, *cpu = (struct cpu_handlers){})

/* A real-time kernel preempts handlers, and the next task must not pass for one. */
static __always_inline void wakers_see_switch(void)
{
	struct cpu_handlers *cpu = cpu_handlers();

	if (cpu)
		*cpu = (struct cpu_handlers){};
}

/* False if the CPU runs no handler that was noted. */
static __always_inline bool describe_handler(struct bpf_waker *waker)
{
	struct cpu_handlers *cpu = cpu_handlers();

	if (!cpu || !(cpu->device || cpu->softirq || cpu->in_timer || cpu->in_irq_work))
		return false;

	bool is_soft = !cpu->device && !cpu->in_irq_work;
	__u32 softirq = cpu->softirq - 1;

	waker->kind = BPF_WAKER_INTERRUPT;
	if (cpu->in_timer ||
	    (is_soft && (softirq == TIMER_SOFTIRQ || softirq == HRTIMER_SOFTIRQ))) {
		waker->kind = BPF_WAKER_TIMER;
	} else if (settings.kernel_frames && is_soft) {
		waker->kind = BPF_WAKER_SOFTIRQ;
		waker->softirq = softirq;
	} else if (settings.kernel_frames && cpu->device) {
		const struct irqaction *device = cpu->device;

		bpf_probe_read_kernel_str(waker->name, sizeof(waker->name),
					  BPF_CORE_READ(device, name));
	}
	return true;
}

static __always_inline void name_task(struct bpf_waker *waker, struct task_struct *task)
{
	waker->pid = visible_id(BPF_CORE_READ(task, group_leader));
	waker->tid = visible_id(task);
	bpf_get_current_comm(waker->name, sizeof(waker->name));
}

/* False for a thread of the session, which is reported with its stack instead. */
static __always_inline bool describe_task(struct bpf_waker *waker, struct task_struct *task)
{
	if (visible_member(task) && in_scope()) {
		if (!(task->flags & PF_EXITING) && !is_process_exiting(task))
			return false;
		waker->kind = BPF_WAKER_EXIT;
		name_task(waker, task);
		return true;
	}

	bool may_name = !settings.contained && visible_id(task) &&
			(settings.any_process || is_callers(task));

	if (task->flags & PF_KTHREAD)
		waker->kind = BPF_WAKER_KERNEL;
	else
		waker->kind = may_name ? BPF_WAKER_OUTSIDER : BPF_WAKER_HIDDEN;
	if (may_name)
		name_task(waker, task);
	return true;
}

/*
 * Reports any waker but a thread of the session, and returns whether it did. A function of its own,
 * so that its record takes none of the stack that writing a thread's needs.
 */
__noinline int report_stackless_waker(__u32 pid, __u32 tid, bool on_task_stack)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct {
		struct bpf_record header;
		struct bpf_section section;
		struct bpf_waker waker;
	} record = { record_header(BPF_RECORD_WAKING, 0, NULL),
		     { BPF_SECTION_WAKER, sizeof(record.waker) } };

	if (!describe_handler(&record.waker)) {
		/* The other handlers run on a stack of their own, or in the idle task. */
		if (!on_task_stack || !task->pid)
			record.waker.kind = BPF_WAKER_INTERRUPT;
		else if (!describe_task(&record.waker, task))
			return false;
	}
	record.header.pid = pid;
	record.header.weight = record.header.tid = tid;
	ring_put(&record, sizeof(record), record.header.time_ns);
	return true;
}

/* A thread may be woken while it is still on its way off its CPU, and then waits all the same. */
static __always_inline bool may_be_waiting(const struct member *member)
{
	return member->state == MEMBER_BLOCKED ||
	       (member->state == MEMBER_UNWATCHED && !settings.by_cgroup && !settings.by_cpu);
}

SEC("tp_btf/sched_waking")
int follow_waking(__u64 *arguments)
{
	struct member *woken = visible_member((void *)arguments[0]);

	if (!woken || !may_be_waiting(woken))
		return 0;

	struct task_struct *task = bpf_get_current_task_btf();

	if (report_stackless_waker(woken->pid, woken->tid,
				   is_on_kernel_stack(task, address_of(arguments))))
		return 0;

	struct member *waker = member_of(task);

	if (!waker || waker == woken)
		return 0;

	struct draft draft = { record_header(BPF_RECORD_WAKING, 0, waker) };

	draft.header.weight = woken->tid;
	draft_in_kernel(&draft);
	/* They cost as much as all the rest, and only mirror the waiter's if this is a system call.
	 */
	if (!(task->flags & (PF_KTHREAD | PF_IO_WORKER)) && saved_syscall(task) >= 0)
		draft.kernel_frames = false;
	record_emit(arguments, &waking_walkers, &draft);
	return 0;
}
