/* Finds where the lines of a file have gone after edits. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LINE_GONE UINT32_MAX

struct line_hashes {
	const uint64_t *items;
	uint32_t count;
};

/*
 * Sets @ret[i] to the index in @after of line i of @before, or LINE_GONE. Lines keep their order.
 * Those that were changed in place, with none added or removed among them, still match.
 */
int line_match(struct line_hashes before, struct line_hashes after, uint32_t *ret);
