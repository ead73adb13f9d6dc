#include "daemon/symbols/symbol_table.h"

#include <assert.h>
#include <dwarf.h>
#include <errno.h>

#include "common/macros.h"
#include "daemon/symbols/elf_tables.h"
#include "daemon/symbols/labels.h"

/* Names up to this size are read at once, and so outlive a file that is overwritten in place. */
#define EAGER_NAME_BYTES (3 * MIB)
#define MAX_ALIASES 1024
/* Set in a choice, beside the id of its name. */
#define CHOICE_IS_FOLDED (UINT64_C(1) << 32)

void symbol_table_deinit(struct symbol_table *table)
{
	for (size_t i = 0; i < table->section_count; i++)
		section_deinit(&table->sections[i].names);
	vector_deinit(&table->symbols);
	ranges_deinit(&table->extents);
	interner_deinit(&table->made_names);
	map_deinit(&table->choices);
}

/* Assemblers also leave branch targets, and arm64's "$x" and "$d", in the table. */
static bool is_function_label(struct symbol_section *origin, const GElf_Sym *symbol)
{
	const char *name = section_string(&origin->names, symbol->st_name);

	return name && name[0] && name[0] != '$' && name[0] != '.';
}

static const GElf_Shdr *section_of(const struct elf_file *file, const GElf_Sym *symbol)
{
	if (!file->has_rebuilt_sections)
		return symbol->st_shndx < file->sections.count
			       ? &file->sections.items[symbol->st_shndx]
			       : NULL;
	return symbol->st_shndx != SHN_UNDEF ? elf_file_section_at(file, symbol->st_value) : NULL;
}

/* The section of a symbol that names code; otherwise NULL. */
static const GElf_Shdr *code_section(struct symbol_section *origin, const GElf_Sym *symbol)
{
	unsigned type = GELF_ST_TYPE(symbol->st_info);
	const GElf_Shdr *section = symbol->st_name ? section_of(origin->file, symbol) : NULL;

	if (!section)
		return NULL;

	uint64_t offset = symbol->st_value - section->sh_addr;

	if (!(section->sh_flags & SHF_EXECINSTR) || offset >= section->sh_size ||
	    symbol->st_size > section->sh_size - offset)
		return NULL;
	if (type == STT_NOTYPE)
		return is_function_label(origin, symbol) ? section : NULL;
	return type == STT_FUNC || type == STT_GNU_IFUNC ? section : NULL;
}

static uint8_t flags_of(const struct symbol_section *origin, const GElf_Sym *entry)
{
	unsigned binding = GELF_ST_BIND(entry->st_info), type = GELF_ST_TYPE(entry->st_info);

	return (binding == STB_LOCAL ? SYMBOL_LOCAL : 0) |
	       (binding == STB_LOCAL && origin->in_source_file ? SYMBOL_STATIC : 0) |
	       (binding == STB_WEAK ? SYMBOL_WEAK : 0) |
	       (type == STT_GNU_IFUNC ? SYMBOL_INDIRECT : 0) |
	       (type == STT_NOTYPE ? SYMBOL_UNTYPED : 0) | (entry->st_size ? 0 : SYMBOL_UNSIZED);
}

static int add_symbol(void *context, const GElf_Sym *entry)
{
	struct symbol_table *table = context;
	struct symbol_section *origin = &table->sections[table->section_count - 1];
	const GElf_Shdr *section = code_section(origin, entry);

	/* The symbols that the link made local follow a file without a name. */
	if (GELF_ST_TYPE(entry->st_info) == STT_FILE)
		origin->in_source_file = entry->st_name;
	if (!section)
		return 0;

	struct symbol symbol = { .name = entry->st_name,
				 .origin = (uint8_t)(origin - table->sections),
				 .flags = flags_of(origin, entry) };
	uint64_t end = entry->st_size ? entry->st_value + entry->st_size
				      : section->sh_addr + section->sh_size;

	/* Hidden functions become local in the link, and survive where static ones do not. */
	table->has_locals |= symbol.flags & SYMBOL_LOCAL && entry->st_other == STV_DEFAULT &&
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
	assert(table->section_count < SYMBOL_SECTIONS);

	struct symbol_section *origin = &table->sections[table->section_count++];

	*origin = (struct symbol_section){ .file = file, .table = header };
	section_init(&origin->names, file, elf_symbol_names(file, header));
	/* Inflating cannot be put off, as the reading of a plain table can. */
	if (section_size(&origin->names) <= EAGER_NAME_BYTES || origin->names.is_compressed)
		section_detach(&origin->names);
	return elf_visit_symbols(file, header, add_symbol, table);
}

