#include "daemon/unwind/code_scan.h"

#include "common/macros.h"
#include "daemon/unwind/instruction.h"

#define MAX_INSTRUCTIONS 3000
#define MAX_PENDING_PATHS 32
#define MAX_BRANCH_TARGETS 256
#define MAX_OFFSET (RULE_MAX_FRAME_BYTES / 4)
#define MAX_START_DISTANCE 1024
#define MAX_START_GUESSES 8
#define CALL_ALIGNMENT 16

enum base {
	BASE_NONE,
	BASE_SP,
	BASE_FP
};

/* An address, in terms of the registers where the scan began. */
struct place {
	enum base base;
	int32_t offset;
};

/* One way through the code. */
struct path {
	uint64_t pc;
	struct place sp;
	struct place fp;
	bool has_called;
	struct place sp_at_call;
	uint32_t saved; /* registers whose first value this path stored in their slot */
	uint32_t
		restored; /* registers that it loaded from a slot that was filled before it began */
	struct place slots[SNAPSHOT_REGISTERS];
};

struct scan {
	const struct code_site *site;
	uint64_t goal; /* when scanning from a function's start; otherwise 0 */
	size_t budget;
	size_t pending_count;
	size_t target_count;
	bool has_tail_call;
	struct path tail_call; /* the first path that ended in an indirect jump, and could be one */
	struct path pending[MAX_PENDING_PATHS];
	uint64_t targets[MAX_BRANCH_TARGETS];
};

static struct place place_add(struct place place, int32_t amount)
{
	int64_t offset = (int64_t)place.offset + amount;

	if (offset < -MAX_OFFSET || offset > MAX_OFFSET)
		return (struct place){ BASE_NONE };
	return (struct place){ place.base, (int32_t)offset };
}

static bool place_equals(struct place a, struct place b)
{
	return a.base != BASE_NONE && a.base == b.base && a.offset == b.offset;
}

static unsigned base_register(const struct abi *abi, struct place place)
{
	return place.base == BASE_SP ? abi->stack_pointer : abi->frame_pointer;
}

static void transfer_registers(const struct abi *abi, const struct instruction *instruction,
			       struct path *path)
{
	uint32_t tracked = abi->callee_saved | (abi->call_pushes ? 0 : REGISTER_BIT(ARM64_LR));

	for (int i = 0; i < instruction->register_count; i++) {
		struct place slot = place_add(path->sp, instruction->offset + 8 * i);
		unsigned number = instruction->registers[i];
		uint32_t bit = REGISTER_BIT(number) & tracked;

		if (instruction->effect == EFFECT_SAVE) {
			if ((path->saved | path->restored) & bit)
				continue;
			path->saved |= bit;
		} else if (path->saved & bit && place_equals(path->slots[number], slot)) {
			continue;
		} else {
			path->restored |= bit;
			path->saved &= ~bit;
		}
		path->slots[number] = slot;
	}
}

static void execute(const struct abi *abi, const struct instruction *instruction, struct path *path)
{
	if (instruction->effect == EFFECT_SP_FROM_FP || instruction->effect == EFFECT_LEAVE)
		path->sp = place_add(path->fp, instruction->offset);
	else if (instruction->effect == EFFECT_LOSE_SP)
		path->sp.base = BASE_NONE;
	else if (instruction->effect == EFFECT_SET_FP)
		path->fp = place_add(path->sp, instruction->offset);
	else if (instruction->effect == EFFECT_ADJUST_FP)
		path->fp = place_add(path->fp, instruction->offset);
	transfer_registers(abi, instruction, path);
	path->sp = place_add(path->sp, instruction->sp_change);
	path->pc += instruction->size;
	if (instruction->flow == FLOW_CALL) {
		path->has_called = true;
		path->sp_at_call = path->sp;
	}
}

/* The rule for a frame that ends at @cfa, with the registers of @in_slots in their slots. */
static bool make_rule(const struct abi *abi, const struct path *path, struct place cfa,
		      uint32_t in_slots, struct frame_rule *ret)
{
	if (cfa.base == BASE_NONE || cfa.offset < abi->call_pushes)
		return false;
	rule_init_frame(ret, abi, base_register(abi, cfa), cfa.offset);
	ret->flags = RULE_GUESSED;
	for (unsigned number = 0; number < abi->register_count; number++) {
		struct rule_value value = value_in_slot(path->slots[number].offset - cfa.offset);

		if (!(in_slots & REGISTER_BIT(number)))
			continue;
		if (path->slots[number].base != cfa.base && number == abi->return_column)
			return false;
		if (path->slots[number].base != cfa.base)
			ret->preserved &= ~REGISTER_BIT(number);
		else if (number == abi->return_column)
			ret->return_address = value;
		else
			rule_save(ret, number, value);
	}
	return true;
}

