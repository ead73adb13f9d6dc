/* A heap that a runtime keeps for itself, where neither the sampler nor probes on malloc see. */
#pragma once

#include "daemon/code/mapped_files.h"

struct own_heap {
	/* One of these two tells the runtime's file. */
	const char *file_names; /* a pattern, with fnmatch()'s extensions */
	bool (*is_in)(const struct mapped_file *file);
	/* What a session that follows memory misses, as a notice. */
	const char *with_sampler;
	const char *with_probes; /* if it differs */
};

#define HEAP_NOT_SEEN(runtime)                                                                   \
	"the objects in " runtime "'s own heap are not seen, only the memory that it gets from " \
	"libc"

/* For a runtime whose allocations are probed in a running process. */
#define HEAP_SEEN_BY_ATTACH(runtime)                                                           \
	.with_sampler =                                                                        \
		HEAP_NOT_SEEN(runtime) "; 'profctl attach --memory' shows who allocates them", \
	.with_probes = "'retained' leaves out " runtime "'s own heap, whose frees are not seen"

#define OWN_HEAPS(...) ((const struct own_heap[]){ __VA_ARGS__, { 0 } })
