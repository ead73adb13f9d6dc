/* C++ and Rust names. Any thread may call this. */
#pragma once

#include "common/buffer.h"

/*
 * The qualified name without parameters or hash: @name itself, or a string in @scratch. A
 * compiler's copies and pieces of a function ("parse.cold", "parse.isra.0") get the function's own
 * name.
 */
const char *demangle(const char *name, struct buffer *scratch);
