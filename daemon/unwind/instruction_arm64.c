#include "daemon/unwind/instruction.h"

static uint32_t field(uint32_t word, unsigned low, unsigned width)
{
	return word >> low & ((UINT32_C(1) << width) - 1);
}

static int32_t signed_field(uint32_t word, unsigned low, unsigned width)
{
	int32_t sign = INT32_C(1) << (width - 1);

	return ((int32_t)field(word, low, width) ^ sign) - sign;
}

/* The masks for branches through a register also take in those that authenticate it. */
static enum flow flow_of(uint32_t word, int32_t *ret_distance)
{
	if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
		*ret_distance = signed_field(word, 0, 26);
		return word >> 31 ? FLOW_CALL : FLOW_JUMP;
	}
	if ((word & 0xff000000) == 0x54000000 ||
	    (word & 0x7e000000) == 0x34000000) { /* b.cc, cbz */
		*ret_distance = signed_field(word, 5, 19);
		return FLOW_BRANCH;
	}
	if ((word & 0x7e000000) == 0x36000000) { /* tbz */
		*ret_distance = signed_field(word, 5, 14);
		return FLOW_BRANCH;
	}
	switch (word & 0xfefff000) {
	case 0xd61f0000:
		return FLOW_INDIRECT_JUMP;
	case 0xd63f0000:
		return FLOW_CALL;
	case 0xd65f0000:
		return FLOW_RETURN;
	default: /* udf, brk */
		return word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000 ? FLOW_TRAP : FLOW_NEXT;
	}
}

static void describe_addition(uint32_t word, struct instruction *instruction)
{
	uint32_t destination = field(word, 0, 5), source = field(word, 5, 5);
	int32_t amount = (int32_t)(field(word, 10, 12) << (field(word, 22, 1) * 12));

	instruction->offset = field(word, 30, 1) ? -amount : amount;
	if (destination == ARM64_SP && source == ARM64_SP)
		instruction->sp_change = instruction->offset;
	else if (destination == ARM64_SP)
		instruction->effect = source == ARM64_FP ? EFFECT_SP_FROM_FP : EFFECT_LOSE_SP;
	else if (destination == ARM64_FP && source == ARM64_SP)
		instruction->effect = EFFECT_SET_FP;
}

enum indexing {
	INDEX_AFTER = 1,
	INDEX_OFFSET,
	INDEX_BEFORE
};

/* A load or store at the stack pointer, of @count general registers. */
static void describe_transfer(uint32_t word, unsigned count, enum indexing indexing, int32_t offset,
			      struct instruction *instruction)
{
	instruction->effect = field(word, 22, 1) ? EFFECT_RESTORE : EFFECT_SAVE;
	instruction->register_count = count;
	instruction->registers[0] = field(word, 0, 5);
	instruction->registers[1] = field(word, 10, 5);
	instruction->offset = indexing == INDEX_AFTER ? 0 : offset;
	instruction->sp_change = indexing == INDEX_AFTER || indexing == INDEX_BEFORE ? offset : 0;
}

static void describe_memory(uint32_t word, struct instruction *instruction)
{
	bool is_vector = field(word, 26, 1);

	if ((word & 0x3a000000) == 0x28000000) { /* ldp, stp */
		int32_t scale = 4 << (is_vector ? word >> 30 : word >> 31);

		describe_transfer(word, !is_vector && scale == 8 ? 2 : 0, field(word, 23, 2),
				  signed_field(word, 15, 7) * scale, instruction);
	} else if ((word & 0x3b200000) == 0x38000000) { /* ldr, str with a 9-bit offset */
		describe_transfer(word, !is_vector && word >> 30 == 3, field(word, 10, 2),
				  signed_field(word, 12, 9), instruction);
	} else if ((word & 0xff800000) == 0xf9000000) { /* ldr, str with a scaled offset */
		describe_transfer(word, 1, INDEX_OFFSET, (int32_t)field(word, 10, 12) * 8,
				  instruction);
	}
}

bool instruction_decode_arm64(const struct code *code, uint64_t address, struct instruction *ret)
{
	struct cursor cursor = code_read(code, address, 4);
	uint32_t word = cursor_u32(&cursor);
	int32_t distance = 0;

	if (cursor.failed || address % 4)
		return false;
	*ret = (struct instruction){ .size = 4, .flow = flow_of(word, &distance) };
	ret->target = address + (uint64_t)(int64_t)distance * 4;

	/* Besides an addition, only these can write to sp: add or sub of a register, and a mask. */
	if ((word & 0xbf800000) == 0x91000000)
		describe_addition(word, ret);
	else if ((word & 0xbfe0001f) == 0x8b20001f || (word & 0xff80001f) == 0x9200001f)
		ret->effect = EFFECT_LOSE_SP;
	else if (field(word, 5, 5) == ARM64_SP)
		describe_memory(word, ret);
	return true;
}
