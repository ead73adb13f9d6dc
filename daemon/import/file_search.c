#include "daemon/import/file_search.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "common/clock.h"
#include "common/macros.h"
#include "daemon/symbols/elf_file.h"

#define PERF_MAPS "/tmp/perf-"
#define SYSTEM_BUILD_IDS "/usr/lib/debug/.build-id/"
/* The symbols that perf refers to come first, after those of per-CPU data. */
#define KALLSYMS_HEAD_BYTES (128 * KIB)

/* The path comes from a file, and merely opening a device or a FIFO can have effects. */
static int open_regular(int root_fd, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	AUTO_CLOSE int handle =
		root_fd < 0 ? open(path, O_PATH | O_CLOEXEC)
			    : (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
	struct stat status;
	char link[32];

	if (handle < 0 || fstat(handle, &status))
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -ENOENT;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", handle);
	int fd = open(link, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static PRINTF_LIKE(1) int open_formatted(const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	return length < PATH_MAX ? open_regular(-1, path) : -ENAMETOOLONG;
}

static int open_by_build_id(const char *directory, const char *build_id, const char *suffix)
{
	if (!directory || strlen(build_id) < 2)
		return -ENOENT;
	return open_formatted("%s/.build-id/%.2s/%s%s", directory, build_id, build_id + 2, suffix);
}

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

/* A rebuilt binary is likely to get the same inode number. */
static bool is_other_generation(int fd, uint64_t recorded)
{
	long generation = 0;

	return recorded && !ioctl(fd, FS_IOC_GETVERSION, &generation) &&
	       (uint32_t)generation != (uint32_t)recorded;
}

/* Without a build id, a file of this machine must show in other ways that it is the one that ran.
 */
static int open_in_place(const struct search_places *places, const struct target_request *request)
{
	int fd = open_regular(places->sysroot_fd, request->path);
	struct stat status;

	if (fd < 0 || request->build_id[0] || places->sysroot_fd >= 0 || fstat(fd, &status))
		return fd;
	if ((!request->inode || request->inode == status.st_ino) &&
	    !is_other_generation(fd, request->generation) &&
	    (!places->written_realtime_ns ||
	     timespec_ns(status.st_mtim) <= places->written_realtime_ns))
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

static int find_binary(struct file_search *search, const struct target_request *request)
{
	const struct search_places *places = search->places;
	struct choice choice = { request->build_id, -ENOENT };
	bool has_sysroot = places->sysroot_fd >= 0;

	/* Without a build id, the inode is the only proof, and only the original has it. */
	if (!choice.build_id[0] && request->inode && !has_sysroot &&
	    consider(&choice, open_in_place(places, request)))
		return choice.fd;

	bool is_copy = consider_debug_directories(&choice, places, request->path);

	if (!is_copy && !consider(&choice, open_in_place(places, request)))
		consider(&choice,
			 open_by_build_id(places->build_id_cache, choice.build_id, "/elf"));
	if (choice.fd >= 0 && !choice.build_id[0] && (is_copy || has_sysroot))
		search->took_on_trust = true;
	return choice.fd;
}

static int copy_own_vdso(void)
{
	const Elf64_Ehdr *image = (const Elf64_Ehdr *)getauxval(
		AT_SYSINFO_EHDR); /* NOLINT(performance-no-int-to-ptr) */

	if (!image)
		return -ENOENT;

	AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);
	if (fd < 0 || write(fd, image, image->e_shoff + image->e_shnum * sizeof(Elf64_Shdr)) < 0)
		return -errno;
	return take_fd(&fd);
}

/* A 32-bit process has another vDSO, of which perf keeps no copy. */
static int find_vdso(const struct file_search *search, const struct target_request *request)
{
	struct choice choice = { request->build_id, -ENOENT };

	if (request->end <= UINT32_MAX)
		return -ENOENT;
	if (!consider(&choice,
		      open_by_build_id(search->places->build_id_cache, choice.build_id, "/vdso")) &&
	    (choice.build_id[0] || search->is_running_release))
		consider(&choice, copy_own_vdso());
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

static int open_for_pipeline(struct target *target, const struct target_request *request,
			     uint32_t *root)
{
	struct file_search *search = container_of(target, struct file_search, target);

	switch (request->what) {
	case OPENER_MAPPED_FILE:
		return strcmp(request->path, VDSO_PATH) == 0 ? find_vdso(search, request)
							     : find_binary(search, request);
	case OPENER_TARGET_FILE:
		/* A perf map has no build id, and another machine's pids mean nothing here. */
		if (!search->is_running_release && search->places->sysroot_fd < 0 &&
		    !strncmp(request->path, PERF_MAPS, strlen(PERF_MAPS)))
			return -ENOENT;
		return open_regular(search->places->sysroot_fd, request->path);
	case OPENER_HOST_FILE:
		return find_host_file(search->places, request->path);
	case OPENER_KERNEL_SYMBOLS:
		return search->kallsyms_fd < 0
			       ? -ENOENT
			       : open_formatted("/proc/self/fd/%d", search->kallsyms_fd);
	case OPENER_KERNEL_MODULES:
		return search->kallsyms_is_live ? open_regular(-1, "/proc/modules") : -ENOENT;
	default:
		return -ESRCH; /* the processes are long gone */
	}
}

/* Lines read "ffffffff81000000 T _text". 0 if it is not there, or hidden from us. */
static uint64_t find_kernel_symbol(int fd, const char *name)
{
	const size_t name_column = strlen("ffffffff81000000 T ");
	AUTO_FREE char *head = calloc(1, KALLSYMS_HEAD_BYTES + 1);
	char *rest = head;
	ssize_t count = 1;

	for (size_t size = 0; head && count > 0 && size < KALLSYMS_HEAD_BYTES;
	     size += (size_t)count)
		count = read(fd, head + size, KALLSYMS_HEAD_BYTES - size);
	for (const char *line; (line = strsep(&rest, "\n"));)
		if (strlen(line) > name_column && strcmp(line + name_column, name) == 0)
			return strtoull(line, NULL, 16);
	return 0;
}

/* Takes over @fd. A list that is known to be of the right build may come from another boot. */
static bool use_kallsyms(struct file_search *search, const struct recorded_kernel *kernel, int fd,
			 bool is_same_build)
{
	AUTO_CLOSE int owned = MAX(fd, -1);
	uint64_t address = fd < 0 ? 0 : find_kernel_symbol(fd, kernel->symbol);

	if (!address || !kernel->symbol_address ||
	    (!is_same_build && address != kernel->symbol_address))
		return false;
	search->kallsyms_fd = take_fd(&owned);
	search->kernel_shift = address - kernel->symbol_address;
	return true;
}

void file_search_init(struct file_search *search, const struct search_places *places,
		      enum machine machine, const struct recorded_kernel *kernel)
{
	struct utsname running;

	uname(&running);
	*search = (struct file_search){
		.target = { .open = open_for_pipeline,
			    .debug_directories = places->debug_directories,
			    .machine = machine },
		.places = places,
		.is_running_release =
			!kernel->release[0] || strcmp(kernel->release, running.release) == 0,
		.kallsyms_fd = -1,
	};
	if (places->kallsyms)
		use_kallsyms(search, kernel, open_regular(-1, places->kallsyms), true);
	else if (!use_kallsyms(
			 search, kernel,
			 open_by_build_id(places->build_id_cache, kernel->build_id, "/kallsyms"),
			 true))
		search->kallsyms_is_live =
			search->is_running_release &&
			use_kallsyms(search, kernel, open_regular(-1, "/proc/kallsyms"), false);
}

void file_search_deinit(struct file_search *search)
{
	close_guard(&search->kallsyms_fd);
}
