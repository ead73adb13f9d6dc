#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "daemon/code/address_space.h"
#include "tests/unit/pipeline_rig.h"

static void newer_mappings_replace_what_they_overlap(void **state)
{
	AUTO(address_space_deinit) struct address_space space = { 0 };
	uint64_t offsets[200] = { 0 }; /* of each address; 0 where nothing is mapped */
	uint64_t seed = 1;

	for (uint64_t step = 1; step < 500; step++) {
		uint64_t start = random_below(&seed, 180),
			 end = start + 1 + random_below(&seed, 20);

		assert_int_equal(address_space_map(&space, start, end, step << 16, NULL), 0);
		for (uint64_t address = start; address < end; address++)
			offsets[address] = (step << 16) + address - start;
		for (uint64_t address = 0; address < ARRAY_SIZE(offsets); address++) {
			const struct region *region = address_space_find(&space, address);

			assert_int_equal(region ? region->offset + address - region->code.start : 0,
					 offsets[address]);
		}
	}
}

static void every_sample_is_delivered_or_reported_lost(void **state)
{
	const uint64_t count = 30000;
	struct target target;
	struct pipeline *pipeline = rig_create(&target, 256 * KIB);
	struct reader steady, fitful, late;
	uint64_t seed = 2;

	reader_subscribe(&steady, pipeline);
	reader_subscribe(&fitful, pipeline);
	for (uint64_t i = 0; i < count; i++) {
		if (!random_below(&seed, 500))
			fitful.sink.pressure = random_below(&seed, SINK_STALLED + 1);
		if (i == count / 2)
			reader_subscribe(&late, pipeline);
		rig_sample(pipeline, i * NS_PER_MS, 10 + random_below(&seed, 1 + i / 100),
			   1 + random_below(&seed, 5000));
		pipeline_advance(pipeline, i * NS_PER_MS);
	}
	reader_finish(&steady, pipeline);
	reader_finish(&fitful, pipeline);
	reader_finish(&late, pipeline);
	pipeline_destroy(pipeline);

	assert_true(steady.counts[PROFD_EVENT_EPOCH] > 3);
	assert_int_equal(steady.weights[CLOCK_ATTRIBUTE], count);
	assert_int_equal(steady.end.samples, count);
	assert_int_equal(late.end.samples, count / 2);
	assert_in_range(fitful.lost, 1, count - 1);
	assert_int_equal(fitful.weights[CLOCK_ATTRIBUTE] + fitful.lost, count);
	assert_int_equal(fitful.end.samples + fitful.end.lost_samples, count);
}

static void a_thread_with_two_events_is_counted_once(void **state)
{
	struct target target;
	struct pipeline *pipeline = rig_create(&target, MIB);
	struct reader reader;

	reader_subscribe(&reader, pipeline);
	for (uint32_t i = 0; i < 400; i++)
		rig_put(pipeline,
			(struct record){ RECORD_SAMPLE, i, .tid = 11, .cpu = i / 2 % 2, .group = 1,
					 .event_id = 100 + i % 4,
					 .sample = { CLOCK_ATTRIBUTE, 1 } },
			1);
	reader_finish(&reader, pipeline);
	pipeline_destroy(pipeline);
	assert_int_equal(reader.end.samples, 200);
}

static void time_off_the_cpu_adds_up_across_epochs(void **state)
{
	static const enum record_type cycle[] = { RECORD_SWITCH_OUT, RECORD_WAKEUP,
						  RECORD_SWITCH_IN };
	struct target target;
	struct pipeline *pipeline = rig_create(&target, 192 * KIB);
	uint64_t spent_ns[3] = { 0 }, now_ns = 0, seed = 3;
	struct reader reader;

	rig_define(pipeline, 2, PROFD_ATTRIBUTE_OFF_CPU);
	rig_define(pipeline, 3, PROFD_ATTRIBUTE_RUNNABLE);
	reader_subscribe(&reader, pipeline);
	/* It ends just after a switch out: a thread that is still blocked. */
	for (uint64_t i = 0; i < 3 * 4000 + 1; i++) {
		uint64_t span_ns = random_below(&seed, 3 * NS_PER_S);

		rig_put(pipeline, (struct record){ cycle[i % 3], now_ns, .tid = 10 },
			i % 3 ? 0 : i + 1);
		pipeline_advance(pipeline, now_ns + span_ns / 2);
		now_ns += span_ns;
		spent_ns[i % 3] += span_ns;
	}
	pipeline_advance(pipeline, now_ns);
	reader_finish(&reader, pipeline);
	pipeline_destroy(pipeline);
	assert_true(reader.counts[PROFD_EVENT_EPOCH] > 0);
	assert_int_equal(reader.weights[2], spent_ns[0]);
	assert_int_equal(reader.weights[3], spent_ns[1]);
}

