/* Asks for a language's walker, and gives the functions that it finds the names that users know. */
#pragma once

#include "common/buffer.h"
#include "daemon/runtimes/described.h"
#include "daemon/runtimes/runtime.h"
#include "daemon/wire/functions.h"

struct language {
	const char *name;     /* for notices */
	const char *own_code; /* the binary of what has no source file */
	const char *jit_code; /* the function that stands for all its generated code */
	void (*put_name)(struct buffer *out, const char *scope, const char *name,
			 const struct walk_function *function);
};

/* False in a session that can have no walkers, whose user is then told so. */
bool language_request_walker(const char *name, struct runtime_host *host,
			     const struct runtime_image *image,
			     const struct walker_assignment *assignment);

/* A damaged description is ignored. */
int language_add_function(const struct language *language, struct described_functions *functions,
			  uint64_t now_ns, struct cursor description);
