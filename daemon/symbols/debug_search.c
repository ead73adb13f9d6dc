#include "daemon/symbols/debug_search.h"

#include <isa-l/crc.h>
#include <limits.h>
#include <lzma.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/buffer.h"
#include "daemon/symbols/section.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"
#define CRC_BATCH_BYTES (256 * KIB)
#define MAX_EMBEDDED_BYTES (256 * MIB)

struct search {
	struct finder *finder;
	enum finder_place place;
	const char *binary_path;
	const char *link;      /* the name that the binary gives the file; may be NULL */
	const char *directory; /* that @link is relative to, if not the binary's */
	const char *build_id;
	bool has_crc;
	uint32_t crc;
	bool (*accept)(void *context, const struct elf_file *file);
	void *context;
	struct elf_file *found;
	char refused[PATH_MAX];
	const char *refusal;
};

void finder_notify(struct finder *finder, const char *format, ...)
{
	char message[2 * PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	finder->notice(finder, message);
}

static bool has_crc(const struct elf_file *file, uint32_t expected)
{
	AUTO_FREE uint8_t *batch = malloc(CRC_BATCH_BYTES);
	uint32_t crc = 0;

	for (uint64_t done = 0; done < file->size; done += CRC_BATCH_BYTES) {
		size_t size = MIN(CRC_BATCH_BYTES, file->size - done);

		if (!batch || elf_file_read(file, done, size, batch))
			return false;
		crc = crc32_gzip_refl(crc, batch, size);
	}
	return crc == expected;
}

static bool is_same_build(const struct search *search, const struct elf_file *file)
{
	if (search->accept)
		return search->accept(search->context, file);
	if (search->build_id[0] && file->build_id[0])
		return strcmp(search->build_id, file->build_id) == 0;
	return search->has_crc && has_crc(file, search->crc);
}

/* A debuglink may lead back to the stripped binary itself. */
static bool is_stripped(const struct elf_file *file)
{
	return !elf_file_debug_section(file, "info") &&
	       (elf_file_section(file, ".gnu_debuglink") ||
		(!elf_file_section_of_type(file, SHT_SYMTAB) &&
		 !elf_file_debug_section(file, "str") &&
		 !elf_file_debug_section(file, "info.dwo")));
}

/* Takes over @fd, which may be an errno. */
static void try_file(struct search *search, int fd, const char *path)
{
	AUTO(elf_file_close_guard) struct elf_file *file = NULL;

	if (fd < 0)
		return;

	bool damaged = elf_file_adopt(fd, &file) || file->truncated;

	if (!damaged && is_stripped(file))
		return;
	if (!damaged && is_same_build(search, file)) {
		search->found = take_ptr(file);
		return;
	}
	search->refusal = damaged ? "is damaged" : "belongs to another build";
	snprintf(search->refused, sizeof(search->refused), "%s", path);
}

static PRINTF_LIKE(2) void try_path(struct search *search, const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	if (!search->found && length < PATH_MAX)
		try_file(search, search->finder->open(search->finder, search->place, path), path);
}

static int directory_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? (int)(slash - path) + 1 : 0;
}

static const char *base_name(const char *path)
{
	return path + directory_length(path);
}

static void try_build_id(struct search *search, const char *root)
{
	if (search->build_id[0])
		try_path(search, "%s/.build-id/%.2s/%s.debug", root, search->build_id,
			 search->build_id + 2);
}

static void try_usual_places(struct search *search)
{
	const char *path = search->binary_path;
	const char *link = search->link;

	try_build_id(search, SYSTEM_DEBUG_DIRECTORY);
	if (!link)
		return;
	if (link[0] == '/')
		try_path(search, "%s", link);
	else if (search->directory)
		try_path(search, "%s/%s", search->directory, link);
	else if (directory_length(link) && path[0] == '/')
		try_path(search, "%.*s%s", directory_length(path), path, link);
	if (path[0] != '/')
		return;
	link = base_name(link);
	try_path(search, "%.*s%s", directory_length(path), path, link);
	try_path(search, "%.*s.debug/%s", directory_length(path), path, link);
	try_path(search, SYSTEM_DEBUG_DIRECTORY "%.*s%s", directory_length(path), path, link);
}

static void try_debug_directory(struct search *search, const char *root)
{
	const char *path = search->binary_path;

	try_build_id(search, root);
	if (!search->link)
		return;
	try_path(search, "%s/%s", root, base_name(search->link));
	try_path(search, "%s/%.*s%s", root, directory_length(path), path, base_name(search->link));
}

