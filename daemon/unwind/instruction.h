/* Decodes only what an instruction does to the flow of control and to the stack frame. */
#pragma once

#include "daemon/unwind/abi.h"
#include "daemon/unwind/code.h"

enum flow {
	FLOW_NEXT,
	FLOW_CALL,
	FLOW_BRANCH, /* to @target, or on */
	FLOW_JUMP,   /* to @target */
	FLOW_INDIRECT_JUMP,
	FLOW_TABLE_JUMP, /* an indirect one that stays within its function */
	FLOW_RETURN,
	FLOW_TRAP,
};

enum effect {
	EFFECT_NONE,
	EFFECT_SAVE,       /* @registers go to sp + @offset */
	EFFECT_RESTORE,    /* @registers come from sp + @offset */
	EFFECT_SET_FP,     /* fp = sp + @offset */
	EFFECT_ADJUST_FP,  /* fp += @offset */
	EFFECT_SP_FROM_FP, /* sp = fp + @offset */
	EFFECT_LEAVE,      /* sp = fp, then restore fp from there */
	EFFECT_LOSE_SP,
};

struct instruction {
	uint8_t size;
	uint8_t flow;
	uint8_t effect;
	uint8_t register_count;
	uint8_t registers[2];
	int32_t offset;
	int32_t sp_change; /* applied after the effect */
	uint64_t target;
};

/* False if the bytes at @address are no instruction, or are not all in @code. */
bool instruction_decode_x86(const struct code *code, uint64_t address, struct instruction *ret);
bool instruction_decode_arm64(const struct code *code, uint64_t address, struct instruction *ret);

static inline bool instruction_decode(const struct abi *abi, const struct code *code,
				      uint64_t address, struct instruction *ret)
{
	return abi->machine == MACHINE_X86_64 ? instruction_decode_x86(code, address, ret)
					      : instruction_decode_arm64(code, address, ret);
}
