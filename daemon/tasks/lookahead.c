#include "daemon/tasks/lookahead.h"

#define MAX_CHANGES_SEARCHED 32

struct change {
	struct pending_change is;
	TAILQ_ENTRY(change) link;
};

TAILQ_HEAD(change_list, change);

void lookahead_deinit(struct lookahead *lookahead)
{
	map_for_each(entry, &lookahead->by_pid) {
		struct change_list *changes = entry->pointer;

		for (struct change *change = TAILQ_FIRST(changes), *next; change; change = next) {
			next = TAILQ_NEXT(change, link);
			mapped_file_release(change->is.file);
			free(change);
		}
		free(changes);
	}
	map_deinit(&lookahead->by_pid);
}

static struct change_list *changes_of(struct lookahead *lookahead, uint32_t pid)
{
	struct change_list *changes = map_get_pointer(&lookahead->by_pid, pid);

	if (changes)
		return changes;
	changes = malloc(sizeof(*changes));
	if (!changes || map_set_pointer(&lookahead->by_pid, pid, changes)) {
		free(changes);
		return NULL;
	}
	TAILQ_INIT(changes);
	return changes;
}

int lookahead_add(struct lookahead *lookahead, uint32_t pid, struct pending_change pending)
{
	struct change_list *changes = changes_of(lookahead, pid);
	struct change *change = changes ? malloc(sizeof(*change)) : NULL;

	if (!change) {
		mapped_file_release(pending.file);
		return -ENOMEM;
	}
	*change = (struct change){ .is = pending };
	TAILQ_INSERT_TAIL(changes, change, link);
	return 0;
}

struct mapped_file *lookahead_take(struct lookahead *lookahead, uint32_t pid, uint64_t time_ns,
				   uint64_t start)
{
	struct change_list *changes = map_get_pointer(&lookahead->by_pid, pid);
	struct change *change = changes ? TAILQ_FIRST(changes) : NULL;

	while (change && (change->is.time_ns != time_ns || change->is.start != start))
		change = TAILQ_NEXT(change, link);
	if (!change)
		return NULL;

	struct mapped_file *file = change->is.file;

	TAILQ_REMOVE(changes, change, link);
	free(change);
	if (TAILQ_EMPTY(changes)) {
		map_remove(&lookahead->by_pid, pid);
		free(changes);
	}
	return file;
}

const struct pending_change *lookahead_find(const struct lookahead *lookahead, uint32_t pid,
					    uint64_t time_ns, uint64_t address)
{
	struct change_list *changes = map_get_pointer(&lookahead->by_pid, pid);
	const struct change *change = changes ? TAILQ_FIRST(changes) : NULL;
	const struct pending_change *last = NULL;

	for (int i = 0; change && i < MAX_CHANGES_SEARCHED; i++, change = TAILQ_NEXT(change, link))
		if (change->is.start <= address && address < change->is.end &&
		    change->is.time_ns <= time_ns && (!last || change->is.time_ns > last->time_ns))
			last = &change->is;
	return last;
}

uint64_t lookahead_next_replacement_ns(const struct lookahead *lookahead, uint32_t pid)
{
	struct change_list *changes = map_get_pointer(&lookahead->by_pid, pid);
	uint64_t time_ns = UINT64_MAX;
	struct change *change;

	if (!changes)
		return time_ns;
	TAILQ_FOREACH(change, changes, link)
		if (change->is.end == UINT64_MAX)
			time_ns = MIN(time_ns, change->is.time_ns);
	return time_ns;
}

bool lookahead_overlaps(const struct lookahead *lookahead, uint32_t pid, uint64_t start,
			uint64_t end)
{
	struct change_list *changes = map_get_pointer(&lookahead->by_pid, pid);
	struct change *change;

	if (!changes)
		return false;
	TAILQ_FOREACH(change, changes, link)
		if (change->is.start < end && start < change->is.end)
			return true;
	return false;
}
