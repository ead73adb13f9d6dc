/*
 * Our mappings of the perf rings that a worker or an opener maps too. They outlive the capture.
 *
 * The kernel counts a ring against the limit on locked memory of the process that maps it first,
 * but gives it back to the one that unmaps it last. If that were a helper, each session would use
 * up some of our limit for good.
 */
#pragma once

#include <sys/uio.h>

#include "common/vector.h"

/* Zero-initialise it. A capture adds to it, so leave it alone until that is destroyed. */
struct shared_rings {
	VECTOR(struct iovec) mappings;
};

/* Call once the helpers have unmapped the rings, or exited. It may be called again. */
void shared_rings_deinit(struct shared_rings *shared);
