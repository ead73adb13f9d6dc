/* clang-format off */
/* Sources: daemon/runtimes/v8/build.c daemon/symbols/[a-z]*.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
/* clang-format on */
/* An ELF file that may hold V8. The seed has just some of the symbols that mark it. */
#include "daemon/runtimes/v8/build.h"
#include "daemon/symbols/elf_file.h"
#include "tests/unit/memory_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(elf_file_close_guard) struct elf_file *file = NULL;
	struct v8_build build;

	if (!elf_file_adopt(memory_file(data, size), &file) && v8_build_find(file, &build) &&
	    build.is_supported && !build.layout.code_type)
		abort();
	return 0;
}
