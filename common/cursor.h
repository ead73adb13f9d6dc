/*
 * A bounds-checked reader for foreign little-endian bytes, which it borrows.
 *
 * A read past the end gives zero and sets @failed for good, so a parser reads a whole structure
 * and checks once.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct cursor {
	const uint8_t *at;
	const uint8_t *end;
	bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
	return (struct cursor){ .at = data, .end = size ? (const uint8_t *)data + size : data };
}

static inline size_t cursor_left(const struct cursor *cursor)
{
	return (size_t)(cursor->end - cursor->at);
}

static inline void cursor_fail(struct cursor *cursor)
{
	cursor->at = cursor->end;
	cursor->failed = true;
}

/* Consumes @size bytes and returns where they are, or NULL. */
static inline const void *cursor_take(struct cursor *cursor, uint64_t size)
{
	const uint8_t *start = cursor->at;

	if (size > cursor_left(cursor)) {
		cursor_fail(cursor);
		return NULL;
	}
	if (size)
		cursor->at += size;
	return start;
}

static inline const void *cursor_take_array(struct cursor *cursor, uint64_t count, size_t item_size)
{
	uint64_t size;

	return cursor_take(cursor,
			   __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size);
}

/* Consumes @size bytes as a cursor of their own. */
static inline struct cursor cursor_slice(struct cursor *cursor, uint64_t size)
{
	const void *start = cursor_take(cursor, size);

	return start ? cursor_over(start, size) : (struct cursor){ .failed = cursor->failed };
}

static inline void cursor_read(struct cursor *cursor, void *ret, size_t size)
{
	const void *start = cursor_take(cursor, size);

	if (start)
		memcpy(ret, start, size);
	else
		memset(ret, 0, size);
}

#define CURSOR_DEFINE_READER(name, type)                        \
	static inline type cursor_##name(struct cursor *cursor) \
	{                                                       \
		type value;                                     \
		cursor_read(cursor, &value, sizeof(value));     \
		return value;                                   \
	}
CURSOR_DEFINE_READER(u8, uint8_t)
CURSOR_DEFINE_READER(u16, uint16_t)
CURSOR_DEFINE_READER(u32, uint32_t)
CURSOR_DEFINE_READER(u64, uint64_t)

/* Unsigned LEB128. */
static inline uint64_t cursor_varint(struct cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
		uint8_t byte = *cursor->at++;

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return value;
	}
	cursor_fail(cursor);
	return 0;
}

/* Signed LEB128. */
static inline int64_t cursor_signed_varint(struct cursor *cursor)
{
	size_t left = cursor_left(cursor);
	uint64_t value = cursor_varint(cursor);
	size_t bits = 7 * (left - cursor_left(cursor));
	bool is_negative = !cursor->failed && bits < 64 && value >> (bits - 1);

	return (int64_t)(is_negative ? value | UINT64_MAX << bits : value);
}

static inline int64_t cursor_zigzag(struct cursor *cursor)
{
	uint64_t value = cursor_varint(cursor);

	return (int64_t)((value >> 1) ^ -(value & 1));
}

/* A NUL-terminated string; "" on failure. */
static inline const char *cursor_string(struct cursor *cursor)
{
	size_t left = cursor_left(cursor);
	const char *text =
		cursor_take(cursor, left ? strnlen((const char *)cursor->at, left) + 1 : 1);

	return text ? text : "";
}

/* An unsigned number of 1 to 8 bytes. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t size)
{
	const uint8_t *bytes = cursor_take(cursor, size);
	uint64_t value = 0;

	while (bytes && size)
		value = value << 8 | bytes[--size];
	return value;
}

/* The length that opens each part of DWARF's data. It also tells the size of that part's offsets.
 */
static inline uint64_t cursor_initial_length(struct cursor *cursor, uint8_t *ret_offset_size)
{
	uint32_t length = cursor_u32(cursor);

	*ret_offset_size = length == UINT32_MAX ? 8 : 4;
	return length == UINT32_MAX ? cursor_u64(cursor) : length;
}
