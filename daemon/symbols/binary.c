#include "daemon/symbols/binary.h"

#include <errno.h>

#include "daemon/symbols/debug_search.h"
#include "daemon/symbols/dynamic_sections.h"
#include "daemon/symbols/go_table.h"
#include "daemon/symbols/plt.h"
#include "daemon/symbols/symbol_table.h"

struct binary {
	char *path;
	uint64_t archive_offset;
	struct elf_file *file;
	struct elf_file *debug_file;
	struct elf_file *embedded_file; /* MiniDebugInfo */
	struct go_table *go;
	struct symbol_table symbols;
	struct plt plt;
	bool has_lines;
};

static bool has_symtab(const struct elf_file *file)
{
	return file && elf_file_section_of_type(file, SHT_SYMTAB);
}

static bool has_dwarf(const struct elf_file *file)
{
	return file && elf_file_debug_section(file, "info");
}

/* A table that cannot be read costs only its own names. */
static int add_symbols(struct binary *binary, const struct elf_file *file, unsigned type)
{
	return file && symbol_table_add(&binary->symbols, file, type) == -ENOMEM ? -ENOMEM : 0;
}

static int index_symbols(struct binary *binary)
{
	const struct elf_file *fullest =
		has_symtab(binary->debug_file) ? binary->debug_file : binary->file;

	if (add_symbols(binary, fullest, SHT_SYMTAB))
		return -ENOMEM;
	if (!binary->symbols.has_locals) {
		binary->embedded_file = debug_search_embedded(binary->file);
		if (add_symbols(binary, binary->file, SHT_DYNSYM) ||
		    add_symbols(binary, binary->embedded_file, SHT_SYMTAB))
			return -ENOMEM;
	}
	binary->symbols.linker_can_fold = aliases_linker_can_fold(fullest);
	return symbol_table_seal(&binary->symbols, binary->file);
}

static int open_member(int fd, struct archive_member member, struct elf_file **ret)
{
	if (!member.offset)
		return elf_file_open(fd, ret);

	AUTO_FREE char *image = malloc(member.size);
	if (!image)
		return -ENOMEM;

	ssize_t size = TEMP_FAILURE_RETRY(pread(fd, image, member.size, (off_t)member.offset));

	return size < 0 ? -EIO : elf_file_adopt_image(take_ptr(image), (size_t)size, ret);
}

int binary_create(int fd, const char *path, struct finder *finder, struct binary **ret)
{
	return binary_create_member(fd, (struct archive_member){ 0 }, path, finder, ret);
}

int binary_create_member(int fd, struct archive_member member, const char *path,
			 struct finder *finder, struct binary **ret)
{
	struct elf_file *file;
	int error = open_member(fd, member, &file) ?: binary_adopt(file, path, finder, ret);

	if (!error)
		(*ret)->archive_offset = member.offset;
	return error;
}

int binary_adopt(struct elf_file *file, const char *path, struct finder *finder,
		 struct binary **ret)
{
	AUTO(binary_destroy_guard) struct binary *binary = calloc(1, sizeof(*binary));

	if (!binary) {
		elf_file_close(file);
		return -ENOMEM;
	}
	binary->file = file;
	binary->path = strdup(path);
	if (!binary->path)
		return -ENOMEM;
	if (binary->file->truncated)
		finder_notify(finder, "%s is truncated or damaged, so it may lack names", path);
	if (!has_symtab(binary->file) || !has_dwarf(binary->file))
		binary->debug_file = debug_search_separate(finder, binary->file, path);
	if (!has_symtab(binary->file) && !elf_file_section_of_type(binary->file, SHT_DYNSYM) &&
	    dynamic_sections_rebuild(binary->file))
		return -ENOMEM;
	if (go_table_create(binary->file, &binary->go) == -ENOMEM || index_symbols(binary))
		return -ENOMEM;
	binary->has_lines = binary->go || has_dwarf(binary->file) || has_dwarf(binary->debug_file);
	*ret = take_ptr(binary);
	return 0;
}

