/* The tags of the probes with which `attach --memory` follows a heap. */
#pragma once

/* Each says how a function's arguments and result are to be read. */
enum heap_probe {
	HEAP_PROBE_MALLOC,         /* (size) */
	HEAP_PROBE_CALLOC,         /* (count, size) */
	HEAP_PROBE_MEMALIGN,       /* (alignment, size) */
	HEAP_PROBE_POSIX_MEMALIGN, /* (ret, alignment, size) */
	HEAP_PROBE_REALLOC,        /* (block, size) */
	HEAP_PROBE_MMAP,
	HEAP_PROBE_MREMAP,
	HEAP_PROBE_FREE,
	HEAP_PROBE_MUNMAP,
	HEAP_PROBE_JVM_BUFFER, /* the third argument is the size of a thread's new buffer */
	HEAP_PROBE_JVM_OBJECT, /* the third is that of an object which did not fit in the buffer */
	HEAP_PROBE_GO,         /* the second is by how much the heap has grown, or shrunk */
};

#define HEAP_PROBE_BIT(tag) (1U << ((tag)&31))

/* These allocate in a runtime's own heap, where no free is seen. */
#define HEAP_PROBES_IN_RUNTIME                                                           \
	(HEAP_PROBE_BIT(HEAP_PROBE_JVM_BUFFER) | HEAP_PROBE_BIT(HEAP_PROBE_JVM_OBJECT) | \
	 HEAP_PROBE_BIT(HEAP_PROBE_GO))

/* The arguments of these tell all, so their returns are not probed. */
#define HEAP_PROBES_AT_ENTRY                                                   \
	(HEAP_PROBE_BIT(HEAP_PROBE_FREE) | HEAP_PROBE_BIT(HEAP_PROBE_MUNMAP) | \
	 HEAP_PROBES_IN_RUNTIME)
