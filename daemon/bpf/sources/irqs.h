/* The duration of each hard and soft interrupt. */
#pragma once

#include "daemon/bpf/core/calls.h"

const volatile __u16 hardirq_attribute = 0;
const volatile __u16 softirq_attribute = 0;

WALKER_TABLE(handler_walkers);
WALKER_TABLE(softirq_walkers);
WALKER_TABLE(vector_walkers);

struct cpu_interrupts {
	__u64 handler_ns;
	__u64 vector_ns;
	__u64 soft_ns;
	struct bpf_call
		hard_call; /* here, since the stack has no room; hard interrupts do not nest */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct cpu_interrupts);
} interrupts SEC(".maps");

static __always_inline struct cpu_interrupts *cpu_interrupts(void)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&interrupts, &key);
}

static __always_inline int emit_interrupt(void *context, void *walkers, __u16 attribute,
					  __u64 start_ns, const void *call, __u32 bytes)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = visible_member(task);

	if (!start_ns || (!member && !is_watched_idle_task(task)) || !in_scope())
		return 0;

	struct draft draft = { record_header(BPF_RECORD_SAMPLE, attribute, member), .code = true };

	draft_in_kernel(&draft);
	emit_call(context, walkers, &draft, start_ns, call, bytes);
	return 0;
}

#define ENTRY_PROGRAM(section, name, field)                    \
	SEC(section)                                           \
	int name(void *context)                                \
	{                                                      \
		struct cpu_interrupts *cpu = cpu_interrupts(); \
		if (cpu)                                       \
			cpu->field = bpf_ktime_get_ns();       \
		return 0;                                      \
	}

ENTRY_PROGRAM("tp_btf/irq_handler_entry", enter_handler, handler_ns)
ENTRY_PROGRAM("tp_btf/softirq_entry", enter_softirq, soft_ns)
ENTRY_PROGRAM("raw_tp", enter_vector, vector_ns)

SEC("tp_btf/irq_handler_exit")
int exit_handler(__u64 *arguments)
{
	struct cpu_interrupts *cpu = cpu_interrupts();
	struct irqaction *action = (void *)arguments[1];

	if (!cpu)
		return 0;

	struct bpf_call *call = &cpu->hard_call;

	*call = (struct bpf_call){ .number = (int)arguments[0], .result = (int)arguments[2] };
	bpf_probe_read_kernel_str(call->name, sizeof(call->name), action->name);
	return emit_interrupt(arguments, &handler_walkers, hardirq_attribute, cpu->handler_ns, call,
			      sizeof(*call));
}

SEC("tp_btf/softirq_exit")
int exit_softirq(__u64 *arguments)
{
	struct cpu_interrupts *cpu = cpu_interrupts();
	struct unnamed_call call = { .number = (__u32)arguments[0] };

	return emit_interrupt(arguments, &softirq_walkers, softirq_attribute,
			      cpu ? cpu->soft_ns : 0, &call, sizeof(call));
}

#define SET_NAME(call, text) __builtin_memcpy((call)->name, text, sizeof(text))

/* On x86 the timer and the interrupts between CPUs have vectors but no handlers. */
SEC("raw_tp")
int exit_vector(__u64 *arguments)
{
	struct cpu_interrupts *cpu = cpu_interrupts();

	if (!cpu)
		return 0;

	struct bpf_call *call = &cpu->hard_call;

	*call = (struct bpf_call){ .number = (__u8)arguments[0] };
	/* The numbers are those of the kernel's irq_vectors.h. */
	if (call->number == 0xfd)
		SET_NAME(call, "reschedule");
	else if (call->number == 0xfc)
		SET_NAME(call, "call_function");
	else if (call->number == 0xfb)
		SET_NAME(call, "call_function_single");
	else
		SET_NAME(call, "local_timer");
	return emit_interrupt(arguments, &vector_walkers, hardirq_attribute, cpu->vector_ns, call,
			      sizeof(*call));
}
