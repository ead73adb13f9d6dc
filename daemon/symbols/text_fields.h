/* The fields of the text files that list symbols: kallsyms, /proc/modules and perf maps. */
#pragma once

#include "common/cursor.h"

/* Consumes up to and past the next @separator, or to the end. Returns what lay before it. */
static inline struct cursor cursor_until(struct cursor *text, char separator)
{
	size_t left = cursor_left(text);
	const uint8_t *end = left ? memchr(text->at, separator, left) : NULL;
	struct cursor field = cursor_slice(text, end ? (size_t)(end - text->at) : left);

	cursor_take(text, end != NULL);
	return field;
}

static inline void cursor_skip_blanks(struct cursor *text)
{
	while (cursor_left(text) && (*text->at == ' ' || *text->at == '\t'))
		text->at++;
}

/* A number in hex, with or without "0x", and the blanks after it. */
static inline uint64_t cursor_hex(struct cursor *text)
{
	/* One more than each digit's value. A table, since branches on digits cannot be predicted.
	 */
	static const uint8_t values[256] = {
		['0'] = 1, 2,  3,  4,  5,  6,          7,  8,  9,  10, ['A'] = 11,
		12,        13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16
	};
	uint64_t value = 0;
	size_t digits = 0;

	if (cursor_left(text) > 2 && text->at[0] == '0' && (text->at[1] | 0x20) == 'x')
		text->at += 2;
	for (; digits < cursor_left(text) && values[text->at[digits]]; digits++)
		value = value << 4 | (values[text->at[digits]] - 1U);
	cursor_take(text, digits);
	if (!digits || digits > 16 || (cursor_left(text) && *text->at > ' '))
		cursor_fail(text);
	cursor_skip_blanks(text);
	return value;
}
