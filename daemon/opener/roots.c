#include "daemon/opener/roots.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/cleanup.h"

static uint32_t find_handle(struct roots *roots, const struct statx *identity)
{
	uint32_t handle = 0;

	pthread_mutex_lock(&roots->lock);
	for (struct root *root = roots->kept; root < roots->kept + ROOTS_KEPT && !handle; root++) {
		if (root->handle && root->mount_id == identity->stx_mnt_id &&
		    root->inode == identity->stx_ino) {
			root->last_use = ++roots->uses;
			handle = root->handle;
		}
	}
	pthread_mutex_unlock(&roots->lock);
	return handle;
}

static uint32_t keep(struct roots *roots, struct root fresh)
{
	struct root *oldest = roots->kept;

	pthread_mutex_lock(&roots->lock);
	for (struct root *root = roots->kept; root < roots->kept + ROOTS_KEPT; root++)
		if (root->last_use < oldest->last_use)
			oldest = root;

	struct root evicted = *oldest;

	fresh.handle = ++roots->last_handle;
	fresh.last_use = ++roots->uses;
	*oldest = fresh;
	pthread_mutex_unlock(&roots->lock);

	/* Outside the lock: the last reference to a namespace unmounts it, which can block. */
	if (evicted.handle) {
		close(evicted.directory);
		close(evicted.mounts);
	}
	return fresh.handle;
}

uint32_t roots_remember(struct roots *roots, int process)
{
	AUTO_CLOSE int directory = openat(process, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct statx identity;

	if (directory < 0 || statx(directory, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
				   STATX_INO | STATX_MNT_ID, &identity) < 0)
		return 0;

	uint32_t handle = find_handle(roots, &identity);

	if (handle)
		return handle;

	int mounts = openat(process, "ns/mnt", O_RDONLY | O_CLOEXEC);

	if (mounts < 0)
		return 0;
	return keep(roots, (struct root){ .directory = take_fd(&directory),
					  .mounts = mounts,
					  .mount_id = identity.stx_mnt_id,
					  .inode = identity.stx_ino });
}

int roots_open(struct roots *roots, uint32_t handle)
{
	int directory = -ESRCH;

	pthread_mutex_lock(&roots->lock);
	for (struct root *root = roots->kept; handle && root < roots->kept + ROOTS_KEPT; root++) {
		if (root->handle == handle) {
			root->last_use = ++roots->uses;
			directory = fcntl(root->directory, F_DUPFD_CLOEXEC, 0);
			if (directory < 0)
				directory = -errno;
			break;
		}
	}
	pthread_mutex_unlock(&roots->lock);
	return directory;
}
