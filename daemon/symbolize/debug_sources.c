#include "daemon/symbolize/debug_sources.h"

#include <errno.h>
#include <fts.h>

#include "common/log.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/symbols/host_finder.h"

static int open_path(struct debug_sources *sources, const char *path)
{
	return sources->finder.open(&sources->finder, FINDER_HOST, path);
}

/* Of several files of one build, one with DWARF wins. */
static void note_file(struct debug_sources *sources, const char *path)
{
	AUTO(elf_file_close_guard) struct elf_file *file = NULL;
	int fd = open_path(sources, path);
	uint32_t build_id;
	uint32_t path_id;

	if (fd < 0 || elf_file_adopt(fd, &file) || !file->build_id[0] ||
	    interner_add(&sources->texts, file->build_id, strlen(file->build_id), &build_id) < 0)
		return;

	bool better = elf_file_debug_section(file, "info") ||
		      (!map_get(&sources->paths, build_id) &&
		       (elf_file_section_of_type(file, SHT_SYMTAB) ||
			elf_file_debug_section(file, "str")));

	if (better && interner_add(&sources->texts, path, strlen(path), &path_id) >= 0)
		map_set(&sources->paths, build_id, path_id);
}

static void scan_directories(struct debug_sources *sources)
{
	char *const *roots = (char *const *)sources->finder.debug_directories;
	FTS *walk =
		roots[0] ? fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL) : NULL;

	sources->scanned = true;
	if (!walk)
		return;
	for (FTSENT *entry; (entry = fts_read(walk));) {
		progress_show(sources->progress, "searching", entry->fts_name, 0, 0);
		if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
			note_file(sources, entry->fts_path);
	}
	fts_close(walk);
}

static int show_download(debuginfod_client *client, long done, long total)
{
	struct debug_sources *sources = debuginfod_get_user_data(client);

	progress_show(sources->progress, "fetching", sources->subject, (uint64_t)MAX(done, 0),
		      (uint64_t)MAX(total, 0));
	return 0;
}

static int download(struct debug_sources *sources, const char *build_id)
{
	int fd = debuginfod_find_debuginfo(sources->servers, (const unsigned char *)build_id, 0,
					   NULL);

	if (fd < 0 && fd != -ENOENT && !sources->reported_server) {
		sources->reported_server = true;
		progress_clear(sources->progress);
		log_message("cannot fetch debug files: %s; check DEBUGINFOD_URLS", strerror(-fd));
	}
	return fd;
}

static int open_build_id(struct finder *finder, const char *build_id)
{
	struct debug_sources *sources = container_of(finder, struct debug_sources, finder);

	if (!sources->scanned)
		scan_directories(sources);

	uint64_t path = map_get(&sources->paths,
				interner_find(&sources->texts, build_id, strlen(build_id)));

	if (path)
		return open_path(sources, interner_text(&sources->texts, (uint32_t)path));
	return sources->servers ? download(sources, build_id) : -ENOENT;
}

static void log_notice(struct finder *finder, const char *message)
{
	progress_clear(container_of(finder, struct debug_sources, finder)->progress);
	log_message("%s", message);
}

void debug_sources_init(struct debug_sources *sources, const char *const *directories,
			struct progress *progress)
{
	const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);

	*sources = (struct debug_sources){ .finder = host_finder(directories),
					   .progress = progress,
					   .subject = "",
					   .servers = urls && urls[0] ? debuginfod_begin() : NULL };
	sources->finder.notice = log_notice;
	sources->finder.open_build_id = open_build_id;
	if (sources->servers) {
		debuginfod_set_user_data(sources->servers, sources);
		debuginfod_set_progressfn(sources->servers, show_download);
	}
}

void debug_sources_deinit(struct debug_sources *sources)
{
	if (sources->servers)
		debuginfod_end(sources->servers);
	interner_deinit(&sources->texts);
	map_deinit(&sources->paths);
}
