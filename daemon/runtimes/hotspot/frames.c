#include "daemon/runtimes/hotspot/frames.h"

#include "daemon/runtimes/hotspot/instructions.h"
#include "daemon/unwind/memory.h"

/* How far below rbp an interpreter frame keeps each. JDK 9 put one more slot before the last. */
#define SLOT_CALLER_SP 8
#define SLOT_METHOD 24
#define SLOT_BYTECODE(version) ((version) > 8 ? 64 : 56)

#define MAX_SEARCH_BYTES (2 * KIB)
#define FORESEEN_BYTES (16 * KIB)

struct step {
	const struct jvm_namer *namer;
	struct jvm *jvm;
	const struct jvm_layout *layout;
	struct walk *walk;
	struct jvm_blob *blob;
	uint64_t pc;
	uint64_t sp;
	uint64_t fp;
	bool is_sure; /* the frame was not found by a guess */
	bool is_cut;  /* the caller lies beyond what was captured */
};

/* The registers of a caller. */
struct candidate {
	uint64_t pc;
	uint64_t sp;
	uint64_t fp;
};

/* These two give 0 for what was not captured. */
static uint64_t stack_word(const struct snapshot *snapshot, uint64_t address)
{
	uint64_t word;

	return snapshot_read(snapshot, address, &word) ? word : 0;
}

static uint64_t register_value(const struct step *step, unsigned number)
{
	uint64_t value;

	return registers_get(&step->walk->registers, number, &value) ? 0 : value;
}

static uint64_t word_at(const struct step *step, uint64_t address)
{
	return stack_word(step->walk->snapshot, address);
}

static bool was_captured(const struct step *step, uint64_t address)
{
	return snapshot_find_range(step->walk->snapshot, address, 8);
}

/* Judging a caller. */

static bool is_near_above(uint64_t address, uint64_t base)
{
	return address % 8 == 0 && address >= base && address - base < MAX_RECORD_DISTANCE;
}

static bool fits_interpreter(const struct step *step, struct candidate caller)
{
	return is_near_above(caller.fp, caller.sp) &&
	       (!was_captured(step, caller.fp) ||
		is_near_above(word_at(step, caller.fp - SLOT_CALLER_SP), caller.fp));
}

/* A deoptimised frame returns to a handler among its method's stubs, and keeps its true pc. */
static const struct jvm_site *find_call(const struct step *step, const struct jvm_blob *blob,
					uint64_t pc, uint64_t sp)
{
	return jvm_blob_site(blob,
			     pc >= blob->stubs ? word_at(step, sp + blob->original_pc_slot) : pc)
		       ?: jvm_blob_site(blob, pc);
}

/* Only generated code calls a compiled method. */
static bool fits_compiled(const struct step *step, const struct jvm_blob *blob,
			  struct candidate caller)
{
	uint64_t slot = caller.sp + blob->frame_bytes - 8;

	if (!find_call(step, blob, caller.pc, caller.sp) && !jvm_follows_call(blob, caller.pc))
		return false;
	return !was_captured(step, slot) || jvm_find_heap(step->layout, word_at(step, slot));
}

static bool fits(const struct step *step, struct candidate caller)
{
	if (!is_near_above(caller.sp, step->sp))
		return false;
	if (!jvm_find_heap(step->layout, caller.pc)) {
		struct caller_frame native = { .pc = caller.pc };

		return walk_locate_caller(step->walk, true, &native) && native.region->rules &&
		       caller_is_return_address(&native);
	}

	const struct jvm_blob *blob = jvm_find_blob(step->jvm, caller.pc - 1);

	if (!blob)
		return false;
	if (blob->kind == JVM_BLOB_INTERPRETER)
		return fits_interpreter(step, caller);
	if (blob->kind == JVM_BLOB_METHOD)
		return fits_compiled(step, blob, caller);
	return blob->kind == JVM_BLOB_CONTINUATION_STUBS || jvm_follows_call(blob, caller.pc);
}

/* Java code preserves no register but rbp. */
static bool enter(struct step *step, struct candidate caller)
{
	struct walk *walk = step->walk;
	struct code_region *region = caller.pc ? walk_find_region(walk, caller.pc - 1) : NULL;

	if (!region || caller.sp < step->sp || (caller.sp == step->sp && walk->returned))
		return false;
	walk->registers.pc = caller.pc;
	walk->registers.known = 0;
	registers_set(&walk->registers, X86_RSP, caller.sp);
	registers_set(&walk->registers, X86_RBP, caller.fp);
	walk->region = region;
	walk->returned = true;
	walk->guessed = false;
	return true;
}

static bool try_caller(struct step *step, struct candidate caller)
{
	return fits(step, caller) && enter(step, caller);
}

/* The caller of a frame that ends at @end with the saved rbp and the return address. */
static struct candidate caller_above(struct step *step, uint64_t end)
{
	step->is_cut |= is_near_above(end, step->sp) && !was_captured(step, end - 8);
	return (struct candidate){ word_at(step, end - 8), end, word_at(step, end - 16) };
}

