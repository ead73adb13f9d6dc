/* The reader of recordings: whole files, arbitrary frames, and arbitrary bytes in sound frames. */
/* Sources: proto/[a-z]*.c; libraries: -ljansson -lzstd */
#include <assert.h>
#include <sys/mman.h>

#include "common/buffer.h"
#include "proto/compact.h"
#include "proto/recording_format.h"
#include "proto/recording_writer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(bool condition)
{
	assert(condition);
}

static int file_with(const char *prefix, size_t prefix_size, const uint8_t *data, size_t size)
{
	int fd = memfd_create("recording", 0);

	check(write(fd, prefix, prefix_size) == (ssize_t)prefix_size);
	check(write(fd, data, size) == (ssize_t)size);
	return fd;
}

/* Closes @fd. Returns the number of events, or the failure. */
static int read_all(int fd)
{
	struct profd_recording *recording = NULL;
	const struct profd_event *event;
	int count = 0;

	check(lseek(fd, 0, SEEK_SET) == 0);

	int result = profd_recording_open(fd, &recording);

	while (recording && (result = profd_recording_next(recording, &event)) > 0)
		count++;
	profd_recording_close(recording);
	close(fd);
	return result ? result : count;
}

static int recording_with(const char *header, const uint8_t *data, size_t size)
{
	AUTO(recording_writer_destroy_guard) struct recording_writer *writer = NULL;
	int fd = memfd_create("recording", 0);

	check(!recording_writer_create(fd, &writer));
	check(!recording_writer_put_bytes(writer, header, strlen(header)));
	check(!recording_writer_put_bytes(writer, data, size / 2));
	check(!recording_writer_flush(writer));
	check(!recording_writer_put_bytes(writer, data + size / 2, size - size / 2));
	check(!recording_writer_flush(writer));
	return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char header[] = COMPACT_MAGIC "\x01";
	static const char frame_start[] = RECORDING_MAGIC "\x28\xb5\x2f\xfd";

	read_all(file_with("", 0, data, size));
	read_all(file_with(frame_start, sizeof(frame_start) - 1, data, size));
	check(read_all(recording_with(header, data, size)) ==
	      read_all(file_with(header, strlen(header), data, size)));
	return 0;
}
