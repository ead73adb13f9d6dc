#include "daemon/worker/flush_schedule.h"
#include "daemon/worker/merge.h"
#include "daemon/worker/replay.h"
#include "tests/unit/pipeline_rig.h"
#include "tests/unit/synthetic_ring.h"

#define RINGS 5

struct long_sample {
	struct synthetic_sample start;
	uint64_t words[30];
};

static bool write_sample(struct synthetic_ring *ring, uint64_t time_ns, size_t word_count)
{
	size_t size = sizeof(struct synthetic_sample) + word_count * sizeof(uint64_t);
	struct long_sample sample = { { { PERF_RECORD_SAMPLE, 0, size }, .time_ns = time_ns } };

	for (size_t i = 0; i < word_count; i++)
		sample.words[i] = time_ns + i;
	return synthetic_ring_write(ring, &sample, size);
}

static uint64_t pop_until(struct merge *merge, uint64_t limit_ns, uint64_t *last_ns)
{
	uint64_t count = 0;

	for (const struct merge_entry *entry;
	     (entry = merge_peek(merge)) && entry->slot.time_ns <= limit_ns; count++) {
		struct long_sample sample;

		memcpy(&sample, merge_bytes(merge, entry), entry->slot.size);
		assert_true(sample.start.time_ns >= *last_ns);
		*last_ns = sample.start.time_ns;
		for (size_t i = 0; i < (entry->slot.size - sizeof(sample.start)) / 8; i++)
			assert_int_equal(sample.words[i], *last_ns + i);
		merge_pop(merge);
	}
	return count;
}

/* Small rings wrap and fill, stamps are a little out of order, and the reader is often held up. */
static void rings_merge_in_order_and_intact(void **state)
{
	AUTO_FREE struct merge *merge = calloc(1, sizeof(*merge));
	struct synthetic_ring *rings[RINGS];
	uint64_t written = 0, read = 0, last_ns = 0, spills = 0, seed = 1;

	assert_non_null(merge);
	merge_init(merge, 8 * KIB, 0);
	for (int i = 0; i < RINGS; i++) {
		struct ring ring;

		rings[i] = synthetic_ring_create(4 * KIB, &ring);
		assert_int_equal(merge_add_ring(merge, &ring), 0);
	}
	for (uint64_t now_ns = 100; now_ns < 100000; now_ns++) {
		written += write_sample(rings[random_below(&seed, RINGS)],
					now_ns - random_below(&seed, 10), random_below(&seed, 30));
		if (random_below(&seed, 30))
			continue;
		assert_int_equal(merge_scan(merge, NULL), 0);
		assert_int_equal(merge_sort(merge), 0);
		if (random_below(&seed, 2))
			read += pop_until(merge, now_ns - 10, &last_ns);
		merge_release(merge);
		if (merge_is_crowded(merge))
			merge_spill(merge);
		spills += merge->spilled > 0;
		assert_true(merge->spilled <= merge->spill_limit);
	}
	assert_int_equal(merge_scan(merge, NULL) ?: merge_sort(merge), 0);
	assert_int_equal(read + pop_until(merge, UINT64_MAX, &last_ns), written);
	assert_true(spills > 0);
	merge_deinit(merge);
	for (int i = 0; i < RINGS; i++)
		free(rings[i]);
}

/* Whether the ring fills before it is scanned or after, the last record before a loss says so. */
static void every_loss_of_mappings_follows_a_marked_record(void **state)
{
	AUTO_FREE struct merge *merge = calloc(1, sizeof(*merge));
	AUTO(map_deinit) struct map before_loss = { 0 };
	uint64_t now_ns = 0, last_written_ns = 0, marked = 0, read = 0, seed = 4;
	struct ring ring;
	AUTO_FREE struct synthetic_ring *kernel = synthetic_ring_create(32 * KIB, &ring);

	assert_non_null(merge);
	merge_init(merge, 0, 0);
	ring.kind = WORKER_RING_SIDEBAND;
	assert_int_equal(merge_add_ring(merge, &ring), 0);
	for (int step = 0; step < 2000; step++) {
		for (uint64_t burst = random_below(&seed, 150); burst--;) {
			if (write_sample(kernel, ++now_ns, random_below(&seed, 30)))
				last_written_ns = now_ns;
			else
				assert_int_equal(map_set(&before_loss, last_written_ns, true), 0);
		}
		if (step % 2) {
			merge_release(merge);
			continue;
		}
		assert_int_equal(merge_scan(merge, NULL) ?: merge_sort(merge), 0);
		for (const struct merge_entry *entry; (entry = merge_peek(merge)); read++) {
			assert_true(entry->filled_ring ||
				    !map_get(&before_loss, entry->slot.time_ns));
			marked += entry->filled_ring;
			merge_pop(merge);
		}
	}
	assert_true(before_loss.count > 100 && marked < read / 4);
	merge_deinit(merge);
}

static void read_window(struct reader *reader, struct recorder *recorder, uint64_t last_s,
			uint64_t end_s)
{
	struct replay *replay;
	int result;

	reader_init(reader);
	assert_int_equal(replay_create(recorder, last_s * NS_PER_S, end_s * NS_PER_S, &reader->sink,
				       &replay),
			 0);
	do
		result = replay_step(replay);
	while (result > 0);
	assert_int_equal(result, 0);
	assert_int_equal(reader->counts[PROFD_EVENT_FEATURES], 1);
	assert_int_equal(reader->counts[PROFD_EVENT_SAMPLE], reader->end.samples);
	assert_int_equal(reader->lost, 0);
	replay_destroy(replay);
}

