/* clang-format off */
/* Sources: daemon/symbols/[a-z]*.c daemon/lines/[a-z]*.c; libraries: -lelf -lisal -lzstd -llzma -liberty */
/* clang-format on */
/*
 * An ELF file, as its own debug file and split DWARF too. The seeds are builds of
 * tests/workloads/chain.c with -DLIBRARY -shared, each with the compiler and flags that it is named
 * for.
 */
#include "daemon/lines/source_index.h"
#include "daemon/symbols/demangle.h"
#include "daemon/symbols/elf_file.h"
#include "tests/unit/memory_file.h"

#define PROBES_PER_SECTION 24
#define MAX_SECTIONS 8

struct input {
	struct finder finder;
	int fd;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int open_input(struct finder *finder, enum finder_place place, const char *path)
{
	return place == FINDER_HOST ? dup(container_of(finder, struct input, finder)->fd) : -ENOENT;
}

static void ignore_notice(struct finder *finder, const char *message)
{
}

static void probe(struct binary *binary, struct source_index *index, uint64_t address)
{
	struct source_frame frames[SOURCE_MAX_FRAMES];
	AUTO_BUFFER struct buffer text = { 0 };
	size_t count = source_index_find(index, address, frames);
	struct function function;

	if (binary_find_function(binary, address, &function) &&
	    (address - function.address >= function.size || !demangle(function.name, &text)[0]))
		abort();
	for (size_t i = 0; i < count; i++)
		buffer_printf(&text, "%s%s%s", frames[i].name ?: "", frames[i].file ?: "",
			      frames[i].declared_file ?: "");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memory_file(data, size);
	struct input input = { { open_input, ignore_notice }, fd };
	AUTO(binary_destroy_guard) struct binary *binary = NULL;
	AUTO(source_index_destroy_guard) struct source_index *index = NULL;
	size_t sections = 0;
	uint64_t address;

	if (binary_create_member(fd, archive_find_member(fd, size / 2), "/input", &input.finder,
				 &binary) ||
	    source_index_create(binary, &input.finder, &index))
		return 0;
	binary_find_symbol(binary, "main", &address);
	vector_for_each(section, &binary_file(binary)->sections)
		if (section->sh_flags & SHF_EXECINSTR && sections++ < MAX_SECTIONS)
			for (uint64_t i = 0; i < PROBES_PER_SECTION; i++)
				probe(binary, index,
				      section->sh_addr + section->sh_size * i / PROBES_PER_SECTION);
	return 0;
}
