/* Tells the user why a process's generated code has no names, and what would give it some. */
#pragma once

#include "daemon/runtimes/perf_map/jit_state.h"

/* Call it after a reading that has found a file. It speaks only once. */
void jit_hints_report_unreadable(struct jit_code *jit);

/* Some hints wait for the @last_chance, since the names may yet come. */
void jit_hints_give(struct jit_code *jit, bool last_chance);
