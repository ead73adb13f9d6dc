/*
 * Finds the file behind each mapping. A job opens it as soon as the mapping is seen, since the
 * process may not live long, and only a sample that lands in it waits for that job. A file that is
 * open already needs only a check that it has not changed, which may wait for such a sample.
 * An opening that times out is tried again at later samples, which do not wait for it.
 * The pipeline's thread makes all calls.
 */
#pragma once

#include "daemon/code/code_file.h"

struct opening;

/* One mapping's file. Forks of the process, and the parts of a split mapping, share it. */
struct mapped_file {
	size_t references;
	struct opening *opening; /* until it has an answer, or has turned out needless */
	/* NULL at first. While the opening is overdue or timed out, an unreadable file stands in.
	 */
	struct code_file *code;
	/* The open file, if it was written after it was mapped. Then @code is an unreadable one. */
	struct code_file *rewritten;
	uint64_t inode;
	char path[];
};

struct mapped_files {
	struct code_files *contents;
	struct target *target;
	struct jobs *jobs;
	struct map latest; /* a reference to the file of the latest mapping with the same numbers */
	struct map roots;  /* by pid: the opener's handle, plus 1 */
};

void mapped_files_init(struct mapped_files *files, struct code_files *contents,
		       struct target *target, struct jobs *jobs);

/* Only when no job is running. */
void mapped_files_deinit(struct mapped_files *files);

/* A reference, which is NULL only without memory. @mapped_realtime_ns is 0 if unknown. */
struct mapped_file *mapped_files_open(struct mapped_files *files, const struct raw_mapping *mapping,
				      uint64_t mapped_realtime_ns);

/* Forgets the files that nothing maps any more. */
void mapped_files_trim(struct mapped_files *files);

/* The opener's handle on a process's root, by which its paths can be opened after it has gone. */
uint32_t mapped_files_root(const struct mapped_files *files, uint32_t pid);
int mapped_files_inherit_root(struct mapped_files *files, uint32_t pid, uint32_t parent_pid);
void mapped_files_forget_root(struct mapped_files *files, uint32_t pid);

/* Both accept NULL. */
struct mapped_file *mapped_file_hold(struct mapped_file *file);
void mapped_file_release(struct mapped_file *file);

/* MUST_WAIT while the opening is worth waiting for. After 0, @file has its @code. */
int mapped_file_await_open(struct mapped_file *file);

/* The same for the opening and the index, which this starts if need be. */
int mapped_file_prepare(struct mapped_file *file);

/*
 * Starts what mapped_file_prepare() would wait for. Returns its @code or, until that is known, what
 * the same numbers meant before; or NULL.
 */
struct code_file *mapped_file_anticipate(struct mapped_file *file);

/*
 * Negative unless it is open. The descriptor lasts as long as a reference to @file. The file may
 * have been written since it was mapped, as a runtime's own files are all the time.
 */
int mapped_file_fd(const struct mapped_file *file);

/* For the jobs that read it; 0 unless it is open. */
uint64_t mapped_file_device(const struct mapped_file *file);

/* Whether the code that was mapped is open, or may yet be. */
bool mapped_file_may_be_read(const struct mapped_file *file);

/* NULL until the index is ready. */
struct binary *mapped_file_binary(const struct mapped_file *file);
void *mapped_file_inspection(const struct mapped_file *file);

/* Whether it is known to hold something else than ELF. */
static inline bool mapped_file_is_not_elf(const struct mapped_file *file)
{
	return file->code && file->code->state == CODE_FILE_NOT_ELF;
}
