#include "client/exports/compress.h"

#include <isa-l/igzip_lib.h>

#include "common/macros.h"

#define STEP_BYTES (256 * KIB)

struct compressor {
	struct isal_zstream stream;
	uint8_t tables[ISAL_DEF_LVL3_DEFAULT];
};

int compress_buffer(const struct buffer *data, enum deflate_wrapping wrapping, struct buffer *out)
{
	AUTO_FREE struct compressor *compressor = malloc(sizeof(*compressor));

	if (!compressor || buffer_status(data))
		return -ENOMEM;
	if (data->size > UINT32_MAX)
		return -EFBIG;

	struct isal_zstream *stream = &compressor->stream;

	isal_deflate_init(stream);
	stream->level = 3;
	stream->level_buf = compressor->tables;
	stream->level_buf_size = sizeof(compressor->tables);
	stream->gzip_flag = wrapping == WRAPPING_GZIP ? IGZIP_GZIP : IGZIP_ZLIB;
	stream->next_in = data->data;
	stream->avail_in = (uint32_t)data->size;
	stream->end_of_stream = true;
	while (stream->internal_state.state != ZSTATE_END) {
		stream->next_out = buffer_reserve(out, STEP_BYTES);
		stream->avail_out = STEP_BYTES;
		if (!stream->next_out)
			return -ENOMEM;
		if (isal_deflate(stream) != COMP_OK)
			return -EINVAL;
		out->size += STEP_BYTES - stream->avail_out;
	}
	return 0;
}
