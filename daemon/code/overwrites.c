#include "daemon/code/overwrites.h"

#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "common/clock.h"

#define FRESH_NS (2 * NS_PER_S)
#define MAX_COPY_BYTES MIB

/* A time in the future was stamped by another machine's clock, and says nothing. */
static bool is_after(struct timespec time, uint64_t mapped_ns)
{
	return timespec_ns(time) > mapped_ns && timespec_ns(time) <= clock_read_ns(CLOCK_REALTIME);
}

bool may_be_overwritten_since(const struct stat *status, uint64_t mapped_ns)
{
	/* Deletion sets the ctime too, and leaves the bytes alone. */
	return mapped_ns && (is_after(status->st_mtim, mapped_ns) ||
			     (status->st_nlink && is_after(status->st_ctim, mapped_ns)));
}

bool is_freshly_written(const struct stat *status, uint64_t mapped_ns)
{
	return mapped_ns && timespec_ns(status->st_ctim) + FRESH_NS > mapped_ns;
}

char *copy_if_fresh(struct opened_file *opened, uint64_t mapped_ns)
{
	off_t size = opened->identity.st_size;

	if (!size || size > (off_t)MAX_COPY_BYTES || opened->member.offset ||
	    !is_freshly_written(&opened->identity, mapped_ns))
		return NULL;

	AUTO_FREE char *copy = malloc((size_t)size);

	/* The status is read again, so that it tells of any write that the copy may have seen. */
	if (!copy || pread(opened->fd, copy, (size_t)size, 0) != size ||
	    fstat(opened->fd, &opened->identity) || opened->identity.st_size != size)
		return NULL;
	return take_ptr(copy);
}

/* 9p passes on the type of its server's file system, but has no device of its own. */
bool has_status_in_memory(const struct opened_file *opened)
{
	struct statfs filesystem;

	return major(opened->identity.st_dev) && !fstatfs(opened->fd, &filesystem) &&
	       (filesystem.f_type == EXT4_SUPER_MAGIC || filesystem.f_type == XFS_SUPER_MAGIC);
}
