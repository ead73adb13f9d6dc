#include "daemon/opener/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/buffer.h"
#include "common/clock.h"
#include "common/inode.h"
#include "common/proc_tasks.h"
#include "daemon/confine/privileges.h"
#include "daemon/confine/procfs.h"
#include "daemon/opener/allowed_files.h"
#include "daemon/opener/paths.h"

#define READ_ANY_FILE (PRIVILEGE(CAP_DAC_READ_SEARCH) | PRIVILEGE(CAP_DAC_OVERRIDE))
#define FOLLOW_MAP_FILES (PRIVILEGE(CAP_CHECKPOINT_RESTORE) | PRIVILEGE(CAP_SYS_ADMIN))

/* A request that is being answered. */
struct lookup {
	struct opener *opener;
	const struct opener_request *request;
	struct permit *permit;
	int process;   /* its directory in /proc, or why there is none */
	uint32_t root; /* a handle of roots.h, or 0 */
};

/* Makes exactly @wanted effective on this thread, as far as we hold it. */
static void use_privileges(const struct opener *opener, uint64_t wanted)
{
	struct privileges privileges = { opener->permitted, opener->permitted & wanted };

	/* To go on with more than was asked for would give away the caller's limits. */
	if (opener->permitted && privileges_set(privileges))
		abort();
}

int opener_init(struct opener *opener, int grants_fd, int epoll_fd)
{
	opener->permitted = privileges_get().permitted;
	if (opener->may_see_any_process)
		opener->process_privileges = PRIVILEGE(CAP_SYS_PTRACE) | READ_ANY_FILE;
	if (opener->may_see_any_process && !getuid())
		opener->path_privileges = READ_ANY_FILE;
	use_privileges(opener, 0);

	opener->host_root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	opener->own_descriptors = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (opener->host_root < 0 || opener->own_descriptors < 0)
		return -errno;
	thread_limits_init(&opener->filesystems);
	thread_limits_init(&opener->processes);

	/* This gives the root filesystem a lasting place, whatever is asked for first. */
	AUTO(permit_release) struct permit permit = { 0 };
	int error = roots_init(&opener->roots, opener->host_root);

	if (error)
		return error;
	return path_enter_filesystem(&permit, &opener->filesystems, opener->host_root)
		       ?: members_init(&opener->members, grants_fd, epoll_fd);
}