/*
 * A path runs on from a call that never returns into the next function, and finds its return. That
 * shows: the call would have been made with a misaligned stack, or lost the link register.
 */
static bool rule_from_exit(const struct abi *abi, const struct path *path, struct frame_rule *ret)
{
	struct place cfa = place_add(path->sp, abi->call_pushes);

	if (path->has_called && !abi->call_pushes && !(path->restored & REGISTER_BIT(ARM64_LR)))
		return false;
	if (path->has_called && cfa.base == path->sp_at_call.base &&
	    (cfa.offset - path->sp_at_call.offset) % CALL_ALIGNMENT)
		return false;
	return make_rule(abi, path, cfa, path->restored, ret);
}

/* @path began at the function's start, so its places must be turned round. */
static bool rule_from_entry(const struct code_site *site, struct path *path, struct frame_rule *ret)
{
	const struct abi *abi = site->abi;
	bool by_sp = path->sp.base == BASE_SP;
	struct place anchor = by_sp ? path->sp : path->fp;
	struct place cfa = { by_sp ? BASE_SP : BASE_FP, abi->call_pushes - anchor.offset };

	if (anchor.base != BASE_SP || (site->returned && by_sp && cfa.offset % CALL_ALIGNMENT))
		return false;
	for (unsigned number = 0; number < abi->register_count; number++)
		if (path->slots[number].base == BASE_SP)
			path->slots[number] = (struct place){ cfa.base, path->slots[number].offset -
										anchor.offset };
	if (site->returned && !abi->call_pushes && !(path->saved & REGISTER_BIT(ARM64_LR)))
		return false;
	return make_rule(abi, path, cfa, path->saved, ret);
}

/*
 * On x86-64, setting up or taking down a frame record tells where the frame ends, with no need to
 * reach a return. @path has just executed @instruction.
 */
static bool rule_from_record(const struct code_site *site, const struct instruction *instruction,
			     const struct path *path, struct frame_rule *ret)
{
	const struct abi *abi = site->abi;
	struct place slot = path->slots[X86_RBP], record = path->fp;
	struct instruction next;

	if (path->restored & REGISTER_BIT(X86_RBP) && place_equals(slot, (struct place){ BASE_FP }))
		return make_rule(abi, path, place_add(slot, 16), path->restored, ret);
	if (path->has_called ||
	    (instruction->effect != EFFECT_SET_FP && instruction->effect != EFFECT_ADJUST_FP))
		return false;

	/* HotSpot points rbp at the record in two steps. */
	if (site->generated && instruction_decode(abi, site->code, path->pc, &next) &&
	    next.effect == EFFECT_ADJUST_FP)
		record = place_add(record, next.offset);
	if (path->saved & REGISTER_BIT(X86_RBP))
		return place_equals(slot, record) &&
		       (site->generated || path->saved == REGISTER_BIT(X86_RBP)) &&
		       make_rule(abi, path, place_add(record, 16), 0, ret);
	if (!site->generated || record.base == BASE_NONE)
		return false;
	rule_init_record(ret, abi, base_register(abi, record), record.offset);
	return true;
}

/* True the first time only, and while there is room to remember it. */
static bool visit(struct scan *scan, uint64_t target)
{
	for (size_t i = 0; i < scan->target_count; i++)
		if (scan->targets[i] == target)
			return false;
	if (scan->target_count == MAX_BRANCH_TARGETS)
		return false;
	scan->targets[scan->target_count++] = target;
	return true;
}

static void defer(struct scan *scan, const struct path *path, uint64_t target)
{
	if (scan->pending_count == MAX_PENDING_PATHS || !visit(scan, target))
		return;
	scan->pending[scan->pending_count] = *path;
	scan->pending[scan->pending_count++].pc = target;
}

static bool follow(struct scan *scan, struct path *path, struct frame_rule *ret)
{
	const struct code_site *site = scan->site;
	struct instruction instruction;

	for (; scan->budget; scan->budget--) {
		if (scan->goal && path->pc == scan->goal)
			return rule_from_entry(site, path, ret);
		if (!instruction_decode(site->abi, site->code, path->pc, &instruction))
			return false;
		execute(site->abi, &instruction, path);
		if (!scan->goal && site->abi->call_pushes &&
		    rule_from_record(site, &instruction, path, ret))
			return true;

		switch (instruction.flow) {
		case FLOW_BRANCH:
			defer(scan, path, instruction.target);
			break;
		case FLOW_JUMP:
			if (!visit(scan, instruction.target))
				return false;
			path->pc = instruction.target;
			break;
		case FLOW_INDIRECT_JUMP:
			if (!scan->goal && !scan->has_tail_call &&
			    rule_from_exit(site->abi, path, ret)) {
				scan->has_tail_call = true;
				scan->tail_call = *path;
			}
			return false;
		case FLOW_RETURN:
			return !scan->goal && rule_from_exit(site->abi, path, ret);
		case FLOW_TRAP:
			return false;
		default:
			break;
		}
	}
	return false;
}

