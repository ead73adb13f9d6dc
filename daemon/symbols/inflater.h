/*
 * Inflates a compressed ELF section from its start, only as far as it is asked to. Samples often
 * need no more than the first part of a large file's DWARF.
 */
#pragma once

#include "daemon/symbols/elf_file.h"

struct inflater;

/* Borrows @file. NULL if the section's header is damaged, or memory runs out. */
struct inflater *inflater_create(const struct elf_file *file, const GElf_Shdr *section,
				 uint64_t *ret_size);
void inflater_destroy(struct inflater *inflater);

/*
 * Writes the next @size bytes to @ret. Most damage shows at once, but the stream's checksum can
 * only be checked with its last bytes.
 */
bool inflater_read(struct inflater *inflater, uint8_t *ret, uint32_t size);
