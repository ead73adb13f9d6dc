#include "daemon/worker/flush_schedule.h"

#include "common/clock.h"

/* Most jobs are done sooner. */
#define JOB_PATIENCE_NS (4 * NS_PER_MS)
/* A client that asks for less wants its events early, and is woken often in any case. */
#define MIN_BATCHING_LATENCY_NS (100 * NS_PER_MS)

static uint64_t find_due_ns(const struct flush_schedule *schedule, uint64_t now_ns,
			    uint64_t latency_ns, enum round_outcome outcome)
{
	if (outcome == ROUND_AWAITS_JOB)
		return (schedule->waiting_since_ns ?: now_ns) + JOB_PATIENCE_NS;
	/* A flush that is nearly due is made now, which saves the wake-up for it. */
	if (outcome == ROUND_MADE_ROOM && !schedule->waiting_since_ns &&
	    latency_ns >= MIN_BATCHING_LATENCY_NS &&
	    now_ns <= schedule->flushed_ns + latency_ns * 2 / 3)
		return schedule->flushed_ns + latency_ns;
	return now_ns;
}

uint64_t flush_schedule_note_round(struct flush_schedule *schedule, uint64_t now_ns,
				   uint64_t latency_ns, enum round_outcome outcome)
{
	uint64_t due_ns = find_due_ns(schedule, now_ns, latency_ns, outcome);

	schedule->waiting_since_ns =
		outcome == ROUND_AWAITS_JOB ? schedule->waiting_since_ns ?: now_ns : 0;
	if (due_ns <= now_ns)
		schedule->flushed_ns = now_ns;
	return due_ns;
}