static struct candidate caller_on_top(const struct step *step)
{
	return (struct candidate){ word_at(step, step->sp), step->sp + 8, step->fp };
}

/* The last resort, for code that has pushed words of its own. */
static bool search_caller(struct step *step, uint64_t from)
{
	/* The true caller may be code that has not been read, and a stale one would pass for it. */
	if (jvm_has_misses(step->jvm) || !jvm_can_read(step->jvm))
		return false;
	for (uint64_t end = from + 8; end - from < MAX_SEARCH_BYTES; end += 8) {
		struct candidate caller = { word_at(step, end - 8), end, word_at(step, end - 16) };

		if (!jvm_find_heap(step->layout, caller.pc))
			continue;
		if (!fits(step, caller))
			caller.fp = step->fp;
		if (fits(step, caller) && enter(step, caller)) {
			step->walk->doubtful = true;
			return true;
		}
	}
	return false;
}

/* The interpreter. */

static uint32_t locate_bytecode(const struct step *step, uint64_t address, bool has_begun)
{
	struct jvm_method *method = jvm_find_method(step->jvm, address);

	if (!method)
		return jvm_locate_nameless(step->namer);
	if (!has_begun)
		return jvm_locate_interpreted(step->namer, method, -1);

	/* The frame's pointer is brought up to date only for a call. */
	uint64_t saved = word_at(step, step->fp - SLOT_BYTECODE(step->layout->version));
	uint64_t index = register_value(step, X86_R13) - method->bytecodes;

	if (step->walk->returned || index >= method->bytecode_size)
		index = saved - method->bytecodes;
	/* A native method has no bytecodes. For any other, this shows that the frame is its own. */
	if (method->bytecode_size ? index >= method->bytecode_size : saved && index)
		return jvm_locate_nameless(step->namer);
	if (step->is_sure)
		jvm_see_running(step->jvm, &method->fact);
	return jvm_locate_interpreted(step->namer, method,
				      method->bytecode_size ? (int64_t)index : -1);
}

/* While a method's locals are being pushed, its return address is in rax. */
static bool leave_entry(struct step *step)
{
	const uint64_t places[] = { word_at(step, step->sp), register_value(step, X86_RAX),
				    word_at(step, step->sp + 8) };
	struct candidate caller = { .sp = register_value(step, X86_R13), .fp = step->fp };

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		caller.pc = places[i];
		if (jvm_find_heap(step->layout, caller.pc) && try_caller(step, caller))
			return true;
	}
	return false;
}

static bool leave_ending(struct step *step, struct leaving_registers registers)
{
	struct candidate caller = caller_on_top(step);

	if (registers.has_popped)
		caller.pc = register_value(step, registers.pc);
	caller.sp = register_value(step, registers.sp);
	return try_caller(step, caller);
}

static bool step_interpreted(struct step *step, uint32_t *ret_location)
{
	struct leaving_registers registers;
	enum interpreter_stage stage =
		step->walk->returned ? INTERPRETER_RUNNING
				     : jvm_interpreter_stage(step->blob, step->pc, &registers);

	*ret_location = jvm_locate_stub(step->namer, step->blob);
	if (stage == INTERPRETER_ENTERING)
		return leave_entry(step);
	if (stage == INTERPRETER_LEAVING)
		return leave_ending(step, registers);
	if (!is_near_above(step->fp, step->sp))
		return false;

	struct candidate caller = caller_above(step, step->fp + 16);
	uint64_t depth = step->fp - step->sp;

	/* A compiled caller's frame was extended for the arguments, so its sp is kept apart. */
	caller.sp = stage == INTERPRETER_LINKED ? register_value(step, X86_R13)
						: word_at(step, step->fp - SLOT_CALLER_SP);
	if (!is_near_above(caller.sp, step->fp) || !jvm_find_heap(step->layout, caller.pc))
		return false;
	if (depth >= SLOT_METHOD)
		*ret_location = locate_bytecode(step, word_at(step, step->fp - SLOT_METHOD),
						depth > SLOT_BYTECODE(step->layout->version));
	return enter(step, caller);
}

/* Compiled methods and stubs. */

static struct candidate caller_at_stage(struct step *step, enum frame_stage stage)
{
	if (stage == FRAME_ABSENT)
		return caller_on_top(step);

	uint64_t size = stage == FRAME_ONLY_LINK ? 16 : step->blob->frame_bytes;
	struct candidate caller = caller_above(step, step->sp + size);

	if (stage == FRAME_LACKS_LINK)
		caller.fp = step->fp;
	return caller;
}

/*
 * By default only calls and safepoints are described, and the next of those is more often in
 * another inlined method than in the right one.
 */
static const struct jvm_site *find_site(const struct step *step)
{
	if (step->walk->returned)
		return find_call(step, step->blob, step->pc, step->sp);
	if (step->layout->describes_every_pc)
		return jvm_blob_next_site(step->blob, step->pc + 1);
	return NULL;
}

