#include "daemon/unwind/stack_search.h"

#include "daemon/unwind/memory.h"

#define MAX_SEARCH_BYTES (8 * KIB)
#define MAX_HANDLER_DISTANCE (64 * KIB)
#define SMALL_FRAME_BYTES 64
#define MAX_TRIALS 16
#define MAX_TRIAL_STEPS 256
#define MIN_CUT_TRIAL_STEPS 4
#define MAX_SAVED_REGISTERS 12
/* Generated code of this size is a few stubs or one pattern, rather than a JIT's whole heap. */
#define MAX_STUB_REGION_BYTES MIB

/* Whether the call that @caller returns from may have led straight to the frame @callee. */
static bool may_have_called(const struct walk *caller, const struct walk *callee,
			    bool through_pointer)
{
	struct unwind_rules *rules = callee->region ? callee->region->rules : NULL;
	uint64_t target;

	if (!caller->region->rules)
		return through_pointer;
	switch (unwind_rules_find_call(caller->region->rules, walk_link_time_pc(caller), &target)) {
	case CALL_THROUGH_POINTER:
		return through_pointer;
	case CALL_THROUGH_PLT:
		return rules && (through_pointer || rules != caller->region->rules);
	case CALL_DIRECT:
		return rules == caller->region->rules &&
		       unwind_rules_is_entry_of(rules, target,
						walk_link_time_pc(callee) - callee->returned);
	default:
		return false;
	}
}

/* Whether it made a direct call, of a function that can leave by a jump of this @kind. */
static bool has_called_function_that(const struct walk *caller, enum jump_away kind)
{
	struct unwind_rules *rules = caller->region->rules;
	uint64_t target;

	return unwind_rules_find_call(rules, walk_link_time_pc(caller), &target) == CALL_DIRECT &&
	       unwind_rules_find_jump_away(rules, target) == kind;
}

static bool holds_stubs(const struct code_region *region)
{
	return !region->rules && region->end - region->start <= MAX_STUB_REGION_BYTES;
}

/* Whether rules lead from @trial's frame to a root, to another stub, or far. */
static bool leads_on(struct walk trial)
{
	for (int steps = 0; steps < MAX_TRIAL_STEPS; steps++) {
		if (!trial.region->rules)
			return holds_stubs(trial.region);

		const struct frame_rule *rule = walk_rule(&trial);
		if (rule->kind != RULE_FRAME)
			return rule->kind != RULE_UNKNOWN;
		trial.is_cut = false;
		if (walk_step(&trial, rule))
			return trial.is_cut && steps >= MIN_CUT_TRIAL_STEPS;
	}
	return true;
}

/* Makes @ret the frame that the word at @slot would return to, if it points into code. */
static bool assume_return_address(const struct walk *walk, uint64_t slot, struct walk *ret)
{
	struct caller_frame caller = { .cfa = roundup(slot + 8, CALL_ALIGNMENT) };
	struct frame_rule rule;

	if (!snapshot_read(walk->snapshot, slot, &caller.pc) ||
	    !walk_locate_caller(walk, true, &caller) || !caller_is_return_address(&caller))
		return false;
	rule_init_entry(&rule, walk->abi);
	rule.flags = RULE_GUESSED;
	*ret = *walk;
	walk_enter_caller(ret, &rule, &caller);
	return true;
}

/* The frame that was left may have saved the frame pointer among its last words, and reused it. */
static bool leads_on_with_any_fp(struct walk *trial)
{
	uint64_t sp = walk_sp(trial), word;

	if (!trial->fp_is_suspect && leads_on(*trial))
		return true;
	for (uint64_t below = 2; below <= MAX_SAVED_REGISTERS; below++) {
		if (!snapshot_read(trial->snapshot, sp - 8 * below, &word) ||
		    word - sp >= MAX_RECORD_DISTANCE)
			continue;
		registers_set(&trial->registers, trial->abi->frame_pointer, word);
		if (leads_on(*trial))
			return true;
	}
	return false;
}

enum verdict {
	VERDICT_CALLER,
	VERDICT_STALE, /* left behind by an earlier call */
	VERDICT_UNSURE,
};

/*
 * Judges a return address from which rules lead on. A stale one can do that too, when its function
 * was called from where @walk's frame now is, so the calls themselves must fit. @record is where
 * the frame pointer leads, or NULL.
 */
