/* Finds the part of a loaded file that holds some code. It does not allocate. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct code_segment {
	uintptr_t start;
	uintptr_t size; /* 0 if no file holds the code */
	const char *path;
	off_t offset; /* of @start in that file */
};

struct code_segment segment_of(const void *code);

static inline bool segment_holds(struct code_segment segment, const void *code)
{
	return (uintptr_t)code - segment.start < segment.size;
}
