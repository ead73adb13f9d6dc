/* C++ and Rust names. Any thread may call this. */
#pragma once

#include "common/buffer.h"

/* The qualified name without parameters or hash: @name itself, or a string in @scratch. */
const char *demangle(const char *name, struct buffer *scratch);
