/*
 * Decides which of a thread's memory a sample needs: from each stack pointer up to the top of its
 * stack, and no further, since the copy is most of what a sample costs the target.
 *
 * A @remote task is not the current one. Reading its memory may sleep.
 */
#pragma once

#include "daemon/bpf/core/remote.h"

#define MAX_STACK_BYTES (1 << 20)
/* For a fiber whose stack is part of a larger heap, so that nothing marks its top. */
#define MAX_UNBOUNDED_BYTES (256 << 10)
#define MAX_GOROUTINE_BYTES (64 << 10)
#define GOROUTINE_HEAD_BYTES 128
/* More than this is in use on a Go thread's own stack only while C has called back into Go. */
#define GO_IDLE_SCHEDULER_BYTES 256
#define CODE_BYTES 64
/* A thread's first function may pop a few words from where its stack pointer began. */
#define TOP_SLACK_BYTES 32
#define UCONTEXT_STACK_OFFSET 16

/* How much of a second stack, at each end, is searched for the way back to the thread's own. */
#define LINK_SEARCH_BYTES 8192
#define LINK_SEARCH_TOP_BYTES 1024
#define LINK_SEARCH_WORDS 8
/* The general registers are the first of the saved ones. */
#define LINK_SEARCH_REGISTER_BYTES (DWARF_REGISTERS * 8)
#define SMALLEST_PAGE_SHIFT 12
/* The function that switched stacks may have saved registers below the address that it kept. */
#define LINK_SLACK_BYTES 256
/* Samples on a thread's own stack take this much of a second stack, until it seems to be disused.
 */
#define SECOND_STACK_BYTES_BELOW (8 << 10)
#define SECOND_STACK_BYTES_ABOVE (32 << 10)
#define SECOND_STACK_COPIES 256
/* Nothing else is mapped this close below the top of the main thread's stack. */
#define MAIN_STACK_RESERVE (64 << 20)

enum {
	RANGE_STACK,
	RANGE_INTERRUPTED_STACK,
	RANGE_GOROUTINE,
	RANGE_OTHER_STACK, /* the goroutine's, or one between which and its own a thread moves */
	RANGE_SCHEDULER,
	RANGE_SCHEDULER_STACK,
	RANGE_CODE,
	RANGE_COUNT,
};

struct stack_plan {
	struct address_range ranges[RANGE_COUNT];
	/* Of the main thread's stack. As an argument, it would keep the verifier's paths apart. */
	__u64 main_top;
};

/* The head of Go's runtime.g, unchanged since Go 1.4. */
struct goroutine_head {
	struct address_range stack;
	__u64 unused[4];
	__u64 thread; /* its runtime.m */
};

/* Words of runtime.m between which curg lies in every version. */
#define GO_FIRST_CURG_WORD 23
#define GO_LAST_CURG_WORD 26

/* How far below the top of its stack the last signal's context lay. It seldom changes. */
__u64 signal_context_depth;

static __always_inline bool range_holds(const struct address_range *range, __u64 address)
{
	return address - range->start < range->end - range->start;
}

static __always_inline struct address_range live_part(__u64 sp, __u64 top, __u64 limit)
{
	__u64 bytes = top - sp;

	return (struct address_range){ (sp & ~7ULL) - RED_ZONE_BYTES,
				       (sp + (bytes < limit ? bytes : limit) + 7) & ~7ULL };
}

/* Leaves zeros if it fails. */
static __always_inline long read_user(struct task_struct *task, bool remote, void *to, __u32 size,
				      __u64 from)
{
	return remote ? remote_read(task, to, size, from)
		      : bpf_probe_read_user(to, size, (void *)from);
}

static __always_inline __u64 read_word(struct task_struct *task, bool remote, __u64 from)
{
	__u64 word;

	read_user(task, remote, &word, sizeof(word), from);
	return word;
}

static long note_mapping(struct task_struct *task, struct vm_area_struct *vma, void *context)
{
	struct address_range *range = context;

	*range = (struct address_range){ vma->vm_start, vma->vm_end };
	return 0;
}

