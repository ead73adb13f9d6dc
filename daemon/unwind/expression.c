#include "daemon/unwind/expression.h"

#include <dwarf.h>

#include "common/macros.h"
#include "daemon/unwind/memory.h"

#define MAX_DEPTH 16
#define MAX_STEPS 256

struct operands {
	uint64_t values[MAX_DEPTH];
	size_t depth;
	int error;
};

static bool is_branch(const struct operation *operation)
{
	return operation->atom == DW_OP_skip || operation->atom == DW_OP_bra;
}

static uint64_t read_constant(struct cursor *code, unsigned atom)
{
	/* They come in pairs, unsigned and then signed, of 1, 2, 4 and 8 bytes. */
	unsigned index = atom - DW_OP_const1u, unused_bits = 64 - (8U << index / 2);
	uint64_t value = cursor_number(code, 1U << index / 2);

	return index % 2 ? (uint64_t)((int64_t)(value << unused_bits) >> unused_bits) : value;
}

/* Folds the many spellings of constants and registers into one of each. Gives the operand. */
static uint64_t read_operation(struct cursor *code, struct operation *ret)
{
	unsigned atom = cursor_u8(code);

	*ret = (struct operation){ DW_OP_consts };
	if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
		return atom - DW_OP_lit0;
	if (atom >= DW_OP_const1u && atom <= DW_OP_const8s)
		return read_constant(code, atom);
	if (atom == DW_OP_constu || atom == DW_OP_consts)
		return atom == DW_OP_constu ? cursor_varint(code)
					    : (uint64_t)cursor_signed_varint(code);
	if (atom == DW_OP_bregx || (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)) {
		uint64_t source = atom == DW_OP_bregx ? cursor_varint(code) : atom - DW_OP_breg0;

		*ret = (struct operation){ DW_OP_bregx, (uint16_t)MIN(source, UINT16_MAX) };
		return (uint64_t)cursor_signed_varint(code);
	}
	ret->atom = (uint16_t)atom;
	if (atom == DW_OP_plus_uconst)
		return cursor_varint(code);
	if (atom == DW_OP_pick || atom == DW_OP_deref_size)
		return cursor_u8(code);
	if (atom == DW_OP_skip || atom == DW_OP_bra)
		return read_constant(code, DW_OP_const2s);
	if (atom != DW_OP_deref && atom != DW_OP_nop && (atom < DW_OP_dup || atom > DW_OP_ne))
		cursor_fail(code);
	return 0;
}

/* A branch counts bytes from its own end. @left is how many follow the start of each operation. */
static bool aim_branch(struct operation *branch, size_t index, const int64_t *left, size_t first,
		       size_t count)
{
	int64_t target_left = left[index + 1] - branch->operand;

	for (size_t target = first; target <= count; target++) {
		branch->operand = (int32_t)target;
		if (left[target] == target_left)
			return true;
	}
	return false;
}

bool expression_decode(struct cursor code, struct operation *operations, size_t room, size_t *count)
{
	int64_t left[RULE_MAX_OPERATIONS + 1];
	size_t first = *count;

	for (; cursor_left(&code); ++*count) {
		if (*count == room)
			return false;
		left[*count] = (int64_t)cursor_left(&code);

		int64_t operand = (int64_t)read_operation(&code, &operations[*count]);

		operations[*count].operand = (int32_t)operand;
		if (operations[*count].operand != operand)
			return false;
	}
	left[*count] = 0;
	for (size_t i = first; i < *count; i++)
		if (is_branch(&operations[i]) &&
		    !aim_branch(&operations[i], i, left, first, *count))
			return false;
	return !code.failed;
}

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
		if (is_branch(operation)) {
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
