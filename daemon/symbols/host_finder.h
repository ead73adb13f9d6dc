/* A finder for programs that may open files themselves. It logs its notices. */
#pragma once

#include "daemon/symbols/finder.h"

/* Borrows @debug_directories. */
struct finder host_finder(const char *const *debug_directories);
