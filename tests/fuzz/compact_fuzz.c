/* The compact decoder. What it accepts must be safe for every encoder, and must come back again. */
/* Sources: proto/[a-z]*.c; libraries: -ljansson -lzstd */
#include <assert.h>

#include "proto/encoder.h"

#define ENCODINGS (ENCODING_QPERFSTREAM_HOTSPOT_1_6 + 1)

/* A header, attributes, a format, a mapping, a location and a stack: enough for any record. */
static const char preamble[] = "\x01\x06profd\x01"
			       "\x04\x0a\x01\x00\x63\x00\x01\x00\x00\x00\x00\x00"
			       "\x18\x06\x01\x00\x00\x01\x00\x02"
			       "\x08\x06\x01\x00\x00\x00\x00\x00"
			       "\x0c\x05\x00\x00\x01\x10\x00"
			       "\x0e\x04\x00\x00\x01\x02";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(bool condition)
{
	assert(condition);
}

static struct profd_decoder *decoder_with(const void *data, size_t size)
{
	struct profd_decoder *decoder = NULL;

	check(!profd_decoder_create(&decoder) && !profd_decoder_feed(decoder, data, size));
	return decoder;
}

static size_t count_events(const struct buffer *stream)
{
	struct profd_decoder *decoder = decoder_with(stream->data, stream->size);
	const struct profd_event *event;
	size_t count = 0;
	int result;

	while ((result = profd_decoder_next(decoder, &event)) > 0)
		count++;
	check(!result);
	profd_decoder_destroy(decoder);
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bool has_header = size && data[0] == (uint8_t)preamble[0];
	struct profd_decoder *decoder =
		decoder_with(preamble, has_header ? 0 : sizeof(preamble) - 1);
	struct encoder *encoders[ENCODINGS];
	struct buffer outputs[ENCODINGS] = { 0 };
	const struct profd_event *event;
	size_t count = 0;

	for (int i = 0; i < ENCODINGS; i++)
		check(!encoder_create(i, &outputs[i], &encoders[i]));
	for (size_t at = 0, piece; at < size; at += piece) {
		piece = MIN(size - at, data[at] + 1U);
		check(!profd_decoder_feed(decoder, data + at, piece));
		for (; profd_decoder_next(decoder, &event) > 0; count++)
			for (int i = 0; i < ENCODINGS; i++)
				check(!encoder_put(encoders[i], event));
	}
	for (int i = 0; i < ENCODINGS; i++) {
		check(!encoder_finish(encoders[i]));
		check(i != ENCODING_COMPACT || count_events(&outputs[i]) == count);
		encoder_destroy(encoders[i]);
		buffer_deinit(&outputs[i]);
	}
	profd_decoder_destroy(decoder);
	return 0;
}
