/* A function, as a symbol table knows it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct function {
	const char *name; /* as the table spells it, without a version; borrowed from the table */
	uint64_t address;
	uint64_t size;
	/* Several functions share this code. @name lists them, and no source line is certain. */
	bool is_folded;
	bool is_stub; /* the linker made it, so it has no source */
};

/* Returns 0 to go on. @flags are of enum symbol_flags, and the name may still have its version. */
typedef int function_visitor(void *context, const struct function *function, unsigned flags);
