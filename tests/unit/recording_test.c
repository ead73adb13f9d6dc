#include <sys/mman.h>
#include <zstd.h>

#include "common/buffer.h"
#include "proto/compact.h"
#include "proto/recording_format.h"
#include "proto/recording_writer.h"
#include "tests/unit/random_events.h"
#include "tests/unit/unit.h"

DEFINE_GUARD(struct profd_recording *, profd_recording_close)

#define FRAMES 5
#define EVENTS_PER_FRAME 40

/* The number of events in a file, or the failure. */
static int count_events(int fd)
{
	AUTO(profd_recording_close_guard) struct profd_recording *recording = NULL;
	const struct profd_event *event;
	int count = 0;

	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);

	int result = profd_recording_open(fd, &recording);

	if (result)
		return result;
	while ((result = profd_recording_next(recording, &event)) > 0)
		count++;
	return result && result != -EBADMSG ? result : count;
}

static int count_events_in(const void *bytes, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("recording", 0);

	assert_int_equal(write(fd, bytes, size), size);
	return count_events(fd);
}

static void record(struct buffer *ret, size_t ret_ends[FRAMES])
{
	AUTO_CLOSE int fd = memfd_create("recording", 0);
	AUTO(recording_writer_destroy_guard) struct recording_writer *writer = NULL;
	struct random_events source = { .seed = 11 };

	assert_int_equal(recording_writer_create(fd, &writer), 0);
	for (size_t frame = 0; frame < FRAMES; frame++) {
		for (int i = 0; i < EVENTS_PER_FRAME; i++)
			assert_int_equal(recording_writer_put_event(writer, random_event(&source)),
					 0);
		assert_int_equal(recording_writer_flush(writer), 0);
		ret_ends[frame] = (size_t)lseek(fd, 0, SEEK_CUR);
	}
	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	assert_int_equal(buffer_read_fd(ret, fd, MIB), 0);
}

static int events_before(const size_t ends[FRAMES], size_t offset)
{
	int count = 0;

	for (size_t frame = 0; frame < FRAMES; frame++)
		count += ends[frame] <= offset ? EVENTS_PER_FRAME : 0;
	return offset < RECORDING_MAGIC_BYTES ? -EMEDIUMTYPE : count;
}

static void a_file_cut_anywhere_gives_its_whole_frames(void **state)
{
	AUTO_BUFFER struct buffer file = { 0 };
	size_t ends[FRAMES];

	record(&file, ends);
	for (size_t size = 0; size <= file.size; size++)
		assert_int_equal(count_events_in(file.data, size), events_before(ends, size));
}

static void a_damaged_frame_gives_no_event(void **state)
{
	AUTO_BUFFER struct buffer file = { 0 };
	size_t ends[FRAMES];

	record(&file, ends);
	for (size_t at = 0; at < file.size; at += 7) {
		file.data[at] ^= 0xff;
		assert_int_equal(count_events_in(file.data, file.size), events_before(ends, at));
		file.data[at] ^= 0xff;
	}
}

static void put_monotonous_stream(struct buffer *out, int events)
{
	buffer_put_text(out, COMPACT_MAGIC "\x01");
	for (int i = 0; i < events; i++)
		buffer_put(out, "\x24\x03\0\0\0", 5);
}

static void a_bomb_is_not_unpacked_but_monotony_is_recorded(void **state)
{
	AUTO_BUFFER struct buffer stream = { 0 };
	AUTO_CLOSE int fd = memfd_create("recording", 0);
	AUTO(recording_writer_destroy_guard) struct recording_writer *writer = NULL;
	char bomb[1024] = RECORDING_MAGIC;

	put_monotonous_stream(&stream, 100000);
	assert_int_equal(count_events_in(stream.data, stream.size), 100000);

	size_t size =
		ZSTD_compress(bomb + RECORDING_MAGIC_BYTES, 1000, stream.data, stream.size, 3);

	assert_false(ZSTD_isError(size));
	assert_int_equal(count_events_in(bomb, RECORDING_MAGIC_BYTES + size), 0);

	assert_int_equal(recording_writer_create(fd, &writer), 0);
	assert_int_equal(recording_writer_put_bytes(writer, stream.data, stream.size), 0);
	assert_int_equal(recording_writer_flush(writer), 0);
	assert_int_equal(count_events(fd), 100000);
}

static void a_full_disk_is_reported_every_time(void **state)
{
	AUTO_CLOSE int fd = open("/dev/full", O_WRONLY);
	AUTO(recording_writer_destroy_guard) struct recording_writer *writer = NULL;

	assert_int_equal(recording_writer_create(fd, &writer), 0);
	assert_int_equal(recording_writer_put_bytes(writer, "x", 1), 0);
	assert_int_equal(recording_writer_flush(writer), -ENOSPC);
	assert_int_equal(recording_writer_flush(writer), -ENOSPC);
}

UNIT_MAIN(cmocka_unit_test(a_file_cut_anywhere_gives_its_whole_frames),
	  cmocka_unit_test(a_damaged_frame_gives_no_event),
	  cmocka_unit_test(a_bomb_is_not_unpacked_but_monotony_is_recorded),
	  cmocka_unit_test(a_full_disk_is_reported_every_time))
