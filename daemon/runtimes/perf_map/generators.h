/* What is known of each runtime that lists its generated code. */
#pragma once

#include "daemon/code/address_space.h"

/* A runtime that generates code, which is known by a file that its process has mapped. */
struct generator {
	const char *files[2]; /* patterns */
	const char *hint;     /* how to make it write a map */
	const char *roots[2]; /* patterns of the generated functions in which stacks begin */
	bool is_read_live;    /* so the hint is only for imported files */
	bool is_jvm;          /* its map is a snapshot, which it writes whole on request */
};

/* Never NULL: one without files stands for any other runtime. */
const struct generator *find_generator(const struct address_space *space);
