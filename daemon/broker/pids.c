#include "daemon/broker/pids.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/buffer.h"
#include "common/parse.h"
#include "daemon/confine/procfs.h"

#define MAX_NESTING 33

int pid_open(pid_t pid)
{
	long pidfd = syscall(SYS_pidfd_open, pid, 0);

	return pidfd < 0 ? -errno : (int)pidfd;
}

bool pid_has_exited(int pidfd)
{
	return TEMP_FAILURE_RETRY(poll(&(struct pollfd){ pidfd, POLLIN }, 1, 0)) != 0;
}

/* The process id of the task @tid in each namespace, from that of /proc inwards. */
static int read_numbers(pid_t tid, pid_t numbers[MAX_NESTING])
{
	static const char label[] = "\nNStgid:";
	AUTO_BUFFER struct buffer status = { 0 };
	char path[32];
	int count = 0;

	snprintf(path, sizeof(path), "/proc/%d/status", tid);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || buffer_read_fd(&status, fd, MIB))
		return 0;

	char *at = strstr(buffer_string(&status), label);

	for (at = at ? at + strlen(label) : NULL; at && *at == '\t' && count < MAX_NESTING;)
		numbers[count++] = (pid_t)strtol(at, &at, 10);
	return count;
}

pid_t pid_of_thread(pid_t tid)
{
	pid_t numbers[MAX_NESTING];

	return read_numbers(tid, numbers) ? numbers[0] : 0;
}

/* How many namespaces lie between that of @pid and @ancestor, or -1. */
static int depth_below(pid_t pid, int ancestor)
{
	AUTO_CLOSE int process = procfs_open_process(pid);
	AUTO_CLOSE int namespace =
		process < 0 ? -1 : openat(process, "ns/pid", O_RDONLY | O_CLOEXEC);
	struct stat wanted, found;

	if (fstat(ancestor, &wanted) < 0)
		return -1;
	for (int depth = 0; namespace >= 0 && !fstat(namespace, &found); depth++) {
		if (found.st_ino == wanted.st_ino)
			return depth;

		AUTO_CLOSE int child = namespace;

		namespace = ioctl(child, NS_GET_PARENT);
	}
	return -1;
}

pid_t pid_in_namespace(pid_t pid, int namespace)
{
	pid_t numbers[MAX_NESTING];
	int depth = depth_below(pid, namespace);
	int count = depth < 0 ? 0 : read_numbers(pid, numbers);

	return depth >= 0 && depth < count ? numbers[count - 1 - depth] : 0;
}

int pids_from_namespace(int namespace, const pid_t *theirs, size_t count, pid_t *ret_ours)
{
	DIR *processes = opendir("/proc");
	uint64_t pid;

	if (!processes)
		return -errno;
	memset(ret_ours, 0, count * sizeof(*ret_ours));
	for (struct dirent *entry; (entry = readdir(processes));) {
		if (parse_unsigned(entry->d_name, 1, INT32_MAX, &pid))
			continue;

		pid_t inner = pid_in_namespace((pid_t)pid, namespace);

		for (size_t i = 0; inner && i < count; i++)
			if (theirs[i] == inner)
				ret_ours[i] = (pid_t)pid;
	}
	closedir(processes);
	return 0;
}

bool pids_match_procfs(void)
{
	char name[16] = "";
	uint64_t pid;

	return readlink("/proc/self", name, sizeof(name) - 1) > 0 &&
	       !parse_unsigned(name, 1, INT32_MAX, &pid) && (pid_t)pid == getpid();
}
