#include "daemon/unwind/expression.h"

#include <dwarf.h>

#include "daemon/unwind/memory.h"

#define MAX_DEPTH 16
#define MAX_STEPS 256

struct operands {
	uint64_t values[MAX_DEPTH];
	size_t depth;
	int error;
};

static void push(struct operands *stack, uint64_t value)
{
	if (stack->depth == MAX_DEPTH)
		stack->error = -EINVAL;
	else
		stack->values[stack->depth++] = value;
}

static uint64_t peek(struct operands *stack, size_t index)
{
	if (index < stack->depth)
		return stack->values[stack->depth - 1 - index];
	stack->error = -EINVAL;
	return 0;
}

static uint64_t pop(struct operands *stack)
{
	uint64_t value = peek(stack, 0);

	stack->depth -= stack->depth > 0;
	return value;
}

static uint64_t combine(struct operands *stack, unsigned atom)
{
	uint64_t right = pop(stack), left = pop(stack);

	switch (atom) {
	case DW_OP_plus:
		return left + right;
	case DW_OP_minus:
		return left - right;
	case DW_OP_mul:
		return left * right;
	case DW_OP_and:
		return left & right;
	case DW_OP_or:
		return left | right;
	case DW_OP_xor:
		return left ^ right;
	case DW_OP_shl:
		return right < 64 ? left << right : 0;
	case DW_OP_shr:
		return right < 64 ? left >> right : 0;
	case DW_OP_shra:
		return (uint64_t)((int64_t)left >> (right < 64 ? right : 63));
	case DW_OP_eq:
		return left == right;
	case DW_OP_ne:
		return left != right;
	case DW_OP_lt:
		return (int64_t)left < (int64_t)right;
	case DW_OP_le:
		return (int64_t)left <= (int64_t)right;
	case DW_OP_gt:
		return (int64_t)left > (int64_t)right;
	case DW_OP_ge:
		return (int64_t)left >= (int64_t)right;
	default:
		stack->error = -EINVAL;
		return 0;
	}
}

static uint64_t read_register(struct operands *stack, const struct expression_context *context,
			      unsigned number)
{
	uint64_t value = 0;

	if (context->snapshot->machine == MACHINE_X86_64 && number == X86_RIP)
		return context->registers->pc;
	stack->error = registers_get(context->registers, number, &value);
	return value;
}

static uint64_t dereference(struct operands *stack, const struct snapshot *snapshot, size_t size)
{
	uint64_t address = pop(stack), value = 0;
	const struct memory_range *range = snapshot_find_range(snapshot, address, size);

	if (size > sizeof(value))
		stack->error = -EINVAL;
	else if (range)
		memcpy(&value, range->bytes + (address - range->address), size);
	else
		stack->error = -EFAULT;
	return value;
}

static void swap(struct operands *stack)
{
	uint64_t first = pop(stack), second = pop(stack);

	push(stack, first);
	push(stack, second);
}

/* The result of an operation that pushes exactly one value. */
static uint64_t compute(struct operands *stack, const struct operation *operation,
			const struct expression_context *context)
{
	uint64_t operand = (uint64_t)(int64_t)operation->operand;

	switch (operation->atom) {
	case DW_OP_consts:
		return operand;
	case DW_OP_call_frame_cfa:
		return context->cfa;
	case DW_OP_bregx:
		return read_register(stack, context, operation->source) + operand;
	case DW_OP_plus_uconst:
		return pop(stack) + operand;
	case DW_OP_deref:
		return dereference(stack, context->snapshot, sizeof(uint64_t));
	case DW_OP_deref_size:
		return dereference(stack, context->snapshot, operand);
	case DW_OP_dup:
		return peek(stack, 0);
	case DW_OP_over:
		return peek(stack, 1);
	case DW_OP_pick:
		return peek(stack, operand);
	case DW_OP_neg:
		return -pop(stack);
	case DW_OP_not:
		return ~pop(stack);
	default:
		return combine(stack, operation->atom);
	}
}

int expression_evaluate(const struct operation *operations, size_t count,
			const struct expression_context *context, uint64_t *ret)
{
	struct operands stack = { 0 };

	for (size_t next = 0, steps = 0; next < count && !stack.error; steps++) {
		const struct operation *operation = &operations[next++];

		if (steps == MAX_STEPS)
			return -EINVAL;
		if (operation->atom == DW_OP_skip || operation->atom == DW_OP_bra) {
			if (operation->atom == DW_OP_skip || pop(&stack))
				next = (size_t)operation->operand;
		} else if (operation->atom == DW_OP_drop) {
			pop(&stack);
		} else if (operation->atom == DW_OP_swap) {
			swap(&stack);
		} else if (operation->atom != DW_OP_nop) {
			push(&stack, compute(&stack, operation, context));
		}
	}
	if (!stack.error)
		*ret = pop(&stack);
	return stack.error;
}
