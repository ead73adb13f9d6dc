/*
 * The functions of one file, as lists of instructions. It uses nothing but the file itself: no
 * debug file, and no address that the file does not confirm.
 *
 * Capstone finds where each instruction ends, and the unwinder's decoder what it does. A function
 * on which the two disagree is refused, since a probe inside an instruction would corrupt it.
 */
#pragma once

#include <capstone/capstone.h>

#include "daemon/symbols/binary.h"
#include "daemon/symbols/frame_table.h"
#include "daemon/unwind/instruction.h"

struct decoded_instruction {
	uint64_t address;
	struct instruction does;
	bool may_be_probed; /* the kernel is known to run it correctly under a probe */
	bool is_emulated;
	bool is_branch_target;
};

struct decoded_function {
	uint64_t address;
	uint64_t size;
	bool is_go; /* compiled by Go, and so it keeps its goroutine in a register */
	/* A table of jumps or of exception handlers may lead to any of its instructions. */
	bool has_hidden_targets;
	VECTOR(struct decoded_instruction) instructions;
};

struct machine_code {
	struct binary *binary;
	const struct abi *abi;
	struct frame_table frames;
	bool allows_shadow_stack;
	csh capstone;
	cs_insn *scratch;
};

/* Borrows @fd. -ENOEXEC unless it holds code for x86-64 or arm64. Deinitialise it in any case. */
int machine_code_init(struct machine_code *code, int fd);
void machine_code_deinit(struct machine_code *code);

/*
 * Decodes the function that holds @address. -ENOENT if there is none, as in a PLT, and -EILSEQ if
 * its instructions are not certain. @ret needs decoded_function_deinit() even after a failure.
 */
int machine_code_decode(struct machine_code *code, uint64_t address, struct decoded_function *ret);
void decoded_function_deinit(struct decoded_function *function);

/* The instruction that holds the byte at @address, or NULL. */
struct decoded_instruction *decoded_function_find(const struct decoded_function *function,
						  uint64_t address);

/* The segment with all of the @flags that holds @address in the file, or NULL. */
const GElf_Phdr *machine_code_segment(const struct machine_code *code, uint64_t address,
				      unsigned flags);

static inline uint64_t segment_offset_of(const GElf_Phdr *segment, uint64_t address)
{
	return address - segment->p_vaddr + segment->p_offset;
}
