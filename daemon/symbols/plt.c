#include "daemon/symbols/plt.h"

#include "common/buffer.h"
#include "daemon/symbols/elf_tables.h"

/* A callee is the index of a dynamic symbol or, with this bit, the address of an ifunc resolver. */
#define CALLEE_IS_RESOLVER (UINT64_C(1) << 63)

struct stub {
	uint64_t address;
	uint64_t size;
	uint64_t slot;
};

void plt_deinit(struct plt *plt)
{
	map_deinit(&plt->callees);
	section_deinit(&plt->dynamic_names);
	interner_deinit(&plt->names);
}

static bool read_code(const struct elf_file *file, const GElf_Shdr *section, uint64_t address,
		      size_t size, void *ret)
{
	uint64_t offset = address - section->sh_addr;

	return offset < section->sh_size && size <= section->sh_size - offset &&
	       !elf_file_read(file, section->sh_offset + offset, size, ret);
}

static bool skip_prefix(struct cursor *code, const char *prefix)
{
	size_t size = strlen(prefix);

	return cursor_left(code) >= size && memcmp(code->at, prefix, size) == 0 &&
	       cursor_take(code, size);
}

static bool decode_x86(const struct elf_file *file, const GElf_Shdr *section, uint64_t address,
		       struct stub *stub)
{
	uint8_t bytes[16];

	/* Stubs that are never bound lazily may be a bare jump and a two-byte nop. */
	if (!read_code(file, section, section->sh_addr, 8, bytes))
		return false;
	stub->size = bytes[0] == 0xff && bytes[6] == 0x66 && bytes[7] == 0x90 ? 8 : 16;
	stub->address = address - (address - section->sh_addr) % stub->size;
	if (!read_code(file, section, stub->address, stub->size, bytes))
		return false;

	struct cursor code = cursor_over(bytes, stub->size);

	if (skip_prefix(&code, "\xf3\x0f\x1e")) /* endbr */
		cursor_u8(&code);
	if (skip_prefix(&code, "\x41\xbb") || skip_prefix(&code, "\xb9")) /* mold's mov $index */
		cursor_u32(&code);
	skip_prefix(&code, "\xf2"); /* bnd */

	if (skip_prefix(&code, "\xff\x25")) { /* jmp *slot(%rip), or jmp *slot */
		stub->slot = cursor_u32(&code);
		if (file->machine == EM_X86_64)
			stub->slot =
				stub->address + (uint64_t)(code.at - bytes + (int32_t)stub->slot);
		return !code.failed;
	}

	const GElf_Shdr *got = elf_file_section(file, ".got.plt") ?: elf_file_section(file, ".got");

	if (!got || !skip_prefix(&code, "\xff\xa3")) /* jmp *slot(%ebx) */
		return false;
	stub->slot = (uint32_t)(got->sh_addr + cursor_u32(&code));
	return !code.failed;
}

/* adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; br x17 */
static bool decode_arm64(const struct elf_file *file, const GElf_Shdr *section, uint64_t address,
			 struct stub *stub)
{
	uint32_t code[2];

	stub->size = 16;
	for (uint64_t back = 0; back < stub->size; back += 4) {
		stub->address = address - address % 4 - back;
		if (!read_code(file, section, stub->address, sizeof(code), code) ||
		    (code[0] & 0x9f00001f) != 0x90000010 || (code[1] & 0xffc003ff) != 0xf9400211)
			continue;

		uint32_t immediate = (code[0] >> 5 & 0x7ffff) << 2 | (code[0] >> 29 & 3);
		int64_t pages = (int32_t)(immediate << 11) >> 11;

		stub->slot = (stub->address & ~UINT64_C(0xfff)) + (uint64_t)(pages * 4096) +
			     (uint64_t)(code[1] >> 10 & 0xfff) * 8;
		return true;
	}
	return false;
}

static bool find_stub(const struct elf_file *file, uint64_t address, struct stub *ret)
{
	const GElf_Shdr *section = elf_file_section_at(file, address);
	const char *name = section ? elf_file_section_name(file, section) : "";

	if (strncmp(name, ".plt", 4) != 0 && strcmp(name, ".iplt") != 0)
		return false;
	if (file->machine == EM_AARCH64)
		return decode_arm64(file, section, address, ret);
	return (file->machine == EM_X86_64 || file->machine == EM_386) &&
	       decode_x86(file, section, address, ret);
}

/* i386 numbers the first two as x86-64 does, and arm64 shares no number with either. */
static int add_callee(void *context, const GElf_Rela *relocation)
{
	uint64_t callee = GELF_R_SYM(relocation->r_info);

	switch (GELF_R_TYPE(relocation->r_info)) {
	case R_X86_64_JUMP_SLOT:
	case R_X86_64_GLOB_DAT:
	case R_AARCH64_JUMP_SLOT:
	case R_AARCH64_GLOB_DAT:
		return callee ? map_set(context, relocation->r_offset, callee) : 0;
	case R_X86_64_IRELATIVE:
	case R_AARCH64_IRELATIVE:
		return map_set(context, relocation->r_offset,
			       (uint64_t)relocation->r_addend | CALLEE_IS_RESOLVER);
	default:
		return 0;
	}
}

void plt_index(struct plt *plt, const struct elf_file *file)
{
	if (plt->indexed)
		return;
	plt->indexed = true;
	section_init(&plt->dynamic_names, file,
		     elf_symbol_names(file, elf_file_section_of_type(file, SHT_DYNSYM)));
	elf_visit_relocations(file, add_callee, &plt->callees);
}

static const char *callee_name(struct plt *plt, const struct elf_file *file,
			       struct symbol_table *symbols, uint64_t slot)
{
	const GElf_Shdr *table = elf_file_section_of_type(file, SHT_DYNSYM);
	struct function resolver;
	GElf_Sym symbol;

	plt_index(plt, file);

	uint64_t callee = map_get(&plt->callees, slot);

	if (callee & CALLEE_IS_RESOLVER)
		return symbol_table_find(symbols, callee & ~CALLEE_IS_RESOLVER, &resolver)
			       ? resolver.name
			       : NULL;
	if (!callee || !table || elf_read_symbol(file, table, callee, &symbol))
		return NULL;
	return section_string(&plt->dynamic_names, symbol.st_name);
}

bool plt_find(struct plt *plt, const struct elf_file *file, struct symbol_table *symbols,
	      uint64_t address, struct function *ret)
{
	AUTO_BUFFER struct buffer name = { 0 };
	struct stub stub;
	uint32_t id;

	if (!find_stub(file, address, &stub))
		return false;

	const char *callee = callee_name(plt, file, symbols, stub.slot);
	if (!callee || !callee[0])
		return false;
	buffer_printf(&name, "%s@plt", callee);
	if (buffer_status(&name) || interner_add(&plt->names, name.data, name.size, &id) < 0)
		return false;
	*ret = (struct function){ interner_text(&plt->names, id), stub.address, stub.size,
				  .is_stub = true };
	return true;
}
