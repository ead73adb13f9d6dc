/*
 * A growing run of bytes. Zero-initialise it.
 *
 * When memory runs out, later writes do nothing and buffer_status() says so: a writer appends a
 * whole structure and checks once.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/macros.h"

struct buffer {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

#define AUTO_BUFFER AUTO(buffer_deinit)

void buffer_deinit(struct buffer *buffer);
bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_drop_front(struct buffer *buffer, size_t size);

/* The contents as a C string, valid until the next write; "" after a failure. */
const char *buffer_string(struct buffer *buffer);

/* Appends what @fd holds up to its end; -EFBIG once that exceeds @limit bytes. */
int buffer_read_fd(struct buffer *buffer, int fd, size_t limit);

static inline int buffer_status(const struct buffer *buffer)
{
	return buffer->failed ? -ENOMEM : 0;
}

/* Room for @extra bytes at the end, or NULL. The caller adds what it used to @size. */
static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t extra)
{
	if (extra >= buffer->capacity - buffer->size && !buffer_grow(buffer, extra))
		return NULL;
	return buffer->failed ? NULL : buffer->data + buffer->size;
}

static inline void buffer_put(struct buffer *buffer, const void *data, size_t size)
{
	uint8_t *room = buffer_reserve(buffer, size);

	if (room && size) {
		memcpy(room, data, size);
		buffer->size += size;
	}
}

static inline void buffer_put_u8(struct buffer *buffer, uint8_t value)
{
	buffer_put(buffer, &value, 1);
}

static inline void buffer_put_text(struct buffer *buffer, const char *text)
{
	buffer_put(buffer, text, strlen(text));
}

static inline void buffer_put_varint(struct buffer *buffer, uint64_t value)
{
	uint8_t *room = buffer_reserve(buffer, 10);

	if (!room)
		return;
	for (; value >= 0x80; value >>= 7)
		*room++ = (uint8_t)(value | 0x80);
	*room++ = (uint8_t)value;
	buffer->size = (size_t)(room - buffer->data);
}

static inline void buffer_put_zigzag(struct buffer *buffer, int64_t value)
{
	buffer_put_varint(buffer, ((uint64_t)value << 1) ^ (uint64_t)(value >> 63));
}
