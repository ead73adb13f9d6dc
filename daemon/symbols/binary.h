/*
 * One ELF file: its segments, build id and function names. Addresses are link-time addresses.
 *
 * Creating one does the slow work, on any thread. After that one thread looks names up, which does
 * no I/O by path and takes microseconds, while another may use a source_index of the same binary.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/cleanup.h"
#include "daemon/symbols/archive.h"
#include "daemon/symbols/finder.h"
#include "daemon/symbols/function.h"

struct segment {
	uint64_t offset;
	uint64_t address;
	uint64_t size;
};

struct binary;
struct elf_file;
struct elf_reader;
struct go_table;

/*
 * Borrows @fd until it is destroyed. @path is the file's name in the target, to find its debug file
 * by; @finder is used only during this call. -ENOEXEC if this is no ELF file.
 */
int binary_create(int fd, const char *path, struct finder *finder, struct binary **ret);

/* The same for a @file that is open already, which it takes over even if it fails. */
int binary_adopt(struct elf_file *file, const char *path, struct finder *finder,
		 struct binary **ret);

/* The same for a @member of an archive. Its offsets are those in the archive. */
int binary_create_member(int fd, struct archive_member member, const char *path,
			 struct finder *finder, struct binary **ret);
void binary_destroy(struct binary *binary);
DEFINE_GUARD(struct binary *, binary_destroy)

/* From now on, @reader serves the lookups of its thread. This call is slow, like creation. */
void binary_defer_reads(struct binary *binary, struct elf_reader *reader);

/* A count. If it goes up during a lookup, the result is void and must not be cached. */
uint64_t binary_reads_deferred(const struct binary *binary);

/* In hex; "" if there is none. */
const char *binary_build_id(const struct binary *binary);

/* The executable segment that holds the byte at @file_offset. */
bool binary_find_segment(const struct binary *binary, uint64_t file_offset, struct segment *ret);

/*
 * The offset of the code at @address, in a process that has loaded this binary and has mapped
 * the first data after its code from @known_offset at @known_address. False if the binary has no
 * code there.
 */
bool binary_find_loaded_code(const struct binary *binary, uint64_t known_offset,
			     uint64_t known_address, uint64_t address, uint64_t *ret_offset);

/* The function that covers @address; never a neighbour. PLT stubs are named "callee@plt". */
bool binary_find_function(struct binary *binary, uint64_t address, struct function *ret);

/* The address of the function or variable @name. Slow: for the few names that mark a runtime. */
bool binary_find_symbol(struct binary *binary, const char *name, uint64_t *ret_address);

/* Visits each name of each function, until @visit gives other than 0. Some may come twice. */
int binary_visit_functions(struct binary *binary, function_visitor *visit, void *context);

/* Whether a source_index could say anything. */
bool binary_has_lines(const struct binary *binary);

/* For the thread that looks names up; NULL unless it holds Go code. */
struct go_table *binary_go_table(const struct binary *binary);

/* For a source_index, on any thread. The debug file is NULL if there is none. */
const char *binary_path(const struct binary *binary);
const struct elf_file *binary_file(const struct binary *binary);
const struct elf_file *binary_debug_file(const struct binary *binary);

/* Roughly the heap that it holds, for callers that bound it. */
size_t binary_memory_bytes(const struct binary *binary);
