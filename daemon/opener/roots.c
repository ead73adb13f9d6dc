#include "daemon/opener/roots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "daemon/wire/opener_requests.h"

static int identify(int directory, struct root *ret)
{
	struct statx status;

	if (statx(directory, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID,
		  &status))
		return -errno;
	*ret = (struct root){ .mount_id = status.stx_mnt_id, .inode = status.stx_ino };
	return 0;
}

static bool is_same(const struct root *a, const struct root *b)
{
	return a->mount_id == b->mount_id && a->inode == b->inode;
}

int roots_init(struct roots *roots, int host_root)
{
	*roots = (struct roots){ .lock = PTHREAD_MUTEX_INITIALIZER,
				 .last_handle = OPENER_HOST_ROOT };
	return identify(host_root, &roots->host);
}

static uint32_t find_handle(struct roots *roots, const struct root *identity)
{
	uint32_t handle = 0;

	pthread_mutex_lock(&roots->lock);
	for (struct root *root = roots->kept; root < roots->kept + ROOTS_KEPT && !handle; root++) {
		if (root->handle && is_same(root, identity)) {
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

	fresh.handle = is_same(&fresh, &roots->host) ? OPENER_HOST_ROOT : ++roots->last_handle;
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
	struct root fresh = { 0 };

	if (directory < 0 || identify(directory, &fresh))
		return 0;

	uint32_t handle = find_handle(roots, &fresh);

	if (handle)
		return handle;
	fresh.mounts = openat(process, "ns/mnt", O_RDONLY | O_CLOEXEC);
	if (fresh.mounts < 0)
		return 0;
	fresh.directory = take_fd(&directory);
	return keep(roots, fresh);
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
