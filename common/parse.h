/* Quantities as people type them. Each parser takes the whole string, or gives -EINVAL or -ERANGE.
 */
#pragma once

#include <stdint.h>

/* Decimal digits only. */
int parse_unsigned(const char *text, uint64_t min, uint64_t max, uint64_t *ret);

/* A decimal number and one of ns, us, ms, s, m, min or h. A bare number is seconds. */
int parse_duration(const char *text, uint64_t *ret_ns);
