#include "common/interner.h"

#include <errno.h>
#include <xxhash.h>

#include "common/macros.h"

#define BLOCK_BYTES (32 * KIB)

void interner_deinit(struct interner *interner)
{
	vector_for_each(block, &interner->blocks)
		free(*block);
	vector_deinit(&interner->blocks);
	vector_deinit(&interner->entries);
	map_deinit(&interner->by_hash);
	*interner = (struct interner){ 0 };
}

static uint32_t find_in_chain(const struct interner *interner, uint32_t id, const void *data,
			      size_t size)
{
	for (; id; id = interner_get(interner, id)->same_hash) {
		const struct interned *entry = interner_get(interner, id);

		if (entry->size == size && (!size || !memcmp(entry->data, data, size)))
			break;
	}
	return id;
}

uint32_t interner_find(const struct interner *interner, const void *data, size_t size)
{
	uint32_t first = (uint32_t)map_get(&interner->by_hash, XXH3_64bits(data, size));

	return find_in_chain(interner, first, data, size);
}

static const char *store(struct interner *interner, const void *data, size_t size)
{
	size_t needed = roundup(size + 1, 8);

	if (needed > interner->spare_size) {
		size_t block_size = MAX(needed, BLOCK_BYTES);
		char *block = malloc(block_size);

		if (!block || vector_push(&interner->blocks, block)) {
			free(block);
			return NULL;
		}
		interner->spare = block;
		interner->spare_size = block_size;
		interner->bytes += block_size;
	}

	char *copy = interner->spare;

	if (size)
		memcpy(copy, data, size);
	copy[size] = '\0';
	interner->spare += needed;
	interner->spare_size -= needed;
	return copy;
}

int interner_add(struct interner *interner, const void *data, size_t size, uint32_t *ret_id)
{
	uint64_t hash = XXH3_64bits(data, size);
	uint32_t first = (uint32_t)map_get(&interner->by_hash, hash);
	uint32_t id = find_in_chain(interner, first, data, size);

	if (id) {
		*ret_id = id;
		return 0;
	}
	if (size >= UINT32_MAX || interner_count(interner) >= INT32_MAX)
		return -E2BIG;

	struct interned entry = { store(interner, data, size), (uint32_t)size, first };

	id = interner_count(interner) + 1;
	if (!entry.data || vector_reserve(&interner->entries, id) ||
	    map_set(&interner->by_hash, hash, id))
		return -ENOMEM;
	interner->entries.items[interner->entries.count++] = entry;
	interner->bytes += sizeof(entry) + 3 * sizeof(struct map_entry);
	*ret_id = id;
	return 1;
}
