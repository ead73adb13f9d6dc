#include "daemon/import/perf_file.h"

#include <sys/stat.h>

#define BATCH_BYTES (256 * KIB)
#define MAX_SECTION_BYTES (64 * MIB)
#define MAGIC_BYTES 8
#define PIPE_HEADER_BYTES 16

#define CUT_SHORT "it was cut short"
#define DAMAGED "the rest of it is damaged"

/* The records that perf adds to the kernel's. */
enum {
	RECORD_TYPE_ATTR = 64,
	RECORD_TYPE_TRACING_DATA = 66,
	RECORD_TYPE_BUILD_ID = 67,
	RECORD_TYPE_AUXTRACE_INFO = 70,
	RECORD_TYPE_AUXTRACE = 71,
	RECORD_TYPE_STAT_CONFIG = 75,
	RECORD_TYPE_EVENT_UPDATE = 78,
	RECORD_TYPE_FEATURE = 80,
	RECORD_TYPE_COMPRESSED = 81,
	RECORD_TYPE_COMPRESSED_PADDED = 83,
	RECORD_TYPE_LIMIT = 256, /* far above any that exists */
};

struct file_section {
	uint64_t offset;
	uint64_t size;
};

struct file_header {
	char magic[MAGIC_BYTES];
	uint64_t size;
	uint64_t event_size; /* an attr, and the section that lists its ids */
	struct file_section events;
	struct file_section data;
	struct file_section unused;
	uint64_t features[4];
};

static struct cursor window_rest(const struct window *window)
{
	size_t left = window->bytes.size - window->used;

	return cursor_over(left ? window->bytes.data + window->used : NULL, left);
}

/* Moves what is left to the front, and gives room for a batch after it. */
static uint8_t *window_make_room(struct window *window)
{
	if (window->used)
		buffer_drop_front(&window->bytes, window->used);
	window->used = 0;
	return buffer_reserve(&window->bytes, BATCH_BYTES);
}

/* Returns 1 once @size bytes are at hand, or 0 if the input ends first. */
static int fetch(struct perf_file *file, size_t size)
{
	while (file->stored.bytes.size - file->stored.used < size) {
		uint8_t *room = window_make_room(&file->stored);

		if (!room)
			return -ENOMEM;
		ssize_t count = TEMP_FAILURE_RETRY(
			read(file->fd, room, MIN(BATCH_BYTES, file->unread_bytes)));
		if (count <= 0)
			return count ? -errno : 0;
		file->stored.bytes.size += (size_t)count;
		file->unread_bytes -= (size_t)count;
	}
	return 1;
}

/* A failed cursor unless all of the section is there. */
static struct cursor read_section(int fd, struct file_section section, struct buffer *storage)
{
	struct stat status;

	if (fstat(fd, &status) || section.size > MIN(MAX_SECTION_BYTES, (uint64_t)status.st_size))
		return (struct cursor){ .failed = true };

	uint8_t *room = buffer_reserve(storage, section.size);
	if (!room || pread(fd, room, section.size, (off_t)section.offset) != (ssize_t)section.size)
		return (struct cursor){ .failed = true };
	return cursor_over(room, section.size);
}

static int read_events(struct perf_file *file, const struct file_header *header)
{
	AUTO_BUFFER struct buffer storage = { 0 }, id_storage = { 0 };
	struct cursor events = read_section(file->fd, header->events, &storage);
	uint64_t id_bytes = 0;
	int error = 0;

	while (cursor_left(&events) && !error) {
		struct cursor attr =
			cursor_slice(&events, header->event_size - sizeof(struct file_section));
		struct file_section ids;

		cursor_read(&events, &ids, sizeof(ids));
		if (ids.size > MAX_SECTION_BYTES - id_bytes)
			break;
		id_bytes += ids.size;
		error = description_add_event(&file->description, attr,
					      read_section(file->fd, ids, &id_storage));
	}
	return error;
}

/* After the data comes a table with a section for each feature bit. */
static int read_features(struct perf_file *file, const struct file_header *header)
{
	AUTO_BUFFER struct buffer storage = { 0 };
	struct file_section entry = { header->data.offset + header->data.size, sizeof(entry) };
	int error = 0;

	for (uint64_t bits = header->features[0]; bits && !error; bits &= bits - 1) {
		struct cursor table = read_section(file->fd, entry, &storage);
		struct file_section section;

		cursor_read(&table, &section, sizeof(section));
		struct cursor data = read_section(file->fd, section, &storage);
		if (table.failed || data.failed || !file->has_length)
			file->early_end = file->early_end ?: CUT_SHORT;
		error = description_add_feature(&file->description, (uint64_t)__builtin_ctzll(bits),
						file->has_length ? data : cursor_over(NULL, 0));
		entry.offset += entry.size;
	}
	return error;
}

