/*
 * The contents of one ELF section, read in pieces or inflated as far as they are asked for.
 * Bytes stay at one address until section_deinit(). Belongs to one thread.
 */
#pragma once

#include "common/cursor.h"
#include "daemon/symbols/elf_file.h"

struct section {
	const struct elf_file *file;
	const GElf_Shdr *header; /* NULL once opened */
	uint64_t file_offset;
	uint64_t size;
	uint8_t *bytes;
	bool *loaded; /* for each piece; NULL if it is compressed or detached */
	bool is_compressed;
	struct inflater *inflater; /* NULL once it can give no more */
	uint64_t inflated_bytes;
	size_t memory_bytes;
	bool damaged;
};

/* Reads nothing. Without @header the section is empty, as is a zero-initialised one. */
void section_init(struct section *section, const struct elf_file *file, const GElf_Shdr *header);
void section_deinit(struct section *section);

uint64_t section_size(struct section *section);

/* A failed cursor unless all @size bytes can be read. */
struct cursor section_read(struct section *section, uint64_t offset, uint64_t size);

/* The same, but stops short at the end of the section. */
struct cursor section_read_up_to(struct section *section, uint64_t offset, uint64_t size);

/* NULL if no string lies there. */
const char *section_string(struct section *section, uint64_t offset);

/* Whether @text may occur anywhere. It keeps nothing that it reads. */
bool section_may_hold(struct section *section, const char *text);

/* Reads it all, after which its file may be closed. */
void section_detach(struct section *section);

/* Gives back memory, if the bytes can be read again. Pointers to them are no longer valid. */
void section_release(struct section *section, uint64_t offset, uint64_t size);
