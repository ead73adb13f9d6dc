#include "daemon/unwind/unwind.h"

#include "common/macros.h"
#include "daemon/unwind/code_scan.h"
#include "daemon/unwind/expression.h"
#include "daemon/unwind/go_rules.h"
#include "daemon/unwind/signal_frame.h"

/* How often a walk may move to a lower stack. This is what ends a circle. */
#define MAX_STACK_SWITCHES 8
#define MAX_RECORD_DISTANCE MIB
#define CACHE_LINE_BYTES 64
#define PREFETCH_BYTES (4 * KIB)

/*
 * A step gives 0 or AT_ROOT. It fails with -EFAULT for memory that was not captured, -ENODATA for
 * an unknown register, -EINVAL where there is no usable rule, and -ELOOP for an impossible caller.
 */
#define AT_ROOT 1

struct walk {
	const struct snapshot *snapshot;
	const struct abi *abi;
	struct code_finder *finder;
	int switches;
	uint64_t callback_sp; /* where a goroutine goes on, beyond the C code that called back */
	bool left_callback;
	bool skipped_frames;    /* the C code of a callback, whose stack was not captured */
	bool doubtful;          /* a frame pointer led to what is no return address */
	bool goroutine_dropped; /* the Go scheduler has moved on from the one that called it */

	/* The current frame. */
	struct registers registers;
	struct code_region *region;
	bool returned; /* its pc is a return address */
	bool guessed;
	bool sp_is_estimate;
};

/* Where a rule leads, before the walk commits to it. */
struct caller {
	uint64_t cfa;
	uint64_t pc;
	struct code_region *region;
};

static uint64_t stack_pointer(const struct walk *walk)
{
	return walk->registers.values[walk->abi->stack_pointer];
}

static struct code_region *find_region(const struct walk *walk, uint64_t address)
{
	struct code_region *region = walk->region;

	if (region && address >= region->start && address < region->end)
		return region;
	return walk->finder->find(walk->finder, address);
}

/*
 * On arm64 a return address may carry a signature above its address bits. How many those are is a
 * choice of the kernel that took the sample, so try the usual ones.
 */
static bool locate_caller(const struct walk *walk, bool returned, struct caller *caller)
{
	static const uint8_t address_bits[] = { 48, 47, 42, 39, 52 };
	uint64_t signed_pc = caller->pc, tried = 0;

	if (walk->abi->machine != MACHINE_ARM64) {
		caller->region = caller->pc ? find_region(walk, caller->pc - returned) : NULL;
		return caller->region;
	}
	for (size_t i = 0; i < ARRAY_SIZE(address_bits); i++, tried = caller->pc) {
		caller->pc = signed_pc & ((UINT64_C(1) << address_bits[i]) - 1);
		caller->region =
			caller->pc != tried ? find_region(walk, caller->pc - returned) : NULL;
		if (caller->region)
			return true;
	}
	return false;
}

static int recover_slowly(const struct frame_rule *rule, const struct rule_value *value,
			  const struct expression_context *context, uint64_t *ret)
{
	int error = expression_evaluate(rule->operations + value->source, value->operation_count,
					context, ret);

	if (error || value->how == RECOVER_FROM_EXPRESSION)
		return error;
	return snapshot_read(context->snapshot, *ret, ret) ? 0 : -EFAULT;
}

static inline int recover(const struct frame_rule *rule, const struct rule_value *value,
			  const struct expression_context *context, uint64_t *ret)
{
	uint64_t offset = (uint64_t)(int64_t)value->offset;

	if (value->how == RECOVER_FROM_SLOT)
		return snapshot_read(context->snapshot, context->cfa + offset, ret) ? 0 : -EFAULT;
	if (value->how != RECOVER_FROM_REGISTER)
		return recover_slowly(rule, value, context, ret);

	int error = registers_get(context->registers, value->source, ret);
	if (!error)
		*ret += offset;
	return error;
}

/*
 * An arm64 frame record may lie anywhere in its frame, so following one does not give the caller's
 * stack pointer. But the caller's rule says where its own record is, and fp points to that.
 */
