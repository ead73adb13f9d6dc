/* clang-format off */
/* Sources: daemon/runtimes/python/stripped.c daemon/runtimes/python/versions.c daemon/symbols/[a-z]*.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
/* clang-format on */
/* An ELF file that may hold a CPython interpreter. The seed has just the data that marks one. */
#include <errno.h>

#include "daemon/runtimes/python/versions.h"
#include "tests/unit/memory_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int open_nothing(struct finder *finder, enum finder_place place, const char *path)
{
	return -ENOENT;
}

static void ignore_notice(struct finder *finder, const char *message)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memory_file(data, size);
	struct finder finder = { open_nothing, ignore_notice };
	AUTO(binary_destroy_guard) struct binary *binary = NULL;

	if (binary_create(fd, "/input", &finder, &binary))
		return 0;

	struct python_build build = python_build_find(binary);

	if (build.support == PYTHON_SUPPORTED && !build.process.layout.code_name)
		abort();
	return 0;
}
