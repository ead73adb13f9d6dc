/* Which generated function lay at an address, and when. Zero-initialise it. */
#pragma once

#include <stdbool.h>

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/map.h"
#include "common/vector.h"

/* Something happened after @earliest_ns and by @latest_ns. A jitdump knows exactly when. */
struct jit_moment {
	uint64_t earliest_ns;
	uint64_t latest_ns;
};

struct jit_line {
	uint64_t offset; /* in the function; they are sorted */
	uint32_t line;
	const char *file;
};

struct jit_lines {
	struct jit_line *items;
	size_t count;
	size_t capacity;
};

struct jit_span {
	uint64_t address;
	uint64_t size;
	uint64_t serial;
	/* It is certain to have been there from the one time until the other. */
	uint64_t from_ns;
	uint64_t until_ns;
	struct jit_lines lines;
	char name[];
};

struct jit_history {
	struct map pages;
	VECTOR(struct jit_span *) replaced;
	uint64_t last_serial;
	uint64_t forgotten_ns;
	size_t bytes;
};

void jit_history_deinit(struct jit_history *history);

/*
 * Replaces whatever the new function overlaps, and takes over the items of @lines, if given.
 * Returns 1, 0 if it was known already or makes no sense, -ENOMEM, or -EFBIG if there are too many.
 */
int jit_history_add(struct jit_history *history, uint64_t address, uint64_t size,
		    struct cursor name, struct jit_lines *lines, struct jit_moment moment);

/* Returns as jit_history_add() does. */
int jit_history_move(struct jit_history *history, uint64_t from, uint64_t to,
		     struct jit_moment moment);

void jit_history_forget(struct jit_history *history, uint64_t time_ns);

const struct jit_span *jit_history_find(const struct jit_history *history, uint64_t address,
					uint64_t time_ns);
