#include "daemon/unwind/frame_table.h"

#include <dwarf.h>
#include <errno.h>
#include <gelf.h>

#include "common/cleanup.h"
#include "common/cursor.h"
#include "common/macros.h"
#include "common/map.h"
#include "daemon/symbols/ranges.h"
#include "daemon/symbols/section.h"

#define MAX_DEBUG_FRAME_BYTES (256 * MIB)

struct frame_section {
	const unsigned char *ident; /* the file's e_ident */
	Elf_Data *data;
	uint64_t address;
	bool is_eh_frame;
};

/* Reads a DW_EH_PE value that lies at @address. */
static uint64_t read_encoded(struct cursor *cursor, const unsigned char *ident, uint8_t encoding,
			     uint64_t address)
{
	uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? address : 0;

	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
		return base +
		       (ident[EI_CLASS] == ELFCLASS64 ? cursor_u64(cursor) : cursor_u32(cursor));
	case DW_EH_PE_uleb128:
		return base + cursor_varint(cursor);
	case DW_EH_PE_udata2:
		return base + cursor_u16(cursor);
	case DW_EH_PE_sdata2:
		return base + (uint64_t)(int16_t)cursor_u16(cursor);
	case DW_EH_PE_udata4:
		return base + cursor_u32(cursor);
	case DW_EH_PE_sdata4:
		return base + (uint64_t)(int32_t)cursor_u32(cursor);
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return base + cursor_u64(cursor);
	default:
		cursor_fail(cursor);
		return 0;
	}
}

/* How the entries that refer to @cie write their addresses. */
static uint8_t address_encoding(const struct frame_section *section, const Dwarf_CIE *cie)
{
	struct cursor data = cursor_over(cie->augmentation_data, cie->augmentation_data_size);

	for (const char *letter = cie->augmentation; *letter; letter++) {
		if (*letter == 'R')
			return cursor_u8(&data);
		if (*letter == 'L')
			cursor_u8(&data);
		if (*letter == 'P')
			read_encoded(&data, section->ident, cursor_u8(&data), 0);
	}
	return DW_EH_PE_absptr;
}

static int add_extent(struct frame_table *table, const struct frame_section *section,
		      const Dwarf_FDE *fde, uint8_t encoding)
{
	struct cursor cursor =
		cursor_over(fde->start, fde->end > fde->start ? fde->end - fde->start : 0);
	size_t offset = fde->start - (const uint8_t *)section->data->d_buf;
	struct code_extent extent;

	extent.address = read_encoded(&cursor, section->ident, encoding, section->address + offset);
	extent.size = read_encoded(&cursor, section->ident, encoding & 0x0f, 0);
	if (cursor.failed || !extent.size)
		return 0;
	if (extent.address)
		return vector_push(&table->extents, extent);

	/* The linker discarded this function. Left in our copy, it would hide those it overlaps. */
	if (!section->is_eh_frame)
		memset((uint8_t *)section->data->d_buf + offset, 0, cursor.at - fde->start);
	return 0;
}

static int index_section(struct frame_table *table, const struct frame_section *section)
{
	AUTO(map_deinit) struct map encodings = { 0 }; /* by the CIE's offset, plus one */
	Dwarf_CFI_Entry entry;
	Dwarf_Frame *frame;
	int error = 0;

	for (Dwarf_Off offset = 0, next = 0; !error; offset = next) {
		int status = dwarf_next_cfi(section->ident, section->data, section->is_eh_frame,
					    offset, &next, &entry);

		if (status > 0 || next <= offset)
			break;
		if (status < 0)
			continue;
		if (dwarf_cfi_cie_p(&entry)) {
			error = map_set(&encodings, offset,
					address_encoding(section, &entry.cie) + 1);
			continue;
		}
		uint64_t encoding = map_get(&encodings, entry.fde.CIE_pointer);
		if (encoding)
			error = add_extent(table, section, &entry.fde, encoding - 1);
	}
	if (!error)
		error = sort_by_address(&table->extents);

	/* Without a search table libdw indexes the section as it goes. A miss gets that over with.
	 */
	if (dwarf_cfi_addrframe(table->cfi, UINT64_MAX - 1, &frame) == 0)
		free(frame);
	return error;
}

/* The bytes from @address to the end of its segment. */
static Elf_Data *read_loaded(const struct elf_file *file, uint64_t address)
{
	for (size_t i = 0; i < file->segments.count; i++) {
		const GElf_Phdr *segment = &file->segments.items[i];
		uint64_t skipped = address - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && skipped < segment->p_filesz)
			return elf_getdata_rawchunk(file->elf,
						    (int64_t)(segment->p_offset + skipped),
						    segment->p_filesz - skipped, ELF_T_BYTE);
	}
	return NULL;
}