static void a_wait_whose_end_was_missed_lasts_until_the_thread_is_seen(void **state)
{
	struct target target;
	struct pipeline *pipeline = rig_create(&target, MIB);
	struct reader reader;

	rig_define(pipeline, 2, PROFD_ATTRIBUTE_OFF_CPU);
	rig_define(pipeline, 3, PROFD_ATTRIBUTE_RUNNABLE);
	reader_subscribe(&reader, pipeline);
	rig_put(pipeline, (struct record){ RECORD_SWITCH_OUT, 1000, .tid = 10 }, 1);
	rig_put(pipeline, (struct record){ RECORD_SWITCH_OUT, 1500, .tid = 10 }, 2);
	rig_sample(pipeline, 1570, 10, 3);
	rig_sample(pipeline, 9000, 10, 3);
	reader_finish(&reader, pipeline);
	pipeline_destroy(pipeline);
	assert_int_equal(reader.weights[2], 570);
}

static void a_reused_pid_is_a_new_thread(void **state)
{
	const struct record birth = { RECORD_FORK, .task = { 20, 20, 10, 10 } };
	struct target target;
	struct pipeline *pipeline = rig_create(&target, MIB);
	struct reader reader;

	reader_subscribe(&reader, pipeline);
	assert_int_equal(pipeline_put(pipeline, &birth), 0);
	assert_int_equal(pipeline_put(pipeline, &birth), 0);
	reader_finish(&reader, pipeline);
	pipeline_destroy(pipeline);
	assert_int_equal(reader.counts[PROFD_EVENT_THREAD_START], 2);
	assert_int_equal(reader.counts[PROFD_EVENT_THREAD_END], 1);
}

#define HUNG_PID 10

/* A live system in which whatever needs the lock on one process's mappings waits for @lock. */
struct locked_target {
	struct target target;
	pthread_t pipeline_thread;
	sem_t lock;
};

static int open_locked(struct target *target, const struct target_request *request, uint32_t *root)
{
	struct locked_target *locked = container_of(target, struct locked_target, target);

	if (pthread_equal(pthread_self(), locked->pipeline_thread))
		abort();
	if (request->pid == HUNG_PID && request->what != OPENER_THREAD_STATUS) {
		sem_wait(&locked->lock);
		sem_post(&locked->lock);
	}
	return -ESRCH;
}

static void look_nowhere(struct target *target)
{
}

static void put_when_ready(struct pipeline *pipeline, const struct record *record)
{
	int result;

	while ((result = pipeline_put(pipeline, record)) == MUST_WAIT)
		pipeline_wait(pipeline);
	assert_int_equal(result, 0);
}

