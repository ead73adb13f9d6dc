/* clang-format off */
/* Sources: daemon/symbols/[a-z]*.c daemon/places/places.c daemon/places/machine_code.c daemon/probes/file_search.c daemon/probes/pattern.c daemon/unwind/abi.c daemon/unwind/instruction_*.c; libraries: -lelf -lisal -lzstd -llzma -liberty -lcapstone */
/* clang-format on */
/*
 * An ELF file in which every function and marker is to be probed. Its last bytes are also taken for
 * a pattern. The seed is a stripped-down build of tests/workloads/probed.c.
 */
#include "common/macros.h"
#include "daemon/places/places.h"
#include "daemon/probes/file_search.h"
#include "tests/unit/memory_file.h"

#define PATTERN_BYTES 24
#define MAX_TARGETS 32

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t make_patterns(const uint8_t *data, size_t size, struct pattern *patterns)
{
	size_t length = MIN(size, PATTERN_BYTES), count = 0;
	char tail[PATTERN_BYTES + 1] = "";
	const char *fixed[] = { [PROBE_CALL] = "*",
				[PROBE_ENTRY] = "descnd",
				[PROBE_MARKER] = "*:*",
				[PROBE_SPAN] = "shop:order_start..order_done" };

	if (length)
		memcpy(tail, data + size - length, length);
	for (unsigned kind = PROBE_CALL; kind <= PROBE_SPAN; kind++) {
		count += !pattern_parse(fixed[kind], (struct probe_pattern){ kind },
					&patterns[count]);
		count += !pattern_parse(tail, (struct probe_pattern){ kind }, &patterns[count]);
	}
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct pattern patterns[2 * (PROBE_SPAN + 1)];
	static struct probe_file request;
	static struct found_places found;
	size_t pattern_count = make_patterns(data, size, patterns);
	AUTO_CLOSE int fd = memory_file(data, size);
	AUTO(place_finder_deinit) struct place_finder finder;
	AUTO(file_search_deinit) struct file_search search = { 0 };

	if (place_finder_init(&finder, fd, &request) ||
	    file_search_run(&search, finder.code.binary, patterns, pattern_count))
		return 0;
	request.count = (uint32_t)MIN(search.matches.count, MAX_TARGETS);
	for (size_t i = 0; i < request.count; i++)
		request.targets[i] = search.matches.items[i].target;
	for (size_t i = 0; i < request.count; i++) {
		place_finder_find(&finder, &request.targets[i], &found);
		if ((found.outcome == PROBE_PLACED) != (found.count > 0))
			abort();
	}
	return 0;
}
