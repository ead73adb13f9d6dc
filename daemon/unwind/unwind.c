#include "daemon/unwind/unwind.h"

#include "common/macros.h"
#include "daemon/unwind/code_scan.h"
#include "daemon/unwind/go_rules.h"
#include "daemon/unwind/signal_frame.h"
#include "daemon/unwind/stack_search.h"

#define PAGE_BYTES (4 * KIB)
/* Hand-written code seldom calls far, so a second walk doubts only the innermost frames. */
#define DOUBTED_FRAMES 4

#define CACHE_LINE_BYTES 64
#define PREFETCH_BYTES (4 * KIB)

/* Among a JIT's own frames, and those of its runtime's assembly, every frame has a record. */
static bool is_compiled_code(const struct caller_frame *caller)
{
	const struct code_region *region = caller->region;
	const struct frame_rule *rule =
		unwind_rules_find(region->rules, caller->pc - region->bias, true);

	return rule->kind == RULE_FRAME && !(rule->flags & RULE_GUESSED);
}

static int step_by_frame_pointer(struct walk *walk)
{
	struct frame_rule rule;
	struct caller_frame caller;
	uint64_t fp;
	int error = registers_get(&walk->registers, walk->abi->frame_pointer, &fp);

	if (error)
		return error;
	if (fp % 8 || fp < walk_sp(walk))
		return -EINVAL;
	rule_init_record(&rule, walk->abi, walk->abi->frame_pointer, 0);
	error = walk_find_caller(walk, &rule, &caller);
	/* Far from the stack, the register was no frame pointer to begin with. */
	if (error)
		return error == -EFAULT && walk->is_cut ? error : -EINVAL;

	if (!caller_is_return_address(&caller)) {
		if (stack_search_step(walk, NULL))
			return 0;
		walk->doubtful = true;
	} else if (caller.region->rules && is_compiled_code(&caller) &&
		   stack_search_step(walk, &caller)) {
		return 0;
	}
	walk_enter_caller(walk, &rule, &caller);
	return 0;
}

/* Generated code has no file, but the snapshot may hold the bytes where it was interrupted. */
static bool step_by_captured_code(struct walk *walk)
{
	uint64_t pc = walk->registers.pc;
	const struct memory_range *range = snapshot_find_range(walk->snapshot, pc, 1);
	struct frame_rule rule;

	if (!range)
		return false;

	struct code code = { *range };
	struct code_site site = { walk->abi, &code, pc, .generated = true };
	return code_scan_find_rule(&site, &rule) && walk_step_by_guess(walk, &rule) == 0;
}

/* Between "push rbp" and "mov rbp,rsp", the top of the stack is a copy of rbp. */
static bool step_by_fresh_record(struct walk *walk)
{
	struct frame_rule rule;
	uint64_t fp, top;

	if (registers_get(&walk->registers, walk->abi->frame_pointer, &fp) ||
	    !snapshot_read(walk->snapshot, walk_sp(walk), &top) || top != fp)
		return false;
	rule_init_record(&rule, walk->abi, walk->abi->stack_pointer, 0);
	return walk_step_by_guess(walk, &rule) == 0;
}

/*
 * Without the code's bytes, only the stack shows a function's first and last instructions: a return
 * address is on top, and the stack is aligned as a call leaves it.
 */
static bool seems_to_lack_frame(const struct walk *walk)
{
	return walk->abi->call_pushes && walk->region && !walk->region->rules &&
	       walk_sp(walk) % CALL_ALIGNMENT == walk->abi->call_pushes &&
	       !snapshot_find_range(walk->snapshot, walk->registers.pc, 1);
}

static bool step_by_missing_frame(struct walk *walk)
{
	struct frame_rule rule;

	rule_init_entry(&rule, walk->abi);
	rule.flags = RULE_GUESSED;
	return walk_step_by_guess(walk, &rule) == 0;
}

/* A frame that made a call has its record in place. An interrupted one may not. */
static int step_without_rule(struct walk *walk)
{
	if (!walk->returned && (step_by_captured_code(walk) || step_by_fresh_record(walk) ||
				(seems_to_lack_frame(walk) && step_by_missing_frame(walk))))
		return 0;

	int error = step_by_frame_pointer(walk);
	if (!error || (!walk->returned && step_by_missing_frame(walk)))
		return 0;
	return stack_search_step(walk, NULL) ? 0 : error;
}

