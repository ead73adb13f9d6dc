/*
 * Works out a rule from the instructions themselves, for code without call-frame information:
 * musl, start-up files, PLT stubs, assembly and what a JIT generates.
 *
 * It follows the code from an address to a return, noting what happens to the stack on the way; or,
 * in a function that never returns, from the function's start to the address. The result is a
 * guess, which the walk checks against the return address that it leads to.
 */
#pragma once

#include "daemon/unwind/code.h"
#include "daemon/unwind/rule.h"

struct code_site {
	const struct abi *abi;
	const struct code *code;
	uint64_t pc;
	bool returned;           /* @pc is a return address, not an interrupted instruction */
	bool generated;          /* by a JIT, which uses the frame pointer for nothing else */
	uint64_t function_start; /* 0 if not known */
};

bool code_scan_find_rule(const struct code_site *site, struct frame_rule *ret);

/* Only in a prologue or an epilogue, where a few instructions in a row leave no doubt. */
bool code_scan_find_edge_rule(const struct code_site *site, struct frame_rule *ret);

/* Whether the instruction that ends at @address could be a call. */
bool code_follows_call(const struct abi *abi, const struct code *code, uint64_t address);

/* Whether @address comes after @start with no jump, return, trap or called function between. */
bool code_runs_straight(const struct abi *abi, const struct code *code, uint64_t start,
			uint64_t address);