static void correct_stack_pointer(struct walk *walk, const struct frame_rule *rule)
{
	uint64_t fp;

	if (rule->cfa.how != RECOVER_FROM_REGISTER || rule->cfa.source != ARM64_SP ||
	    registers_get(&walk->registers, ARM64_FP, &fp))
		return;
	for (size_t i = 0; i < rule->saved_count; i++) {
		const struct rule_value *saved = &rule->saved[i];
		uint64_t sp = fp - (uint64_t)((int64_t)saved->offset + rule->cfa.offset);

		if (saved->number == ARM64_FP && saved->how == RECOVER_FROM_SLOT &&
		    sp >= stack_pointer(walk))
			walk->registers.values[ARM64_SP] = sp;
	}
}

/* Only an interrupted function can have nothing on the stack. A guess may not switch stacks. */
static bool makes_progress(struct walk *walk, const struct frame_rule *rule, uint64_t cfa)
{
	uint64_t sp = stack_pointer(walk);

	if (cfa > sp || (cfa == sp && !walk->returned))
		return true;
	return !(rule->flags & RULE_GUESSED) && ++walk->switches <= MAX_STACK_SWITCHES;
}

static inline int find_caller(struct walk *walk, const struct frame_rule *rule, struct caller *ret)
{
	struct expression_context context = { walk->snapshot, &walk->registers };
	int error = recover(rule, &rule->cfa, &context, &ret->cfa);

	if (error)
		return error;
	if (!makes_progress(walk, rule, ret->cfa))
		return -ELOOP;
	context.cfa = ret->cfa;
	error = recover(rule, &rule->return_address, &context, &ret->pc);
	if (error)
		return error;
	return locate_caller(walk, !(rule->flags & RULE_INTERRUPTS), ret) ? 0 : -ELOOP;
}

/* Most frames lie whole in one range, and have only pushed registers. Returns those restored. */
static inline uint32_t restore_from_frame(struct walk *walk, const struct frame_rule *rule,
					  uint64_t cfa)
{
	const struct memory_range *range =
		snapshot_find_range(walk->snapshot, cfa - rule->slot_bytes, rule->slot_bytes);
	uint32_t restored = 0;

	if (!range || rule->flags & RULE_SCATTERS_REGISTERS)
		return 0;

	const uint8_t *end = range->bytes + (cfa - range->address);
	for (const struct rule_value *saved = rule->saved, *last = saved + rule->saved_count;
	     saved < last; saved++) {
		memcpy(&walk->registers.values[saved->number], end + saved->offset,
		       sizeof(uint64_t));
		restored |= REGISTER_BIT(saved->number);
	}
	return restored;
}

static void restore_one_by_one(struct walk *walk, const struct frame_rule *rule, uint64_t cfa)
{
	struct registers before = walk->registers;
	struct expression_context context = { walk->snapshot, &before, cfa };
	uint64_t sp = stack_pointer(walk), value;

	walk->registers.known &= rule->preserved;
	registers_set(&walk->registers, walk->abi->stack_pointer, cfa);
	for (size_t i = 0; i < rule->saved_count; i++) {
		const struct rule_value *saved = &rule->saved[i];
		/* A slot below sp is not lost: an epilogue has popped it already. */
		bool popped = saved->how == RECOVER_FROM_SLOT && cfa + saved->offset < sp;

		if (recover(rule, saved, &context, &value) == 0)
			registers_set(&walk->registers, saved->number, value);
		else if (!popped && saved->number != walk->abi->stack_pointer)
			walk->registers.known &= ~REGISTER_BIT(saved->number);
	}
}

static inline void enter_caller(struct walk *walk, const struct frame_rule *rule,
				const struct caller *caller)
{
	uint32_t restored = rule->saved_count ? restore_from_frame(walk, rule, caller->cfa) : 0;

	if (restored || !rule->saved_count) {
		walk->registers.known = (walk->registers.known & rule->preserved) | restored;
		registers_set(&walk->registers, walk->abi->stack_pointer, caller->cfa);
	} else {
		restore_one_by_one(walk, rule, caller->cfa);
	}
	walk->registers.pc = caller->pc;
	walk->region = caller->region;
	walk->returned = !(rule->flags & RULE_INTERRUPTS);
	walk->guessed = rule->flags & RULE_GUESSED;
	walk->sp_is_estimate =
		walk->guessed && !walk->abi->call_pushes && rule->cfa.source == ARM64_FP;
}

