/* Go's frames are native, and need nothing here: daemon/symbols/ and daemon/unwind/ read them. */
#include "daemon/runtimes/runtime.h"

static bool has_go_table(const struct mapped_file *file)
{
	return binary_go_table(mapped_file_binary(file));
}

const struct runtime_type go_runtime = {
	.size = sizeof(struct runtime),
	.own_heaps = OWN_HEAPS({ .is_in = has_go_table, HEAP_SEEN_BY_ATTACH("Go") }),
};
