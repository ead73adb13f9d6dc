#include "daemon/symbols/symbol_table.h"

#include <assert.h>
#include <dwarf.h>
#include <errno.h>

#include "common/macros.h"
#include "daemon/symbols/elf_tables.h"

/* Names up to this size are read at once, and so outlive a file that is overwritten in place. */
#define EAGER_NAME_BYTES MIB
#define MAX_ALIASES 64

void symbol_table_deinit(struct symbol_table *table)
{
	for (size_t i = 0; i < table->source_count; i++)
		section_deinit(&table->sources[i].names);
	vector_deinit(&table->symbols);
	ranges_deinit(&table->extents);
	interner_deinit(&table->unversioned);
}

/* Assemblers also leave branch targets, and arm64's "$x" and "$d", in the table. */
static bool is_function_label(struct symbol_source *source, const GElf_Sym *symbol)
{
	const char *name = section_string(&source->names, symbol->st_name);

	return name && name[0] && name[0] != '$' && name[0] != '.';
}

/* The section of a symbol that names code; otherwise NULL. */
static const GElf_Shdr *code_section(struct symbol_source *source, const GElf_Sym *symbol)
{
	unsigned type = GELF_ST_TYPE(symbol->st_info);

	if (!symbol->st_name || symbol->st_shndx >= source->file->sections.count)
		return NULL;

	const GElf_Shdr *section = &source->file->sections.items[symbol->st_shndx];
	uint64_t offset = symbol->st_value - section->sh_addr;

	if (!(section->sh_flags & SHF_EXECINSTR) || offset >= section->sh_size ||
	    symbol->st_size > section->sh_size - offset)
		return NULL;
	if (type == STT_NOTYPE)
		return is_function_label(source, symbol) ? section : NULL;
	return type == STT_FUNC || type == STT_GNU_IFUNC ? section : NULL;
}

static int add_symbol(void *context, const GElf_Sym *entry)
{
	struct symbol_table *table = context;
	uint8_t source = (uint8_t)(table->source_count - 1);
	const GElf_Shdr *section = code_section(&table->sources[source], entry);

	if (!section)
		return 0;

	struct symbol symbol = { .name = entry->st_name,
				 .source = source,
				 .local = GELF_ST_BIND(entry->st_info) == STB_LOCAL,
				 .unsized = !entry->st_size };
	uint64_t end = symbol.unsized ? section->sh_addr + section->sh_size
				      : entry->st_value + entry->st_size;

	/* Hidden functions become local in the link, and survive where static ones do not. */
	table->has_locals |= symbol.local && entry->st_other == STV_DEFAULT &&
			     GELF_ST_TYPE(entry->st_info) == STT_FUNC;
	if (vector_push(&table->symbols, symbol))
		return -ENOMEM;
	return ranges_add(&table->extents, entry->st_value, end,
			  (uint32_t)table->symbols.count - 1);
}

int symbol_table_add(struct symbol_table *table, const struct elf_file *file, unsigned type)
{
	const GElf_Shdr *header = elf_file_section_of_type(file, type);

	if (!header)
		return 0;
	assert(table->source_count < SYMBOL_SOURCES);

	struct symbol_source *source = &table->sources[table->source_count++];

	*source = (struct symbol_source){ .file = file, .table = header };
	section_init(&source->names, file, elf_symbol_names(file, header));
	if (section_size(&source->names) <= EAGER_NAME_BYTES)
		section_detach(&source->names);
	return elf_visit_symbols(file, header, add_symbol, table);
}

