/* What every unit test includes: cmocka, a seeded generator, and a check for leaked descriptors. */
#pragma once

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* cmocka.h needs the headers above. */
#include <cmocka.h>

/* SplitMix64: the same sequence for a seed on every machine. */
static inline uint64_t random_next(uint64_t *seed)
{
	uint64_t value = *seed += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

static inline uint64_t random_below(uint64_t *seed, uint64_t limit)
{
	return random_next(seed) % limit;
}

static inline int count_descriptors(void)
{
	int count = 0;

#ifndef PROFD_SANITIZED /* which opens its log when it first has a warning */
	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
#endif
	return count;
}

/* Defines main() for a list of cmocka_unit_test() entries. */
#define UNIT_MAIN(...)                                                  \
	int main(void)                                                  \
	{                                                               \
		const struct CMUnitTest tests[] = { __VA_ARGS__ };      \
		int descriptors = count_descriptors();                  \
		int failed = cmocka_run_group_tests(tests, NULL, NULL); \
		if (count_descriptors() == descriptors)                 \
			return failed != 0;                             \
		fputs("a test leaked a descriptor\n", stderr);          \
		return 1;                                               \
	}
