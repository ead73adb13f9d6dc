#include "common/buffer.h"

#include <stdarg.h>
#include <stdio.h>

void buffer_deinit(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

bool buffer_grow(struct buffer *buffer, size_t extra)
{
	if (buffer->failed || extra > SIZE_MAX / 4 - buffer->size) {
		buffer->failed = true;
		return false;
	}

	size_t capacity = MAX(buffer->size + extra + 1, MAX(2 * buffer->capacity, 64));
	uint8_t *data = realloc(buffer->data, capacity);

	if (!data) {
		buffer->failed = true;
		return false;
	}
	buffer->data = data;
	buffer->capacity = capacity;
	return true;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	for (size_t needed = 64; buffer_reserve(buffer, needed);) {
		size_t room = buffer->capacity - buffer->size;
		va_list arguments;

		va_start(arguments, format);
		needed = (size_t)vsnprintf((char *)buffer->data + buffer->size, room, format,
					   arguments);
		va_end(arguments);
		if (needed < room) {
			buffer->size += needed;
			return;
		}
	}
}

void buffer_drop_front(struct buffer *buffer, size_t size)
{
	buffer->size -= size;
	if (buffer->size)
		memmove(buffer->data, buffer->data + size, buffer->size);
}

const char *buffer_string(struct buffer *buffer)
{
	uint8_t *end = buffer_reserve(buffer, 1);

	if (!end)
		return "";
	*end = '\0';
	return (const char *)buffer->data;
}

int buffer_read_fd(struct buffer *buffer, int fd, size_t limit)
{
	const size_t chunk = 16 * KIB;

	for (size_t total = 0; total <= limit;) {
		uint8_t *room = buffer_reserve(buffer, chunk);

		if (!room)
			return -ENOMEM;

		ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, chunk));

		if (got <= 0)
			return got ? -errno : 0;
		buffer->size += (size_t)got;
		total += (size_t)got;
	}
	return -EFBIG;
}