static int step_out_of_signal(struct walk *walk)
{
	uint64_t sp = walk_sp(walk);

	if (!signal_frame_read(walk->snapshot, sp, &walk->registers))
		return -EFAULT;
	if (walk_sp(walk) <= sp && ++walk->switches > MAX_STACK_SWITCHES)
		return -ELOOP;
	walk->region = walk_find_region(walk, walk->registers.pc);
	walk->returned = walk->guessed = walk->sp_is_estimate = false;
	return walk->region ? 0 : -ELOOP;
}

static int step_to_goroutine(struct walk *walk, const struct frame_rule *rule)
{
	struct goroutine goroutine = { walk->callback_sp };

	walk->callback_sp = 0;
	if (!goroutine.sp && !goroutine_find(walk->snapshot, walk_sp(walk), &goroutine))
		return -EFAULT;
	if (++walk->switches > MAX_STACK_SWITCHES)
		return -ELOOP;
	registers_set(&walk->registers, walk->abi->stack_pointer, goroutine.sp);
	if (rule->kind == RULE_GO_SYSTEM_STACK)
		return walk_step_by_rule(walk, rule);

	if (!walk->abi->call_pushes)
		registers_set(&walk->registers, ARM64_LR, goroutine.link_register);
	walk->registers.pc = goroutine.pc;
	walk->region = walk_find_region(walk, goroutine.pc - 1);
	walk->returned = true;
	walk->guessed = false;
	return walk->region ? 0 : -ELOOP;
}

/* The runtime notes this for the innermost callback, and each saves that of the one before. */
static bool find_system_sp(const struct walk *walk, uint64_t *ret)
{
	struct goroutine system;

	if (walk->system_sp)
		return snapshot_read(walk->snapshot,
				     walk->system_sp + (walk->abi->call_pushes ? 0 : 16), ret);
	if (!goroutine_find(walk->snapshot, walk_sp(walk), &system))
		return false;
	*ret = system.sp;
	return true;
}

/*
 * Goes to where the callback left the system stack. Without that, the frame that the callback
 * forged leads straight to the goroutine's older ones, past the C code.
 */
static int step_out_of_callback(struct walk *walk, const struct frame_rule *rule)
{
	if (walk->returned && find_system_sp(walk, &walk->system_sp)) {
		walk->callback_sp = walk_sp(walk) + (uint64_t)rule->cfa.offset;
		registers_set(&walk->registers, walk->abi->stack_pointer, walk->system_sp);
	} else {
		walk->skipped_frames |= walk->returned;
	}
	return walk_step_by_rule(walk, rule);
}

static int step_from_system_stack(struct walk *walk, const struct frame_rule *rule)
{
	if (rule->kind == RULE_GO_SCHEDULER_ENTRY || walk->goroutine_dropped)
		return AT_ROOT;

	/* In its last instructions, the function is back on the goroutine's stack. */
	int error = step_to_goroutine(walk, rule);
	if (error == -EFAULT && !walk->returned && rule->kind == RULE_GO_SYSTEM_STACK &&
	    walk_step_by_guess(walk, rule) == 0)
		return 0;
	return error;
}

/* clone returns 0 to the child, in register 0 on both machines. */
static bool is_new_thread(const struct walk *walk)
{
	uint64_t result;

	return registers_get(&walk->registers, 0, &result) == 0 && result == 0;
}

/* A page that could not be read is all zeros. */
static bool was_read(const struct snapshot *snapshot, uint64_t address)
{
	uint64_t page = address / PAGE_BYTES * PAGE_BYTES, word;

	for (uint64_t offset = 0; offset < PAGE_BYTES; offset += 8)
		if (snapshot_read(snapshot, page + (address - offset) % PAGE_BYTES, &word) && word)
			return true;
	return false;
}

/*
 * Looks again at a rule that led to no code. Many libraries give a fiber's first function a return
 * address of zero, which it may sign. But the kernel also unmaps a stack for a moment, as when it
 * splits a huge page.
 */
static int judge_impossible_caller(struct walk *walk, const struct frame_rule *rule)
{
	struct caller_frame caller = { .pc = UINT64_MAX };

	if (walk->doubtful || walk_find_caller(walk, rule, &caller) != -ELOOP ||
	    without_signature(caller.pc))
		return -ELOOP;
	if (rule->return_address.how == RECOVER_FROM_SLOT &&
	    !was_read(walk->snapshot, caller.cfa + (uint64_t)rule->return_address.offset))
		return -EFAULT;
	return walk_frame_ends_at(walk, caller.cfa) ? AT_ROOT : -ELOOP;
}

