/* When to send the clients what the rounds have made. Each flush wakes them, so few are best. */
#pragma once

#include <stdint.h>

enum round_outcome {
	ROUND_COMPLETE,
	ROUND_AWAITS_JOB, /* and will go on as soon as that is done */
	ROUND_MADE_ROOM,  /* it ran before its time, only because a ring was filling */
};

/* It begins zeroed. */
struct flush_schedule {
	uint64_t flushed_ns;
	uint64_t waiting_since_ns; /* for a job; otherwise 0 */
};

/* Gives the time of the next flush. Unless that lies after @now_ns, the caller must flush now. */
uint64_t flush_schedule_note_round(struct flush_schedule *schedule, uint64_t now_ns,
				   uint64_t latency_ns, enum round_outcome outcome);
