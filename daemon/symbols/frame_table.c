#include "daemon/symbols/frame_table.h"

#include <errno.h>

#include "common/macros.h"
#include "daemon/symbols/ranges.h"

#define MAX_SECTION_BYTES (256 * MIB)

static int index_entries(struct frame_table *table)
{
	const struct frame_section *section = &table->section;
	struct frame_entry entry = { 0 };

	for (struct cursor rest = section->bytes; cursor_left(&rest);) {
		uint32_t offset = (uint32_t)(rest.at - section->bytes.at);

		/* A function that the linker discarded lies at 0, where it would hide others. */
		if (frame_entry_read(section, &rest, &entry) && entry.address && entry.size &&
		    entry.size <= UINT32_MAX &&
		    vector_push(
			    &table->extents,
			    (struct frame_extent){ entry.address, (uint32_t)entry.size, offset }))
			return -ENOMEM;
	}
	return sort_by_address(&table->extents);
}

static int load(struct frame_table *table, const struct elf_file *file, const GElf_Shdr *header,
		bool is_eh_frame)
{
	if (!header)
		return 0;
	section_init(&table->storage, file, header);
	table->section = (struct frame_section){
		.bytes = section_read_up_to(&table->storage, 0, MAX_SECTION_BYTES),
		.address = header->sh_addr,
		.word_size = file->word_size,
		.is_eh_frame = is_eh_frame,
	};
	return index_entries(table);
}

/* .eh_frame_hdr points to .eh_frame. Gives 0 if it does not. */
static uint64_t find_eh_frame_address(const struct elf_file *file, const GElf_Phdr *segment)
{
	uint8_t header[12];
	const struct frame_section section = { cursor_over(header, sizeof(header)),
					       segment->p_vaddr, file->word_size };
	struct cursor pointer = cursor_over(header + 4, sizeof(header) - 4);

	if (elf_file_read(file, segment->p_offset, sizeof(header), header))
		return 0;
	return frame_address_read(&section, &pointer, header[1]);
}

/* Without section headers nothing gives its size, so it is taken to fill its segment. */
static int load_by_segments(struct frame_table *table, const struct elf_file *file)
{
	GElf_Shdr header = { .sh_type = SHT_PROGBITS };

	vector_for_each(segment, &file->segments)
		if (segment->p_type == PT_GNU_EH_FRAME && !header.sh_addr)
			header.sh_addr = find_eh_frame_address(file, segment);
	vector_for_each(segment, &file->segments) {
		uint64_t skipped = header.sh_addr - segment->p_vaddr;

		if (!header.sh_addr || segment->p_type != PT_LOAD || skipped >= segment->p_filesz ||
		    segment->p_filesz > file->size)
			continue;
		header.sh_offset = segment->p_offset + skipped;
		header.sh_size = segment->p_filesz - skipped;
		return load(table, file, &header, true);
	}
	return 0;
}

int frame_table_load_eh_frame(struct frame_table *table, const struct elf_file *file)
{
	const GElf_Shdr *header = elf_file_section(file, ".eh_frame");

	return header ? load(table, file, header, true) : load_by_segments(table, file);
}

int frame_table_load_debug_frame(struct frame_table *table, const struct elf_file *file)
{
	return load(table, file, elf_file_debug_section(file, "frame"), false);
}

void frame_table_deinit(struct frame_table *table)
{
	section_deinit(&table->storage);
	vector_deinit(&table->extents);
	*table = (struct frame_table){ 0 };
}

size_t frame_table_memory_bytes(const struct frame_table *table)
{
	return table->storage.memory_bytes + table->extents.capacity * sizeof(struct frame_extent);
}

static const struct frame_extent *find_extent(const struct frame_table *table, uint64_t address)
{
	size_t count = count_up_to_address(&table->extents, address);
	const struct frame_extent *extent = count ? &table->extents.items[count - 1] : NULL;

	return extent && address - extent->address < extent->size ? extent : NULL;
}

bool frame_table_find_function(const struct frame_table *table, uint64_t address,
			       struct function *ret)
{
	const struct frame_extent *extent = find_extent(table, address);

	if (extent)
		*ret = (struct function){ .address = extent->address, .size = extent->size };
	return extent;
}

bool frame_table_find_row(const struct frame_table *table, uint64_t address, struct frame_row *ret)
{
	const struct frame_extent *extent = find_extent(table, address);
	struct cursor rest = table->section.bytes;
	struct frame_entry entry = { 0 };

	return extent && cursor_take(&rest, extent->entry_offset) &&
	       frame_entry_read(&table->section, &rest, &entry) &&
	       frame_row_find(&table->section, &entry, address, ret);
}
