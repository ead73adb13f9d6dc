#include "client/lsp/line_match.h"
#include "common/macros.h"
#include "tests/unit/unit.h"

#define LINES 200
#define BRACE 1

/* A third of the lines are alike, as closing braces are. The others must be followed exactly. */
static void distinct_lines_are_followed_through_random_edits(void **state)
{
	for (uint64_t seed = 0, round = 0; round < 300; round++) {
		uint64_t before[LINES], after[4 * LINES];
		uint32_t expected[LINES], found[LINES], count = 0;

		for (uint32_t i = 0; i < LINES; i++) {
			before[i] = random_below(&seed, 3) ? random_next(&seed) : BRACE;
			for (uint64_t added = 0; added < 3 && !random_below(&seed, 8); added++)
				after[count++] =
					random_below(&seed, 2) ? random_next(&seed) : BRACE;
			expected[i] = random_below(&seed, 8) ? count : LINE_GONE;
			if (expected[i] != LINE_GONE)
				after[count++] = before[i];
		}
		assert_int_equal(line_match((struct line_hashes){ before, LINES },
					    (struct line_hashes){ after, count }, found),
				 0);
		for (uint32_t i = 0, next = 0; i < LINES; i++) {
			if (before[i] != BRACE && expected[i] != LINE_GONE)
				assert_int_equal(found[i], expected[i]);
			if (found[i] != LINE_GONE) {
				assert_in_range(found[i], next, count - 1);
				next = found[i] + 1;
			}
		}
	}
}

static void a_changed_line_stays_and_a_deleted_one_goes(void **state)
{
	const uint64_t before[] = { 10, 11, 12, 13, 14 }, after[] = { 9, 10, 99, 12, 14 };
	const uint32_t expected[] = { 1, 2, 3, LINE_GONE, 4 };
	uint32_t found[ARRAY_SIZE(before)];

	assert_int_equal(line_match((struct line_hashes){ before, ARRAY_SIZE(before) },
				    (struct line_hashes){ after, ARRAY_SIZE(after) }, found),
			 0);
	assert_memory_equal(found, expected, sizeof(expected));
}

UNIT_MAIN(cmocka_unit_test(distinct_lines_are_followed_through_random_edits),
	  cmocka_unit_test(a_changed_line_stays_and_a_deleted_one_goes))
