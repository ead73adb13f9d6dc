/*
 * The selected samples of a profile, in the form that web/recording.js reads.
 *
 * Stacks become the nodes of one call tree of functions. Samples that differ only in time and
 * weight share a "shape". Groups, nodes and shapes are numbered from 0 as they are met, so the page
 * holds no name that the selection left out.
 */
#pragma once

#include "client/exports/exports.h"

/* The groups of one dimension. */
struct group_list {
	VECTOR(struct group) groups;
	struct map numbers; /* by key, plus 1 */
};

/* Each has a varint for each sample. They compress much better apart than interleaved. */
enum track_column {
	TRACK_TIMES, /* since the previous sample */
	TRACK_SHAPES,
	TRACK_WEIGHTS,
	TRACK_HOLDS, /* only of retained memory: how long it was held plus 1, or 0 if not freed */
	TRACK_BYTES, /* only of an event with paths: how many the call moved */
	TRACK_COLUMNS
};

/* The samples of one event. */
struct track {
	struct buffer columns[TRACK_COLUMNS];
	size_t size;
	uint64_t last_time_ns;
	/*
	 * The samples that are only a part of their duration, as varints: the sample's index, that
	 * of the duration's first part, and the end and the length of the whole.
	 */
	struct buffer parts;
	size_t part_count;
};

struct sample_pack {
	struct group_list lists[DIMENSION_COUNT];
	struct buffer nodes; /* varints: how far back the parent is, and the function */
	uint32_t node_count;
	struct buffer shapes; /* varints: the members of struct shape, in their order */
	uint32_t shape_count;
	VECTOR(struct track) tracks; /* by event */
};

/* Zero-initialise @pack, and release it even after a failure. */
int sample_pack_fill(struct sample_pack *pack, const struct export_input *input);
void sample_pack_deinit(struct sample_pack *pack);

/* The number of a group that is in @list. The binary of every function is in the pack. */
static inline uint32_t group_list_number(const struct group_list *list, struct group group)
{
	return (uint32_t)map_get(&list->numbers, group.key) - 1;
}