static __always_inline struct address_range native_stack(struct task_struct *task,
							 struct member *member, __u64 sp,
							 const struct stack_plan *plan)
{
	if (plan->main_top - sp <= MAX_STACK_BYTES)
		return live_part(sp, plan->main_top, MAX_STACK_BYTES);
	if (range_holds(&member->own_stack, sp))
		return live_part(sp, member->own_stack.end, MAX_STACK_BYTES);

	/* This fails while another thread changes the mappings. The last answer then serves. */
	struct address_range mapping = member->last_mapping;

	bpf_find_vma(task, sp, note_mapping, &mapping, 0);
	member->last_mapping = mapping;

	/* C libraries put a thread's control block just above its stack. */
	__u64 top = thread_pointer(task);

	if (!range_holds(&mapping, sp))
		return live_part(sp, top, top - sp < MAX_STACK_BYTES ? top : MAX_UNBOUNDED_BYTES);

	struct address_range above = { sp, mapping.end + TOP_SLACK_BYTES + 1 };

	if (range_holds(&above, member->own_stack.end))
		top = member->own_stack.end;
	else if (range_holds(&above, plan->main_top))
		top = plan->main_top;
	if (range_holds(&above, top)) {
		member->own_stack = (struct address_range){ mapping.start, top };
		return live_part(sp, top, MAX_STACK_BYTES);
	}
	return live_part(sp, mapping.end,
			 mapping.end - sp <= MAX_STACK_BYTES ? MAX_STACK_BYTES
							     : MAX_UNBOUNDED_BYTES);
}

struct link_search {
	struct task_struct *task;
	struct address_range stack;
	__u64 home_start;
	__u64 lowest;      /* of the addresses seen in the thread's own stack, from @home_start */
	__u64 unread_page; /* the last that failed: each try costs a fault */
};

/* It has no branch for the verifier to follow. @limit must be below 2^63. */
static __always_inline __u64 lesser(__u64 value, __u64 limit)
{
	__u64 excess = value - limit, is_less = (__s64)(excess & ~value) >> 63;

	opaque(is_less);
	return limit + (excess & is_less);
}

/* Looks at the registers first, then at the two ends of the stack. */
static __always_inline long search_link(struct link_search *search, bool remote, __u64 index)
{
	__u64 words[LINK_SEARCH_WORDS], position = index * sizeof(words);
	__u64 offset = position - LINK_SEARCH_REGISTER_BYTES;
	__u64 from = offset < LINK_SEARCH_BYTES
			     ? (search->stack.start & ~(sizeof(words) - 1)) + offset
			     : (search->stack.end & ~(sizeof(words) - 1)) - sizeof(words) -
				       (offset - LINK_SEARCH_BYTES);

	if (position < LINK_SEARCH_REGISTER_BYTES)
		bpf_probe_read_kernel(words, sizeof(words),
				      (void *)address_of(user_registers(search->task)) + position);
	else if (from >= search->stack.end)
		return 1;
	else if (from >> SMALLEST_PAGE_SHIFT == search->unread_page)
		return 0;
	else if (read_user(search->task, remote, words, sizeof(words), from))
		search->unread_page = from >> SMALLEST_PAGE_SHIFT;
#pragma unroll
	for (int i = 0; i < LINK_SEARCH_WORDS; i++)
		search->lowest = lesser(words[i] - search->home_start, search->lowest);
	return 0;
}

static long search_local_link(__u64 index, void *search)
{
	return search_link(search, false, index);
}

static long search_remote_link(__u64 index, void *search)
{
	return search_link(search, true, index);
}

static __always_inline struct address_range home_stack(struct task_struct *task,
						       const struct member *member, __u64 main_top)
{
	__u64 top = thread_pointer(task);

	if (task->pid == task->tgid)
		return (struct address_range){ main_top - MAIN_STACK_RESERVE, main_top };
	if (member->own_stack.end)
		return member->own_stack;
	return (struct address_range){ top - MAX_UNBOUNDED_BYTES, top };
}

/*
 * A call may go on on a second stack, as under rustc and OCaml. Whatever switched to @stack kept
 * the old stack pointer, in a register or on the new stack. Returns what is live of the thread's
 * own.
 */
static __always_inline struct address_range stack_left_behind(struct task_struct *task, bool remote,
							      struct address_range home,
							      struct address_range stack)
{
	/* The guess at a thread's own stack may reach down into this one. */
	__u64 start = range_holds(&home, stack.end) ? stack.end + 1 : home.start;
	struct link_search search = { task, stack, start, home.end - start + unknown_zero,
				      unknown_zero };

	bpf_loop((LINK_SEARCH_REGISTER_BYTES + LINK_SEARCH_BYTES + LINK_SEARCH_TOP_BYTES) /
			 (LINK_SEARCH_WORDS * 8),
		 remote ? search_remote_link : search_local_link, &search, 0);

	__u64 link = search.home_start + search.lowest;

	/* Without a thread pointer, the guess lies below address 0. */
	if (link == home.end || (__s64)link < 0)
		return (struct address_range){};
	return live_part(link - LINK_SLACK_BYTES, home.end, MAX_STACK_BYTES);
}

static __always_inline void plan_other_stack(struct task_struct *task, bool remote,
					     struct member *member, struct address_range stack,
					     struct stack_plan *plan)
{
	struct address_range home = home_stack(task, member, plan->main_top);
	bool is_home =
		range_holds(&stack, home.end - 8) ||
		(range_holds(&home, stack.end) && stack.end - stack.start >= MAX_STACK_BYTES);

