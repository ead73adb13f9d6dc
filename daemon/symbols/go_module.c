#include "daemon/symbols/go_module.h"

#include <errno.h>

#include "daemon/symbols/elf_tables.h"
#include "daemon/symbols/section.h"

/* The words of `moduledata`, from the runtime's symtab.go. */
enum {
	WORD_TABLE,
	WORD_NAMES,
	WORD_NAMES_LENGTH,
	WORD_NAMES_CAPACITY,
	WORD_TEXT = 22,
	WORD_FUNCTION_DATA_1_18 = 38,
	WORD_FUNCTION_DATA_1_20 = 40,
	WORD_COUNT = 48,
};

/* The names follow the table's header, after padding. */
#define MAX_HEADER_BYTES 256

struct data {
	const struct elf_file *file;
	const GElf_Shdr *section;
	char *bytes;
};

static uint64_t word_at(const struct data *data, uint64_t offset, unsigned index)
{
	struct cursor cursor = cursor_over(data->bytes, data->section->sh_size);

	cursor_take(&cursor, offset + (uint64_t)index * data->file->word_size);
	return cursor_number(&cursor, data->file->word_size);
}

static bool read_module(const struct data *data, uint64_t offset, struct go_module *ret)
{
	uint64_t table = word_at(data, offset, WORD_TABLE);
	uint32_t magic;

	if (!table || word_at(data, offset, WORD_NAMES) - table - 1 >= MAX_HEADER_BYTES ||
	    word_at(data, offset, WORD_NAMES_LENGTH) != word_at(data, offset, WORD_NAMES_CAPACITY))
		return false;

	const GElf_Shdr *section = elf_file_section_at(data->file, table);

	if (!section ||
	    elf_file_read(data->file, section->sh_offset + table - section->sh_addr, 4, &magic) ||
	    (magic != GO_MAGIC_1_18 && magic != GO_MAGIC_1_20))
		return false;

	unsigned word = magic == GO_MAGIC_1_18 ? WORD_FUNCTION_DATA_1_18 : WORD_FUNCTION_DATA_1_20;

	/* Releases with a section for the module keep funcdata in the table's, and add fields. */
	if (elf_file_section(data->file, ".go.module"))
		while (word < WORD_COUNT &&
		       elf_file_section_at(data->file, word_at(data, offset, word)) != section)
			word++;
	*ret = (struct go_module){ .table = table,
				   .text = word_at(data, offset, WORD_TEXT),
				   .function_data =
					   word < WORD_COUNT ? word_at(data, offset, word) : 0 };
	return true;
}

static bool scan(const struct data *data, struct go_module *ret)
{
	for (uint64_t offset = 0; offset < data->section->sh_size; offset += data->file->word_size)
		if (read_module(data, offset, ret))
			return true;
	return false;
}

static int relocate(void *context, const GElf_Rela *relocation)
{
	struct data *data = context;
	uint64_t type = GELF_R_TYPE(relocation->r_info);
	uint64_t offset = relocation->r_offset - data->section->sh_addr;

	if ((type == R_X86_64_RELATIVE || type == R_AARCH64_RELATIVE) &&
	    offset < data->section->sh_size && data->section->sh_size - offset >= 8)
		memcpy(data->bytes + offset, &relocation->r_addend, 8);
	return 0;
}

int go_module_find(const struct elf_file *file, struct go_module *ret)
{
	const GElf_Shdr *section =
		elf_file_section(file, ".go.module") ?: elf_file_section(file, ".noptrdata");
	AUTO_FREE char *bytes = NULL;

	if (!section || elf_file_copy(file, section->sh_offset, section->sh_size, &bytes))
		return -ENOENT;

	struct data data = { file, section, bytes };

	if (scan(&data, ret))
		return 0;
	/* lld leaves the pointers of a position-independent file to the loader. */
	return !elf_visit_relocations(file, relocate, &data) && scan(&data, ret) ? 0 : -ENOENT;
}
