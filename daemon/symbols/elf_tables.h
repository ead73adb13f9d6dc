/* The entries of ELF symbol and relocation tables, 32-bit or 64-bit, read as a stream. */
#pragma once

#include "daemon/symbols/elf_file.h"

/* A visitor returns 0 to go on. Any other value ends the walk, and is its result. */
typedef int symbol_visitor(void *context, const GElf_Sym *symbol);
typedef int relocation_visitor(void *context, const GElf_Rela *relocation);

int elf_visit_symbols(const struct elf_file *file, const GElf_Shdr *table, symbol_visitor *visit,
		      void *context);
int elf_read_symbol(const struct elf_file *file, const GElf_Shdr *table, uint64_t index,
		    GElf_Sym *ret);

/* The section that holds the names of @table, or NULL. */
const GElf_Shdr *elf_symbol_names(const struct elf_file *file, const GElf_Shdr *table);

/* Those that the loader applies. The addend is 0 where the table has none. */
int elf_visit_relocations(const struct elf_file *file, relocation_visitor *visit, void *context);
