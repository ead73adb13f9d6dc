/*
 * The records that the BPF programs write and the worker reads: a header, then typed sections.
 * A section's bytes follow it, padded to a multiple of 8. The record's end, or a section of type
 * BPF_SECTION_END, ends the list.
 */
#pragma once

#include <linux/types.h>

enum bpf_record_kind {
	/*
	 * Of @attribute, with a stack. For a system call or an interrupt, it is stamped at the end,
	 * and @weight is the duration.
	 */
	BPF_RECORD_SAMPLE,
	BPF_RECORD_SWITCH_OUT, /* with a stack */
	BPF_RECORD_WAKEUP,     /* @tid, which was blocked, is runnable */
	BPF_RECORD_SWITCH_IN,
	/* Found blocked at attach or resume. One with a walker's frames may precede that with a
	 * stack. */
	BPF_RECORD_BLOCKED,
	BPF_RECORD_DESCRIPTION, /* of a function, in a BPF_SECTION_WALK */
	/*
	 * The thread whose id is @weight is being woken: by @tid, with a stack, or else by what a
	 * BPF_SECTION_WAKER says.
	 */
	BPF_RECORD_WAKING,
};

enum bpf_record_flags {
	/* Without kernel frames, this shows as one "[kernel]" frame. */
	BPF_RECORD_IN_KERNEL = 1 << 0,
	BPF_RECORD_PREEMPTED = 1 << 1,
	BPF_RECORD_32_BIT = 1 << 2,
	BPF_RECORD_NO_USER = 1 << 3, /* a kernel thread, or a task that has given up its memory */
	/* A tracepoint was hit by an interrupt's handler, and not by the task that it landed on. */
	BPF_RECORD_IN_HARDIRQ = 1 << 4,
	BPF_RECORD_IN_SOFTIRQ = 1 << 5,
	BPF_RECORD_LEAVES_CALL = 1 << 6, /* the sample belongs to the innermost frame's caller */
	BPF_RECORD_UNSAVED_REGISTERS = 1 << 7, /* see kernel_entry.h */
};

struct bpf_record {
	__u64 time_ns; /* CLOCK_MONOTONIC */
	__u64 weight;
	__u32 pid; /* in the broker's namespace */
	__u32 tid;
	__u16 cpu;
	__u16 cgroups_mark; /* all but surely changes when the task moves; 0 if unknown */
	__u16 attribute;
	__u8 kind;
	__u8 flags;
};

enum bpf_section_type {
	BPF_SECTION_END,
	/* __u64 each, by DWARF number: 16 on x86-64, 32 on arm64. @value is the program counter. */
	BPF_SECTION_REGISTERS,
	/* Memory from the address @value on. Pages that could not be read are zero. */
	BPF_SECTION_STACK,
	BPF_SECTION_KERNEL_FRAMES, /* __u64 each, innermost first; a zero ends them early */
	BPF_SECTION_CALL,          /* struct bpf_call */
	BPF_SECTION_TRACEPOINT,    /* the tracepoint's raw record */
	BPF_SECTION_WALK,          /* from the walker @value; see walkers.h */
	BPF_SECTION_HEAP,          /* struct heap_report */
	BPF_SECTION_WAKER,         /* struct bpf_waker */
};

struct bpf_section {
	__u32 type;
	__u32 size;
	__u64 value;
};

/* A system call or an interrupt. The worker names system calls and soft interrupts by number. */
struct bpf_call {
	__s64 number;
	__s64 result;
	char name[32]; /* of a hard interrupt; may be left off. See also descriptors.h */
};

enum bpf_waker_kind {
	BPF_WAKER_HIDDEN,
	BPF_WAKER_EXIT,
	BPF_WAKER_OUTSIDER,
	BPF_WAKER_KERNEL,
	BPF_WAKER_TIMER,
	BPF_WAKER_INTERRUPT,
	BPF_WAKER_SOFTIRQ,
};

/* A waker that has no stack. What the caller may not see is zero. */
struct bpf_waker {
	__u32 kind;
	__u32 softirq;
	__u32 pid;
	__u32 tid;
	char name[32]; /* of the thread, or of the hard interrupt */
};

_Static_assert(sizeof(struct bpf_record) == 32, "shared with BPF");
_Static_assert(sizeof(struct bpf_section) == 16, "shared with BPF");
_Static_assert(sizeof(struct bpf_call) == 48, "shared with BPF");
_Static_assert(sizeof(struct bpf_waker) == 48, "shared with BPF");
