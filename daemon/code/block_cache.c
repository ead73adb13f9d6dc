#include "daemon/code/block_cache.h"

#include <errno.h>

#include "common/clock.h"
#include "common/macros.h"

#define BLOCK_BYTES (8 * KIB)
#define MAX_BLOCKS (8 * MIB / BLOCK_BYTES)

/* A file system that answers each time, but slowly, must not hold the samples up for ever. */
#define SLOW_FETCH_NS (200 * NS_PER_MS)
#define MAX_SLOW_NS (5 * NS_PER_S)

struct block {
	const struct elf_file *file;
	uint64_t offset;
	bool arrived;
	bool used;
	int error;
	uint8_t bytes[BLOCK_BYTES];
};

static uint64_t block_key(const struct elf_file *file, uint64_t offset)
{
	return (uint64_t)file->fd << 40 | offset / BLOCK_BYTES;
}

static void run_fetch(struct job *job)
{
	struct block_cache *cache = container_of(job, struct block_cache, job);

	vector_for_each(entry, &cache->fetching) {
		struct block *block = *entry;

		block->error = elf_file_read(block->file, block->offset,
					     MIN(BLOCK_BYTES, block->file->size - block->offset),
					     block->bytes);
	}
}

static void start_fetch(struct block_cache *cache);

static void finish_fetch(struct job *job)
{
	struct block_cache *cache = container_of(job, struct block_cache, job);
	uint64_t took_ns = clock_now_ns() - cache->fetch_start_ns;

	/* Without a limit, one long stall would count against the file for hours. */
	if (took_ns > SLOW_FETCH_NS)
		cache->slow_ns = MIN(cache->slow_ns + took_ns, 2 * MAX_SLOW_NS);
	vector_for_each(block, &cache->fetching) {
		(*block)->arrived = true;
		cache->has_failed |= (*block)->error != 0;
	}
	vector_deinit(&cache->fetching);
	start_fetch(cache);
}

static void start_fetch(struct block_cache *cache)
{
	if (block_cache_is_fetching(cache) || !cache->wanted.count)
		return;
	memcpy(&cache->fetching, &cache->wanted, sizeof(cache->wanted));
	memset(&cache->wanted, 0, sizeof(cache->wanted));
	cache->fetch_start_ns = clock_now_ns();
	cache->job =
		(struct job){ .run = run_fetch, .finish = finish_fetch, .device = cache->device };
	jobs_submit(cache->jobs, &cache->job);
}

static void drop_blocks(struct block_cache *cache, bool unused_too)
{
	AUTO(vector_guard) VECTOR(struct block *) dropped = { 0 };

	map_for_each(entry, &cache->blocks) {
		struct block *block = entry->pointer;

		if (block->arrived && (block->used || unused_too) && vector_push(&dropped, block))
			break;
	}
	vector_for_each(block, &dropped) {
		map_remove(&cache->blocks, block_key((*block)->file, (*block)->offset));
		free(*block);
	}
}

static int want_block(struct block_cache *cache, const struct elf_file *file, uint64_t offset)
{
	/* It is asked for again when the blocks that fill the cache have arrived. */
	if (cache->wanted.count >= MAX_BLOCKS)
		return 0;

	struct block *block = malloc(sizeof(*block));

	if (!block || vector_reserve(&cache->wanted, cache->wanted.count + 1) ||
	    map_set_pointer(&cache->blocks, block_key(file, offset), block)) {
		free(block);
		return -ENOMEM;
	}
	block->file = file;
	block->offset = offset;
	block->arrived = block->used = false;
	cache->wanted.items[cache->wanted.count++] = block;
	return 0;
}

static int put_off(struct block_cache *cache)
{
	cache->reader.deferred++;
	start_fetch(cache);
	cache->listener->put_off(cache->listener,
				 cache->slow_ns <= MAX_SLOW_NS && !job_is_overdue(&cache->job));
	return -EWOULDBLOCK;
}

static int read_blocks(struct elf_reader *reader, const struct elf_file *file, uint64_t offset,
		       size_t size, void *ret)
{
	struct block_cache *cache = container_of(reader, struct block_cache, reader);
	uint64_t first = offset - offset % BLOCK_BYTES, end = offset + size;
	bool complete = true;

	for (uint64_t at = first; at < end; at += BLOCK_BYTES) {
		const struct block *block = map_get_pointer(&cache->blocks, block_key(file, at));

		if (!block && want_block(cache, file, at))
			return -ENOMEM;
		complete &= block && block->arrived;
	}
	if (!complete)
		return put_off(cache);

	for (uint64_t at = first; at < end; at += BLOCK_BYTES) {
		struct block *block = map_get_pointer(&cache->blocks, block_key(file, at));
		uint64_t from = MAX(at, offset);

		block->used = true;
		if (block->error)
			return block->error;
		memcpy((uint8_t *)ret + (from - offset), block->bytes + (from - at),
		       MIN(at + BLOCK_BYTES, end) - from);
	}
	if (cache->blocks.count > 2 * MAX_BLOCKS)
		drop_blocks(cache, false);
	return 0;
}

void block_cache_init(struct block_cache *cache, struct jobs *jobs, uint64_t device,
		      struct block_listener *listener)
{
	*cache = (struct block_cache){ .reader = { .read = read_blocks, .thread = pthread_self() },
				       .jobs = jobs,
				       .device = device,
				       .listener = listener };
}

void block_cache_deinit(struct block_cache *cache)
{
	map_for_each(entry, &cache->blocks)
		free(entry->pointer);
	map_deinit(&cache->blocks);
	vector_deinit(&cache->wanted);
}

bool block_cache_is_fetching(const struct block_cache *cache)
{
	return cache->fetching.count;
}

void block_cache_trim(struct block_cache *cache, size_t *room_bytes)
{
	size_t bytes = cache->blocks.count * BLOCK_BYTES;

	if (bytes > *room_bytes || cache->has_failed)
		drop_blocks(cache, true);
	else
		*room_bytes -= bytes;
	cache->has_failed = false;
	/* A file that has become quick again is slowly forgiven. */
	cache->slow_ns -= MIN(cache->slow_ns, SLOW_FETCH_NS);
}
