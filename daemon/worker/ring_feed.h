/* Feeds a pipeline from a session's rings, and accounts for what the kernel could not write. */
#pragma once

#include "daemon/pipeline/pipeline.h"
#include "daemon/records/perf_decoder.h"
#include "daemon/worker/merge.h"

enum {
	MORE_TO_FEED = MUST_WAIT + 1
};

/* The kernel tells of a loss twice: by a record, which may never come, and by a running total. */
struct loss_account {
	uint64_t by_records;
	uint64_t reported;
};

struct ring_feed {
	struct pipeline *pipeline;
	struct perf_decoder decoder;
	struct merge_observer observer;
	struct loss_account perf_samples;
	struct loss_account perf_sideband;
	struct loss_account bpf_records;
	struct loss_account busy_records;
	bool has_put_sample;
	uint64_t read_ahead_to_ns;
	uint64_t files_indexed; /* at the time of that */
	struct merge merge;
};

/* @feed must be zeroed. Borrows @pipeline. */
void ring_feed_init(struct ring_feed *feed, struct pipeline *pipeline, const struct target *target,
		    size_t spill_limit);
void ring_feed_deinit(struct ring_feed *feed);

/* Looks at new records, and opens the files that they map. */
int ring_feed_scan(struct ring_feed *feed);
int ring_feed_add_relayed(struct ring_feed *feed, const struct worker_sideband *batch);

/*
 * Puts the scanned records up to @time_ns. It may stop early: with MUST_WAIT if the pipeline is
 * held up, or with MORE_TO_FEED to be called again at once.
 */
int ring_feed_until(struct ring_feed *feed, uint64_t time_ns);

void ring_feed_put_totals(struct ring_feed *feed, const struct worker_totals *totals);

/* Has the samples that are next in line ask for what they will need. Call it after feeding. */
void ring_feed_read_ahead(struct ring_feed *feed);
