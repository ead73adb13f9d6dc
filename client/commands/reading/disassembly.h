/* The instructions around a function's samples, each with its cost. Zero-initialise it. */
#pragma once

#include "client/query/query.h"
#include "common/disassembly_wire.h"

struct listed_instruction {
	struct instruction_header header;
	const char *text; /* these two are raw bytes */
	const char *file; /* "" if unknown */
	/* Self is the samples taken at it, even in inlined code. Total adds those in its callee. */
	struct cost cost;
	size_t last_sample; /* private */
};

struct disassembly {
	VECTOR(struct listed_instruction) instructions; /* in order of address */
	struct listed_instruction
		elsewhere;   /* has the cost of code whose instructions cannot be told */
	struct buffer texts; /* private */
};

void disassembly_deinit(struct disassembly *disassembly);

/*
 * Disassembles each symbol that holds sampled code of @function, inlined or not. @path is the
 * binary's, or NULL for the recorded one. It logs its own failures.
 */
int disassembly_load(struct disassembly *disassembly, const struct profile *profile,
		     const struct selection *selection, uint32_t function, const char *path);
