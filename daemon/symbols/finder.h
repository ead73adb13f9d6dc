/* How the symbol readers reach other files, since a worker opens nothing by path itself. */
#pragma once

#include <stdbool.h>

enum finder_place {
	FINDER_TARGET, /* inside the root of the process that mapped the binary */
	FINDER_HOST,
};

/* Embed it in a structure of your own. It is called on the thread that was handed it. */
struct finder {
	/* A read-only descriptor of a regular file, or a negative errno. May block. */
	int (*open)(struct finder *finder, enum finder_place place, const char *path);
	/* Tells the user of a file that is damaged, or belongs to another build. */
	void (*notice)(struct finder *finder, const char *message);
	/* Host directories to search besides /usr/lib/debug; NULL-terminated, or NULL. */
	const char *const *debug_directories;
	/* Optional: the last resort for a debug file, by its build id in hex. Returns as @open
	 * does. */
	int (*open_build_id)(struct finder *finder, const char *build_id);
	bool target_is_host; /* so one search does for both places; open() may set it */
};
