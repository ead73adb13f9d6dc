/* Makes a plan of a request, by asking the sources about each part of it. */
#pragma once

#include "daemon/capture/plan/plan.h"

/* @plan needs plan_deinit() even after a failure. */
int plan_request(struct plan *plan, const struct capture_spec *spec, const struct host *host,
		 struct failure *failure);
