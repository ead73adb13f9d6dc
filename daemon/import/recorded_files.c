#include "daemon/import/recorded_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/inode.h"
#include "common/proc_tasks.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/target/vdso.h"

#define PERF_MAPS "/tmp/perf-"
#define SYSTEM_BUILD_IDS "/usr/lib/debug/.build-id/"

/* The best file so far, or why there is none. */
struct choice {
	const char *build_id;
	int fd;
};

/* A separate debug file has the right build id too. */
static bool has_code(const struct elf_file *file)
{
	for (size_t i = 0; i < file->segments.count; i++) {
		const GElf_Phdr *segment = &file->segments.items[i];

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    segment->p_filesz < segment->p_memsz / 2)
			return false;
	}
	return true;
}

/* Takes over @fd, which may be a negative errno. Returns whether the search is over. */
static bool consider(struct choice *choice, int fd)
{
	AUTO(elf_file_close_guard) struct elf_file *file = NULL;
	AUTO_CLOSE int owned = MAX(fd, -1);

	if (fd < 0) {
		if (choice->fd == -ENOENT && fd != -ENOTDIR)
			choice->fd = fd;
		return false;
	}
	bool is_elf = elf_file_open(fd, &file) == 0;
	if (choice->build_id[0] && (!is_elf || strcmp(file->build_id, choice->build_id) != 0))
		choice->fd = -ESTALE;
	else if (!is_elf || has_code(file))
		choice->fd = take_fd(&owned);
	return choice->fd >= 0;
}

static bool consider_directory(struct choice *choice, const char *directory, const char *path)
{
	return consider(choice, open_by_build_id(directory, choice->build_id, "")) ||
	       consider(choice, open_by_build_id(directory, choice->build_id, "/elf")) ||
	       consider(choice, open_formatted("%s/%s", directory, path)) ||
	       consider(choice, open_formatted("%s/%s", directory, basename(path)));
}

/* Without a build id, a file of this machine must show in other ways that it is the one that ran.
 */
static int open_in_place(const struct recorded_files *search, const struct target_request *request)
{
	const struct search_places *places = search->places;
	uint64_t written_ns = search->origin->written_realtime_ns;
	int fd = open_regular(places->sysroot_fd, request->path);
	struct stat status;

	if (fd < 0 || request->build_id[0] || places->sysroot_fd >= 0 || fstat(fd, &status))
		return fd;
	if ((!request->inode || request->inode == status.st_ino) &&
	    !inode_has_other_generation(fd, request->generation) &&
	    (!written_ns || timespec_ns(status.st_mtim) <= written_ns))
		return fd;
	close(fd);
	return -ESTALE;
}

static bool consider_debug_directories(struct choice *choice, const struct search_places *places,
				       const char *path)
{
	for (const char *const *directory = places->debug_directories; *directory; directory++)
		if (consider_directory(choice, *directory, path))
			return true;
	return false;
}

static int find_binary(struct recorded_files *search, const struct target_request *request)
{
	const struct search_places *places = search->places;
	struct choice choice = { request->build_id, -ENOENT };
	bool has_sysroot = places->sysroot_fd >= 0;

	/* Without a build id, the inode is the only proof, and only the original has it. */
	if (!choice.build_id[0] && request->inode && !has_sysroot &&
	    consider(&choice, open_in_place(search, request)))
		return choice.fd;

	bool is_copy = consider_debug_directories(&choice, places, request->path);

	if (!is_copy && !consider(&choice, open_in_place(search, request)))
		consider(&choice,
			 open_by_build_id(places->build_id_cache, choice.build_id, "/elf"));
	if (choice.fd >= 0 && !choice.build_id[0] && (is_copy || has_sysroot))
		search->took_on_trust = true;
	return choice.fd;
}

/* A 32-bit process has another vDSO, of which perf keeps no copy. */
static int find_vdso(const struct recorded_files *search, const struct target_request *request)
{
	struct choice choice = { request->build_id, -ENOENT };

	if (request->end <= UINT32_MAX)
		return -ENOENT;
	if (!consider(&choice,
		      open_by_build_id(search->places->build_id_cache, choice.build_id, "/vdso")) &&
	    (choice.build_id[0] || search->origin->is_running_release))
		consider(&choice, vdso_copy_own());
	return choice.fd;
}

