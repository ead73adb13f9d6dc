/*
 * Gives each distinct run of bytes an id: 1, 2, 3... Zero-initialise it.
 *
 * The stored copies are aligned to 8 bytes, end with an extra NUL, and stay where they are until
 * interner_deinit(). Keys that are structures must have their padding zeroed.
 */
#pragma once

#include <stdint.h>

#include "common/map.h"
#include "common/vector.h"

struct interned {
	const void *data;
	uint32_t size;
	uint32_t same_hash; /* the previous id with this hash, or 0 */
};

struct interner {
	VECTOR(struct interned) entries;
	struct map by_hash;
	VECTOR(char *) blocks;
	char *spare;
	size_t spare_size;
	size_t bytes; /* roughly the memory held, for callers that bound it */
};

void interner_deinit(struct interner *interner);

/* 0 when absent. */
uint32_t interner_find(const struct interner *interner, const void *data, size_t size);

/* Returns 1 if the bytes are new, 0 if they were known, or a negative errno. */
int interner_add(struct interner *interner, const void *data, size_t size, uint32_t *ret_id);

static inline uint32_t interner_count(const struct interner *interner)
{
	return (uint32_t)interner->entries.count;
}

static inline const struct interned *interner_get(const struct interner *interner, uint32_t id)
{
	return &interner->entries.items[id - 1];
}

/* Id 0 is the empty string. */
static inline const char *interner_text(const struct interner *interner, uint32_t id)
{
	return id ? interner_get(interner, id)->data : "";
}