/* The file form keeps its description at its end, so one that comes down a pipe is copied. */
static int spool(struct perf_file *file)
{
	int more = 1;

	file->spool = tmpfile();
	if (!file->spool)
		return -errno;
	for (; more > 0; more = fetch(file, 1)) {
		struct cursor rest = window_rest(&file->stored);

		if (fwrite(rest.at, cursor_left(&rest), 1, file->spool) != 1 || fflush(file->spool))
			return -errno;
		file->stored.used = file->stored.bytes.size;
	}
	file->fd = fileno(file->spool);
	return more;
}

static int open_file_form(struct perf_file *file, struct failure *failure)
{
	struct file_header header;
	int error = lseek(file->fd, 0, SEEK_CUR) < 0 ? spool(file) : 0;

	if (error)
		return error;
	if (pread(file->fd, &header, sizeof(header), 0) != sizeof(header) ||
	    lseek(file->fd, (off_t)header.data.offset, SEEK_SET) < 0)
		return failure_set(failure, PROFD_ERROR_BAD_FILE,
				   "its header is cut short or damaged; record it again");

	/* perf fills the size in when it exits. */
	file->has_length = header.data.size;
	file->unread_bytes = header.data.size ?: UINT64_MAX;
	if (!file->has_length)
		file->early_end = "perf did not finish writing it";
	file->stored.used = file->stored.bytes.size = 0;
	return read_events(file, &header) ?: read_features(file, &header);
}

int perf_file_open(struct perf_file *file, int fd, struct failure *failure)
{
	char magic[MAGIC_BYTES + 1] = "";

	*file = (struct perf_file){ .fd = fd, .unread_bytes = UINT64_MAX };
	int found = fetch(file, PIPE_HEADER_BYTES);
	if (found == -EISDIR)
		return failure_set(
			failure, PROFD_ERROR_UNSUPPORTED,
			"profd cannot read the directory form; record without --threads");
	if (found < 0)
		return found;

	struct cursor start = window_rest(&file->stored);
	if (!cursor_left(&start))
		return failure_set(failure, PROFD_ERROR_BAD_FILE,
				   "it is empty; make one with perf record");
	cursor_read(&start, magic, MAGIC_BYTES);
	if (strcmp(magic, "2ELIFREP") == 0)
		return failure_set(failure, PROFD_ERROR_UNSUPPORTED,
				   "profd cannot read the files of big-endian machines");
	if (strcmp(magic, "PERFFILE") == 0)
		return failure_set(
			failure, PROFD_ERROR_UNSUPPORTED,
			"profd cannot read version 1 of the format; record with a newer perf");
	if (strcmp(magic, "PERFILE2") != 0)
		return failure_set(failure, PROFD_ERROR_BAD_FILE,
				   "it is not a perf.data file; make one with perf record");
	if (cursor_u64(&start) != PIPE_HEADER_BYTES)
		return open_file_form(file, failure);
	file->stored.used = PIPE_HEADER_BYTES;
	return 0;
}

void perf_file_close(struct perf_file *file)
{
	description_deinit(&file->description);
	buffer_deinit(&file->stored.bytes);
	buffer_deinit(&file->inflated.bytes);
	ZSTD_freeDStream(file->inflater);
	if (file->spool)
		fclose(file->spool);
}

/* Returns 1 and the next record, 0 if it is not all there yet, or -EBADMSG. */
static int take_record(struct window *window, struct cursor *ret)
{
	struct cursor rest = window_rest(window), peek = rest;
	struct perf_event_header header;

	cursor_read(&peek, &header, sizeof(header));
	if (peek.failed)
		return 0;
	if (header.size < sizeof(header) || !header.type || header.type >= RECORD_TYPE_LIMIT)
		return -EBADMSG;
	if (header.size > cursor_left(&rest))
		return 0;
	*ret = cursor_slice(&rest, header.size);
	window->used += header.size;
	return 1;
}

