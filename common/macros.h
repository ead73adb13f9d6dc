/* Small language helpers that every module needs. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX, roundup */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* For qsort() callbacks: subtraction would overflow. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