static int open_at(int directory, const char *name, int flags)
{
	int fd = openat(directory, name, flags | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

/* Their regular files have side effects, or show the opener's own secrets. */
static bool is_kernel_interface(int handle)
{
	struct statfs filesystem;

	if (fstatfs(handle, &filesystem) < 0)
		return true;
	return filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == SYSFS_MAGIC ||
	       filesystem.f_type == DEBUGFS_MAGIC || filesystem.f_type == TRACEFS_MAGIC;
}

/* Inode numbers are reused at once, so a file born after the mapping is another file. */
static bool is_mapped_file(const struct statx *status, const struct opener_request *mapping)
{
	uint64_t born_ns =
		(uint64_t)status->stx_btime.tv_sec * NS_PER_S + status->stx_btime.tv_nsec;

	if (status->stx_ino != mapping->inode)
		return false;
	if (!mapping->mapped_realtime_ns || !(status->stx_mask & STATX_BTIME))
		return true;
	/* A birth in the future was stamped by another machine's clock, and says nothing. */
	return born_ns <= mapping->mapped_realtime_ns || born_ns > clock_read_ns(CLOCK_REALTIME);
}

static int enter_process(const struct lookup *lookup)
{
	if (lookup->process < 0)
		return lookup->process;
	use_privileges(lookup->opener, lookup->opener->process_privileges);
	return permit_take(lookup->permit, &lookup->opener->processes, lookup->request->pid);
}

/* Turns an O_PATH @handle into a readable file. */
static int reopen(const struct lookup *lookup, int handle)
{
	const struct opener_request *request = lookup->request;
	struct opener *opener = lookup->opener;
	int error = path_enter_filesystem(lookup->permit, &opener->filesystems, handle);
	struct statx status;
	char number[16];

	if (error)
		return error;
	if (statx(handle, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &status) < 0)
		return -errno;
	if (!S_ISREG(status.stx_mode) || is_kernel_interface(handle))
		return -EINVAL;
	if (request->what == OPENER_MAPPED_FILE && !is_mapped_file(&status, request))
		return -ESTALE;
	snprintf(number, sizeof(number), "%d", handle);
	/* O_NONBLOCK, so as not to wait for the holder of a lease. */
	int fd = open_at(opener->own_descriptors, number, O_RDONLY | O_NONBLOCK | O_NOCTTY);

	/* Birth times are as coarse as the kernel's tick, in which a file can come and go. */
	if (fd < 0 || !inode_has_other_generation(fd, request->generation))
		return fd;
	close(fd);
	return -ESTALE;
}

static int find_beneath(const struct lookup *lookup, int root)
{
	use_privileges(lookup->opener, lookup->opener->path_privileges);
	return path_resolve(lookup->permit, &lookup->opener->filesystems, root,
			    lookup->request->path);
}

/* The worker's word on what is mapped is not enough, since it can learn the inode of any file. */
static bool is_really_mapped(const struct lookup *lookup, const char *real_path)
{
	return lookup->request->what == OPENER_MAPPED_FILE && !enter_process(lookup) &&
	       file_is_mapped(lookup->process, real_path, lookup->request->inode);
}

static int open_beneath(const struct lookup *lookup, int root)
{
	AUTO_CLOSE int handle = find_beneath(lookup, root);
	char real_path[PATH_MAX];
	int error = handle < 0 ? handle : proc_descriptor_path(handle, real_path);

	if (error)
		return error;

	int fd = reopen(lookup, handle);

	if (fd < 0 || file_is_perf_map(fd, real_path) || file_holds_code(fd))
		return fd;
	/* Closing may hang, so it happens while the permit is still that of its filesystem. */
	close(fd);
	if (!is_really_mapped(lookup, real_path))
		return -ENOEXEC;
	use_privileges(lookup->opener, lookup->opener->path_privileges);
	return reopen(lookup, handle);
}

static int open_in_target(const struct lookup *lookup)
{
	if (lookup->root == OPENER_HOST_ROOT)
		return open_beneath(lookup, lookup->opener->host_root);

	AUTO_CLOSE int root = roots_open(&lookup->opener->roots, lookup->root);

	if (root == -ESRCH && lookup->process < 0)
		return lookup->process;
	return root < 0 ? root : open_beneath(lookup, root);
}

static int open_through_map_files(const struct lookup *lookup)
{
	const struct opener *opener = lookup->opener;
	int error = opener->permitted & FOLLOW_MAP_FILES ? enter_process(lookup) : -EPERM;
	char name[64];

	if (error)
		return error;
	snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, lookup->request->start,
		 lookup->request->end);
	use_privileges(opener, opener->process_privileges | FOLLOW_MAP_FILES);

	AUTO_CLOSE int handle = open_at(lookup->process, name, O_PATH);

	use_privileges(opener, opener->process_privileges);
	return handle < 0 ? handle : reopen(lookup, handle);
}

/* The one way to a deleted file that needs no privileges. */
static int open_executable(const struct lookup *lookup)
{
	const char *wanted = lookup->request->path;
	char path[PATH_MAX];
	int error = enter_process(lookup) ?: proc_task_executable_at(lookup->process, path);

	if (error)
		return error;
	if (strlen(path) != proc_path_length(wanted) || memcmp(path, wanted, strlen(path)) != 0)
		return -ENOENT;

	AUTO_CLOSE int handle = open_at(lookup->process, "exe", O_PATH);

	return handle < 0 ? handle : reopen(lookup, handle);
}

static int open_mapped_file(const struct lookup *lookup)
{
	int through_map_files = open_through_map_files(lookup);

	if (through_map_files >= 0)
		return through_map_files;

	int in_target = open_in_target(lookup);

	if (in_target >= 0)
		return in_target;

	int fd = open_executable(lookup);

	/* The maps of a chrooted process give its paths as we see them. */
	if (fd < 0)
		fd = open_beneath(lookup, lookup->opener->host_root);
	/* A way that timed out may work later, whatever the others say. */
	if (fd < 0 && (through_map_files == -ETIMEDOUT || in_target == -ETIMEDOUT))
		return -ETIMEDOUT;
	return fd >= 0 || !lookup->root || in_target == -ESRCH ? fd : in_target;
}

/* The kernel wants the right to attach for these, which Yama withholds even from their owner. */
static int open_for_tracer(const struct opener *opener, int process, const char *name)
{
	use_privileges(opener, opener->process_privileges | PRIVILEGE(CAP_SYS_PTRACE));

	AUTO_CLOSE int fd = open_at(process, name, O_RDONLY);

	use_privileges(opener, opener->process_privileges);
	/* Again, in case the process has gained privileges meanwhile. */
	return procfs_check_access(process) ?: take_fd(&fd);
}

static int open_identity(int process)
{
	AUTO_BUFFER struct buffer text = { 0 };
	char executable[PATH_MAX];

	/* A kernel thread has no program, and a kernel may have no cgroups. */
	if (!proc_task_executable_at(process, executable))
		buffer_put_text(&text, executable);
	buffer_put_u8(&text, 0);
	proc_read_at(process, "cgroup", &text);

	/* A process that ended meanwhile has lost both. */
	int error = buffer_status(&text) ?: procfs_check_access(process);

	if (error)
		return error;

	AUTO_CLOSE int fd = memfd_create("identity", MFD_CLOEXEC);

	return fd < 0 || pwrite(fd, text.data, text.size, 0) < 0 ? -errno : take_fd(&fd);
}

static int open_thread_file(int process, uint32_t tid, const char *file)
{
	char name[64];

	snprintf(name, sizeof(name), "task/%" PRIu32 "/%s", tid, file);
	return open_at(process, name, O_RDONLY);
}

static int open_process_file(const struct lookup *lookup)
{
	const struct opener_request *request = lookup->request;
	int process = lookup->process;

	if (process < 0)
		return process;
	switch (request->what) {
	case OPENER_MAPS:
		return open_at(process, "maps", O_RDONLY);
	case OPENER_MEMORY:
		return open_for_tracer(lookup->opener, process, "mem");
	case OPENER_PROCESS_STAT:
		/* @process may be a thread, whose start time is not the process's. */
		return open_thread_file(process, request->pid, "stat");
	case OPENER_THREAD_STATUS:
		return open_thread_file(process, request->tid, "status");
	case OPENER_THREAD_SYSCALL:
		return open_thread_file(process, request->tid, "syscall");
	case OPENER_TIME_OFFSETS:
		return open_at(process, "timens_offsets", O_RDONLY);
	case OPENER_IDENTITY:
		return open_identity(process);
	default:
		return -EINVAL;
	}
}

/* Every way to a process leads through the descriptor that this returns. */
static int open_member(struct opener *opener, struct permit *permit, pid_t pid)
{
	use_privileges(opener, opener->process_privileges);

	AUTO_CLOSE int process =
		permit_take(permit, &opener->processes, (uint32_t)pid) ?: procfs_open_process(pid);

	if (process < 0)
		return process;
	if (members_contain(&opener->members, pid, process))
		return take_fd(&process);
	/* A member that ended meanwhile could not be recognised either. */
	return procfs_check_access(process) ?: -EACCES;
}

static int open_of_process(struct lookup *lookup)
{
	const struct opener_request *request = lookup->request;
	struct opener *opener = lookup->opener;
	AUTO_CLOSE int process = open_member(opener, lookup->permit, (pid_t)request->pid);
	uint32_t root = process < 0 ? 0 : roots_remember(&opener->roots, process);

	lookup->process = process;
	lookup->root = root ?: request->root;
	if (request->what == OPENER_MAPPED_FILE)
		return open_mapped_file(lookup);
	if (request->what == OPENER_TARGET_FILE)
		return open_in_target(lookup);
	return open_process_file(lookup);
}

static int open_kernel_file(const struct opener *opener, const char *path)
{
	if (!opener->may_see_kernel)
		return -EACCES;
	use_privileges(opener, PRIVILEGE(CAP_SYSLOG));
	return open_at(AT_FDCWD, path, O_RDONLY);
}

static int open_requested(struct lookup *lookup)
{
	switch (lookup->request->what) {
	case OPENER_MAPS:
	case OPENER_MEMORY:
	case OPENER_PROCESS_STAT:
	case OPENER_THREAD_STATUS:
	case OPENER_THREAD_SYSCALL:
	case OPENER_TIME_OFFSETS:
	case OPENER_IDENTITY:
	case OPENER_MAPPED_FILE:
	case OPENER_TARGET_FILE:
		return open_of_process(lookup);
	case OPENER_HOST_FILE:
		return open_beneath(lookup, lookup->opener->host_root);
	case OPENER_KERNEL_SYMBOLS:
		return open_kernel_file(lookup->opener, "/proc/kallsyms");
	case OPENER_KERNEL_MODULES:
		return open_kernel_file(lookup->opener, "/proc/modules");
	}
	return -EINVAL;
}

int opener_open(struct opener *opener, const struct opener_request *request, struct permit *permit,
		uint32_t *ret_root)
{
	struct lookup lookup = {
		.opener = opener, .request = request, .permit = permit, .process = -ESRCH
	};
	int fd = open_requested(&lookup);

	*ret_root = lookup.root;
	return fd;
}
