#include "daemon/symbolize/build_id_finder.h"

#include <errno.h>
#include <fts.h>

#include "common/log.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/symbols/host_finder.h"

static int open_path(struct build_id_finder *by_id, const char *path)
{
	return by_id->finder.open(&by_id->finder, FINDER_HOST, path);
}

/* Of several files of one build, one with DWARF wins. */
static void note_file(struct build_id_finder *by_id, const char *path)
{
	AUTO(elf_file_close_guard) struct elf_file *file = NULL;
	int fd = open_path(by_id, path);
	uint32_t build_id;
	uint32_t path_id;

	if (fd < 0 || elf_file_adopt(fd, &file) || !file->build_id[0] ||
	    interner_add(&by_id->texts, file->build_id, strlen(file->build_id), &build_id) < 0)
		return;

	bool better =
		elf_file_debug_section(file, "info") ||
		(!map_get(&by_id->paths, build_id) && (elf_file_section_of_type(file, SHT_SYMTAB) ||
						       elf_file_debug_section(file, "str")));

	if (better && interner_add(&by_id->texts, path, strlen(path), &path_id) >= 0)
		map_set(&by_id->paths, build_id, path_id);
}

static void scan_directories(struct build_id_finder *by_id)
{
	char *const *roots = (char *const *)by_id->finder.debug_directories;
	FTS *walk =
		roots[0] ? fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL) : NULL;

	by_id->scanned = true;
	if (!walk)
		return;
	for (FTSENT *entry; (entry = fts_read(walk));) {
		progress_bar_show(by_id->progress, "searching", entry->fts_name, 0, 0);
		if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
			note_file(by_id, entry->fts_path);
	}
	fts_close(walk);
}

static int show_download(debuginfod_client *client, long done, long total)
{
	struct build_id_finder *by_id = debuginfod_get_user_data(client);

	progress_bar_show(by_id->progress, "fetching", by_id->subject, (uint64_t)MAX(done, 0),
			  (uint64_t)MAX(total, 0));
	return 0;
}

static int download(struct build_id_finder *by_id, const char *build_id)
{
	int fd =
		debuginfod_find_debuginfo(by_id->servers, (const unsigned char *)build_id, 0, NULL);

	if (fd < 0 && fd != -ENOENT && !by_id->reported_server) {
		by_id->reported_server = true;
		progress_bar_clear(by_id->progress);
		log_message("cannot fetch debug files: %s; check DEBUGINFOD_URLS", strerror(-fd));
	}
	return fd;
}

static int open_build_id(struct finder *finder, const char *build_id)
{
	struct build_id_finder *by_id = container_of(finder, struct build_id_finder, finder);

	if (!by_id->scanned)
		scan_directories(by_id);

	uint64_t path =
		map_get(&by_id->paths, interner_find(&by_id->texts, build_id, strlen(build_id)));

	if (path)
		return open_path(by_id, interner_text(&by_id->texts, (uint32_t)path));
	return by_id->servers ? download(by_id, build_id) : -ENOENT;
}

static void log_notice(struct finder *finder, const char *message)
{
	progress_bar_clear(container_of(finder, struct build_id_finder, finder)->progress);
	log_message("%s", message);
}

void build_id_finder_init(struct build_id_finder *by_id, const char *const *directories,
			  struct progress_bar *progress)
{
	const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);

	*by_id = (struct build_id_finder){ .finder = host_finder(directories),
					   .progress = progress,
					   .subject = "",
					   .servers = urls && urls[0] ? debuginfod_begin() : NULL };
	by_id->finder.notice = log_notice;
	by_id->finder.open_build_id = open_build_id;
	if (by_id->servers) {
		debuginfod_set_user_data(by_id->servers, by_id);
		debuginfod_set_progressfn(by_id->servers, show_download);
	}
}

void build_id_finder_deinit(struct build_id_finder *by_id)
{
	if (by_id->servers)
		debuginfod_end(by_id->servers);
	interner_deinit(&by_id->texts);
	map_deinit(&by_id->paths);
}
