#include "daemon/symbols/section.h"

#include <sys/mman.h>

#include "common/macros.h"
#include "common/prefault.h"
#include "daemon/symbols/inflater.h"

#define PIECE_BYTES (4 * KIB) /* a divisor of every page size */
#define PREFAULT_BYTES (32 * KIB)
#define SEARCH_BYTES (64 * KIB)
#define INFLATE_STEP_BYTES (256 * KIB) /* a multiple of every page size */

void section_init(struct section *section, const struct elf_file *file, const GElf_Shdr *header)
{
	*section = (struct section){ .file = file, .header = header };
	if (header && header->sh_type != SHT_NOBITS)
		section->is_compressed =
			header->sh_flags & SHF_COMPRESSED ||
			!strncmp(elf_file_section_name(file, header), ".zdebug", strlen(".zdebug"));
}

void section_deinit(struct section *section)
{
	if (section->bytes)
		munmap(section->bytes, section->size);
	free(section->loaded);
	inflater_destroy(section->inflater);
	*section = (struct section){ 0 };
}

/* Pages cost nothing until they are filled, and go straight back to the kernel afterwards. */
static bool reserve(struct section *section, uint64_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (bytes == MAP_FAILED)
		return false;
	section->bytes = bytes;
	section->size = size;
	return true;
}

static bool open_plain(struct section *section, const GElf_Shdr *header)
{
	section->file_offset = header->sh_offset;
	section->loaded = calloc(header->sh_size / PIECE_BYTES + 1, sizeof(bool));
	return section->loaded && reserve(section, header->sh_size);
}

static bool open_compressed(struct section *section, const GElf_Shdr *header)
{
	uint64_t size;

	section->inflater = inflater_create(section->file, header, &size);
	if (!section->inflater)
		return false;
	/* None of it can be given back, so whoever bounds memory must allow for it all. */
	section->memory_bytes = size;
	return reserve(section, size);
}

static bool inflate_up_to(struct section *section, uint64_t end)
{
	while (section->inflater && section->inflated_bytes < end) {
		uint8_t *next = section->bytes + section->inflated_bytes;
		uint32_t size = MIN(INFLATE_STEP_BYTES, section->size - section->inflated_bytes);

		prefault(next, size);
		if (inflater_read(section->inflater, next, size))
			section->inflated_bytes += size;
		else
			section->damaged = true;
		if (section->damaged || section->inflated_bytes == section->size)
			inflater_destroy(take_ptr(section->inflater));
	}
	return !section->damaged;
}

static bool is_loaded(const struct section *section, uint64_t offset)
{
	return section->loaded[offset / PIECE_BYTES];
}

static bool load(struct section *section, uint64_t offset, uint64_t end)
{
	if (section->is_compressed)
		return inflate_up_to(section, end);
	if (!section->loaded)
		return true;
	for (offset -= offset % PIECE_BYTES; offset < end; offset += PIECE_BYTES) {
		uint64_t start = offset;

		while (offset < end && !is_loaded(section, offset))
			offset += PIECE_BYTES;
		if (offset == start)
			continue;

		size_t size = MIN(offset, section->size) - start;

		if (size >= PREFAULT_BYTES)
			prefault(section->bytes + start, size);
		if (elf_file_read(section->file, section->file_offset + start, size,
				  section->bytes + start)) {
			section->damaged = true;
			return false;
		}
		memset(section->loaded + start / PIECE_BYTES, true, (offset - start) / PIECE_BYTES);
		section->memory_bytes += offset - start;
	}
	return true;
}

uint64_t section_size(struct section *section)
{
	const GElf_Shdr *header = take_ptr(section->header);

	if (!header || header->sh_type == SHT_NOBITS)
		return section->size;
	if (!(section->is_compressed ? open_compressed : open_plain)(section, header)) {
		section_deinit(section);
		section->damaged = true;
	}
	return section->size;
}

struct cursor section_read(struct section *section, uint64_t offset, uint64_t size)
{
	uint64_t total = section_size(section);

	if (offset >= total || size > total - offset || !load(section, offset, offset + size))
		return (struct cursor){ .failed = true };
	return cursor_over(section->bytes + offset, size);
}

struct cursor section_read_up_to(struct section *section, uint64_t offset, uint64_t size)
{
	uint64_t left = section_size(section) - offset;

	return section_read(section, offset, MIN(size, left));
}

const char *section_string(struct section *section, uint64_t offset)
{
	for (uint64_t at = offset;; at += PIECE_BYTES - at % PIECE_BYTES) {
		struct cursor piece =
			section_read_up_to(section, at, PIECE_BYTES - at % PIECE_BYTES);

		if (piece.failed)
			return NULL;
		if (memchr(piece.at, '\0', cursor_left(&piece)))
			return (const char *)section->bytes + offset;
	}
}

bool section_may_hold(struct section *section, const char *text)
{
	uint64_t total = section_size(section);
	size_t length = strlen(text);
	char window[SEARCH_BYTES];

	if (!section->loaded)
		return total && load(section, 0, total) &&
		       memmem(section->bytes, total, text, length);
	if (length > sizeof(window) / 2)
		return true;
	for (uint64_t offset = 0; offset < total; offset += sizeof(window) - length) {
		size_t size = MIN(sizeof(window), total - offset);

		if (elf_file_read(section->file, section->file_offset + offset, size, window) ||
		    memmem(window, size, text, length))
			return true;
	}
	return false;
}

void section_detach(struct section *section)
{
	if (section_read_up_to(section, 0, UINT64_MAX).failed)
		section_deinit(section);
	free(take_ptr(section->loaded));
	section->file = NULL;
}

void section_release(struct section *section, uint64_t offset, uint64_t size)
{
	uint64_t page_size = (uint64_t)getpagesize();
	uint64_t start = roundup(offset, page_size);
	uint64_t end = (offset + size) / page_size * page_size;

	if (!section->loaded || start >= end || end > section->size)
		return;
	madvise(section->bytes + start, end - start, MADV_DONTNEED);
	for (uint64_t piece = start / PIECE_BYTES; piece < end / PIECE_BYTES; piece++) {
		section->memory_bytes -= section->loaded[piece] ? PIECE_BYTES : 0;
		section->loaded[piece] = false;
	}
}