static int step_by_rule(struct walk *walk, const struct frame_rule *rule)
{
	struct caller caller;
	int error = find_caller(walk, rule, &caller);

	if (!error)
		enter_caller(walk, rule, &caller);
	return error;
}

/* Follows @rule only if it leads to something that looks like a return address. */
static int step_by_guess(struct walk *walk, const struct frame_rule *rule)
{
	struct caller caller;
	int error = find_caller(walk, rule, &caller);

	if (error)
		return error;
	if (caller.region->rules &&
	    !unwind_rules_is_return_address(caller.region->rules, caller.pc - caller.region->bias))
		return -ELOOP;
	enter_caller(walk, rule, &caller);
	return 0;
}

static int step_by_frame_pointer(struct walk *walk)
{
	struct frame_rule rule;
	uint64_t fp;
	int error = registers_get(&walk->registers, walk->abi->frame_pointer, &fp);

	if (error)
		return error;
	if (fp % 8 || fp < stack_pointer(walk))
		return -EINVAL;
	rule_init_record(&rule, walk->abi, walk->abi->frame_pointer, 0);
	error = step_by_rule(walk, &rule);
	if (!error && walk->region->rules)
		walk->doubtful |= !unwind_rules_is_return_address(
			walk->region->rules, walk->registers.pc - walk->region->bias);

	/* Far from the stack, the register was no frame pointer to begin with. */
	if (error == -EFAULT && fp - stack_pointer(walk) < MAX_RECORD_DISTANCE)
		return error;
	return error ? -EINVAL : 0;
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
	return code_scan_find_rule(&site, &rule) && step_by_guess(walk, &rule) == 0;
}

/* Between "push rbp" and "mov rbp,rsp", the top of the stack is a copy of rbp. */
static bool step_by_fresh_record(struct walk *walk)
{
	struct frame_rule rule;
	uint64_t fp, top;

	if (registers_get(&walk->registers, walk->abi->frame_pointer, &fp) ||
	    !snapshot_read(walk->snapshot, stack_pointer(walk), &top) || top != fp)
		return false;
	rule_init_record(&rule, walk->abi, walk->abi->stack_pointer, 0);
	return step_by_guess(walk, &rule) == 0;
}

static bool step_by_missing_frame(struct walk *walk)
{
	struct frame_rule rule;

	rule_init_entry(&rule, walk->abi);
	rule.flags = RULE_GUESSED;
	return step_by_guess(walk, &rule) == 0;
}

/* A frame that made a call has its record in place. An interrupted one may not. */
static int step_without_rule(struct walk *walk)
{
	if (walk->returned)
		return step_by_frame_pointer(walk);
	if (step_by_captured_code(walk) || step_by_fresh_record(walk))
		return 0;

	int error = step_by_frame_pointer(walk);
	return error && step_by_missing_frame(walk) ? 0 : error;
}

static int step_out_of_signal(struct walk *walk)
{
	uint64_t sp = stack_pointer(walk);

	if (!signal_frame_read(walk->snapshot, sp, &walk->registers))
		return -EFAULT;
	if (stack_pointer(walk) <= sp && ++walk->switches > MAX_STACK_SWITCHES)
		return -ELOOP;
	walk->region = find_region(walk, walk->registers.pc);
	walk->returned = walk->guessed = walk->sp_is_estimate = false;
	return walk->region ? 0 : -ELOOP;
}

static int step_to_goroutine(struct walk *walk, const struct frame_rule *rule)
{
	struct goroutine goroutine = { walk->callback_sp };

	walk->callback_sp = 0;
	if (!goroutine.sp && !goroutine_find(walk->snapshot, stack_pointer(walk), &goroutine))
		return -EFAULT;
	if (++walk->switches > MAX_STACK_SWITCHES)
		return -ELOOP;
	registers_set(&walk->registers, walk->abi->stack_pointer, goroutine.sp);
	if (rule->kind == RULE_GO_SYSTEM_STACK)
		return step_by_rule(walk, rule);

	if (!walk->abi->call_pushes)
		registers_set(&walk->registers, ARM64_LR, goroutine.link_register);
	walk->registers.pc = goroutine.pc;
	walk->region = find_region(walk, goroutine.pc - 1);
	walk->returned = true;
	walk->guessed = false;
	return walk->region ? 0 : -ELOOP;
}

