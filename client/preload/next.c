#include "client/preload/next.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdalign.h>
#include <stdlib.h>

#include "client/preload/foreign.h"
#include "client/preload/segment.h"

struct next_functions next;
bool program_has_own_malloc;

static struct code_segment allocator;

void *next_symbol(const char *name)
{
	int saved_errno = errno;
	bool was_busy = sampler_thread.busy;

	/* The message of a failure is allocated, and is not the program's. */
	sampler_thread.busy = true;

	void *symbol = dlsym(RTLD_NEXT, name);

	while (dlerror())
		continue;
	sampler_thread.busy = was_busy;
	errno = saved_errno;
	return symbol;
}

bool next_is_in_allocator(const void *code)
{
	return segment_holds(allocator, code);
}

void *allocate_as_program(size_t size, size_t alignment)
{
	void *block;

	if (alignment <= alignof(max_align_t))
		return malloc(size);
	return posix_memalign(&block, alignment, size) ? NULL : block;
}

/* A program that takes malloc's address has a stub of that name, which is no definition. */
static bool finds_own_malloc(void)
{
	void *first = dlsym(RTLD_DEFAULT, "malloc");
	const ElfW(Sym) *symbol = NULL;
	Dl_info place;

	return !segment_holds(segment_of(next_find), first) &&
	       dladdr1(first, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
	       symbol->st_shndx != SHN_UNDEF;
}

#define FIND(name) (next.name = next_symbol(#name))

/*
 * Making a thread allocates, so the first call comes while there is only one. It may come from the
 * allocator as that starts, so nothing here may allocate, as a search that fails would.
 */
void next_find(void)
{
	static bool begun;

	if (begun)
		return;
	begun = true;

	int saved_errno = errno;

	FIND(mmap), FIND(munmap), FIND(mremap);
	FIND(free), FIND(malloc), FIND(calloc), FIND(realloc);
	FIND(memalign), FIND(aligned_alloc), FIND(posix_memalign), FIND(valloc), FIND(pvalloc);
	if (!program_is_foreign()) {
		allocator = segment_of(next.malloc);
		program_has_own_malloc = finds_own_malloc();
		sampler_start(program_has_own_malloc);
	}
	errno = saved_errno;
}

__attribute__((constructor)) void next_find_optional(void)
{
	static atomic_bool done;

	if (done)
		return;
	next_find();
	FIND(mallocx), FIND(rallocx), FIND(dallocx), FIND(sdallocx);
	FIND(free_sized), FIND(free_aligned_sized);
	done = true;
}
