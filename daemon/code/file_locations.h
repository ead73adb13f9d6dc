/* Turns offsets in mapped files into locations, named at once from the symbol table. */
#pragma once

#include "daemon/code/mapped_files.h"
#include "daemon/code/source_lines.h"

uint32_t file_locations_add(struct source_lines *lines, struct code_file *file, uint64_t offset);

/* The locations that the file has in this epoch, by offset. */
static inline const struct map *file_locations_known(struct source_lines *lines,
						     struct code_file *file)
{
	return epoch_map_now(&file->locations, lines->publisher);
}

/* The result is void if code_files_check_reads() then says to wait. */
static inline uint32_t file_locations_find(struct source_lines *lines, struct code_file *file,
					   uint64_t offset)
{
	return epoch_map_get(&file->locations, lines->publisher, offset)
		       ?: file_locations_add(lines, file, offset);
}

/* Asks for what a later sample at @offset will need of the file. It never waits. */
void file_locations_read_ahead(struct source_lines *lines, struct mapped_file *mapped,
			       uint64_t offset);

/* The symbol that a table calls @name. @symbol supplies the other fields. */
uint32_t add_demangled_symbol(struct catalog *catalog, const char *name,
			      struct profd_symbol symbol);
