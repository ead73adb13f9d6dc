/* For the runtimes whose functions only a BPF walker can show. */
#pragma once

#include "daemon/runtimes/runtime.h"

/* False in a session that can have no walkers. Its user is then told what @language lacks. */
bool require_walker(struct runtime_host *host, const char *language,
		    const struct runtime_image *image, const struct walker_assignment *assignment);