static const GElf_Phdr *find_frame_segment(const struct elf_file *file)
{
	vector_for_each(segment, &file->segments)
		if (segment->p_type == PT_GNU_EH_FRAME)
			return segment;
	return NULL;
}

/* A file without section headers still has .eh_frame_hdr, which points to .eh_frame. */
static void locate_by_segment(const struct elf_file *file, const GElf_Phdr *segment,
			      struct frame_section *section)
{
	uint8_t header[12];

	if (elf_file_read(file, segment->p_offset, sizeof(header), header))
		return;

	struct cursor pointer = cursor_over(header + 4, sizeof(header) - 4);

	section->address = read_encoded(&pointer, section->ident, header[1], segment->p_vaddr + 4);
	section->data = read_loaded(file, section->address);
}

int frame_table_load_eh_frame(struct frame_table *table, const struct elf_file *file)
{
	struct frame_section section = { (unsigned char *)elf_getident(file->elf, NULL),
					 .is_eh_frame = true };
	const GElf_Shdr *header = elf_file_section(file, ".eh_frame");
	const GElf_Phdr *segment = find_frame_segment(file);

	if (!header && !segment)
		return 0;
	/* libdw is about to read the whole file, and libelf then leaks the sections read before. */
	if (!header)
		elf_rawfile(file->elf, NULL);
	table->cfi = dwarf_getcfi_elf(file->elf);
	if (!table->cfi)
		return 0;
	if (header) {
		section.data =
			elf_rawdata(elf_getscn(file->elf, header - file->sections.items), NULL);
		section.address = header->sh_addr;
	} else {
		locate_by_segment(file, segment, &section);
	}
	return section.data && section.data->d_buf ? index_section(table, &section) : 0;
}

#define LONE_SECTION_NAMES "\0.debug_frame"

/* libdw inflates every debug section of a file that it opens, so it gets a file with just one. */
struct lone_section_file {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[roundup(sizeof(LONE_SECTION_NAMES), 8)];
	uint8_t contents[];
};

static struct lone_section_file *wrap_section(const Elf64_Ehdr *original, struct cursor contents)
{
	struct lone_section_file *file = calloc(1, sizeof(*file) + cursor_left(&contents));

	if (!file)
		return NULL;
	file->header = *original;
	file->header.e_phoff = file->header.e_phnum = 0;
	file->header.e_shoff = offsetof(struct lone_section_file, sections);
	file->header.e_shnum = ARRAY_SIZE(file->sections);
	file->header.e_shstrndx = 2;
	file->sections[1] = (Elf64_Shdr){ .sh_name = 1,
					  .sh_type = SHT_PROGBITS,
					  .sh_offset = sizeof(*file),
					  .sh_size = cursor_left(&contents) };
	file->sections[2] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					  .sh_offset = offsetof(struct lone_section_file, names),
					  .sh_size = sizeof(file->names) };
	memcpy(file->names, LONE_SECTION_NAMES, sizeof(LONE_SECTION_NAMES));
	memcpy(file->contents, contents.at, cursor_left(&contents));
	return file;
}

int frame_table_load_debug_frame(struct frame_table *table, const struct elf_file *file)
{
	const Elf64_Ehdr *original = elf64_getehdr(file->elf);
	AUTO(section_deinit) struct section source = { 0 };

	section_init(&source, file, elf_file_debug_section(file, "frame"));
	struct cursor contents = section_read_up_to(&source, 0, MAX_DEBUG_FRAME_BYTES);
	if (!original || contents.failed)
		return 0;
	table->image = wrap_section(original, contents);
	if (!table->image)
		return -ENOMEM;
	table->elf =
		elf_memory(table->image, sizeof(struct lone_section_file) + cursor_left(&contents));
	table->dwarf = table->elf ? dwarf_begin_elf(table->elf, DWARF_C_READ, NULL) : NULL;
	table->cfi = dwarf_getcfi(table->dwarf);
	if (!table->cfi)
		return 0;

	struct frame_section section = { original->e_ident,
					 elf_getdata(elf_getscn(table->elf, 1), NULL) };
	return section.data ? index_section(table, &section) : 0;
}

void frame_table_deinit(struct frame_table *table)
{
	if (table->dwarf)
		dwarf_end(table->dwarf);
	else
		dwarf_cfi_end(table->cfi);
	elf_end(table->elf);
	free(table->image);
	free(table->extents.items);
	*table = (struct frame_table){ 0 };
}

bool frame_table_find_function(const struct frame_table *table, uint64_t address,
			       struct function *ret)
{
	size_t count = count_up_to_address(&table->extents, address);
	const struct code_extent *extent = count ? &table->extents.items[count - 1] : NULL;

	if (!extent || address - extent->address >= extent->size)
		return false;
	*ret = (struct function){ .address = extent->address, .size = extent->size };
	return true;
}