static __attribute__((noinline)) int step_outside_binaries(struct walk *walk,
							   struct unwound_frame *frame)
{
	struct code_finder *finder = walk->finder;
	int result;

	if (walk->region && finder->step_generated &&
	    finder->step_generated(finder, walk, frame, &result))
		return result;
	return step_without_rule(walk);
}

static bool has_scratch_base(const struct walk *walk, const struct frame_rule *rule)
{
	return rule->cfa.how == RECOVER_FROM_REGISTER &&
	       walk->snapshot->known & ~walk->abi->callee_saved & REGISTER_BIT(rule->cfa.source);
}

static int step(struct walk *walk, const struct frame_rule *rule, bool is_second_walk)
{
	switch (rule->kind) {
	case RULE_FRAME:
		if (!walk->fp_is_suspect)
			break;
		if (stack_search_step_past_suspect_fp(walk, rule))
			return 0;
		rule = walk_rule(walk);
		break;
	case RULE_TO_HANDLER:
		return stack_search_step_to_handler(walk, rule);
	case RULE_UNKNOWN:
		return step_without_rule(walk);
	case RULE_ROOT:
		return AT_ROOT;
	case RULE_FIBER_EXIT:
		return walk->guessed ? -ELOOP : AT_ROOT;
	case RULE_ROOT_IN_CHILD:
		if (is_new_thread(walk))
			return AT_ROOT;
		break;
	case RULE_SIGNAL_RETURN:
		return step_out_of_signal(walk);
	case RULE_GO_CALLBACK:
		return step_out_of_callback(walk, rule);
	default:
		return step_from_system_stack(walk, rule);
	}
	walk->goroutine_dropped |= rule->flags & RULE_DROPS_GOROUTINE;

	bool is_guess = rule->flags & RULE_GUESSED;
	int error = walk_step(walk, rule);

	if (error == -ELOOP)
		error = judge_impossible_caller(walk, rule);
	/* A second walk reads where the callees put that register, which is surer than a search. */
	if (error == -ENODATA && !is_second_walk && has_scratch_base(walk, rule)) {
		walk->is_cut = false;
		return error;
	}
	return error < 0 && is_guess ? step_without_rule(walk) : error;
}

/* Follows what the instructions say, if they say anything, rather than the tables. */
static bool step_by_code(struct walk *walk)
{
	const struct frame_rule *rule = unwind_rules_read_code(
		walk->region->rules, walk_link_time_pc(walk), walk->returned);

	return rule->kind == RULE_FRAME && walk_step(walk, rule) == 0;
}

/*
 * The function that a fiber returns to may lie just after another's last call, and so look like
 * that call's return address. The walk then fails there, and the call is not one of @callee.
 */
static bool is_at_fiber_exit(const struct walk *walk, const struct unwound_frame *callee)
{
	struct unwind_rules *rules = walk->region ? walk->region->rules : NULL;
	struct function function;
	uint64_t target;

	if (!rules || !walk->returned || walk->guessed || callee->region != walk->region ||
	    !unwind_rules_find_function(rules, walk_link_time_pc(walk), &function) ||
	    function.address != walk_link_time_pc(walk))
		return false;

	enum call_kind call = unwind_rules_find_call(rules, function.address, &target);

	return call == CALL_THROUGH_PLT ||
	       (call == CALL_DIRECT &&
		!unwind_rules_is_entry_of(rules, target, callee->address - walk->region->bias));
}

static enum profd_stack_end end_of_error(const struct walk *walk, int error)
{
	uint32_t needed = walk->abi->callee_saved;

	if (error == AT_ROOT)
		return walk->skipped_frames ? PROFD_STACK_UNREADABLE : PROFD_STACK_ROOT;
	if (error == -ENODATA && (walk->snapshot->known & needed) != needed)
		return PROFD_STACK_PARTIAL;
	if (error == -EFAULT)
		return PROFD_STACK_UNREADABLE;
	return error == -ELOOP ? PROFD_STACK_BAD_FRAME : PROFD_STACK_NO_RULE;
}