static struct elf_file *run(struct search *search)
{
	search->place = FINDER_TARGET;
	try_usual_places(search);
	search->place = FINDER_HOST;
	if (!search->finder->target_is_host)
		try_usual_places(search);
	for (const char *const *root = search->finder->debug_directories; root && *root; root++)
		try_debug_directory(search, *root);
	if (!search->found && search->build_id[0] && search->finder->open_build_id)
		try_file(search, search->finder->open_build_id(search->finder, search->build_id),
			 search->build_id);

	if (!search->found && search->refusal)
		finder_notify(search->finder, "ignored the debug file %s of %s: it %s",
			      search->refused, search->binary_path, search->refusal);
	return search->found;
}

struct elf_file *debug_search_separate(struct finder *finder, const struct elf_file *binary,
				       const char *path)
{
	struct search search = { .finder = finder,
				 .binary_path = path,
				 .build_id = binary->build_id };
	AUTO(section_deinit) struct section section;

	section_init(&section, binary, elf_file_section(binary, ".gnu_debuglink"));

	struct cursor link = section_read_up_to(&section, 0, PATH_MAX);
	const char *name = cursor_string(&link);

	cursor_take(&link, -(strlen(name) + 1) % 4);
	search.crc = cursor_u32(&link);
	search.has_crc = !link.failed;
	search.link = link.failed ? NULL : name;
	return run(&search);
}

struct elf_file *debug_search_build_id(struct finder *finder, const char *build_id,
				       const char *path)
{
	char link[PATH_MAX];

	snprintf(link, sizeof(link), "%s.debug", base_name(path));
	return run(&(struct search){
		.finder = finder, .binary_path = path, .link = link, .build_id = build_id });
}

struct elf_file *debug_search_shared(struct finder *finder, const struct elf_file *debug,
				     const char *path)
{
	char build_id[BUILD_ID_TEXT_SIZE];
	struct search search = { .finder = finder, .binary_path = path, .build_id = build_id };
	AUTO(section_deinit) struct section section;

	section_init(&section, debug, elf_file_section(debug, ".gnu_debugaltlink"));

	struct cursor link = section_read_up_to(&section, 0, PATH_MAX);

	search.link = cursor_string(&link);
	if (link.failed)
		return NULL;
	build_id_format(link.at, cursor_left(&link), build_id);

	/* Fedora's links are relative to the debug file, and climb to this directory. */
	const char *dwz = strstr(search.link, "../.dwz/");

	if (dwz) {
		search.directory = SYSTEM_DEBUG_DIRECTORY;
		search.link = dwz + strlen("../");
	}
	return run(&search);
}

struct elf_file *debug_search_split(struct finder *finder, const char *directory, const char *name,
				    const char *path,
				    bool (*accept)(void *context, const struct elf_file *file),
				    void *context)
{
	return run(
		&(struct search){ .finder = finder,
				  .binary_path = path,
				  .link = name,
				  .directory = directory && directory[0] == '/' ? directory : NULL,
				  .build_id = "",
				  .accept = accept,
				  .context = context });
}

static bool unpack_xz(struct cursor packed, struct buffer *out)
{
	AUTO(lzma_end)
	lzma_stream stream = { .next_in = packed.at, .avail_in = cursor_left(&packed) };
	lzma_ret result = lzma_stream_decoder(&stream, MAX_EMBEDDED_BYTES, 0);

	while (result == LZMA_OK && out->size < MAX_EMBEDDED_BYTES) {
		stream.avail_out = 64 * KIB;
		stream.next_out = buffer_reserve(out, stream.avail_out);
		if (!stream.next_out)
			return false;
		result = lzma_code(&stream, LZMA_FINISH);
		out->size = stream.total_out;
	}
	return result == LZMA_STREAM_END;
}

struct elf_file *debug_search_embedded(const struct elf_file *binary)
{
	AUTO_BUFFER struct buffer image = { 0 };
	AUTO(section_deinit) struct section section;
	struct elf_file *file = NULL;

	section_init(&section, binary, elf_file_section(binary, ".gnu_debugdata"));

	struct cursor packed = section_read_up_to(&section, 0, UINT64_MAX);

	if (!packed.failed && unpack_xz(packed, &image))
		elf_file_adopt_image(take_ptr(image.data), image.size, &file);
	return file;
}