void binary_destroy(struct binary *binary)
{
	if (!binary)
		return;
	plt_deinit(&binary->plt);
	symbol_table_deinit(&binary->symbols);
	go_table_destroy(binary->go);
	elf_file_close(binary->embedded_file);
	elf_file_close(binary->debug_file);
	elf_file_close(binary->file);
	free(binary->path);
	free(binary);
}

void binary_defer_reads(struct binary *binary, struct elf_reader *reader)
{
	/* Relocations are too many to come a block at a time. */
	plt_index(&binary->plt, binary->file);
	binary->file->reader = reader;
	if (binary->debug_file)
		binary->debug_file->reader = reader;
}

uint64_t binary_reads_deferred(const struct binary *binary)
{
	return binary->file->reader ? binary->file->reader->deferred : 0;
}

const char *binary_build_id(const struct binary *binary)
{
	return binary->file->build_id;
}

static bool is_code(const GElf_Phdr *segment)
{
	return segment->p_type == PT_LOAD && segment->p_flags & PF_X;
}

bool binary_find_segment(const struct binary *binary, uint64_t file_offset, struct segment *ret)
{
	vector_for_each(segment, &binary->file->segments) {
		uint64_t start = binary->archive_offset + segment->p_offset;

		if (is_code(segment) && file_offset - start < segment->p_filesz) {
			*ret = (struct segment){ start, segment->p_vaddr, segment->p_filesz };
			return true;
		}
	}
	return false;
}

bool binary_find_loaded_code(const struct binary *binary, uint64_t known_offset,
			     uint64_t known_address, uint64_t address, uint64_t *ret_offset)
{
	const uint64_t page_bytes = (uint64_t)getpagesize();
	const GElf_Phdr *known = NULL;
	bool follows_code = false;

	/* A page may hold the end of one segment and the start of the next, and be mapped twice. */
	known_offset -= binary->archive_offset;
	vector_for_each(segment, &binary->file->segments) {
		if (follows_code && !known && segment->p_type == PT_LOAD && !is_code(segment) &&
		    known_offset + page_bytes > segment->p_offset &&
		    known_offset < segment->p_offset + segment->p_filesz)
			known = segment;
		follows_code |= is_code(segment);
	}
	if (!known)
		return false;

	uint64_t linked = address - known_address + known_offset - known->p_offset + known->p_vaddr;

	vector_for_each(segment, &binary->file->segments) {
		if (is_code(segment) && linked - segment->p_vaddr < segment->p_filesz) {
			*ret_offset = binary->archive_offset + segment->p_offset +
				      (linked - segment->p_vaddr);
			return true;
		}
	}
	return false;
}

bool binary_find_function(struct binary *binary, uint64_t address, struct function *ret)
{
	struct go_function go;

	if (binary->go && go_table_find(binary->go, address, &go)) {
		*ret = go.function;
		return true;
	}
	return plt_find(&binary->plt, binary->file, &binary->symbols, address, ret) ||
	       symbol_table_find(&binary->symbols, address, ret);
}

bool binary_find_symbol(struct binary *binary, const char *name, uint64_t *ret_address)
{
	return symbol_table_find_name(&binary->symbols, name, ret_address);
}

int binary_visit_functions(struct binary *binary, function_visitor *visit, void *context)
{
	int result = binary->go ? go_table_visit(binary->go, visit, context) : 0;

	return result ?: symbol_table_visit(&binary->symbols, visit, context);
}

bool binary_has_lines(const struct binary *binary)
{
	return binary->has_lines;
}

struct go_table *binary_go_table(const struct binary *binary)
{
	return binary->go;
}

const char *binary_path(const struct binary *binary)
{
	return binary->path;
}

const struct elf_file *binary_file(const struct binary *binary)
{
	return binary->file;
}

const struct elf_file *binary_debug_file(const struct binary *binary)
{
	return binary->debug_file;
}

size_t binary_memory_bytes(const struct binary *binary)
{
	return sizeof(*binary) + symbol_table_memory_bytes(&binary->symbols) +
	       (binary->file->image ? binary->file->size : 0) +
	       (binary->embedded_file ? binary->embedded_file->size : 0) +
	       (binary->go ? go_table_memory_bytes(binary->go) : 0);
}
