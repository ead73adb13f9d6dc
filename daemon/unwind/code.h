/* Machine code: a segment of a binary, read as it is needed, or bytes that a sample captured. */
#pragma once

#include "daemon/symbols/section.h"
#include "daemon/unwind/memory.h"

struct code {
	struct memory_range range;
	struct section *section; /* if not NULL, it has the bytes instead of @range */
};

/* At most @size bytes from @address on. */
static inline struct cursor code_read(const struct code *code, uint64_t address, size_t size)
{
	uint64_t offset = address - code->range.address;

	if (offset >= code->range.size)
		return (struct cursor){ .failed = true };
	if (size > code->range.size - offset)
		size = code->range.size - offset;
	return code->section ? section_read(code->section, offset, size)
			     : cursor_over(code->range.bytes + offset, size);
}

static inline bool code_matches(const struct code *code, uint64_t address, const void *bytes,
				size_t size)
{
	struct cursor cursor = code_read(code, address, size);

	return cursor_left(&cursor) == size && memcmp(cursor.at, bytes, size) == 0;
}