static struct profd_end replay_last(struct recorder *recorder, uint64_t last_s, uint64_t end_s)
{
	struct reader reader;

	read_window(&reader, recorder, last_s, end_s);
	reader_deinit(&reader);
	return reader.end;
}

/* Records 100 s at 100 Hz, and keeps 20. */
static struct recorder *record(struct pipeline *pipeline, uint64_t earliest_end_ns)
{
	struct recorder *recorder;
	uint64_t seed = 2;

	assert_int_equal(recorder_create(pipeline, &rig_features, 20 * NS_PER_S, MIB, &recorder),
			 0);
	for (uint64_t tick = 0; tick < 10000; tick++) {
		rig_sample(pipeline, (10 * tick + 5) * NS_PER_MS, 10,
			   1 + random_below(&seed, 3000));
		pipeline_advance(pipeline, (10 * tick + 10) * NS_PER_MS);
		assert_int_equal(recorder_advance(recorder,
						  MIN(pipeline_time_ns(pipeline), earliest_end_ns)),
				 0);
	}
	return recorder;
}

static void the_recorder_keeps_exactly_its_window(void **state)
{
	struct target target;
	struct pipeline *pipeline = rig_create(&target, 256 * KIB);
	struct recorder *recorder = record(pipeline, UINT64_MAX);

	assert_int_equal(replay_last(recorder, 7, 100).samples, 700);
	assert_int_equal(replay_last(recorder, 7, 100).time_ns, 7 * NS_PER_S);
	assert_int_equal(replay_last(recorder, 60, 100).samples, 2000);
	assert_int_equal(replay_last(recorder, 7, 70).samples, 0);
	assert_int_equal(recorder_clear(recorder), 0);
	assert_int_equal(replay_last(recorder, 60, 100).samples, 0);
	recorder_destroy(recorder);
	pipeline_destroy(pipeline);
}

static void a_window_stays_where_it_was_asked_for_while_it_waits(void **state)
{
	struct target target;
	struct pipeline *pipeline = rig_create(&target, 256 * KIB);
	struct recorder *recorder = record(pipeline, 71 * NS_PER_S);

	assert_int_equal(replay_last(recorder, 7, 71).samples, 700);
	assert_int_equal(replay_last(recorder, 7, 71).time_ns, 7 * NS_PER_S);
	assert_int_equal(replay_last(recorder, 60, 71).samples, 2000);

	struct reader reader;

	pipeline_put_notice(pipeline, PROFD_ERROR_BAD_FILE, "some lines are missing");
	read_window(&reader, recorder, 7, 71);
	assert_int_equal(reader.counts[PROFD_EVENT_ERROR], 1);
	reader_deinit(&reader);
	recorder_destroy(recorder);
	pipeline_destroy(pipeline);
}

static uint64_t flush_due_ms(struct flush_schedule *schedule, uint64_t now_ms,
			     enum round_outcome outcome)
{
	return flush_schedule_note_round(schedule, now_ms * NS_PER_MS, 300 * NS_PER_MS, outcome) /
	       NS_PER_MS;
}

static void filling_rings_wake_no_client_before_its_time(void **state)
{
	struct flush_schedule schedule = { 0 };

	assert_int_equal(flush_due_ms(&schedule, 1000, ROUND_COMPLETE), 1000);
	assert_int_equal(flush_due_ms(&schedule, 1010, ROUND_MADE_ROOM), 1300);
	assert_int_equal(flush_due_ms(&schedule, 1190, ROUND_MADE_ROOM), 1300);
	assert_int_equal(flush_due_ms(&schedule, 1280, ROUND_MADE_ROOM), 1280);
	assert_int_equal(flush_due_ms(&schedule, 1290, ROUND_MADE_ROOM), 1580);
	assert_int_equal(flush_due_ms(&schedule, 1295, ROUND_COMPLETE), 1295);
}

static void a_client_in_a_hurry_gets_every_round(void **state)
{
	struct flush_schedule schedule = { .flushed_ns = 1000 * NS_PER_MS };
	uint64_t now_ns = 1005 * NS_PER_MS;

	assert_int_equal(
		flush_schedule_note_round(&schedule, now_ns, 25 * NS_PER_MS, ROUND_MADE_ROOM),
		now_ns);
}

static void a_slow_job_holds_back_finished_events_only_for_a_moment(void **state)
{
	struct flush_schedule schedule = { 0 };

	assert_int_equal(flush_due_ms(&schedule, 1000, ROUND_AWAITS_JOB), 1004);
	assert_int_equal(flush_due_ms(&schedule, 1003, ROUND_AWAITS_JOB), 1004);
	assert_true(flush_due_ms(&schedule, 1050, ROUND_AWAITS_JOB) <= 1050);
	assert_true(flush_due_ms(&schedule, 1051, ROUND_AWAITS_JOB) <= 1051);
	assert_int_equal(flush_due_ms(&schedule, 1052, ROUND_MADE_ROOM), 1052);
	assert_int_equal(flush_due_ms(&schedule, 1100, ROUND_AWAITS_JOB), 1104);
}

UNIT_MAIN(cmocka_unit_test(every_loss_of_mappings_follows_a_marked_record),
	  cmocka_unit_test(filling_rings_wake_no_client_before_its_time),
	  cmocka_unit_test(a_client_in_a_hurry_gets_every_round),
	  cmocka_unit_test(a_slow_job_holds_back_finished_events_only_for_a_moment),
	  cmocka_unit_test(rings_merge_in_order_and_intact),
	  cmocka_unit_test(the_recorder_keeps_exactly_its_window),
	  cmocka_unit_test(a_window_stays_where_it_was_asked_for_while_it_waits))
