/* Plays the clock against programs with cycles of their own. */
#include "daemon/capture/perf/clock_period.h"

#include <math.h>
#include <stdbool.h>

#include "common/clock.h"
#include "common/macros.h"
#include "tests/unit/unit.h"

#define SAMPLES 4000
#define LEAST_NS 10000

static const uint64_t rates_hz[] = { 19, 99, 100, 250, 997, 999, 1000, 4000, 4999, 10000, 20000 };

/* By how many points the share of the first half of a cycle is off. */
static double play(uint64_t seed, uint64_t nominal_ns, uint64_t cycle_ns, bool varies)
{
	struct period_sequence periods = { .random = seed };
	uint64_t period_ns = 0, now_ns = seed * 7919, weights[2] = { 0 };

	for (int i = 0; i < SAMPLES; i++) {
		if (!i || (varies && i % SAMPLES_PER_PERIOD == 0))
			period_ns = period_sequence_next(&periods, nominal_ns, LEAST_NS);
		now_ns += period_ns;
		weights[now_ns % cycle_ns < cycle_ns / 2] += period_ns;
	}
	return fabs(100.0 * (double)weights[1] / (double)(weights[0] + weights[1]) - 50);
}

static void test_a_period_that_is_kept_fits_no_common_cycle(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(rates_hz); i++) {
		uint64_t nominal_ns = NS_PER_S / rates_hz[i];
		const uint64_t cycles_ns[] = { nominal_ns, 3 * nominal_ns, NS_PER_MS,
					       10 * NS_PER_MS, 100 * NS_PER_US };

		for (size_t cycle = 0; cycle < ARRAY_SIZE(cycles_ns); cycle++)
			for (uint64_t seed = 0; seed < 20; seed++)
				assert_true(play(seed, nominal_ns, cycles_ns[cycle], false) < 3);
	}
}

/* Even samples at random times would miss that mark now and then. */
static void test_a_period_that_varies_fits_no_cycle_at_all(void **state)
{
	int misses = 0;

	for (uint64_t seed = 0; seed < 1000; seed++) {
		double error = play(seed, NS_PER_MS, 200 * NS_PER_US + seed * 2 * NS_PER_US, true);

		assert_true(error < 4.5);
		misses += error > 3;
	}
	assert_in_range(misses, 0, 5);
}

static void test_the_mean_rate_is_the_one_asked_for(void **state)
{
	struct period_sequence periods = { .random = 1 };
	double sum_hz = 0;

	assert_in_range(period_sequence_next(&periods, NS_PER_MS, LEAST_NS), 970000, 1031000);
	for (int i = 0; i < 100; i++) {
		uint64_t period_ns = period_sequence_next(&periods, NS_PER_MS, LEAST_NS);

		assert_in_range(period_ns, 800000, 1333334);
		sum_hz += 1e9 / (double)period_ns;
	}
	assert_true(fabs(sum_hz / 100 - 1000) < 0.01);
}

static void test_no_period_is_shorter_than_the_kernel_allows(void **state)
{
	for (uint64_t seed = 0; seed < 20; seed++) {
		struct period_sequence periods = { .random = seed };

		for (int i = 0; i < 10; i++)
			assert_true(period_sequence_next(&periods, LEAST_NS, LEAST_NS) >= LEAST_NS);
	}
}

UNIT_MAIN(cmocka_unit_test(test_a_period_that_is_kept_fits_no_common_cycle),
	  cmocka_unit_test(test_a_period_that_varies_fits_no_cycle_at_all),
	  cmocka_unit_test(test_the_mean_rate_is_the_one_asked_for),
	  cmocka_unit_test(test_no_period_is_shorter_than_the_kernel_allows))
