/* The pieces of a QPERFSTREAM: little-endian frames around Qt's big-endian serialisation. */
#pragma once

#include <endian.h>

#include "common/buffer.h"

#define QPERF_HEADER "QPERFSTREAM\0\x11\0\0\0" /* ends with the version of QDataStream */
#define QPERF_NONE UINT32_MAX                  /* for a string, a location or a line */
#define QPERF_KERNEL_PID UINT32_MAX

enum qperf_type {
	QPERF_THREAD_START,
	QPERF_THREAD_END,
	QPERF_COMMAND,
	QPERF_LOCATION,
	QPERF_SYMBOL,
	QPERF_STRING,
	QPERF_LOST,
	QPERF_FEATURES,
	QPERF_ERROR,
	QPERF_PROGRESS,
	QPERF_TRACEPOINT_FORMAT,
	QPERF_ATTRIBUTES,
	QPERF_CONTEXT_SWITCH,
	QPERF_SAMPLE,
	QPERF_TRACEPOINT_SAMPLE,
};

/* The tags of a QVariant. */
enum qperf_variant {
	QPERF_VARIANT_I64 = 4,
	QPERF_VARIANT_U64 = 5,
	QPERF_VARIANT_BYTES = 12,
};

static inline void qperf_put_u16(struct buffer *out, uint16_t value)
{
	value = htobe16(value);
	buffer_put(out, &value, sizeof(value));
}

static inline void qperf_put_u32(struct buffer *out, uint32_t value)
{
	value = htobe32(value);
	buffer_put(out, &value, sizeof(value));
}

static inline void qperf_put_u64(struct buffer *out, uint64_t value)
{
	value = htobe64(value);
	buffer_put(out, &value, sizeof(value));
}

static inline void qperf_put_bytes(struct buffer *out, const void *data, size_t size)
{
	qperf_put_u32(out, (uint32_t)size);
	buffer_put(out, data, size);
}

static inline void qperf_put_text(struct buffer *out, const char *text)
{
	qperf_put_bytes(out, text, text ? strlen(text) : 0);
}

/* Returns what qperf_end() needs. Nothing else may be defined in between. */
static inline size_t qperf_begin(struct buffer *out, enum qperf_type type)
{
	size_t start = out->size;

	qperf_put_u32(out, 0);
	buffer_put_u8(out, (uint8_t)type);
	return start;
}

static inline void qperf_end(struct buffer *out, size_t start)
{
	uint32_t length = htole32((uint32_t)(out->size - start - sizeof(length)));

	if (!buffer_status(out))
		memcpy(out->data + start, &length, sizeof(length));
}
