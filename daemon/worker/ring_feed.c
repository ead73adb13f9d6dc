#include "daemon/worker/ring_feed.h"

#include <errno.h>

#include "common/clock.h"
#include "common/macros.h"
#include "daemon/records/bpf_decoder.h"

/* A record may arrive before the broker's message that explains its id. */
#define ID_PATIENCE_NS (2 * NS_PER_S)
/* A few milliseconds of work, after which the rings may need emptying again. */
#define MAX_RECORDS_AT_ONCE 4096
#define MAX_READ_AHEAD 1024

static int foresee(struct merge_observer *observer, const struct ring_slot *slot, const void *data)
{
	struct ring_feed *feed = container_of(observer, struct ring_feed, observer);
	struct record record;

	if (perf_decode(&feed->decoder, data, slot->size, &record))
		return 0;
	record.time_ns = slot->time_ns;
	return pipeline_foresee(feed->pipeline, &record);
}

void ring_feed_init(struct ring_feed *feed, struct pipeline *pipeline, const struct target *target,
		    size_t spill_limit)
{
	feed->pipeline = pipeline;
	feed->decoder.machine = target->machine;
	feed->observer.observe = foresee;
	merge_init(&feed->merge, spill_limit, target->clock_offset_ns);
}

void ring_feed_deinit(struct ring_feed *feed)
{
	merge_deinit(&feed->merge);
	perf_decoder_deinit(&feed->decoder);
}

int ring_feed_scan(struct ring_feed *feed)
{
	return merge_scan(&feed->merge, &feed->observer);
}

int ring_feed_add_relayed(struct ring_feed *feed, const struct worker_sideband *batch)
{
	int error = merge_add_relayed(&feed->merge, batch, &feed->observer);

	if (error != -ENOBUFS)
		return error;
	pipeline_put_loss(feed->pipeline, PROFD_LOST_SIDEBAND, 1);
	pipeline_doubt_mappings(feed->pipeline, clock_now_ns());
	return 0;
}

/* How much of @total has not been reported yet. */
static uint64_t settle_account(struct loss_account *account, uint64_t total)
{
	uint64_t more = total - MIN(total, account->reported);

	account->reported += more;
	return more;
}

void ring_feed_put_totals(struct ring_feed *feed, const struct worker_totals *totals)
{
	pipeline_set_cpu_time(feed->pipeline, totals->lacks_timer
						      ? pipeline_time_on_cpus_ns(feed->pipeline)
						      : totals->cpu_time_ns);
	pipeline_put_loss(feed->pipeline, PROFD_LOST_RING_FULL,
			  settle_account(&feed->bpf_records, totals->lost_bpf_records) +
				  settle_account(&feed->perf_samples, totals->lost_perf_samples));
	pipeline_put_loss(feed->pipeline, PROFD_LOST_RING_BUSY,
			  settle_account(&feed->busy_records, totals->lost_while_busy));
	pipeline_put_loss(feed->pipeline, PROFD_LOST_SIDEBAND,
			  settle_account(&feed->perf_sideband, totals->lost_perf_sideband));
}

/* A loss record bears the id of whichever event writes next, so only its ring tells what was lost.
 */
static void account_loss(struct ring_feed *feed, enum worker_ring_kind kind, struct raw_loss *loss)
{
	bool sideband = kind == WORKER_RING_SIDEBAND;
	struct loss_account *account = sideband ? &feed->perf_sideband : &feed->perf_samples;

	account->by_records += loss->count;
	loss->count = settle_account(account, account->by_records);
	loss->cause = sideband ? PROFD_LOST_SIDEBAND : PROFD_LOST_RING_FULL;
}

static enum worker_ring_kind kind_of(const struct ring_feed *feed, const struct merge_entry *entry)
{
	return feed->merge.rings.items[entry->ring].ring.kind;
}

static int decode(struct ring_feed *feed, const struct merge_entry *entry, struct record *ret)
{
	const void *bytes = merge_bytes(&feed->merge, entry);
	int error = kind_of(feed, entry) == WORKER_RING_BPF
			    ? bpf_decode(feed->decoder.machine, bytes, entry->slot.size, ret)
			    : perf_decode(&feed->decoder, bytes, entry->slot.size, ret);

	ret->time_ns = entry->slot.time_ns;
	return error;
}

static int put_entry(struct ring_feed *feed, const struct merge_entry *entry)
{
	struct record record;
	int error = decode(feed, entry, &record);

	if (error == -ENOENT && clock_now_ns() < entry->slot.time_ns + ID_PATIENCE_NS)
		return MUST_WAIT;
	if (error) {
		pipeline_put_loss(feed->pipeline,
				  entry->slot.is_sample ? PROFD_LOST_DAMAGED : PROFD_LOST_SIDEBAND,
				  1);
		if (!entry->slot.is_sample)
			pipeline_doubt_mappings(feed->pipeline, entry->slot.time_ns);
		return 0;
	}
	if (record.type == RECORD_LOST && record.loss.cause != PROFD_LOST_THROTTLED)
		account_loss(feed, kind_of(feed, entry), &record.loss);
	return pipeline_put(feed->pipeline, &record);
}

static void pop(struct ring_feed *feed, const struct merge_entry *entry)
{
	bool filled_ring = entry->filled_ring;

	feed->has_put_sample |= entry->slot.is_sample;
	merge_pop(&feed->merge);
	if (!filled_ring)
		return;
	/* The loss goes on until the kernel has room again. */
	merge_release(&feed->merge);
	pipeline_doubt_mappings(feed->pipeline, clock_now_ns());
}

void ring_feed_read_ahead(struct ring_feed *feed)
{
	const struct merge_entry *entry;
	struct record record;

	if (feed->files_indexed != pipeline_files_indexed(feed->pipeline))
		feed->read_ahead_to_ns = 0;
	feed->files_indexed = pipeline_files_indexed(feed->pipeline);
	for (size_t i = 0; i < MAX_READ_AHEAD && (entry = merge_peek_at(&feed->merge, i)); i++) {
		if (!entry->slot.is_sample || entry->slot.time_ns <= feed->read_ahead_to_ns)
			continue;
		feed->read_ahead_to_ns = entry->slot.time_ns;
		if (!decode(feed, entry, &record))
			pipeline_read_ahead(feed->pipeline, &record);
	}
}

int ring_feed_until(struct ring_feed *feed, uint64_t time_ns)
{
	struct merge *merge = &feed->merge;
	int error = merge_sort(merge);
	size_t count = 0;

	for (const struct merge_entry *entry;
	     !error && (entry = merge_peek(merge)) && entry->slot.time_ns <= time_ns;) {
		error = count++ == MAX_RECORDS_AT_ONCE ? MORE_TO_FEED : put_entry(feed, entry);
		if (!error)
			pop(feed, entry);
	}
	/* Each job costs two wake-ups, so one had better serve many samples. */
	if (error == MUST_WAIT)
		ring_feed_read_ahead(feed);
	merge_release(merge);
	return error;
}