static bool step_compiled(struct step *step, uint32_t *ret_location)
{
	struct jvm_blob *blob = step->blob;
	const struct jvm_site *site = find_site(step);
	bool is_at_call = site && step->walk->returned;
	enum frame_stage stage = is_at_call ? FRAME_WHOLE : jvm_frame_stage(blob, step->pc);
	struct candidate caller = caller_at_stage(step, stage);

	*ret_location = jvm_locate_compiled(step->namer, blob, site);
	/* A call of an interpreted method passes through a stub at the caller's end. */
	if (!step->walk->returned && step->pc >= blob->stubs &&
	    jvm_blob_holds(blob, word_at(step, step->sp)) && try_caller(step, caller_on_top(step)))
		return true;
	if (jvm_find_heap(step->layout, caller.pc) &&
	    (is_at_call ? enter(step, caller) : try_caller(step, caller)))
		return true;
	if (step->is_cut)
		return false;
	return (!step->walk->returned && try_caller(step, caller_on_top(step))) ||
	       search_caller(step, step->sp + blob->frame_bytes - 8);
}

/* An adapter between compiled and interpreted code moves the return address as it goes. */
static bool leave_interrupted_stub(struct step *step)
{
	enum frame_stage stage = jvm_frame_stage(step->blob, step->pc);
	bool is_adapter = strstr(step->blob->name, "I2C/C2I");

	if (stage != FRAME_WHOLE && try_caller(step, caller_at_stage(step, stage)))
		return true;
	step->walk->doubtful |= is_adapter;
	if (jvm_find_heap(step->layout, word_at(step, step->sp)) &&
	    try_caller(step, caller_on_top(step)))
		return true;
	return is_adapter && leave_entry(step);
}

/* The barrier at a method's entry pushes a word of ones before it saves rbp. */
static bool leave_by_frame_pointer(struct step *step)
{
	if (!is_near_above(step->fp, step->sp))
		return false;

	struct candidate caller = caller_above(step, step->fp + 16);

	if (caller.pc == UINT64_MAX) {
		caller.pc = word_at(step, caller.sp);
		caller.sp += 8;
	}
	return try_caller(step, caller);
}

static bool step_stub(struct step *step, uint32_t *ret_location)
{
	const struct jvm_blob *blob = step->blob;
	bool is_gap = blob->kind == JVM_BLOB_CONTINUATION_STUBS;

	*ret_location = jvm_locate_stub(step->namer, step->blob);
	/* A virtual thread that has yielded keeps its outer frames in the Java heap. */
	step->walk->skipped_frames |= is_gap;
	if (!step->walk->returned && leave_interrupted_stub(step))
		return true;
	if (blob->frame_bytes && try_caller(step, caller_at_stage(step, FRAME_WHOLE)))
		return true;
	return leave_by_frame_pointer(step) || search_caller(step, step->sp);
}

int jvm_step(const struct jvm_namer *namer, struct walk *walk, struct unwound_frame *frame)
{
	struct step step = { .namer = namer,
			     .jvm = namer->jvm,
			     .layout = jvm_layout(namer->jvm),
			     .walk = walk,
			     .blob = jvm_find_blob(namer->jvm, frame->address),
			     .pc = walk->registers.pc,
			     .sp = walk_sp(walk),
			     .is_sure = !frame->guessed };
	bool has_stepped;

	if (!step.blob) {
		frame->location = jvm_locate_nameless(namer);
		return -EINVAL;
	}
	step.fp = register_value(&step, X86_RBP);
	if (step.is_sure)
		jvm_see_running(step.jvm, &step.blob->fact);
	/* What now lies at the address may have a frame of another size. */
	walk->doubtful |=
		step.blob->kind == JVM_BLOB_METHOD && !jvm_is_certain(step.jvm, &step.blob->fact);
	if (step.blob->kind == JVM_BLOB_INTERPRETER)
		has_stepped = step_interpreted(&step, &frame->location);
	else if (step.blob->kind == JVM_BLOB_METHOD)
		has_stepped = step_compiled(&step, &frame->location);
	else
		has_stepped = step_stub(&step, &frame->location);
	if (has_stepped)
		return 0;
	if (!(walk->registers.known & REGISTER_BIT(X86_RBP)))
		return -ENODATA;
	walk->is_cut = step.is_cut;
	return step.is_cut ? -EFAULT : -EINVAL;
}

void jvm_foresee_misses(struct jvm *jvm, const struct snapshot *snapshot, uint64_t sp)
{
	const struct jvm_layout *layout = jvm_layout(jvm);
	uint64_t word;

	for (uint64_t slot = sp; slot - sp < FORESEEN_BYTES && snapshot_read(snapshot, slot, &word);
	     slot += 8) {
		const struct jvm_blob *blob =
			jvm_find_heap(layout, word) ? jvm_find_blob(jvm, word - 1) : NULL;

		if (!blob || blob->kind != JVM_BLOB_INTERPRETER)
			continue;

		uint64_t fp = stack_word(snapshot, slot - 8);

		if (is_near_above(fp, slot) && snapshot_read(snapshot, fp - SLOT_METHOD, &word))
			jvm_find_method(jvm, word);
	}
}