/* The first function above @address that .eh_frame_hdr, loaded at @base, lists. */
static uint64_t next_unwind_entry(struct section *index, uint64_t base, uint64_t address)
{
	static const uint8_t usual[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					 DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	const size_t header_size = 12;
	struct cursor header = section_read(index, 0, header_size);
	uint64_t next = UINT64_MAX;

	if (header.failed || memcmp(header.at, usual, sizeof(usual)) != 0)
		return next;
	cursor_take(&header, 8);
	for (uint64_t low = 0, high = cursor_u32(&header); low < high;) {
		uint64_t middle = (low + high) / 2;
		struct cursor entry = section_read(index, header_size + middle * 8, 4);
		uint64_t start = base + (uint64_t)(int32_t)cursor_u32(&entry);

		if (start > address) {
			next = start;
			high = middle;
		} else {
			low = middle + 1;
		}
	}
	return next;
}

/*
 * A symbol without a size runs up to the next function, but only if the table lists them all. One
 * that lies within a sized function is a mere label.
 */
static void bound_unsized(struct symbol_table *table, const struct elf_file *code)
{
	const GElf_Shdr *header = elf_file_section(code, ".eh_frame_hdr");
	struct ranges *extents = &table->extents;
	AUTO(section_deinit) struct section unwind_index;
	uint64_t sized_end = 0;
	size_t next = 0;

	section_init(&unwind_index, code, header);
	vector_for_each(extent, extents) {
		for (; next < extents->count && extents->items[next].start <= extent->start; next++)
			if (!table->symbols.items[extents->items[next].value].unsized)
				sized_end = MAX(sized_end, extents->items[next].end);
		if (!table->symbols.items[extent->value].unsized)
			continue;
		if (extent->start < sized_end || !table->has_locals) {
			extent->end = extent->start + (extent->start >= sized_end);
			continue;
		}

		uint64_t limit = next_unwind_entry(&unwind_index, header ? header->sh_addr : 0,
						   extent->start);

		if (next < extents->count)
			limit = MIN(limit, extents->items[next].start);
		extent->end = MIN(extent->end, limit);
	}
}

int symbol_table_seal(struct symbol_table *table, const struct elf_file *code)
{
	if (sort_by_address(&table->extents))
		return -ENOMEM;
	bound_unsized(table, code);
	return ranges_seal(&table->extents);
}

/* Lower is better: the name that a programmer would call, such as "malloc" for "__libc_malloc". */
static uint64_t alias_rank(const struct symbol *symbol, const char *name)
{
	const char *version = strchr(name, '@');
	bool obsolete = version && version[1] != '@';

	return (uint64_t)symbol->local << 48 | (uint64_t)obsolete << 40 |
	       MIN(strspn(name, "_"), 255) << 32 | (uint32_t)strcspn(name, "@");
}

static const char *without_version(struct symbol_table *table, const char *name)
{
	const char *version = strchr(name, '@');
	uint32_t id;

	if (!version)
		return name;
	if (interner_add(&table->unversioned, name, (size_t)(version - name), &id) < 0)
		return NULL;
	return interner_text(&table->unversioned, id);
}

bool symbol_table_find(struct symbol_table *table, uint64_t address, struct function *ret)
{
	const struct range *extent = ranges_find(&table->extents, address, NULL);
	struct function best = { .address = extent ? extent->start : 0 };
	uint64_t best_rank = UINT64_MAX;

	for (int i = 0; i < MAX_ALIASES && extent && extent->start == best.address; i++) {
		const struct symbol *symbol = &table->symbols.items[extent->value];
		const char *name =
			section_string(&table->sources[symbol->source].names, symbol->name);

		if (name && name[0] && name[0] != '@' && alias_rank(symbol, name) <= best_rank) {
			best_rank = alias_rank(symbol, name);
			best.name = name;
			best.size = extent->end - extent->start;
		}
		extent = ranges_find(&table->extents, address, extent);
	}
	if (best.name)
		best.name = without_version(table, best.name);
	if (best.name)
		*ret = best;
	return best.name;
}

struct name_search {
	struct section *names;
	const char *name;
	size_t length;
	uint64_t address;
};

static int match_name(void *context, const GElf_Sym *symbol)
{
	struct name_search *search = context;

	if (symbol->st_shndx == SHN_UNDEF)
		return 0;

	struct cursor name = section_read(search->names, symbol->st_name, search->length + 1);

	search->address = symbol->st_value;
	return !name.failed && memcmp(name.at, search->name, search->length) == 0 &&
	       (name.at[search->length] == '\0' || name.at[search->length] == '@');
}

bool symbol_table_find_name(struct symbol_table *table, const char *name, uint64_t *ret_address)
{
	for (size_t i = 0; i < table->source_count; i++) {
		struct symbol_source *source = &table->sources[i];
		struct name_search search = { &source->names, name, strlen(name) };
		bool found =
			elf_visit_symbols(source->file, source->table, match_name, &search) > 0;

		if (found) {
			*ret_address = search.address;
			return true;
		}
	}
	return false;
}

size_t symbol_table_memory_bytes(const struct symbol_table *table)
{
	size_t bytes = ranges_memory_bytes(&table->extents) + table->unversioned.bytes +
		       table->symbols.count * sizeof(struct symbol);

	for (size_t i = 0; i < table->source_count; i++)
		bytes += table->sources[i].names.memory_bytes;
	return bytes;
}