/* The compressed records are pieces of one stream, cut without regard to what is inside. */
static int next_inflated(struct perf_file *file, struct cursor *ret)
{
	int found;

	while ((found = take_record(&file->inflated, ret)) == 0 && file->inflating) {
		ZSTD_outBuffer out = { window_make_room(&file->inflated), BATCH_BYTES };

		if (!out.dst)
			return -ENOMEM;
		if (ZSTD_isError(ZSTD_decompressStream(file->inflater, &out, &file->packed)))
			return -EBADMSG;
		file->inflated.bytes.size += out.pos;
		file->inflating = file->packed.pos < file->packed.size || out.pos == out.size;
	}
	return found;
}

static int next_stored(struct perf_file *file, struct cursor *ret)
{
	int found;

	while ((found = take_record(&file->stored, ret)) == 0) {
		size_t left = file->stored.bytes.size - file->stored.used;
		int more = fetch(file, left + 1);

		if (more < 0)
			return more;
		if (more)
			continue;
		if (left || file->inflated.used < file->inflated.bytes.size ||
		    (file->has_length && file->unread_bytes))
			file->early_end = file->early_end ?: CUT_SHORT;
		break;
	}
	return found;
}

static int begin_inflating(struct perf_file *file, struct cursor packed)
{
	if (!file->inflater)
		file->inflater = ZSTD_createDStream();
	file->packed = (ZSTD_inBuffer){ packed.at, cursor_left(&packed) };
	file->inflating = true;
	return file->inflater ? 0 : -ENOMEM;
}

/* The data follows the record, which does not count it in its size. */
static int read_tracing_data(struct perf_file *file, size_t size)
{
	int found = size > MAX_SECTION_BYTES ? -EBADMSG : fetch(file, size);

	if (found <= 0)
		return found ?: -EBADMSG;

	struct cursor rest = window_rest(&file->stored);
	file->stored.used += size;
	return description_add_feature(&file->description, FEATURE_TRACING_DATA,
				       cursor_slice(&rest, size));
}

static int read_attr(struct description *description, struct cursor body)
{
	struct cursor start = body;

	cursor_u32(&start); /* the type; the size comes next */
	struct cursor attr = cursor_slice(&body, cursor_u32(&start));
	return description_add_event(description, attr, body);
}

static int absorb(struct perf_file *file, const struct perf_event_header *header,
		  struct cursor body)
{
	struct description *description = &file->description;
	uint64_t feature;

	switch (header->type) {
	case RECORD_TYPE_COMPRESSED:
		return begin_inflating(file, body);
	case RECORD_TYPE_COMPRESSED_PADDED:
		return begin_inflating(file, cursor_slice(&body, cursor_u64(&body)));
	case RECORD_TYPE_ATTR:
		return read_attr(description, body);
	case RECORD_TYPE_TRACING_DATA:
		return read_tracing_data(file, cursor_u32(&body));
	case RECORD_TYPE_BUILD_ID:
		return description_add_build_id(description, header->misc, body);
	case RECORD_TYPE_EVENT_UPDATE:
		return description_update_event(description, body);
	case RECORD_TYPE_FEATURE:
		feature = cursor_u64(&body);
		return description_add_feature(description, feature, body);
	case RECORD_TYPE_AUXTRACE_INFO:
	case RECORD_TYPE_AUXTRACE:
		return description_add_feature(description, FEATURE_AUXTRACE, body) ?: -EBADMSG;
	case RECORD_TYPE_STAT_CONFIG:
		return description_add_feature(description, FEATURE_STAT, body);
	default:
		return 0;
	}
}

static int next_record(struct perf_file *file, struct cursor *ret)
{
	for (;;) {
		int found = next_inflated(file, ret);
		bool was_inflated = found;

		if (!found)
			found = next_stored(file, ret);
		if (found <= 0)
			return found;

		struct perf_event_header header;
		struct cursor body = *ret;
		cursor_read(&body, &header, sizeof(header));
		if (header.type < RECORD_TYPE_ATTR || header.type == RECORD_TYPE_FINISHED_ROUND)
			return 1;

		/* perf compresses only what the kernel wrote. */
		int error = was_inflated ? 0 : absorb(file, &header, body);
		if (error)
			return error;
	}
}

int perf_file_next(struct perf_file *file, struct cursor *ret)
{
	int found = next_record(file, ret);

	if (found != -EBADMSG)
		return found;
	file->early_end = DAMAGED;
	return 0;
}
