/* For fresh memory that is about to be filled: one call is cheaper than a fault for each page. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static inline void prefault(void *start, size_t size)
{
	size_t into_page = (uintptr_t)start % (size_t)getpagesize();

	madvise((char *)start - into_page, into_page + size, MADV_POPULATE_WRITE);
}