	if (is_home) {
		/* OCaml runs C on the thread's own stack, below the frames that it left there. */
		if (member->second_stack_copies_left && stack.start <= member->left_own_stack_at) {
			member->second_stack_copies_left--;
			plan->ranges[RANGE_OTHER_STACK] = member->second_stack;
		}
		return;
	}

	struct address_range left = stack_left_behind(task, remote, home, stack);

	plan->ranges[RANGE_OTHER_STACK] = left;
	/* A stale pointer to a frame that has returned can make one search end too low. */
	if (!left.end || !member->second_stack_copies_left)
		member->left_own_stack_at = 0;
	if (left.end && left.start + LINK_SLACK_BYTES > member->left_own_stack_at)
		member->left_own_stack_at = left.start + LINK_SLACK_BYTES;
	member->second_stack_copies_left = SECOND_STACK_COPIES;
	member->second_stack =
		(struct address_range){ stack.start - SECOND_STACK_BYTES_BELOW,
					stack.end - stack.start < SECOND_STACK_BYTES_ABOVE
						? stack.end
						: stack.start + SECOND_STACK_BYTES_ABOVE };
}

/* An interpreter may keep its own stack, of a megabyte, within the frame of a thread's start. */
static __always_inline void skip_gap(const struct member *member, struct address_range *stack,
				     struct stack_plan *plan)
{
	if (!range_holds(stack, member->stack_gap.start))
		return;
	stack->end = member->stack_gap.start & ~7ULL;
	if (range_holds(&member->own_stack, member->stack_gap.end))
		plan->ranges[RANGE_OTHER_STACK] =
			live_part(member->stack_gap.end, member->own_stack.end, MAX_STACK_BYTES);
}

struct context_search {
	struct task_struct *task;
	struct address_range stack;
	__u64 depth;
};

/* A signal's context describes the alternate stack, which tells it from other data there. */
static __always_inline bool is_signal_context(struct context_search *search, bool remote,
					      __u64 depth)
{
	__u64 described[3]; /* stack_t: base, flags, size */

	read_user(search->task, remote, described, sizeof(described),
		  (search->stack.end & ~15ULL) - depth + UCONTEXT_STACK_OFFSET);
	if (described[0] != search->stack.start || described[0] + described[2] != search->stack.end)
		return false;
	search->depth = depth;
	return true;
}

static long search_local_context(__u64 index, void *search)
{
	return is_signal_context(search, false, (index + 1) * 16);
}

static long search_remote_context(__u64 index, void *search)
{
	return is_signal_context(search, true, (index + 1) * 16);
}

/* The stack pointer of the code that a signal on the alternate @stack interrupted, or 0. */
static __always_inline __u64 interrupted_sp(struct task_struct *task, bool remote,
					    struct address_range stack)
{
	struct context_search search = { task, stack, unknown_zero };

	if (!is_signal_context(&search, remote, signal_context_depth)) {
		bpf_loop(UCONTEXT_MAX_DEPTH / 16,
			 remote ? search_remote_context : search_local_context, &search, 0);
		if (!search.depth)
			return 0;
		signal_context_depth = search.depth;
	}
	return read_word(task, remote, (stack.end & ~15ULL) - search.depth + UCONTEXT_SP_OFFSET);
}

static __always_inline __u64 go_thread_of(struct task_struct *task, bool remote, __u64 goroutine)
{
	/* Most garbage is caught here, which saves the fault that reading it would take. */
	if (goroutine < 4096 || goroutine & 0xff00000000000007)
		return 0;
	return read_word(task, remote,
			 goroutine + __builtin_offsetof(struct goroutine_head, thread));
}

/* The runtime.m of @goroutine, whose first word is a goroutine that points back; otherwise 0. */
static __always_inline __u64 checked_go_thread(struct task_struct *task, bool remote,
					       __u64 goroutine)
{
	__u64 thread = go_thread_of(task, remote, goroutine);

	if (thread < 4096 || go_thread_of(task, remote, read_word(task, remote, thread)) != thread)
		return 0;
	return thread;
}

static __always_inline __u64 user_goroutine(struct task_struct *task, bool remote, __u64 thread)
{
	__u64 candidates[GO_LAST_CURG_WORD - GO_FIRST_CURG_WORD + 1];

	read_user(task, remote, candidates, sizeof(candidates), thread + GO_FIRST_CURG_WORD * 8);
#pragma unroll
	for (__u64 i = 0; i < sizeof(candidates) / 8; i++)
		if (go_thread_of(task, remote, candidates[i]) == thread)
			return candidates[i];
	return 0;
}

