/*
 * A finder that also knows files by build id alone: any ELF file below the debug directories,
 * whatever it is called, and then the servers in DEBUGINFOD_URLS.
 */
#pragma once

#include <elfutils/debuginfod.h>

#include "common/interner.h"
#include "daemon/symbolize/progress_bar.h"
#include "daemon/symbols/finder.h"

struct build_id_finder {
	struct finder finder;
	struct progress_bar *progress;
	const char *subject; /* what the progress bar calls a download */

	bool scanned;
	struct interner texts;
	struct map paths; /* from a build id to a path, both as ids in @texts */
	debuginfod_client *servers;
	bool reported_server;
};

/* Borrows both. @directories ends with NULL. */
void build_id_finder_init(struct build_id_finder *by_id, const char *const *directories,
			  struct progress_bar *progress);
void build_id_finder_deinit(struct build_id_finder *by_id);
