/* The frame that the kernel builds for a signal handler. */
#pragma once

#include "daemon/unwind/expression.h"

/* Reads the interrupted registers. @sp is the stack pointer once the handler has returned. */
bool signal_frame_read(const struct snapshot *snapshot, uint64_t sp, struct registers *ret);
