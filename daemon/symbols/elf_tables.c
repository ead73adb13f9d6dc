#include "daemon/symbols/elf_tables.h"

#include <errno.h>

#include "common/macros.h"
#include "daemon/symbols/section.h"

/* A multiple of the size of every kind of entry. */
#define BATCH_BYTES (48 * KIB)

static size_t symbol_size(const struct elf_file *file)
{
	return file->word_size == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

static GElf_Sym take_symbol(const struct elf_file *file, struct cursor *cursor)
{
	Elf64_Sym wide;
	Elf32_Sym narrow;

	if (file->word_size == 8) {
		cursor_read(cursor, &wide, sizeof(wide));
		return wide;
	}
	cursor_read(cursor, &narrow, sizeof(narrow));
	return (GElf_Sym){ .st_name = narrow.st_name,
			   .st_info = narrow.st_info,
			   .st_other = narrow.st_other,
			   .st_shndx = narrow.st_shndx,
			   .st_value = narrow.st_value,
			   .st_size = narrow.st_size };
}

static GElf_Rela take_relocation(const struct elf_file *file, bool has_addend,
				 struct cursor *cursor)
{
	GElf_Rela entry = { .r_offset = cursor_number(cursor, file->word_size) };

	entry.r_info = cursor_number(cursor, file->word_size);
	if (file->word_size == 4)
		entry.r_info = GELF_R_INFO(ELF32_R_SYM(entry.r_info), ELF32_R_TYPE(entry.r_info));
	if (has_addend)
		entry.r_addend = (int64_t)cursor_number(cursor, file->word_size);
	return entry;
}

struct visit {
	symbol_visitor *symbol;
	relocation_visitor *relocation;
	void *context;
};

static int visit_entry(const struct elf_file *file, const GElf_Shdr *table, struct cursor *batch,
		       const struct visit *visit)
{
	if (visit->symbol) {
		GElf_Sym symbol = take_symbol(file, batch);

		return visit->symbol(visit->context, &symbol);
	}

	GElf_Rela relocation = take_relocation(file, table->sh_type == SHT_RELA, batch);

	return visit->relocation(visit->context, &relocation);
}

static int visit_table(const struct elf_file *file, const GElf_Shdr *table,
		       const struct visit *visit)
{
	AUTO_FREE char *bytes = malloc(BATCH_BYTES);
	int result = bytes ? 0 : -ENOMEM;

	for (uint64_t done = 0; !result && done < table->sh_size; done += BATCH_BYTES) {
		struct cursor batch = cursor_over(bytes, MIN(BATCH_BYTES, table->sh_size - done));

		result = elf_file_read(file, table->sh_offset + done, cursor_left(&batch), bytes);
		while (!result && cursor_left(&batch))
			result = visit_entry(file, table, &batch, visit);
	}
	return result;
}

int elf_visit_symbols(const struct elf_file *file, const GElf_Shdr *table, symbol_visitor *visit,
		      void *context)
{
	return visit_table(file, table, &(struct visit){ .symbol = visit, .context = context });
}

int elf_read_symbol(const struct elf_file *file, const GElf_Shdr *table, uint64_t index,
		    GElf_Sym *ret)
{
	char bytes[sizeof(Elf64_Sym)];
	size_t size = symbol_size(file);
	struct cursor cursor = cursor_over(bytes, size);

	if (index >= table->sh_size / size ||
	    elf_file_read(file, table->sh_offset + index * size, size, bytes))
		return -EBADMSG;
	*ret = take_symbol(file, &cursor);
	return 0;
}

const GElf_Shdr *elf_symbol_names(const struct elf_file *file, const GElf_Shdr *table)
{
	if (!table || table->sh_link >= file->sections.count)
		return NULL;

	const GElf_Shdr *names = &file->sections.items[table->sh_link];

	return names->sh_type == SHT_STRTAB ? names : NULL;
}

int elf_visit_relocations(const struct elf_file *file, relocation_visitor *visit, void *context)
{
	const struct visit relocations = { .relocation = visit, .context = context };
	int result = 0;

	vector_for_each(table, &file->sections)
		if (!result && table->sh_flags & SHF_ALLOC &&
		    (table->sh_type == SHT_RELA || table->sh_type == SHT_REL))
			result = visit_table(file, table, &relocations);
	return result;
}