static void a_process_whose_proc_files_hang_holds_up_no_samples(void **state)
{
	struct locked_target locked = {
		.target = { .open = open_locked, .is_live = true, .look_ahead = look_nowhere },
		.pipeline_thread = pthread_self(),
	};
	const struct raw_task blocked = { .pid = HUNG_PID, .tid = 11, .name = "blocked" };
	const uint64_t address = 0x1000, count = 1000;
	struct pipeline *pipeline;
	struct reader reader;
	int result;

	sem_init(&locked.lock, 0, 0);
	assert_int_equal(pipeline_create(&locked.target, 0, 0, MIB, &pipeline), 0);
	rig_define(pipeline, CLOCK_ATTRIBUTE, PROFD_ATTRIBUTE_CLOCK);
	rig_define(pipeline, 2, PROFD_ATTRIBUTE_OFF_CPU);
	reader_subscribe(&reader, pipeline);
	assert_int_equal(pipeline_add_task(pipeline, &blocked, false, 0), 0);
	pipeline_advance(pipeline, NS_PER_S / 10);
	for (uint64_t i = 1; i <= count; i++) {
		uint32_t pid = i % 2 ? HUNG_PID : 20;
		const struct record sample = {
			.type = RECORD_SAMPLE,
			.time_ns = NS_PER_S / 10 + i * 10 * NS_PER_MS,
			.pid = pid,
			.tid = pid,
			.sample = { .attribute = CLOCK_ATTRIBUTE,
				    .weight = 1,
				    .user_frames = cursor_over(&address, sizeof(address)) },
		};

		put_when_ready(pipeline, &sample);
		pipeline_advance(pipeline, sample.time_ns);
	}
	while ((result = pipeline_finish(pipeline)) == MUST_WAIT)
		pipeline_wait(pipeline);
	assert_int_equal(result, 0);
	reader_finish(&reader, pipeline);
	assert_int_equal(reader.weights[CLOCK_ATTRIBUTE], count);
	assert_int_equal(reader.counts[PROFD_EVENT_ERROR], 1);
	assert_true(reader.weights[2] > 0 && pipeline_is_busy(pipeline));
	sem_post(&locked.lock);
	pipeline_destroy(pipeline);
}

struct counting_target {
	struct target target;
	atomic_int reads_of_waits;
};

static int open_counted(struct target *target, const struct target_request *request, uint32_t *root)
{
	container_of(target, struct counting_target, target)->reads_of_waits +=
		request->what == OPENER_THREAD_SYSCALL;
	return -ESRCH;
}

/* The thread is listed at @listed_ns, and then the capture starts and runs for 30 ms. */
static int count_reads_of_a_wait(uint64_t listed_ns)
{
	struct counting_target counting = {
		.target = { .open = open_counted, .is_live = true, .look_ahead = look_nowhere },
	};
	const struct raw_task blocked = { .pid = 10, .tid = 11, .name = "blocked" };
	struct pipeline *pipeline;

	assert_int_equal(pipeline_create(&counting.target, 0, 0, MIB, &pipeline), 0);
	rig_define(pipeline, 1, PROFD_ATTRIBUTE_OFF_CPU);
	assert_int_equal(pipeline_add_task(pipeline, &blocked, false, listed_ns), 0);
	pipeline_move_start(pipeline, listed_ns);
	for (uint64_t ms = 1; ms <= 30; ms++) {
		pipeline_advance(pipeline, listed_ns + ms * NS_PER_MS);
		pipeline_flush(pipeline);
	}
	pipeline_destroy(pipeline);
	return counting.reads_of_waits;
}

static void a_wait_that_is_sent_in_short_slices_still_has_its_stack_read(void **state)
{
	assert_int_equal(count_reads_of_a_wait(0), 1);
}

static void a_slow_attach_does_not_delay_the_stack_of_a_wait(void **state)
{
	assert_int_equal(count_reads_of_a_wait(500 * NS_PER_MS), 1);
}

UNIT_MAIN(cmocka_unit_test(a_process_whose_proc_files_hang_holds_up_no_samples),
	  cmocka_unit_test(a_wait_that_is_sent_in_short_slices_still_has_its_stack_read),
	  cmocka_unit_test(a_slow_attach_does_not_delay_the_stack_of_a_wait),
	  cmocka_unit_test(newer_mappings_replace_what_they_overlap),
	  cmocka_unit_test(every_sample_is_delivered_or_reported_lost),
	  cmocka_unit_test(a_thread_with_two_events_is_counted_once),
	  cmocka_unit_test(time_off_the_cpu_adds_up_across_epochs),
	  cmocka_unit_test(a_wait_whose_end_was_missed_lasts_until_the_thread_is_seen),
	  cmocka_unit_test(a_reused_pid_is_a_new_thread))