/* perf's cache has the debug files that the recording machine had, under other names. */
static int find_host_file(const struct search_places *places, const char *path)
{
	int fd = open_regular(-1, path);

	if (fd >= 0 || !places->build_id_cache ||
	    strncmp(path, SYSTEM_BUILD_IDS, strlen(SYSTEM_BUILD_IDS)) != 0)
		return fd;
	const char *id = path + strlen(SYSTEM_BUILD_IDS);
	return open_formatted("%s/.build-id/%.*s/debug", places->build_id_cache,
			      (int)strcspn(id, "."), id);
}

/* The process that has @pid now, if the recording was made here. */
struct present_process {
	bool was_recorded; /* it is older than the recording's start */
	bool is_newer;     /* than the recording's end */
	uint64_t start_realtime_ns;
	uid_t uid;
};

static struct present_process find_present_process(const struct recorded_files *search,
						   uint32_t pid)
{
	const struct file_origin *origin = search->origin;
	struct proc_status status;
	struct proc_stat stat;

	if (!origin->is_this_host || !origin->is_running_release ||
	    search->places->sysroot_fd >= 0 || proc_task_status((pid_t)pid, (pid_t)pid, &status) ||
	    proc_task_stat((pid_t)pid, (pid_t)pid, &stat))
		return (struct present_process){ 0 };

	uint64_t start_ns = proc_start_realtime_ns(&stat);

	return (struct present_process){
		.was_recorded = start_ns <= origin->start_realtime_ns,
		.is_newer = origin->written_realtime_ns && start_ns > origin->written_realtime_ns,
		.start_realtime_ns = start_ns,
		.uid = status.uid,
	};
}

/* Anyone can write in /tmp, and a perf map has no build id. */
static int open_perf_map(struct recorded_files *search, const struct target_request *request)
{
	const struct file_origin *origin = search->origin;
	int sysroot_fd = search->places->sysroot_fd;

	/* Another machine's pids mean nothing here. */
	if (sysroot_fd < 0 && !(origin->is_this_host && origin->is_running_release))
		return -ENOENT;

	AUTO_CLOSE int fd = open_regular(sysroot_fd, request->path);
	struct stat map;

	if (fd < 0 || fstat(fd, &map))
		return fd < 0 ? fd : -errno;

	struct present_process process = find_present_process(search, request->pid);

	if (process.is_newer && timespec_ns(map.st_mtim) >= process.start_realtime_ns)
		return -ESTALE;
	if (!map.st_uid || map.st_uid == origin->owner || map.st_uid == geteuid() ||
	    (process.was_recorded && map.st_uid == process.uid))
		return take_fd(&fd);
	search->pid_of_foreign_map = request->pid;
	return -EACCES;
}

static int open_for_pipeline(struct target *target, const struct target_request *request,
			     uint32_t *root)
{
	struct recorded_files *search = container_of(target, struct recorded_files, target);

	switch (request->what) {
	case OPENER_MAPPED_FILE:
		return strcmp(request->path, VDSO_PATH) == 0 ? find_vdso(search, request)
							     : find_binary(search, request);
	case OPENER_TARGET_FILE:
		if (!strncmp(request->path, PERF_MAPS, strlen(PERF_MAPS)))
			return open_perf_map(search, request);
		return open_regular(search->places->sysroot_fd, request->path);
	case OPENER_HOST_FILE:
		return find_host_file(search->places, request->path);
	case OPENER_KERNEL_SYMBOLS:
		return recorded_kernel_open_symbols(search->kernel);
	case OPENER_KERNEL_MODULES:
		return recorded_kernel_open_modules(search->kernel);
	case OPENER_PROCESS_STAT:
		/* Its start tells its perf map from that of an earlier process. */
		if (find_present_process(search, request->pid).was_recorded)
			return open_formatted("/proc/%u/stat", request->pid);
		return -ESRCH;
	default:
		return -ESRCH; /* the processes are long gone */
	}
}

void recorded_files_init(struct recorded_files *search, const struct search_places *places,
			 const struct file_origin *origin, const struct recorded_kernel *kernel)
{
	*search = (struct recorded_files){
		.target = { .open = open_for_pipeline,
			    .has_measured_waits = true,
			    .debug_directories = places->debug_directories },
		.places = places,
		.origin = origin,
		.kernel = kernel,
	};
}
