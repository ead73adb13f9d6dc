/* The import of perf.data, from its bytes to a stream of events, with no binaries to be found. */
/* Sources: daemon/import/[a-ln-z]*.c daemon/pipeline/[a-z]*.c daemon/tasks/[a-z]*.c daemon/code/[a-z]*.c daemon/target/[a-z]*.c daemon/records/[a-z]*.c proto/publish/[a-z]*.c daemon/unwind/[a-z]*.c daemon/symbols/[a-z]*.c daemon/lines/[a-z]*.c daemon/runtimes/[a-z]*.c daemon/runtimes/[a-z]*[a-z0-9]/[a-z]*.c daemon/probes/[a-z]*.c proto/[a-z]*.c; libraries: -lelf -lisal -lzstd -llzma -liberty -ltraceevent -lseccomp -ljansson */
#include <assert.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "daemon/import/import.h"
#include "proto/encoder.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct checking_sink {
	struct event_sink sink;
	struct encoder *encoder;
};

/* The encoder refuses any event that breaks the stream's rules. */
static int put_event(struct event_sink *sink, const struct profd_event *event)
{
	int error = encoder_put(container_of(sink, struct checking_sink, sink)->encoder, event);

	assert(!error);
	return error;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("perf.data", 0);
	AUTO_BUFFER struct buffer out = { 0 };
	AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;
	const char *const no_directories[] = { NULL };
	struct failure failure;

	/* No path resolves below a file that is no directory. */
	const struct search_places places = { fd, no_directories, .kallsyms = "" };

	if (pwrite(fd, data, size, 0) != (ssize_t)size ||
	    encoder_create(ENCODING_COMPACT, &out, &encoder))
		abort();

	struct checking_sink sink = { { put_event }, encoder };
	import_perf_data(fd, "fuzz", &places, &sink.sink, &failure);
	return 0;
}