/* A step by the tables that needs no second thought, as nearly all are. */
static inline bool step_plainly(struct walk *walk, const struct frame_rule *rule)
{
	return rule && rule->kind == RULE_FRAME &&
	       !(rule->flags & (RULE_GUESSED | RULE_DROPS_GOROUTINE)) && !walk->sp_is_estimate &&
	       !walk->fp_is_suspect && walk_step_by_rule(walk, rule) == 0;
}

/* Leaves the last frame of @stack, whose rule is @rule, by any means. */
static __attribute__((noinline)) int step_carefully(struct walk *walk,
						    const struct frame_rule *rule,
						    size_t failed_count,
						    struct unwound_stack *stack)
{
	struct unwound_frame *frame = &stack->frames[stack->count - 1];

	if (failed_count && rule &&
	    (stack->count <= DOUBTED_FRAMES || stack->count == failed_count)) {
		if (step_by_code(walk) ||
		    (stack->count == failed_count && stack_search_step(walk, NULL)))
			return 0;
		rule = walk_rule(walk);
	}

	int error = rule ? step(walk, rule, failed_count) : step_outside_binaries(walk, frame);

	if (error >= 0 || stack->count == 1 || !is_at_fiber_exit(walk, frame - 1))
		return error;
	frame->address = walk->registers.pc;
	return AT_ROOT;
}

/* With @failed_count, the length of a walk that failed, this doubts the tables that it used. */
static inline enum profd_stack_end walk_frames(struct walk *walk, size_t failed_count,
					       struct unwound_stack *stack)
{
	const unsigned sp_number = walk->abi->stack_pointer;

	for (size_t count = 0; count < PROFD_MAX_FRAMES;) {
		struct code_region *region = walk->region;
		uint64_t pc = walk->registers.pc;
		const struct frame_rule *rule = NULL;

		if (region && region->rules)
			rule = unwind_rules_find(region->rules, pc - region->bias, walk->returned);
		stack->frames[count++] = (struct unwound_frame){
			.address = rule && rule->flags & RULE_TRAMPOLINE ? pc : pc - walk->returned,
			.stack_pointer = walk->registers.values[sp_number],
			.region = region,
			.guessed = walk->guessed | walk->doubtful,
		};
		if (!failed_count && step_plainly(walk, rule))
			continue;
		stack->count = count;

		int error = step_carefully(walk, rule, failed_count, stack);
		if (error)
			return end_of_error(walk, error);
	}
	stack->count = PROFD_MAX_FRAMES;
	return PROFD_STACK_TOO_DEEP;
}

/* Another CPU wrote the stack, and each frame leads to the next, so misses would come in turn. */
static void prefetch_stack(const struct snapshot *snapshot)
{
	size_t size = snapshot->range_count ? MIN(snapshot->ranges[0].size, PREFETCH_BYTES) : 0;

	for (size_t offset = 0; offset < size; offset += CACHE_LINE_BYTES)
		__builtin_prefetch(snapshot->ranges[0].bytes + offset);
}

/*
 * The tables of hand-written code are sometimes wrong. The walk then fails, there or a few frames
 * on.
 */
static enum profd_stack_end walk_again(struct walk *walk, struct unwound_stack *stack)
{
	size_t failed_count = stack->count;

	walk_init(walk, walk->snapshot, walk->finder);

	enum profd_stack_end end = walk_frames(walk, failed_count, stack);
	if (end == PROFD_STACK_ROOT || (walk->is_cut && stack->count > failed_count))
		return end;
	walk_init(walk, walk->snapshot, walk->finder);
	return walk_frames(walk, 0, stack);
}

enum profd_stack_end unwind_snapshot(const struct snapshot *snapshot, struct code_finder *finder,
				     struct unwound_stack *ret)
{
	struct walk walk;

	walk_init(&walk, snapshot, finder);
	if (!walk.abi || !(snapshot->known & REGISTER_BIT(walk.abi->stack_pointer))) {
		ret->count = 1;
		ret->frames[0] = (struct unwound_frame){ snapshot->pc, .region = walk.region };
		return walk.abi ? PROFD_STACK_PARTIAL : PROFD_STACK_UNSUPPORTED;
	}
	prefetch_stack(snapshot);

	enum profd_stack_end end = walk_frames(&walk, 0, ret);
	if (end == PROFD_STACK_ROOT || end == PROFD_STACK_TOO_DEEP || walk.is_cut || !walk.region ||
	    !walk.region->rules || walk_is_in_vain(&walk))
		return end;
	return walk_again(&walk, ret);
}