static enum verdict judge(const struct walk *walk, const struct walk *candidate,
			  const struct caller_frame *record)
{
	uint64_t frame_bytes = walk_sp(candidate) - walk_sp(walk);
	struct walk outer = *candidate;
	const struct frame_rule *rule = walk_rule(candidate);

	if (rule->kind != RULE_FRAME || walk_step(&outer, rule))
		return VERDICT_UNSURE;
	if (may_have_called(candidate, walk, false) && may_have_called(&outer, candidate, false))
		return VERDICT_CALLER;
	/* A rule that hangs on the frame pointer would lead on from any slot. */
	if (record && !walk_frame_ends_at(candidate, walk_sp(&outer)))
		return VERDICT_STALE;
	if (may_have_called(&outer, walk, false))
		return VERDICT_STALE;
	/* An interpreter, as LuaJIT's, may jump into generated code. */
	if (!may_have_called(candidate, walk, true) &&
	    !has_called_function_that(candidate, JUMP_AWAY_THROUGH_POINTER))
		return frame_bytes <= SMALL_FRAME_BYTES && may_have_called(&outer, walk, true)
			       ? VERDICT_STALE
			       : VERDICT_UNSURE;
	if (frame_bytes <= CALL_ALIGNMENT || may_have_called(&outer, candidate, false))
		return VERDICT_CALLER;
	return VERDICT_UNSURE;
}

bool stack_search_step(struct walk *walk, const struct caller_frame *record)
{
	uint64_t sp = walk_sp(walk), reach = MAX_SEARCH_BYTES;
	unsigned stride = walk->abi->call_pushes ? CALL_ALIGNMENT : 8;
	uint64_t first = sp + (walk->abi->call_pushes - sp) % stride, stub_slot = 0;
	struct walk candidate;
	int trials = 0;

	if (record)
		reach = MIN(reach, MAX(record->cfa - 16, sp) - sp);
	/* The stack pointer may hold anything, so only distances from it are safe to compare. */
	for (uint64_t slot = first; slot - sp < reach && trials < MAX_TRIALS; slot += stride) {
		if (walk_is_in_vain(walk))
			return false;
		if (!assume_return_address(walk, slot, &candidate))
			continue;
		if (!candidate.region->rules) {
			if (!holds_stubs(candidate.region))
				return false;
			stub_slot = stub_slot ?: slot;
			continue;
		}
		/* That function would be on the stack, if the call were under way. */
		if (!may_have_called(&candidate, walk, false) &&
		    has_called_function_that(&candidate, JUMP_AWAY_NEVER))
			continue;
		trials++;
		if (record ? !leads_on(candidate) : !leads_on_with_any_fp(&candidate))
			continue;

		enum verdict verdict = judge(walk, &candidate, record);
		if (verdict == VERDICT_STALE)
			continue;
		if (verdict == VERDICT_UNSURE)
			return false;
		if (stub_slot)
			assume_return_address(walk, stub_slot, &candidate);
		*walk = candidate;
		return true;
	}
	return false;
}

/* Moves the stack pointer up to the next frame of the same function, if there is one. */
static void move_to_handler(struct walk *walk)
{
	struct walk handler = *walk;
	uint64_t sp = walk_sp(walk), word;
	struct function function;

	if (!walk->region->rules ||
	    !unwind_rules_find_function(walk->region->rules, walk_link_time_pc(walk) - 1,
					&function))
		return;
	handler.guessed = true;
	handler.fp_is_suspect = false;
	handler.sp_is_estimate = !walk->abi->call_pushes;
	for (uint64_t slot = sp;
	     slot - sp < MAX_HANDLER_DISTANCE && snapshot_read(walk->snapshot, slot, &word);
	     slot += 8) {
		registers_set(&handler.registers, walk->abi->stack_pointer, slot + 8);
		if (without_signature(word) - walk->region->bias - function.address <=
			    function.size &&
		    leads_on(handler)) {
			*walk = handler;
			return;
		}
	}
}

/*
 * libgcc delivers an exception by copying the handler's registers over those that it saved, the
 * return address last. From then on, the handler's frame is where the stack next points into its
 * function.
 */
int stack_search_step_to_handler(struct walk *walk, const struct frame_rule *rule)
{
	struct walk caller = *walk;
	int error = walk_step(&caller, rule);

	if (error)
		return error;
	caller.fp_is_suspect = true;
	if (!may_have_called(&caller, walk, false) || !leads_on(caller))
		move_to_handler(&caller);
	*walk = caller;
	return 0;
}

/* The handler's frame pointer would skip frames, which shows in the call that it leads to. */
bool stack_search_step_past_suspect_fp(struct walk *walk, const struct frame_rule *rule)
{
	struct walk caller = *walk;

	walk->fp_is_suspect = !rule_saves(rule, walk->abi->frame_pointer);
	if (!rule_has_base(rule, walk->abi->frame_pointer) ||
	    (walk_step(&caller, rule) == 0 && may_have_called(&caller, walk, true)))
		return false;

	/* The search must take the frame pointer from the stack. */
	walk->fp_is_suspect = true;

	bool found = stack_search_step(walk, NULL);
	walk->fp_is_suspect = false;
	return found;
}