static bool explore(struct scan *scan, uint64_t start, uint64_t goal, struct frame_rule *ret)
{
	scan->goal = goal;
	scan->budget = MAX_INSTRUCTIONS;
	scan->target_count = 0;
	scan->pending_count = 1;
	scan->pending[0] = (struct path){ .pc = start,
					  .sp = { BASE_SP },
					  .fp = { BASE_FP },
					  .has_called = !goal && scan->site->returned,
					  .sp_at_call = { BASE_SP } };
	while (scan->pending_count && scan->budget) {
		struct path path = scan->pending[--scan->pending_count];

		if (follow(scan, &path, ret))
			return true;
	}
	return false;
}

/* Whether an instruction with one of @flows, a set of bits, could end at @address. */
static bool ends_with(const struct abi *abi, const struct code *code, uint64_t address,
		      unsigned flows)
{
	/* Prefixes need no trying: what follows them is an instruction of the same kind. */
	static const uint8_t sizes[] = { 5, 2, 6, 3, 4, 7, 1 };
	struct instruction instruction;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		if (instruction_decode(abi, code, address - sizes[i], &instruction) &&
		    instruction.size == sizes[i] && flows & 1U << instruction.flow)
			return true;
	return false;
}

/* It comes after padding, or after an instruction that a function can end with. */
static bool could_start_function(const struct code_site *site, uint64_t address)
{
	static const uint8_t x86_nop_ends[][2] = {
		{ 0x00, 0x00 }, { 0x1f, 0x00 }, { 0x40, 0x00 }, { 0x66, 0x90 }
	};

	if (ends_with(site->abi, site->code, address, ~(1U << FLOW_NEXT | 1U << FLOW_BRANCH)))
		return true;
	if (address % 16)
		return false;
	if (site->abi->machine == MACHINE_ARM64)
		return code_matches(site->code, address - 4, "\x1f\x20\x03\xd5", 4);
	for (size_t i = 0; i < ARRAY_SIZE(x86_nop_ends); i++)
		if (code_matches(site->code, address - 2, x86_nop_ends[i], 2))
			return true;
	return code_matches(site->code, address - 1, "\x90", 1);
}

/* Whether the stack grows within a few instructions of @address, before anything else happens. */
static bool opens_frame(const struct code_site *site, uint64_t address)
{
	struct instruction instruction;

	for (int i = 0; i < 4; i++, address += instruction.size) {
		if (!instruction_decode(site->abi, site->code, address, &instruction) ||
		    instruction.flow != FLOW_NEXT)
			return false;
		if (instruction.sp_change)
			return instruction.sp_change < 0;
	}
	return false;
}

static bool explore_from_guessed_start(struct scan *scan, struct frame_rule *ret)
{
	const struct code_site *site = scan->site;
	int guesses = 0;

	for (uint64_t back = 1; back <= MAX_START_DISTANCE && guesses < MAX_START_GUESSES; back++) {
		uint64_t start = site->pc - back;

		if (!opens_frame(site, start) || !could_start_function(site, start))
			continue;
		if (explore(scan, start, site->pc, ret))
			return true;
		guesses++;
	}
	return false;
}

bool code_scan_find_rule(const struct code_site *site, struct frame_rule *ret)
{
	struct scan scan;

	scan.site = site;
	scan.has_tail_call = false;
	if (explore(&scan, site->pc, 0, ret))
		return true;
	if (site->function_start && explore(&scan, site->function_start, site->pc, ret))
		return true;
	if (scan.has_tail_call)
		return rule_from_exit(site->abi, &scan.tail_call, ret);
	return !site->generated && !site->function_start && explore_from_guessed_start(&scan, ret);
}

bool code_follows_call(const struct abi *abi, const struct code *code, uint64_t address)
{
	return ends_with(abi, code, address, 1U << FLOW_CALL);
}

bool code_runs_straight(const struct abi *abi, const struct code *code, uint64_t start,
			uint64_t address)
{
	struct instruction instruction;

	for (; instruction_decode(abi, code, start, &instruction); start += instruction.size) {
		if (address - start < instruction.size)
			return true;
		if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL &&
		    instruction.flow != FLOW_BRANCH)
			break;
	}
	return false;
}
