#include "daemon/unwind/code_scan.h"

#include "common/macros.h"
#include "daemon/unwind/instruction.h"

#define MAX_INSTRUCTIONS_TO_RETURN 16000 /* unrolled ciphers and hashes are that long */
#define MAX_INSTRUCTIONS_FROM_START 2000
#define MAX_EDGE_INSTRUCTIONS 20
#define MAX_PENDING_PATHS 32
#define MAX_BRANCH_TARGETS 256
#define MAX_OFFSET (RULE_MAX_FRAME_BYTES / 4)
#define MAX_START_DISTANCE 4096
#define MAX_START_GUESSES 8
#define CALL_ALIGNMENT 16
#define FUNCTION_ALIGNMENT 16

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
	struct place sp_at_call; /* the first */
	uint32_t saved;          /* registers whose first value this path stored in their slot */
	uint32_t
		restored; /* registers that it loaded from a slot that was filled before it began */
	struct place slots[SNAPSHOT_REGISTERS];
};

struct scan {
	const struct code_site *site;
	uint64_t goal; /* when scanning from a function's start; otherwise 0 */
	bool straight; /* follow only a few instructions, none of which leaves the line */
	size_t budget;
	size_t pending_count;
	size_t target_count;
	/* Exits that are less certain than a sound return. Their pc is 0 until one is found. */
	struct path tail_call;
	struct path misaligned_return;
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
	if (instruction->flow == FLOW_CALL && !path->has_called) {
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
static bool is_sound_exit(const struct abi *abi, const struct path *path)
{
	if (!path->has_called)
		return true;
	if (!abi->call_pushes)
		return path->restored & REGISTER_BIT(ARM64_LR);
	return path->sp.base != path->sp_at_call.base ||
	       (path->sp.offset + abi->call_pushes - path->sp_at_call.offset) % CALL_ALIGNMENT == 0;
}

static bool rule_from_exit(const struct abi *abi, const struct path *path, struct frame_rule *ret)
{
	return path->pc &&
	       make_rule(abi, path, place_add(path->sp, abi->call_pushes), path->restored, ret);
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

/* On arm64, generated code that has yet to set fp still has its return address in lr. */
static bool rule_from_arm64_prologue(const struct code_site *site,
				     const struct instruction *instruction, const struct path *path,
				     struct frame_rule *ret)
{
	if (!site->generated || path->has_called || path->restored ||
	    instruction->effect != EFFECT_SET_FP)
		return false;
	rule_init_entry(ret, site->abi);
	ret->flags = RULE_GUESSED;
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

static bool leave(struct scan *scan, const struct path *path, enum flow flow,
		  struct frame_rule *ret)
{
	const struct abi *abi = scan->site->abi;

	if (scan->goal || !rule_from_exit(abi, path, ret))
		return false;
	if (flow == FLOW_RETURN && is_sound_exit(abi, path))
		return true;
	if (is_sound_exit(abi, path) && !scan->tail_call.pc)
		scan->tail_call = *path;

	/* gcc does not align the stack for a callee that it knows not to need that. */
	if (flow == FLOW_RETURN && abi->call_pushes && !path->saved)
		scan->misaligned_return = *path;
	return false;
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
		if (scan->straight && instruction.flow != FLOW_NEXT &&
		    instruction.flow != FLOW_RETURN)
			return false;
		execute(site->abi, &instruction, path);
		if (!scan->goal &&
		    (site->abi->call_pushes
			     ? rule_from_record(site, &instruction, path, ret)
			     : rule_from_arm64_prologue(site, &instruction, path, ret)))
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
		case FLOW_RETURN:
			return leave(scan, path, instruction.flow, ret);
		case FLOW_TABLE_JUMP:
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
	scan->budget = goal ? MAX_INSTRUCTIONS_FROM_START : MAX_INSTRUCTIONS_TO_RETURN;
	if (scan->straight)
		scan->budget = MAX_EDGE_INSTRUCTIONS;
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
	if (address % FUNCTION_ALIGNMENT)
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

/* Tries the nearest addresses that are multiples of @alignment and look like a function's start. */
static bool explore_from_guessed_start(struct scan *scan, unsigned alignment,
				       struct frame_rule *ret)
{
	const struct code_site *site = scan->site;
	uint64_t start = (site->pc - 1) / alignment * alignment;

	for (int guesses = 0;
	     site->pc - start <= MAX_START_DISTANCE && guesses < MAX_START_GUESSES &&
	     range_holds(&site->code->range, start, 1);
	     start -= alignment) {
		if (!opens_frame(site, start) || !could_start_function(site, start))
			continue;
		if (explore(scan, start, site->pc, ret))
			return true;
		guesses++;
	}
	return false;
}

/* Leaves the large arrays as they are. */
static void scan_init(struct scan *scan, const struct code_site *site, bool straight)
{
	scan->site = site;
	scan->straight = straight;
	scan->tail_call.pc = scan->misaligned_return.pc = 0;
}

bool code_scan_find_edge_rule(const struct code_site *site, struct frame_rule *ret)
{
	struct scan scan;

	scan_init(&scan, site, true);
	if (!explore(&scan, site->pc, 0, ret) &&
	    !(site->function_start && explore(&scan, site->function_start, site->pc, ret)))
		return false;
	ret->flags &= ~RULE_GUESSED;
	return true;
}

bool code_scan_find_rule(const struct code_site *site, struct frame_rule *ret)
{
	struct scan scan;

	scan_init(&scan, site, false);
	if (explore(&scan, site->pc, 0, ret))
		return true;
	if (site->function_start && explore(&scan, site->function_start, site->pc, ret))
		return true;
	if (rule_from_exit(site->abi, &scan.tail_call, ret))
		return true;
	if (!site->generated && !site->function_start &&
	    (explore_from_guessed_start(&scan, FUNCTION_ALIGNMENT, ret) ||
	     explore_from_guessed_start(&scan, 1, ret)))
		return true;
	return rule_from_exit(site->abi, &scan.misaligned_return, ret);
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
		if (instruction.flow == FLOW_CALL &&
		    instruction.target > start + instruction.size && instruction.target <= address)
			break;
		if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL &&
		    instruction.flow != FLOW_BRANCH)
			break;
	}
	return false;
}
