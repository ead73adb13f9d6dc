/* A patience diff: lines that occur once on each side are anchors, and the gaps are done alike. */
#include "client/lsp/line_match.h"

#include <errno.h>

#include "common/cleanup.h"
#include "common/map.h"
#include "common/vector.h"

/* Each level takes linear time. Real edits need two or three. */
#define MAX_DEPTH 16
#define REPEATED UINT64_MAX
#define NO_ANCHOR UINT32_MAX

struct span {
	uint32_t first;
	uint32_t end;
};

struct matching {
	const uint64_t *before;
	const uint64_t *after;
	uint32_t *result;
};

struct anchor {
	uint32_t before;
	uint32_t after;
	uint32_t previous; /* in the longest run that ends here */
};

typedef VECTOR(struct anchor) anchor_vector;

/* Maps each hash to its line plus 1, or to REPEATED. */
static int index_lines(const uint64_t *hashes, struct span span, struct map *ret)
{
	for (uint32_t i = span.first; i < span.end; i++)
		if (map_set(ret, hashes[i], map_get(ret, hashes[i]) ? REPEATED : (uint64_t)i + 1))
			return -ENOMEM;
	return 0;
}

static int find_anchors(const struct matching *matching, struct span old, struct span new,
			anchor_vector *ret)
{
	AUTO(map_deinit) struct map in_old = { 0 };
	AUTO(map_deinit) struct map in_new = { 0 };
	int error = index_lines(matching->before, old, &in_old)
			    ?: index_lines(matching->after, new, &in_new);

	for (uint32_t i = old.first; !error && i < old.end; i++) {
		uint64_t place = map_get(&in_new, matching->before[i]);

		if (place && place != REPEATED && map_get(&in_old, matching->before[i]) != REPEATED)
			error = vector_push(ret, (struct anchor){ i, (uint32_t)place - 1 });
	}
	return error;
}

/* Links the longest run of anchors that is in order on both sides, and gives its last one. */
static int link_anchors(anchor_vector *anchors, uint32_t *ret_last)
{
	AUTO_FREE uint32_t *ends = calloc(anchors->count + 1, sizeof(*ends));
	size_t longest = 0;

	if (!ends)
		return -ENOMEM;
	for (uint32_t i = 0; i < anchors->count; i++) {
		size_t low = 0, high = longest;

		while (low < high) {
			size_t middle = (low + high) / 2;

			if (anchors->items[ends[middle]].after < anchors->items[i].after)
				low = middle + 1;
			else
				high = middle;
		}
		anchors->items[i].previous = low ? ends[low - 1] : NO_ANCHOR;
		ends[low] = i;
		longest += low == longest;
	}
	*ret_last = longest ? ends[longest - 1] : NO_ANCHOR;
	return 0;
}

static void match_ends(const struct matching *matching, struct span *old, struct span *new)
{
	while (old->first < old->end && new->first < new->end &&
	       matching->before[old->first] == matching->after[new->first])
		matching->result[old->first++] = new->first++;
	while (old->first < old->end && new->first < new->end &&
	       matching->before[old->end - 1] == matching->after[new->end - 1])
		matching->result[--old->end] = --new->end;
}

static int match_spans(const struct matching *matching, struct span old, struct span new, int depth)
{
	AUTO(vector_guard) anchor_vector anchors = { 0 };
	uint32_t last = NO_ANCHOR;

	match_ends(matching, &old, &new);
	if (old.first == old.end || new.first == new.end || depth == MAX_DEPTH)
		return 0;

	int error = find_anchors(matching, old, new, &anchors) ?: link_anchors(&anchors, &last);

	if (!anchors.count && old.end - old.first == new.end - new.first)
		while (old.first < old.end)
			matching->result[old.first++] = new.first++;
	while (!error && last < anchors.count) {
		struct anchor anchor = anchors.items[last];

		matching->result[anchor.before] = anchor.after;
		error = match_spans(matching, (struct span){ anchor.before + 1, old.end },
				    (struct span){ anchor.after + 1, new.end }, depth + 1);
		old.end = anchor.before;
		new.end = anchor.after;
		last = anchor.previous;
	}
	return error || !anchors.count ? error : match_spans(matching, old, new, depth + 1);
}

int line_match(struct line_hashes before, struct line_hashes after, uint32_t *ret)
{
	const struct matching matching = { before.items, after.items, ret };

	for (uint32_t i = 0; i < before.count; i++)
		ret[i] = LINE_GONE;
	return match_spans(&matching, (struct span){ 0, before.count },
			   (struct span){ 0, after.count }, 0);
}
