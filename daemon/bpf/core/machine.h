/* What differs between x86-64 and arm64: saved registers, and the frame of a signal. */
#pragma once

#include "daemon/bpf/core/kernel.h"
#include "daemon/wire/kernel_entry.h"

#ifdef __TARGET_ARCH_x86

/* Words of struct pt_regs. */
enum {
	SAVED_GOROUTINE = 1, /* r14 */
	SAVED_SYSCALL = 15,  /* orig_ax */
	SAVED_PC = 16,
	SAVED_MODE = 17, /* cs */
	SAVED_SP = 19,
	SAVED_WORDS = 21,
};

/* A byte for each argument of a system call, the first lowest: di, si, dx, r10, r8 and r9. */
#define ARGUMENT_WORDS 0x0809070c0d0eULL
#define DWARF_REGISTERS 16
#define RED_ZONE_BYTES 128
#define UCONTEXT_SP_OFFSET 160
/* The vector registers lie above the context, and take 11 KiB with AMX. */
#define UCONTEXT_MAX_DEPTH 16384

static __always_inline int saved_word_of(int dwarf_number)
{
	const int words[DWARF_REGISTERS] = { 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0 };

	return words[dwarf_number];
}

static __always_inline bool is_32_bit(const __u64 *saved)
{
	return *(const __u16 *)&saved[SAVED_MODE] == 0x23;
}

static __always_inline __u64 thread_pointer(struct task_struct *task)
{
	return task->thread.fsbase;
}

#else

enum {
	SAVED_GOROUTINE = 28,
	SAVED_SP = 31,
	SAVED_PC = 32,
	SAVED_MODE = 33, /* pstate */
	SAVED_WORDS = 34,
	SAVED_SYSCALL = 35, /* syscallno, which only the kernel's own structure has */
};

#define ARGUMENT_WORDS 0x050403020100ULL
#define DWARF_REGISTERS 32
#define RED_ZONE_BYTES 0
#define UCONTEXT_SP_OFFSET 432
#define UCONTEXT_MAX_DEPTH 16384

static __always_inline int saved_word_of(int dwarf_number)
{
	return dwarf_number;
}

static __always_inline bool is_32_bit(const __u64 *saved)
{
	return saved[SAVED_MODE] & 0x10;
}

static __always_inline __u64 thread_pointer(struct task_struct *task)
{
	return task->thread.uw.tp_value;
}

#endif

/* struct bpf_perf_event_data, without the build machine's headers. */
struct overflow {
	__u64 saved[SAVED_WORDS];
	__u64 period;
};

/* As they were when @task last entered the kernel. */
static __always_inline const __u64 *user_registers(struct task_struct *task)
{
	return (const __u64 *)bpf_task_pt_regs(task);
}

/* Whether @overflow came while the kernel was yet to save the current @task's registers. */
static __always_inline bool interrupts_kernel_entry(const struct overflow *overflow,
						    struct task_struct *task)
{
#ifdef __TARGET_ARCH_x86
	__u64 sp = overflow->saved[SAVED_SP];

	return is_before_task_stack(sp) ||
	       is_saving_registers(sp, address_of(user_registers(task)));
#else
	/* Every interrupt is masked until they are saved. */
	return false;
#endif
}

static __always_inline bool is_on_kernel_stack(struct task_struct *task, __u64 address)
{
	return address >= address_of(task->stack) && address <= address_of(user_registers(task));
}

/* Of the system call that @task is in, counting from 1. */
static __always_inline __u64 saved_argument(struct task_struct *task, __u32 place)
{
	/* Nearly every call wants the first, which needs no helper. */
	if (place == 1)
		return user_registers(task)[ARGUMENT_WORDS & 0xff];

	__u64 word = ARGUMENT_WORDS >> 8 * (place - 1) & 0xff, value;

	bpf_probe_read_kernel(&value, sizeof(value),
			      (void *)address_of(user_registers(task)) + 8 * word);
	return value;
}

/* The system call through which @task last entered the kernel; negative if it came another way. */
static __always_inline __s32 saved_syscall(struct task_struct *task)
{
	__s32 number;

	if (bpf_probe_read_kernel(&number, sizeof(number), user_registers(task) + SAVED_SYSCALL))
		return -1;
	return number;
}
