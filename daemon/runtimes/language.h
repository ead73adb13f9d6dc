/* Turns a walker's struct walk_function into a function with the name that its users know. */
#pragma once

#include "common/buffer.h"
#include "daemon/runtimes/described.h"
#include "daemon/wire/functions.h"

struct language {
	const char *name;     /* for notices */
	const char *own_code; /* the binary of what has no source file */
	const char *jit_code; /* the function that stands for all its generated code */
	void (*put_name)(struct buffer *out, const char *scope, const char *name,
			 const struct walk_function *function);
};

/* A damaged description is ignored. */
int language_add_function(const struct language *language, struct described_functions *functions,
			  uint64_t now_ns, struct cursor description);
