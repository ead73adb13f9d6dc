/*
 * Messages for a person, on stderr, one line each and prefixed with the program's name. Arguments
 * may hold text from a target: the whole line is made printable. Any thread may log.
 */
#pragma once

#include "common/macros.h"

void log_message(const char *format, ...) PRINTF_LIKE(1);

/* Appends the description of the negative errno @error, and returns @error. */
int log_errno(int error, const char *format, ...) PRINTF_LIKE(2);
