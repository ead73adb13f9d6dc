/* A file with given contents, for code under test that reads descriptors. */
#pragma once

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static inline void append_to_file(int fd, const void *data, size_t size)
{
	if (write(fd, data, size) != (ssize_t)size)
		abort();
}

static inline int memory_file(const void *data, size_t size)
{
	int fd = memfd_create("test", MFD_CLOEXEC);

	append_to_file(fd, data, size);
	return fd;
}
