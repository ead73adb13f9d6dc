#include "daemon/capture/perf/shared_rings.h"

#include <sys/mman.h>

void shared_rings_deinit(struct shared_rings *shared)
{
	vector_for_each(mapping, &shared->mappings)
		munmap(mapping->iov_base, mapping->iov_len);
	vector_deinit(&shared->mappings);
}
