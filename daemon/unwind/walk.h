/*
 * A place in the walk of a captured stack, and the step from one frame to its caller by a rule. A
 * copy of a walk can try a step without taking it.
 */
#pragma once

#include "common/macros.h"
#include "daemon/unwind/expression.h"
#include "daemon/unwind/unwind.h"

/* How often a walk may move to a lower stack. This is what ends a circle. */
#define MAX_STACK_SWITCHES 32
/* No frame is larger than this. */
#define MAX_RECORD_DISTANCE MIB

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
	uint64_t callback_sp;   /* where a goroutine goes on, beyond the C code that called back */
	uint64_t system_sp;     /* where the last callback left the system stack, or 0 */
	bool skipped_frames;    /* the C code of a callback, whose stack was not captured */
	bool doubtful;          /* a frame pointer led to what is no return address */
	bool goroutine_dropped; /* the Go scheduler has moved on from the one that called it */
	bool is_cut;            /* the last rule led just past the end of what was captured */

	/* The current frame. */
	struct registers registers;
	struct code_region *region;
	bool returned; /* its pc is a return address */
	bool guessed;
	bool sp_is_estimate;
	bool fp_is_suspect; /* it may already be that of an exception's handler */
};

/* Where a rule leads, before the walk commits to it. */
struct caller_frame {
	uint64_t cfa;
	uint64_t pc;
	struct code_region *region;
};

/* Borrows both. The walk's @abi is NULL for a machine whose stacks cannot be walked. */
void walk_init(struct walk *walk, const struct snapshot *snapshot, struct code_finder *finder);

struct code_region *walk_find_region(const struct walk *walk, uint64_t address);

/* Removes the signature from the pc of @caller, and finds its region. False if it has none. */
bool walk_locate_caller(const struct walk *walk, bool returned, struct caller_frame *caller);

/* The two halves of a step. */
int walk_find_caller(struct walk *walk, const struct frame_rule *rule, struct caller_frame *ret);
void walk_enter_caller(struct walk *walk, const struct frame_rule *rule,
		       const struct caller_frame *caller);

int walk_step_by_rule(struct walk *walk, const struct frame_rule *rule);

/* Follows @rule only if it leads to something that looks like a return address. */
int walk_step_by_guess(struct walk *walk, const struct frame_rule *rule);

/* Whichever of those two suits @rule. */
int walk_step(struct walk *walk, const struct frame_rule *rule);

/* The bytes of generated code are not at hand, so any address in it passes. */
bool caller_is_return_address(const struct caller_frame *caller);

static inline uint64_t walk_sp(const struct walk *walk)
{
	return walk->registers.values[walk->abi->stack_pointer];
}

/* Good enough to compare addresses by; walk_locate_caller() is exact. */
static inline uint64_t without_signature(uint64_t address)
{
	return address & ((UINT64_C(1) << 48) - 1);
}

static inline bool walk_is_in_vain(const struct walk *walk)
{
	return walk->finder->is_waiting && walk->finder->is_waiting(walk->finder);
}

/* These three need a frame in a binary. */
static inline uint64_t walk_link_time_pc(const struct walk *walk)
{
	return walk->registers.pc - walk->region->bias;
}

static inline const struct frame_rule *walk_rule(const struct walk *walk)
{
	return unwind_rules_find(walk->region->rules, walk_link_time_pc(walk), walk->returned);
}

/* Whether the function's own instructions agree that its frame ends at @cfa. */
bool walk_frame_ends_at(const struct walk *walk, uint64_t cfa);
