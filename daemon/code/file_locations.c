#include "daemon/code/file_locations.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/symbols/demangle.h"

uint32_t add_demangled_symbol(struct catalog *catalog, const char *name, struct profd_symbol symbol)
{
	AUTO_BUFFER struct buffer scratch = { 0 };
	const char *plain = demangle(name, &scratch);

	symbol.name = catalog_add_text(catalog, plain);
	symbol.linkage_name = strcmp(plain, name) != 0 ? catalog_add_text(catalog, name) : 0;
	return catalog_add_symbol(catalog, &symbol);
}

static uint32_t add_mapping(struct catalog *catalog, const struct code_file *file,
			    const struct segment *segment)
{
	const struct profd_mapping mapping = {
		.kind = strcmp(file->path, VDSO_PATH) != 0 ? PROFD_MAPPING_FILE
							   : PROFD_MAPPING_VDSO,
		.path = catalog_add_text(catalog, file->path),
		.build_id = catalog_add_text(catalog, segment->size
							      ? binary_build_id(file->index.binary)
							      : file->recorded_build_id),
		.offset = segment->offset,
		.address = segment->address,
		.size = segment->size,
	};

	return catalog_add_mapping(catalog, &mapping);
}

static uint32_t mapping_of(struct publisher *publisher, struct code_file *file,
			   const struct segment *segment)
{
	uint64_t key = segment->size ? segment->offset : UINT64_MAX;

	return epoch_map_get(&file->mappings, publisher, key)
		       ?: epoch_map_set(&file->mappings, publisher, key,
					add_mapping(&publisher->catalog, file, segment));
}

static uint32_t add_symbol(struct catalog *catalog, const struct code_file *file,
			   const struct function *function, struct profd_symbol symbol)
{
	char name[NAME_MAX + 32];

	if (function->name)
		return add_demangled_symbol(catalog, function->name, symbol);
	snprintf(name, sizeof(name), "%.*s+0x%" PRIx64, NAME_MAX, basename(file->path),
		 function->address);
	symbol.name = catalog_add_text(catalog, name);
	return catalog_add_symbol(catalog, &symbol);
}

static bool find_function(struct code_file *file, uint64_t address, struct function *ret)
{
	struct binary *binary = file->index.binary;
	uint64_t deferred = binary_reads_deferred(binary);
	bool found = binary_find_function(binary, address, ret) ||
		     unwind_rules_find_function(file->index.rules, address, ret);

	return found && binary_reads_deferred(binary) == deferred;
}

static uint32_t symbol_of(struct publisher *publisher, struct code_file *file, uint32_t mapping,
			  const struct function *function, uint64_t function_offset)
{
	struct catalog *catalog = &publisher->catalog;
	const struct profd_symbol symbol = { .mapping = mapping,
					     .offset = function_offset,
					     .size = function->size,
					     .unnamed = !function->name };
	uint32_t id = epoch_map_get(&file->symbols, publisher, function->address);

	/* A function has many locations, and demangling is slow. Two may share an address. */
	if (id && catalog_symbol(catalog, id).size == symbol.size &&
	    catalog_symbol(catalog, id).mapping == mapping)
		return id;
	return epoch_map_set(&file->symbols, publisher, function->address,
			     add_symbol(catalog, file, function, symbol));
}

uint32_t file_locations_add(struct source_lines *lines, struct code_file *file, uint64_t offset)
{
	struct publisher *publisher = lines->publisher;
	struct catalog *catalog = &publisher->catalog;
	struct segment segment = { 0 };
	struct function function;
	bool readable = file->state == CODE_FILE_READY &&
			binary_find_segment(file->index.binary, offset, &segment);
	uint64_t address = offset - segment.offset + segment.address;
	struct profd_location location = {
		.mapping = mapping_of(publisher, file, &segment),
		.offset = offset,
		.final = !readable || !binary_has_lines(file->index.binary),
	};

	if (readable && find_function(file, address, &function)) {
		location.symbol = symbol_of(publisher, file, location.mapping, &function,
					    offset - (address - function.address));
		location.final |= function.is_folded || function.is_stub;
	}
	if (file->files->must_wait)
		return 0;

	uint32_t id = catalog_put_location(catalog, &location);

	if (id && !location.final && source_lines_request(lines, file, id, address))
		catalog->error = -ENOMEM;
	return epoch_map_set(&file->locations, publisher, offset, id);
}

/* What is worked out here is kept for the sample. */
void file_locations_read_ahead(struct source_lines *lines, struct mapped_file *mapped,
			       uint64_t offset)
{
	struct code_file *file = mapped_file_anticipate(mapped);
	struct function function;
	struct segment segment;

	if (!file || file->state != CODE_FILE_READY ||
	    map_get(file_locations_known(lines, file), offset) ||
	    !binary_find_segment(file->index.binary, offset, &segment))
		return;

	uint64_t address = offset - segment.offset + segment.address;

	unwind_rules_find(file->index.rules, address, false);
	binary_find_function(file->index.binary, address, &function);
	code_files_check_reads(file->files);
}
