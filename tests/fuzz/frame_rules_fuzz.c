/* Rules from a damaged binary: its call-frame information and its code. */
/* Sources: daemon/unwind/[a-z]*.c daemon/symbols/[a-z]*.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
#include <errno.h>
#include <sys/mman.h>

#include "common/macros.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/unwind/unwind.h"

#define STACK_START 0x7000000
#define MAX_ADDRESSES 160

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct one_binary {
	struct code_finder finder;
	struct code_region region;
};

static int open_nothing(struct finder *finder, enum finder_place place, const char *path)
{
	return -ENOENT;
}

static void ignore(struct finder *finder, const char *message)
{
}

static struct code_region *find_region(struct code_finder *finder, uint64_t address)
{
	struct code_region *region = &container_of(finder, struct one_binary, finder)->region;

	return address >= region->start && address < region->end ? region : NULL;
}

/* From each address in turn, over a stack whose every word returns to that address. */
static void walk_everywhere(struct one_binary *code, enum machine machine)
{
	static struct unwound_stack stack;
	uint64_t words[16];
	struct snapshot snapshot = { machine, .known = UINT32_MAX, .range_count = 1,
				     .ranges = { { STACK_START, sizeof(words),
						   (const uint8_t *)words } } };

	for (size_t i = 0; i < SNAPSHOT_REGISTERS; i++)
		snapshot.registers[i] = STACK_START;
	for (snapshot.pc = code->region.start; snapshot.pc < code->region.end; snapshot.pc++) {
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			words[i] = snapshot.pc;
		unwind_snapshot(&snapshot, &code->finder, &stack);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("binary", 0);
	AUTO(binary_destroy_guard) struct binary *binary = NULL;
	AUTO(unwind_rules_destroy_guard) struct unwind_rules *rules = NULL;
	struct finder finder = { open_nothing, ignore };
	GElf_Ehdr header;

	if (write(fd, data, size) != (ssize_t)size ||
	    binary_create(fd, "binary", &finder, &binary) || unwind_rules_create(binary, &rules) ||
	    !gelf_getehdr(binary_file(binary)->elf, &header))
		return 0;

	struct one_binary code = { { find_region },
				   { header.e_entry, header.e_entry + MAX_ADDRESSES, 0, rules } };
	walk_everywhere(&code, header.e_machine == EM_AARCH64 ? MACHINE_ARM64 : MACHINE_X86_64);
	return 0;
}