/*
 * The runtime notes where the innermost callback left the system stack. Without that, the frame
 * that the callback forged leads straight to the goroutine's older ones, past the C code.
 */
static int step_out_of_callback(struct walk *walk, const struct frame_rule *rule)
{
	struct goroutine system;

	if (!walk->left_callback && walk->returned &&
	    goroutine_find(walk->snapshot, stack_pointer(walk), &system)) {
		walk->left_callback = true;
		walk->callback_sp = stack_pointer(walk) + (uint64_t)rule->cfa.offset;
		registers_set(&walk->registers, walk->abi->stack_pointer, system.sp);
	}
	walk->skipped_frames |= walk->returned && !walk->left_callback;
	return step_by_rule(walk, rule);
}

static int step_from_system_stack(struct walk *walk, const struct frame_rule *rule)
{
	if (rule->kind == RULE_GO_SCHEDULER_ENTRY || walk->goroutine_dropped)
		return AT_ROOT;

	/* In its last instructions, the function is back on the goroutine's stack. */
	int error = step_to_goroutine(walk, rule);
	if (error == -EFAULT && !walk->returned && rule->kind == RULE_GO_SYSTEM_STACK &&
	    step_by_guess(walk, rule) == 0)
		return 0;
	return error;
}

/* clone returns 0 to the child, in register 0 on both machines. */
static bool is_new_thread(const struct walk *walk)
{
	uint64_t result;

	return registers_get(&walk->registers, 0, &result) == 0 && result == 0;
}

static int step(struct walk *walk, const struct frame_rule *rule)
{
	switch (rule ? rule->kind : RULE_UNKNOWN) {
	case RULE_FRAME:
		break;
	case RULE_UNKNOWN:
		return step_without_rule(walk);
	case RULE_ROOT:
		return AT_ROOT;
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
	if (walk->sp_is_estimate)
		correct_stack_pointer(walk, rule);
	if (rule->flags & RULE_GUESSED)
		return step_by_guess(walk, rule) == 0 ? 0 : step_without_rule(walk);
	return step_by_rule(walk, rule);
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

static enum profd_stack_end walk_frames(struct walk *walk, struct unwound_stack *stack)
{
	while (stack->count < PROFD_MAX_FRAMES) {
		struct code_region *region = walk->region;
		uint64_t pc = walk->registers.pc;
		const struct frame_rule *rule = NULL;

		if (region && region->rules)
			rule = unwind_rules_find(region->rules, pc - region->bias, walk->returned);
		stack->frames[stack->count++] = (struct unwound_frame){
			.address =
				pc - (walk->returned && !(rule && rule->flags & RULE_TRAMPOLINE)),
			.stack_pointer = stack_pointer(walk),
			.region = region,
			.guessed = walk->guessed || walk->doubtful,
		};

		int error = step(walk, rule);
		if (error)
			return end_of_error(walk, error);
	}
	return PROFD_STACK_TOO_DEEP;
}

/* Another CPU wrote the stack, and each frame leads to the next, so misses would come in turn. */
static void prefetch_stack(const struct snapshot *snapshot)
{
	size_t size = snapshot->range_count ? MIN(snapshot->ranges[0].size, PREFETCH_BYTES) : 0;

	for (size_t offset = 0; offset < size; offset += CACHE_LINE_BYTES)
		__builtin_prefetch(snapshot->ranges[0].bytes + offset);
}

enum profd_stack_end unwind_snapshot(const struct snapshot *snapshot, struct code_finder *finder,
				     struct unwound_stack *ret)
{
	struct walk walk = {
		.snapshot = snapshot,
		.abi = abi_of(snapshot->machine),
		.finder = finder,
		.registers = { .pc = snapshot->pc, .known = snapshot->known },
		.region = finder->find(finder, snapshot->pc),
	};

	if (!walk.abi || !(snapshot->known & REGISTER_BIT(walk.abi->stack_pointer))) {
		ret->count = 1;
		ret->frames[0] = (struct unwound_frame){ snapshot->pc, .region = walk.region };
		return walk.abi ? PROFD_STACK_PARTIAL : PROFD_STACK_UNSUPPORTED;
	}
	memcpy(walk.registers.values, snapshot->registers, sizeof(snapshot->registers));
	ret->count = 0;
	prefetch_stack(snapshot);
	return walk_frames(&walk, ret);
}
