#include "daemon/symbolize/naming.h"

#include "daemon/symbols/demangle.h"

static void set_name(struct catalog *catalog, struct profd_symbol *symbol, const char *name)
{
	AUTO_BUFFER struct buffer scratch = { 0 };
	const char *plain = demangle(name, &scratch);

	symbol->name = catalog_add_text(catalog, plain);
	symbol->linkage_name = plain == name ? 0 : catalog_add_text(catalog, name);
	symbol->unnamed = false;
}

/* Returns whether source lines of the address would be certain. */
static bool add_function(struct catalog *catalog, struct binary *binary, uint64_t address,
			 struct profd_location *location)
{
	struct function function;

	if (!binary_find_function(binary, address, &function))
		return true;

	struct profd_symbol symbol = { .mapping = location->mapping,
				       .offset = location->offset - (address - function.address),
				       .size = function.size };

	set_name(catalog, &symbol, function.name);
	location->symbol = catalog_add_symbol(catalog, &symbol);
	return !function.is_folded && !function.is_stub;
}

/* @symbol keeps its name if it has one. */
static struct profd_source_line make_line(struct catalog *catalog, struct profd_symbol symbol,
					  const struct source_frame *frame)
{
	if (symbol.unnamed && frame->name)
		set_name(catalog, &symbol, frame->name);
	symbol.file = catalog_add_text(catalog, frame->declared_file);
	symbol.line = frame->declared_line;
	symbol.directory = catalog_add_text(catalog, frame->directory);
	return (struct profd_source_line){
		.symbol = symbol.name ? catalog_add_symbol(catalog, &symbol) : 0,
		.file = catalog_add_text(catalog, frame->file),
		.line = frame->line,
		.column = frame->column,
	};
}

static void add_lines(struct catalog *catalog, struct source_index *source, uint64_t address,
		      struct profd_location *location, struct profd_source_line *lines)
{
	const struct profd_symbol blank = { .mapping = location->mapping, .unnamed = true };
	struct source_frame frames[SOURCE_MAX_FRAMES];
	size_t count = source_index_find(source, address, frames);

	if (!count)
		return;
	location->lines = lines;
	for (size_t i = 0; i + 1 < count; i++)
		if (frames[i].name)
			lines[location->line_count++] = make_line(catalog, blank, &frames[i]);
	lines[location->line_count] = make_line(
		catalog, location->symbol ? catalog_symbol(catalog, location->symbol) : blank,
		&frames[count - 1]);
	location->symbol = lines[location->line_count++].symbol;
}

/* An imported recording may not know where the segment lay. */
static bool find_address(struct binary *binary, const struct profd_mapping *mapping,
			 uint64_t offset, uint64_t *ret)
{
	struct segment segment = { mapping->offset, mapping->address, mapping->size };

	if (!segment.size && !binary_find_segment(binary, offset, &segment))
		return false;
	*ret = offset - segment.offset + segment.address;
	return true;
}

void name_location(struct catalog *catalog, struct build *build,
		   const struct profd_mapping *mapping, struct profd_location *location,
		   struct profd_source_line lines[SOURCE_MAX_FRAMES])
{
	bool had_name = catalog_is_named(catalog, location);
	uint64_t address;

	if (build->binary && find_address(build->binary, mapping, location->offset, &address) &&
	    add_function(catalog, build->binary, address, location))
		add_lines(catalog, build->source, address, location, lines);
	build->named += !had_name && catalog_is_named(catalog, location);
	build->lined += location->line_count != 0;
	build->unnamed += !catalog_is_named(catalog, location);
}
