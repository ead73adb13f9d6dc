/*
 * Finds the files that hold a binary's debug data: inside the target's root first, then on the
 * host. Each function gives a file that the caller closes, or NULL.
 */
#pragma once

#include "common/macros.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/symbols/finder.h"

/* The separate debug file of @binary, which lies at @path: by build id, then by debuglink. */
struct elf_file *debug_search_separate(struct finder *finder, const struct elf_file *binary,
				       const char *path);

/* The same, when only the binary's build id and former path are known. */
struct elf_file *debug_search_build_id(struct finder *finder, const char *build_id,
				       const char *path);

/* The file that dwz made @debug share with others. @path is the binary's. */
struct elf_file *debug_search_shared(struct finder *finder, const struct elf_file *debug,
				     const char *path);

/* The symbols that @binary carries in .gnu_debugdata. */
struct elf_file *debug_search_embedded(const struct elf_file *binary);

/*
 * The first file of split DWARF that @accept takes: @name in @directory (which may be NULL), or
 * else beside the binary at @path, or in a debug directory.
 */
struct elf_file *debug_search_split(struct finder *finder, const char *directory, const char *name,
				    const char *path,
				    bool (*accept)(void *context, const struct elf_file *file),
				    void *context);

void finder_notify(struct finder *finder, const char *format, ...) PRINTF_LIKE(2);
