#include "daemon/symbols/host_finder.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/log.h"

/* The paths come from files, so they may name a FIFO, or a device that acts when it is opened. */
static int open_regular(struct finder *finder, enum finder_place place, const char *path)
{
	struct stat status;

	if (place != FINDER_HOST)
		return -ENOENT;
	if (stat(path, &status))
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -EINVAL;

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	return fd < 0 ? -errno : fd;
}

static void log_notice(struct finder *finder, const char *message)
{
	log_message("%s", message);
}

struct finder host_finder(const char *const *debug_directories)
{
	return (struct finder){ open_regular, log_notice, debug_directories };
}
