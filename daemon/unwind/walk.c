#include "daemon/unwind/walk.h"

#include "daemon/unwind/memory.h"

void walk_init(struct walk *walk, const struct snapshot *snapshot, struct code_finder *finder)
{
	*walk = (struct walk){
		.snapshot = snapshot,
		.abi = abi_of(snapshot->machine),
		.finder = finder,
		.registers = { .pc = snapshot->pc, .known = snapshot->known },
		.region = finder->find(finder, snapshot->pc),
	};
	memcpy(walk->registers.values, snapshot->registers, sizeof(snapshot->registers));
}

struct code_region *walk_find_region(const struct walk *walk, uint64_t address)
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
bool walk_locate_caller(const struct walk *walk, bool returned, struct caller_frame *caller)
{
	static const uint8_t address_bits[] = { 48, 47, 42, 39, 52 };
	uint64_t signed_pc = caller->pc, tried = 0;

	if (walk->abi->machine != MACHINE_ARM64) {
		caller->region = caller->pc ? walk_find_region(walk, caller->pc - returned) : NULL;
		return caller->region;
	}
	for (size_t i = 0; i < ARRAY_SIZE(address_bits); i++, tried = caller->pc) {
		caller->pc = signed_pc & ((UINT64_C(1) << address_bits[i]) - 1);
		caller->region =
			caller->pc != tried ? walk_find_region(walk, caller->pc - returned) : NULL;
		if (caller->region)
			return true;
	}
	return false;
}

static __attribute__((noinline)) int recover_slowly(const struct frame_rule *rule,
						    const struct rule_value *value,
						    const struct expression_context *context,
						    uint64_t *ret)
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
		    sp >= walk_sp(walk))
			walk->registers.values[ARM64_SP] = sp;
	}
}

/*
 * Only an interrupted function can have nothing on the stack, or one that has popped its return
 * address. A guess may go down only to another stack that was captured.
 */
static bool makes_progress(struct walk *walk, const struct frame_rule *rule, uint64_t cfa)
{
	uint64_t sp = walk_sp(walk);

	if (cfa > sp || (cfa == sp && !walk->returned))
		return true;

	bool has_popped = cfa == sp && walk->abi->call_pushes &&
			  rule->return_address.how == RECOVER_FROM_REGISTER;

	if (rule->flags & RULE_GUESSED && !has_popped) {
		const struct memory_range *range = snapshot_find_range(walk->snapshot, cfa, 1);

		if (!range || range_holds(range, sp, 1))
			return false;
	}
	return ++walk->switches <= MAX_STACK_SWITCHES;
}

int walk_find_caller(struct walk *walk, const struct frame_rule *rule, struct caller_frame *ret)
{
	struct expression_context context = { walk->snapshot, &walk->registers };
	int error = recover(rule, &rule->cfa, &context, &ret->cfa);

	if (error)
		return error;
	if (!makes_progress(walk, rule, ret->cfa))
		return -ELOOP;
	context.cfa = ret->cfa;
	error = recover(rule, &rule->return_address, &context, &ret->pc);
	if (error) {
		walk->is_cut = error == -EFAULT && ret->cfa - walk_sp(walk) < MAX_RECORD_DISTANCE;
		return error;
	}
	return walk_locate_caller(walk, !(rule->flags & RULE_INTERRUPTS), ret) ? 0 : -ELOOP;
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

static __attribute__((noinline)) void
restore_one_by_one(struct walk *walk, const struct frame_rule *rule, uint64_t cfa)
{
	struct registers before = walk->registers;
	struct expression_context context = { walk->snapshot, &before, cfa };
	uint64_t sp = walk_sp(walk), value;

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

void walk_enter_caller(struct walk *walk, const struct frame_rule *rule,
		       const struct caller_frame *caller)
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
		walk->guessed && !walk->abi->call_pushes && rule_has_base(rule, ARM64_FP);
}

/* Nearly every frame of every sample comes this way. */
__attribute__((flatten)) int walk_step_by_rule(struct walk *walk, const struct frame_rule *rule)
{
	struct caller_frame caller;
	int error = walk_find_caller(walk, rule, &caller);

	if (!error)
		walk_enter_caller(walk, rule, &caller);
	return error;
}

bool caller_is_return_address(const struct caller_frame *caller)
{
	const struct code_region *region = caller->region;

	return !region->rules ||
	       unwind_rules_is_return_address(region->rules, caller->pc - region->bias);
}

int walk_step_by_guess(struct walk *walk, const struct frame_rule *rule)
{
	struct caller_frame caller;
	int error = walk_find_caller(walk, rule, &caller);

	if (error)
		return error;
	if (!caller_is_return_address(&caller))
		return -ELOOP;
	walk_enter_caller(walk, rule, &caller);
	return 0;
}

static int follow_rule(struct walk *walk, const struct frame_rule *rule)
{
	return rule->flags & RULE_GUESSED ? walk_step_by_guess(walk, rule)
					  : walk_step_by_rule(walk, rule);
}

/*
 * Assembly may keep its frame's base in a register that callees need not preserve, when it knows
 * that its own do. No table says so, but the walk still holds the register's last value.
 */
static __attribute__((noinline)) int step_by_scratch_register(struct walk *walk,
							      const struct frame_rule *rule)
{
	uint32_t known = walk->registers.known;

	walk->registers.known |= walk->snapshot->known & ~walk->abi->callee_saved &
				 ~REGISTER_BIT(walk->abi->return_column);

	int error = walk_step_by_guess(walk, rule);
	if (error)
		walk->registers.known = known;
	else
		walk->guessed = true;
	return error;
}

int walk_step(struct walk *walk, const struct frame_rule *rule)
{
	if (walk->sp_is_estimate)
		correct_stack_pointer(walk, rule);

	int error = follow_rule(walk, rule);
	return error == -ENODATA && step_by_scratch_register(walk, rule) == 0 ? 0 : error;
}

bool walk_frame_ends_at(const struct walk *walk, uint64_t cfa)
{
	const struct frame_rule *rule = unwind_rules_read_from_start(
		walk->region->rules, walk_link_time_pc(walk), walk->returned);

	return rule->kind == RULE_FRAME && rule_has_base(rule, walk->abi->stack_pointer) &&
	       walk_sp(walk) + (uint64_t)rule->cfa.offset == cfa;
}
