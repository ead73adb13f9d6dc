/*
 * Chooses the clock's periods. A program whose own period fits the clock's is caught at the same
 * point of its cycle each time, so the clock never keeps the period that was asked for.
 */
#pragma once

#include <stdint.h>

/* A clock whose period can change keeps each one for about this many samples. */
#define SAMPLES_PER_PERIOD 120

/* The periods of one clock. Zero-initialise it, and set @random to any number. */
struct period_sequence {
	uint64_t random;
	uint64_t count;
	double position; /* from 0 to 1, within the range of deviations */
};

/*
 * The first lies within 3% of @nominal_ns, and is for keeping if the clock cannot change: it fits
 * neither @nominal_ns nor the periods that programs commonly have. The others come in pairs whose
 * rates lie up to a quarter above and below the nominal one. None is shorter than @least_ns.
 */
uint64_t period_sequence_next(struct period_sequence *sequence, uint64_t nominal_ns,
			      uint64_t least_ns);
