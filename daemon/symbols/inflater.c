#include "daemon/symbols/inflater.h"

#include <endian.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include "common/cursor.h"
#include "common/macros.h"

#define BATCH_BYTES (64 * KIB)
#define MAX_INFLATED_BYTES (4096 * MIB)
#define MAX_COMPRESSION_RATIO 1032 /* the most that deflate can reach */
#define COMPRESSION_ZSTD 2         /* ELFCOMPRESS_ZSTD, which older headers lack */

struct inflater {
	const struct elf_file *file;
	uint64_t file_offset; /* of the next batch */
	uint64_t file_end;
	struct cursor input; /* what is left of @batch */
	uint64_t bytes_to_come;
	bool has_ended;     /* the stream, or with zstd one of its frames */
	ZSTD_DStream *zstd; /* NULL for zlib's format */
	struct inflate_state zlib;
	uint8_t batch[BATCH_BYTES];
};

DEFINE_GUARD(struct inflater *, inflater_destroy)

static bool refill(struct inflater *inflater)
{
	size_t size = MIN(BATCH_BYTES, inflater->file_end - inflater->file_offset);

	if (cursor_left(&inflater->input) || !size)
		return true;
	if (elf_file_read(inflater->file, inflater->file_offset, size, inflater->batch))
		return false;
	inflater->file_offset += size;
	inflater->input = cursor_over(inflater->batch, size);
	return true;
}

/* Gives the method of compression. */
static uint32_t read_header(struct inflater *inflater, const GElf_Shdr *section)
{
	struct cursor *input = &inflater->input;
	unsigned word_size = inflater->file->word_size;

	if (!(section->sh_flags & SHF_COMPRESSED)) {
		cursor_take(input, strlen("ZLIB"));
		inflater->bytes_to_come = be64toh(cursor_u64(input));
		return ELFCOMPRESS_ZLIB;
	}

	uint32_t method = (uint32_t)cursor_number(input, word_size);

	inflater->bytes_to_come = cursor_number(input, word_size);
	cursor_take(input, word_size); /* alignment */
	return method;
}

struct inflater *inflater_create(const struct elf_file *file, const GElf_Shdr *section,
				 uint64_t *ret_size)
{
	AUTO(inflater_destroy_guard) struct inflater *inflater = calloc(1, sizeof(*inflater));

	if (!inflater)
		return NULL;
	inflater->file = file;
	inflater->file_offset = section->sh_offset;
	inflater->file_end = section->sh_offset + section->sh_size;
	if (!refill(inflater))
		return NULL;

	uint32_t method = read_header(inflater, section);

	if (method == COMPRESSION_ZSTD)
		inflater->zstd = ZSTD_createDStream();
	if (inflater->input.failed || (method != ELFCOMPRESS_ZLIB && !inflater->zstd) ||
	    inflater->bytes_to_come >
		    MIN(MAX_INFLATED_BYTES, section->sh_size * MAX_COMPRESSION_RATIO))
		return NULL;
	isal_inflate_init(&inflater->zlib);
	inflater->zlib.crc_flag = ISAL_ZLIB;
	*ret_size = inflater->bytes_to_come;
	return take_ptr(inflater);
}

void inflater_destroy(struct inflater *inflater)
{
	if (inflater)
		ZSTD_freeDStream(inflater->zstd);
	free(inflater);
}

/* These two go on until the input or the room for output is used up. */

static bool run_zlib(struct inflater *inflater, ZSTD_inBuffer *input, ZSTD_outBuffer *output)
{
	struct inflate_state *state = &inflater->zlib;

	state->next_in = (uint8_t *)input->src;
	state->avail_in = (uint32_t)input->size;
	state->next_out = (uint8_t *)output->dst + output->pos;
	state->avail_out = (uint32_t)(output->size - output->pos);
	if (isal_inflate(state) != ISAL_DECOMP_OK)
		return false;
	input->pos = input->size - state->avail_in;
	output->pos = output->size - state->avail_out;
	inflater->has_ended = state->block_state == ISAL_BLOCK_FINISH;
	return true;
}

static bool run_zstd(struct inflater *inflater, ZSTD_inBuffer *input, ZSTD_outBuffer *output)
{
	size_t result = ZSTD_decompressStream(inflater->zstd, output, input);

	inflater->has_ended = !result;
	return !ZSTD_isError(result);
}

/* False if the stream is damaged or can go no further. */
static bool step(struct inflater *inflater, ZSTD_outBuffer *output)
{
	if (!refill(inflater))
		return false;

	ZSTD_inBuffer input = { inflater->input.at, cursor_left(&inflater->input) };
	size_t written = output->pos;

	if (!(inflater->zstd ? run_zstd : run_zlib)(inflater, &input, output))
		return false;
	cursor_take(&inflater->input, input.pos);
	return input.pos || output->pos > written ||
	       (inflater->has_ended && output->pos == output->size);
}

bool inflater_read(struct inflater *inflater, uint8_t *ret, uint32_t size)
{
	ZSTD_outBuffer output = { ret, size };

	inflater->bytes_to_come -= size;
	while (output.pos < size || (!inflater->bytes_to_come && !inflater->has_ended))
		if (!step(inflater, &output))
			return false;
	return true;
}
