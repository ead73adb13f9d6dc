/* Decodes and evaluates the DWARF expressions of call-frame rules. */
#pragma once

#include <errno.h>

#include "common/cursor.h"
#include "daemon/unwind/rule.h"

/* The registers of one frame. */
struct registers {
	uint64_t pc;
	uint32_t known;
	uint64_t values[SNAPSHOT_REGISTERS];
};

struct expression_context {
	const struct snapshot *snapshot;
	const struct registers *registers;
	uint64_t cfa;
};

/*
 * Appends @code to the *@count @operations, which have @room for RULE_MAX_OPERATIONS at most. False
 * if it is damaged, does not fit, or holds an operation that no rule should need.
 */
bool expression_decode(struct cursor code, struct operation *operations, size_t room,
		       size_t *count);

/*
 * Fails with -EFAULT for memory that was not captured, -ENODATA for a register that is not known,
 * and -EINVAL for an expression that is malformed or does not end.
 */
int expression_evaluate(const struct operation *operations, size_t count,
			const struct expression_context *context, uint64_t *ret);

static inline int registers_get(const struct registers *registers, unsigned number, uint64_t *ret)
{
	if (number >= SNAPSHOT_REGISTERS || !(registers->known & REGISTER_BIT(number)))
		return -ENODATA;
	*ret = registers->values[number];
	return 0;
}

static inline void registers_set(struct registers *registers, unsigned number, uint64_t value)
{
	registers->values[number] = value;
	registers->known |= REGISTER_BIT(number);
}
