#include "daemon/symbols/ranges.h"

#include <errno.h>
#include <stdbool.h>

#include "common/cleanup.h"

#define DIGIT_BITS 8
#define DIGIT_VALUES (1U << DIGIT_BITS)

static uint64_t address_of(const void *items, size_t index, size_t item_size)
{
	return *(const uint64_t *)((const char *)items + index * item_size);
}

static void sort_by_digit(const char *from, char *to, size_t count, size_t item_size,
			  unsigned shift)
{
	size_t next[DIGIT_VALUES + 1] = { 0 };

	for (size_t i = 0; i < count; i++)
		next[(address_of(from, i, item_size) >> shift) % DIGIT_VALUES + 1]++;
	for (size_t digit = 1; digit < DIGIT_VALUES; digit++)
		next[digit] += next[digit - 1];
	for (size_t i = 0; i < count; i++) {
		size_t place = next[(address_of(from, i, item_size) >> shift) % DIGIT_VALUES]++;

		memcpy(to + place * item_size, from + i * item_size, item_size);
	}
}

/* A radix sort, from @items into @sorted: one binary's addresses differ in about three bytes. */
static void sort_into(char *items, char *sorted, size_t count, size_t item_size)
{
	uint64_t varying_bits = 0;
	char *from = items;

	for (size_t i = 1; i < count; i++)
		varying_bits |= address_of(items, 0, item_size) ^ address_of(items, i, item_size);
	for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
		char *to = from == items ? sorted : items;

		if ((varying_bits >> shift) % DIGIT_VALUES) {
			sort_by_digit(from, to, count, item_size, shift);
			from = to;
		}
	}
	if (from == items)
		memcpy(sorted, items, count * item_size);
}

/* Many tables, such as kallsyms, are in order but for a tail. Only that is sorted, and merged in.
 */
int sort_items_by_address(void *items, size_t count, size_t item_size)
{
	char *bytes = items;
	size_t head = 1;

	while (head < count &&
	       address_of(items, head - 1, item_size) <= address_of(items, head, item_size))
		head++;
	if (head >= count)
		return 0;

	size_t tail = count - head;
	AUTO_FREE char *sorted = malloc(tail * item_size);
	if (!sorted)
		return -ENOMEM;

	sort_into(bytes + head * item_size, sorted, tail, item_size);
	while (tail) {
		bool from_head = head && address_of(items, head - 1, item_size) >
						 address_of(sorted, tail - 1, item_size);
		const char *last =
			from_head ? bytes + --head * item_size : sorted + --tail * item_size;

		memcpy(bytes + (head + tail) * item_size, last, item_size);
	}
	return 0;
}

size_t count_items_up_to(const void *items, size_t count, size_t item_size, uint64_t address)
{
	size_t low = 0;

	/* The table is seldom in the cache, so both of the next places are fetched meanwhile. */
	while (count) {
		size_t half = count / 2;

		__builtin_prefetch((const char *)items + (low + half / 2) * item_size);
		__builtin_prefetch((const char *)items + (low + half + half / 2) * item_size);
		low += address_of(items, low + half, item_size) <= address ? count - half : 0;
		count = half;
	}
	return low;
}

void ranges_deinit(struct ranges *ranges)
{
	vector_deinit(ranges);
}

int ranges_add(struct ranges *ranges, uint64_t start, uint64_t end, uint32_t value)
{
	return vector_push(ranges, (struct range){ .start = start, .end = end, .value = value });
}

/* Among the first @count ranges, the number of the last one that ends above @address; or 0. */
static size_t last_reaching(const struct ranges *ranges, size_t count, uint64_t address)
{
	while (count && ranges->items[count - 1].end <= address)
		count = ranges->items[count - 1].outer;
	return count;
}

int ranges_seal(struct ranges *ranges)
{
	if (ranges->count > UINT32_MAX || sort_by_address(ranges)) {
		ranges_deinit(ranges);
		return -ENOMEM;
	}
	for (size_t i = 0; i < ranges->count; i++)
		ranges->items[i].outer = (uint32_t)last_reaching(ranges, i, ranges->items[i].end);
	return 0;
}

const struct range *ranges_find(const struct ranges *ranges, uint64_t address,
				const struct range *previous)
{
	size_t count = previous ? (size_t)(previous - ranges->items)
				: count_up_to_address(ranges, address);
	size_t number = last_reaching(ranges, count, address);

	return number ? &ranges->items[number - 1] : NULL;
}
