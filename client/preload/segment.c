#include "client/preload/segment.h"

#include <link.h>

struct search {
	const void *code;
	struct code_segment found;
};

static int search_file(struct dl_phdr_info *file, size_t size, void *context)
{
	struct search *search = context;

	for (size_t i = 0; i < file->dlpi_phnum; i++) {
		const Elf64_Phdr *header = &file->dlpi_phdr[i];
		const struct code_segment segment = { .start = file->dlpi_addr + header->p_vaddr,
						      .size = header->p_memsz,
						      .path = file->dlpi_name,
						      .offset = (off_t)header->p_offset };

		if (header->p_type == PT_LOAD && segment_holds(segment, search->code)) {
			search->found = segment;
			return 1;
		}
	}
	return 0;
}

struct code_segment segment_of(const void *code)
{
	struct search search = { .code = code, .found.path = "" };

	dl_iterate_phdr(search_file, &search);
	return search.found;
}
