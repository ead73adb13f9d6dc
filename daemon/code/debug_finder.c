#include "daemon/code/debug_finder.h"

#include "common/cursor.h"

static int open_file(struct finder *finder, enum finder_place place, const char *path)
{
	struct debug_finder *debug = container_of(finder, struct debug_finder, finder);
	const struct target_request request = {
		.what = place == FINDER_TARGET ? OPENER_TARGET_FILE : OPENER_HOST_FILE,
		.pid = debug->pid,
		.root = debug->root,
		.path = path,
	};
	uint32_t root = 0;
	int fd = debug->target->open(debug->target, &request, &root);

	if (place == FINDER_TARGET)
		finder->target_is_host = root == OPENER_HOST_ROOT;
	return fd;
}

static void keep_notice(struct finder *finder, const char *message)
{
	struct debug_finder *debug = container_of(finder, struct debug_finder, finder);

	buffer_put(&debug->notices, message, strlen(message) + 1);
}

void debug_finder_init(struct debug_finder *debug, struct target *target, uint32_t pid,
		       uint32_t root)
{
	*debug = (struct debug_finder){
		.finder = { .open = open_file,
			    .notice = keep_notice,
			    .debug_directories = target->debug_directories },
		.target = target,
		.pid = pid,
		.root = root,
	};
}

void debug_finder_deinit(struct debug_finder *debug)
{
	buffer_deinit(&debug->notices);
}

void debug_finder_send_notices(struct debug_finder *debug, struct publisher *publisher)
{
	struct cursor notices = cursor_over(debug->notices.data, debug->notices.size);

	while (cursor_left(&notices))
		publisher_notice(publisher, PROFD_ERROR_BAD_FILE, "%s", cursor_string(&notices));
	buffer_deinit(&debug->notices);
}
