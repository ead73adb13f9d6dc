#include "daemon/capture/perf/clock_period.h"

#include <stdbool.h>

#include "common/clock.h"
#include "common/macros.h"
#include "common/map.h"

#define FIRST_DEVIATION 0.03
#define LEAST_DEVIATION 0.02
#define MOST_DEVIATION 0.25
/* Steps of this size fill a range more evenly than random ones. */
#define GOLDEN_SECTION 0.6180339887498949
#define MAX_DRAWS 256
/* Samples that fall on more points of a cycle than this are spread well enough. */
#define MAX_POINTS 32
/* Keeps the error in a share below one point after 4,000 samples. */
#define LEAST_DRIFT 0.012

static double draw_fraction(struct period_sequence *sequence)
{
	sequence->random = key_mix(sequence->random, sequence->count);
	return (double)(sequence->random >> 11) / (double)(UINT64_C(1) << 53);
}

/* Whether the ticks keep coming back to a few points of a cycle of @cycle_ns. */
static bool fits_cycle(uint64_t period_ns, uint64_t cycle_ns)
{
	for (uint64_t points = 1; points <= MAX_POINTS; points++) {
		uint64_t phase_ns = points * period_ns % cycle_ns;
		uint64_t drift_ns = MIN(phase_ns, cycle_ns - phase_ns);

		if ((double)(points * drift_ns) < LEAST_DRIFT * (double)cycle_ns)
			return true;
	}
	return false;
}

static bool fits_common_cycle(uint64_t period_ns, uint64_t nominal_ns)
{
	static const uint64_t cycles_hz[] = { 10000, 4000, 2000, 1000, 500, 250, 200, 100, 60, 50 };

	/* No period can be far from fitting a cycle that is very much longer. */
	for (size_t i = 0; i < ARRAY_SIZE(cycles_hz); i++)
		if (NS_PER_S / cycles_hz[i] < MAX_POINTS * nominal_ns &&
		    fits_cycle(period_ns, NS_PER_S / cycles_hz[i]))
			return true;
	return fits_cycle(period_ns, nominal_ns);
}

static uint64_t deviate(uint64_t nominal_ns, double rate_deviation)
{
	return (uint64_t)((double)nominal_ns / (1 + rate_deviation));
}

static uint64_t draw_first(struct period_sequence *sequence, uint64_t nominal_ns, uint64_t least_ns)
{
	for (int draws = 0; draws < MAX_DRAWS; draws++) {
		uint64_t period_ns =
			deviate(nominal_ns, (2 * draw_fraction(sequence) - 1) * FIRST_DEVIATION);

		if (period_ns >= least_ns && !fits_common_cycle(period_ns, nominal_ns))
			return period_ns;
	}
	return MAX(deviate(nominal_ns, -FIRST_DEVIATION * GOLDEN_SECTION), least_ns);
}

uint64_t period_sequence_next(struct period_sequence *sequence, uint64_t nominal_ns,
			      uint64_t least_ns)
{
	uint64_t index = sequence->count++;

	if (!index) {
		sequence->position = draw_fraction(sequence);
		return draw_first(sequence, nominal_ns, least_ns);
	}
	if (index % 2) {
		sequence->position += GOLDEN_SECTION;
		sequence->position -= sequence->position >= 1;
	}

	double deviation =
		LEAST_DEVIATION + sequence->position * (MOST_DEVIATION - LEAST_DEVIATION);

	return MAX(deviate(nominal_ns, index % 2 ? deviation : -deviation), least_ns);
}
