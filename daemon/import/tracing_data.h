/* perf's copy of the tracefs files that describe its tracepoints, in trace-cmd's layout. */
#pragma once

#include "daemon/import/description.h"

int tracing_data_read(struct description *description, struct cursor data);