static const struct symbol *symbol_of(const struct symbol_table *table, const struct range *extent)
{
	return &table->symbols.items[extent->value];
}

static const char *name_of(struct symbol_table *table, const struct range *extent)
{
	const struct symbol *symbol = symbol_of(table, extent);

	return section_string(&table->sections[symbol->origin].names, symbol->name) ?: "";
}

/* The section .eh_frame_hdr. */
struct unwind_index {
	struct section section;
	uint64_t address;
};

/* The first function above @address that @index lists. */
static uint64_t next_unwind_entry(struct unwind_index *index, uint64_t address)
{
	static const uint8_t usual[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					 DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	const size_t header_size = 12;
	struct cursor header = section_read(&index->section, 0, header_size);
	uint64_t next = UINT64_MAX;

	if (header.failed || memcmp(header.at, usual, sizeof(usual)) != 0)
		return next;
	cursor_take(&header, 8);
	for (uint64_t low = 0, high = cursor_u32(&header); low < high;) {
		uint64_t middle = (low + high) / 2;
		struct cursor entry = section_read(&index->section, header_size + middle * 8, 4);
		uint64_t start = index->address + (uint64_t)(int32_t)cursor_u32(&entry);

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
static void bound_unsized(struct symbol_table *table, struct unwind_index *index)
{
	struct ranges *extents = &table->extents;
	uint64_t sized_end = 0;
	size_t next = 0;

	vector_for_each(extent, extents) {
		for (; next < extents->count && extents->items[next].start <= extent->start; next++)
			if (!(symbol_of(table, &extents->items[next])->flags & SYMBOL_UNSIZED))
				sized_end = MAX(sized_end, extents->items[next].end);
		if (!(symbol_of(table, extent)->flags & SYMBOL_UNSIZED))
			continue;
		if (extent->start < sized_end || !table->has_locals) {
			extent->end = extent->start + (extent->start >= sized_end);
			continue;
		}

		uint64_t limit = next_unwind_entry(index, extent->start);

		if (next < extents->count)
			limit = MIN(limit, extents->items[next].start);
		extent->end = MIN(extent->end, limit);
	}
}

static bool may_be_label(const struct symbol_table *table, const struct range *extent)
{
	const uint8_t label = SYMBOL_LOCAL | SYMBOL_UNTYPED | SYMBOL_UNSIZED;

	return (symbol_of(table, extent)->flags & label) == label;
}

/* NASM puts the name of the function before that of a label, as in "mix.loop". */
static bool is_named_after(const char *label, const char *function)
{
	size_t length = strlen(function);

	return length && !strncmp(label, function, length) && label[length] == '.';
}

/* Drops the inner labels among the symbols after @function and before @end, by emptying them. */
static int drop_labels_of(struct symbol_table *table, const struct elf_file *code,
			  struct unwind_index *index, struct range *function,
			  const struct range *end)
{
	const struct range *last = table->extents.items + table->extents.count;
	uint64_t code_end = end < last ? MIN(end->start, function->end) : function->end;
	AUTO(label_survey_deinit) struct label_survey survey;
	int error = label_survey_init(&survey, code, function->start, code_end);

	for (struct range *label = function + 1; !error && label < end; label++) {
		if (label->start == function->start)
			continue;
		if (label->start < code_end &&
		    next_unwind_entry(index, function->start) > label->start &&
		    (is_named_after(name_of(table, label), name_of(table, function)) ||
		     label_survey_is_inner(&survey, label->start)))
			label->end = label->start;
		else
			function = label;
	}
	return error;
}

/* A function without a size has its inner labels beside it in the table. */
static int drop_inner_labels(struct symbol_table *table, const struct elf_file *code,
			     struct unwind_index *index)
{
	struct ranges *extents = &table->extents;
	struct range *last = extents->items + extents->count;
	size_t kept = 0;

	for (struct range *function = extents->items, *end; function < last; function = end) {
		end = function + 1;
		if (!(symbol_of(table, function)->flags & SYMBOL_UNSIZED))
			continue;
		while (end < last && may_be_label(table, end))
			end++;
		if (end > function + 1 && drop_labels_of(table, code, index, function, end))
			return -ENOMEM;
	}
	vector_for_each(extent, extents)
		if (extent->end > extent->start)
			extents->items[kept++] = *extent;
	extents->count = kept;
	return 0;
}

int symbol_table_seal(struct symbol_table *table, const struct elf_file *code)
{
	const GElf_Shdr *header = elf_file_section(code, ".eh_frame_hdr");
	struct unwind_index index = { .address = header ? header->sh_addr : 0 };

	section_init(&index.section, code, header);

	int error = sort_by_address(&table->extents);
	if (!error && table->extents.count)
		error = drop_inner_labels(table, code, &index);
	if (!error)
		bound_unsized(table, &index);
	section_deinit(&index.section);
	return error ?: ranges_seal(&table->extents);
}

static uint32_t make_name(struct symbol_table *table, const char *name, size_t length)
{
	uint32_t id;

	return interner_add(&table->made_names, name, length, &id) < 0 ? 0 : id;
}

/* Of the symbols that start with @first and hold @address. 0 if not all could be read. */
static uint64_t choose_name(struct symbol_table *table, const struct range *first, uint64_t address)
{
	AUTO(vector_guard) VECTOR(struct alias) aliases = { 0 };
	AUTO_BUFFER struct buffer joined = { 0 };
	bool is_whole = true;

	for (const struct range *extent = first;
	     extent && extent->start == first->start && aliases.count < MAX_ALIASES;
	     extent = ranges_find(&table->extents, address, extent)) {
		struct alias alias = { name_of(table, extent), symbol_of(table, extent)->flags };

		/* Going on asks for all the names at once, where reads are put off. */
		is_whole &= alias.name[0] && !vector_push(&aliases, alias);
	}
	if (!is_whole)
		return 0;
	if (aliases_join_folded(aliases.items, aliases.count, table->linker_can_fold, &joined)) {
		uint32_t id =
			joined.failed ? 0 : make_name(table, buffer_string(&joined), joined.size);

		return id ? id | CHOICE_IS_FOLDED : 0;
	}

	const char *name = aliases.items[aliases_choose(aliases.items, aliases.count)].name;

	return make_name(table, name, strcspn(name, "@"));
}

bool symbol_table_find(struct symbol_table *table, uint64_t address, struct function *ret)
{
	const struct range *extent = ranges_find(&table->extents, address, NULL);

	if (!extent)
		return false;

	const struct range *next = ranges_find(&table->extents, address, extent);
	struct function function = { name_of(table, extent), extent->start,
				     extent->end - extent->start };

	if ((next && next->start == extent->start) || strchr(function.name, '@')) {
		uint64_t key = (uint64_t)(extent - table->extents.items);
		uint64_t choice =
			map_get(&table->choices, key) ?: choose_name(table, extent, address);

		if (choice)
			map_set(&table->choices, key, choice);
		function.name = interner_text(&table->made_names, (uint32_t)choice);
		function.is_folded = choice & CHOICE_IS_FOLDED;
	}
	if (function.name[0])
		*ret = function;
	return function.name[0];
}

int symbol_table_visit(struct symbol_table *table, function_visitor *visit, void *context)
{
	vector_for_each(extent, &table->extents) {
		const struct function function = { name_of(table, extent), extent->start,
						   extent->end - extent->start };
		int result = visit(context, &function, symbol_of(table, extent)->flags);

		if (result)
			return result;
	}
	return 0;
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
	for (size_t i = 0; i < table->section_count; i++) {
		struct symbol_section *origin = &table->sections[i];
		struct name_search search = { &origin->names, name, strlen(name) };
		/* Most files lack the name, which this shows without loading all the others. */
		bool found =
			section_may_hold(&origin->names, name) &&
			elf_visit_symbols(origin->file, origin->table, match_name, &search) > 0;

		if (found) {
			*ret_address = search.address;
			return true;
		}
	}
	return false;
}

size_t symbol_table_memory_bytes(const struct symbol_table *table)
{
	size_t bytes = ranges_memory_bytes(&table->extents) + table->made_names.bytes +
		       table->choices.capacity * sizeof(struct map_entry) +
		       table->symbols.count * sizeof(struct symbol);

	for (size_t i = 0; i < table->section_count; i++)
		bytes += table->sections[i].names.memory_bytes;
	return bytes;
}