/* The C frames below a callback into Go lie on the stack of the thread's @scheduler goroutine. */
static __always_inline void plan_go_callback(struct task_struct *task, bool remote, __u64 scheduler,
					     struct stack_plan *plan)
{
	__u64 top = read_word(task, remote,
			      scheduler + __builtin_offsetof(struct goroutine_head, stack.end));
	__u64 left_at = read_word(task, remote, scheduler + sizeof(struct goroutine_head));

	if (top - left_at <= GO_IDLE_SCHEDULER_BYTES || top - left_at > MAX_STACK_BYTES)
		return;
	plan->ranges[RANGE_SCHEDULER] =
		(struct address_range){ scheduler, scheduler + GOROUTINE_HEAD_BYTES };
	plan->ranges[RANGE_SCHEDULER_STACK].start = left_at;
}

/*
 * Go's stacks lie in its heap, so only the runtime knows their tops. Adds the user's goroutine if
 * the thread has left its stack. Returns the live part of the Go stack that holds @sp, if one does.
 */
static __always_inline struct address_range plan_go(struct task_struct *task, bool remote, __u64 sp,
						    struct stack_plan *plan)
{
	struct address_range stack, none = {};
#ifdef __TARGET_ARCH_x86
	/* C code and assembly reuse the register, but thread-local storage always has it. */
	__u64 thread =
		checked_go_thread(task, remote, read_word(task, remote, thread_pointer(task) - 8));
#else
	__u64 thread =
		checked_go_thread(task, remote, read_word(task, remote, thread_pointer(task) + 16));
#endif
	if (!thread)
		thread = checked_go_thread(task, remote, user_registers(task)[SAVED_GOROUTINE]);
	if (!thread)
		return none;

	__u64 goroutine = user_goroutine(task, remote, thread);

	if (goroutine && !read_user(task, remote, &stack, sizeof(stack), goroutine)) {
		plan_go_callback(task, remote, read_word(task, remote, thread), plan);
		if (range_holds(&stack, sp))
			return live_part(sp, stack.end, MAX_STACK_BYTES);

		__u64 left_at = read_word(task, remote, goroutine + sizeof(struct goroutine_head));

		/* A call to the vDSO leaves the stack without saving its pointer. */
		if (!range_holds(&stack, left_at) || stack.end - left_at < MAX_GOROUTINE_BYTES)
			left_at = stack.end - stack.start < MAX_GOROUTINE_BYTES
					  ? stack.start
					  : stack.end - MAX_GOROUTINE_BYTES;
		plan->ranges[RANGE_OTHER_STACK] = live_part(left_at, stack.end, MAX_STACK_BYTES);
		plan->ranges[RANGE_GOROUTINE] =
			(struct address_range){ goroutine, goroutine + GOROUTINE_HEAD_BYTES };
	}
	/* The scheduler's stack. In a thread that C created, its recorded top is a little low. */
	read_user(task, remote, &stack, sizeof(stack), read_word(task, remote, thread));
	stack.end += 4096;
	return range_holds(&stack, sp) ? live_part(sp, stack.end, MAX_STACK_BYTES) : none;
}

static __always_inline void plan_stacks(struct task_struct *task, bool remote,
					struct member *member, struct stack_plan *plan)
{
	struct address_range alternate = { task->sas_ss_sp, task->sas_ss_sp + task->sas_ss_size };
	struct address_range stack = {};
	__u64 sp = user_registers(task)[SAVED_SP];

	if (range_holds(&alternate, sp)) {
		plan->ranges[RANGE_STACK] = live_part(sp, alternate.end, MAX_STACK_BYTES);
		sp = interrupted_sp(task, remote, alternate);
		if (!sp)
			return;
	}
	/* Go gives every thread an alternate stack, so most other programs skip this. */
	if (task->sas_ss_size)
		stack = plan_go(task, remote, sp, plan);

	bool is_native = !stack.end;

	if (is_native)
		stack = native_stack(task, member, sp, plan);
	/* By now, only a signal's handler can have filled the first range. */
	if (plan->ranges[RANGE_STACK].end)
		plan->ranges[RANGE_INTERRUPTED_STACK] = stack;
	else
		plan->ranges[RANGE_STACK] = stack;
	if (is_native && !plan->ranges[RANGE_OTHER_STACK].end)
		plan_other_stack(task, remote, member, stack, plan);
	skip_gap(member, &plan->ranges[RANGE_STACK], plan);
	if (plan->ranges[RANGE_SCHEDULER_STACK].start)
		plan->ranges[RANGE_SCHEDULER_STACK] =
			native_stack(task, member, plan->ranges[RANGE_SCHEDULER_STACK].start, plan);
}
