#include <jansson.h>

#include "proto/compact.h"
#include "proto/encoder.h"
#include "tests/unit/random_events.h"
#include "tests/unit/unit.h"

DEFINE_GUARD(struct profd_decoder *, profd_decoder_destroy)

#define HEADER "\x01\x06profd\x01"
#define ATTRIBUTES "\x04\x0a\x01\x00\x63\x00\x01\x00\x00\x00\x00\x00"
#define MAPPING "\x08\x06\x01\x00\x00\x00\x00\x00"
#define LOCATION "\x0c\x05\x01\x00\x01\x10\x00"
#define STACK "\x0e\x04\x00\x00\x01\x02"
#define PREAMBLE HEADER ATTRIBUTES MAPPING LOCATION STACK
#define PREAMBLE_EVENTS 4
#define END "\x28\x09\x00\x00\x00\x00\x00\x00\x00\x00\x00"

/* Events as json, with definitions apart from the rest: they may overtake samples. */
struct transcript {
	struct buffer text[2];
	struct encoder *encoders[2];
};

static void transcript_deinit(struct transcript *transcript)
{
	for (size_t i = 0; i < 2; i++) {
		encoder_destroy(transcript->encoders[i]);
		buffer_deinit(&transcript->text[i]);
	}
}

static void transcribe(struct transcript *transcript, const struct profd_event *event)
{
	bool defines = (event->type >= PROFD_EVENT_STRING && event->type <= PROFD_EVENT_STACK) ||
		       event->type == PROFD_EVENT_CAUSE;
	struct encoder **encoder = &transcript->encoders[defines];

	if (!*encoder)
		assert_int_equal(encoder_create(ENCODING_JSON, &transcript->text[defines], encoder),
				 0);
	assert_int_equal(encoder_put(*encoder, event), 0);
}

/* Only clock samples lose precision, and never so much that they pass an earlier event. */
static void transcribe_rounded(struct transcript *transcript, struct profd_event event,
			       uint64_t *time_ns)
{
	const struct event_member *first = event_layout(event.type)->members;

	if (event.type == PROFD_EVENT_SAMPLE && event.sample.attributes == RANDOM_CLOCK)
		event.sample.time_ns = MAX(event.sample.time_ns / 1000 * 1000, *time_ns);
	if (first->kind == MEMBER_TIME || event.type == PROFD_EVENT_EPOCH)
		*time_ns = member_get(first, &event);
	transcribe(transcript, &event);
}

static void decode_in_pieces(const struct buffer *wire, uint64_t seed, struct transcript *ret)
{
	AUTO(profd_decoder_destroy_guard) struct profd_decoder *decoder = NULL;
	const struct profd_event *event;

	assert_int_equal(profd_decoder_create(&decoder), 0);
	for (size_t at = 0; at < wire->size;) {
		size_t size = 1 + random_below(&seed, 60);
		int result = 1;

		size = MIN(size, wire->size - at);
		assert_int_equal(profd_decoder_feed(decoder, wire->data + at, size), 0);
		at += size;
		/* Sometimes feeding again while events are still waiting. */
		while ((at == wire->size || random_below(&seed, 20)) &&
		       (result = profd_decoder_next(decoder, &event)) > 0)
			transcribe(ret, event);
		assert_true(result >= 0);
	}
}

static void random_streams_come_back_unchanged(void **state)
{
	for (uint64_t seed = 1; seed <= 30; seed++) {
		AUTO(transcript_deinit) struct transcript sent = { 0 };
		AUTO(transcript_deinit) struct transcript received = { 0 };
		AUTO_BUFFER struct buffer wire = { 0 };
		AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;
		struct random_events source = { .seed = seed };
		uint64_t time_ns = 0;

		assert_int_equal(encoder_create(ENCODING_COMPACT, &wire, &encoder), 0);
		for (int i = 0; i < 2000; i++) {
			assert_int_equal(encoder_put(encoder, random_event(&source)), 0);
			transcribe_rounded(&sent, source.event, &time_ns);
		}
		assert_int_equal(encoder_flush(encoder), 0);
		assert_int_equal(encoder_held_bytes(encoder), 0);
		decode_in_pieces(&wire, seed, &received);
		for (size_t i = 0; i < 2; i++)
			assert_string_equal(buffer_string(&sent.text[i]),
					    buffer_string(&received.text[i]));
	}
}

static void stacks_survive_when_the_encoder_forgets_its_nodes(void **state)
{
	enum {
		LOCATIONS = 3,
		DEPTH = 300
	};
	AUTO_BUFFER struct buffer wire = { 0 };
	AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;
	AUTO(profd_decoder_destroy_guard) struct profd_decoder *decoder = NULL;
	struct profd_event event = { PROFD_EVENT_MAPPING, .mapping.id = 1 };
	uint32_t frames[DEPTH];
	uint64_t seed = 1;

	assert_int_equal(encoder_create(ENCODING_COMPACT, &wire, &encoder), 0);
	assert_int_equal(profd_decoder_create(&decoder), 0);
	assert_int_equal(encoder_put(encoder, &event), 0);
	for (uint32_t id = 1; id <= LOCATIONS; id++) {
		event = (struct profd_event){ PROFD_EVENT_LOCATION, .location = { id, 1, id } };
		assert_int_equal(encoder_put(encoder, &event), 0);
	}
	/* Each keeps some outer frames of the last, and they have 450,000 nodes in all. */
	for (uint32_t id = 1; id <= 3000; id++) {
		const struct profd_event *decoded, *stack = NULL;

		for (size_t i = id == 1 ? DEPTH : random_below(&seed, DEPTH + 1); i--;)
			frames[i] = 1 + (uint32_t)random_below(&seed, LOCATIONS);
		event = (struct profd_event){ PROFD_EVENT_STACK,
					      .stack = { id, 0, DEPTH, frames } };
		assert_int_equal(encoder_put(encoder, &event), 0);
		assert_int_equal(profd_decoder_feed(decoder, wire.data, wire.size), 0);
		wire.size = 0;
		while (!stack) {
			assert_int_equal(profd_decoder_next(decoder, &decoded), 1);
			stack = decoded->type == PROFD_EVENT_STACK ? decoded : NULL;
		}
		assert_int_equal(stack->stack.frame_count, DEPTH);
		assert_memory_equal(stack->stack.frames, frames, sizeof(frames));
	}
}

/* The number of events, or the failure. */
static int decode(const void *bytes, size_t size, struct profd_event *ret_last)
{
	AUTO(profd_decoder_destroy_guard) struct profd_decoder *decoder = NULL;
	const struct profd_event *event;
	int count = 0;
	int result;

	assert_int_equal(profd_decoder_create(&decoder), 0);
	assert_int_equal(profd_decoder_feed(decoder, bytes, size), 0);
	for (; (result = profd_decoder_next(decoder, &event)) > 0; count++)
		if (ret_last)
			*ret_last = *event;
	assert_int_equal(profd_decoder_next(decoder, &event), result);
	return result ? result : count;
}

#define DECODE(literal) decode(literal, sizeof(literal) - 1, NULL)

static void later_versions_are_skipped_unless_they_forbid_it(void **state)
{
	static const char new_reason[] = HEADER "\x28\x09\x00\x63\x00\x00\x00\x00\x00\x00\x00";
	struct profd_event last = { 0 };

	assert_int_equal(DECODE(HEADER "\x7e\x02xy" END), 1);
	assert_int_equal(DECODE(HEADER "\x7f\x02xy" END), -EPROTONOSUPPORT);
	assert_int_equal(DECODE(HEADER "\x06\x04x\0yz" END), 2);
	assert_int_equal(DECODE(HEADER "\x07\x02x\0" END), 2);
	assert_int_equal(DECODE(HEADER "\x07\x04x\0yz" END), -EPROTONOSUPPORT);
	assert_int_equal(DECODE(PREAMBLE "\x16\x0d\x8a\x01\0\0\x01\0\0\0\x02\0z\0\x02"),
			 PREAMBLE_EVENTS + 2);
	assert_int_equal(DECODE(PREAMBLE "\x17\x0b\x8a\x01\0\0\x01\0\0\0\x02\0z"),
			 -EPROTONOSUPPORT);
	/* An extension begins with a cause, which must have been defined. */
	assert_int_equal(DECODE(PREAMBLE "\x16\x0a\x8a\x01\0\0\x01\0\0\0\x01\x01"), -EBADMSG);
	assert_int_equal(DECODE("\x01\x06profd\x02"), -EPROTONOSUPPORT);
	assert_int_equal(decode(new_reason, sizeof(new_reason) - 1, &last), 1);
	assert_int_equal(last.end.reason, PROFD_END_STOPPED);
}

static void members_that_older_writers_leave_out_are_filled_in(void **state)
{
	static const char older[] = HEADER ATTRIBUTES;
	static const char newer[] = HEADER "\x04\x0c\x01\x63\x63\0\x01\0\0\0\0\0\x02\x20";
	struct profd_event last = { 0 };

	assert_int_equal(decode(older, sizeof(older) - 1, &last), 1);
	assert_int_equal(last.attributes.unit, PROFD_UNIT_NANOSECONDS);
	assert_int_equal(last.attributes.flags, PROFD_FLAG_PERIODIC | PROFD_FLAG_CPU_TIME);
	/* The unit and the flags hold even for a kind that is not known. */
	assert_int_equal(decode(newer, sizeof(newer) - 1, &last), 1);
	assert_int_equal(last.attributes.unit, PROFD_UNIT_BYTES);
	assert_int_equal(last.attributes.flags, PROFD_FLAG_LABEL);
	/* A symbol whose directory is not defined. */
	assert_int_equal(DECODE(HEADER "\x0a\x09\0\0\0\0\0\0\0\0\x01"), -EBADMSG);
}

static void broken_rules_are_refused(void **state)
{
	assert_int_equal(DECODE(PREAMBLE "\x16\x08\x0a\x01\0\0\x01\0\0\0"), PREAMBLE_EVENTS + 1);
	/* Samples: no source, unknown attributes, no stack, an unknown stack, an unknown label. */
	assert_int_equal(DECODE(PREAMBLE "\x16\x02\x08\0"), -EBADMSG);
	assert_int_equal(DECODE(PREAMBLE "\x16\x08\x0a\x01\0\0\x02\0\0\0"), -EBADMSG);
	assert_int_equal(DECODE(PREAMBLE "\x16\x08\x02\x01\0\0\x01\0\0\0"), -EBADMSG);
	assert_int_equal(DECODE(PREAMBLE "\x16\x09\x06\x01\0\0\x01\0\0\x02\0"), -EBADMSG);
	assert_int_equal(DECODE(PREAMBLE "\x16\x08\x0a\x01\0\0\x01\x01\0\0"), -EBADMSG);
	/* A tracepoint without a format; an unknown node; an unknown location. */
	assert_int_equal(DECODE(PREAMBLE "\x1a\x09\x0a\x01\0\0\x01\0\0\0\0"), -EBADMSG);
	assert_int_equal(DECODE(PREAMBLE "\x0e\x03\x00\x02\x00"), -EBADMSG);
	assert_int_equal(DECODE(PREAMBLE STACK), -EBADMSG);
	/* An Epoch discards ids. */
	assert_int_equal(DECODE(PREAMBLE "\x26\x02\0\0" LOCATION), -EBADMSG);
	/* Attributes out of turn; text without an end; a huge record; no header; more after End. */
	assert_int_equal(DECODE(HEADER "\x04\x0a\x02\0\x63\0\x01\0\0\0\0\0"), -EBADMSG);
	assert_int_equal(DECODE(HEADER "\x06\x02xy"), -EBADMSG);
	assert_int_equal(DECODE(HEADER "\x06\xff\xff\xff\x7f"), -EBADMSG);
	assert_int_equal(DECODE("{"), -EBADMSG);
	assert_int_equal(DECODE(HEADER END MAPPING), -EBADMSG);
}

static void the_encoder_refuses_undefined_ids(void **state)
{
	static const struct profd_event events[] = {
		{ PROFD_EVENT_STRING, .string = { .id = 2, .text = "" } },
		{ PROFD_EVENT_SYMBOL, .symbol = { .id = 1, .name = 1 } },
		{ PROFD_EVENT_LOCATION, .location = { .id = 1 } },
		{ PROFD_EVENT_SAMPLE, .sample = { .attributes = 1, .stack = 1 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		AUTO_BUFFER struct buffer wire = { 0 };
		AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;

		assert_int_equal(encoder_create(ENCODING_COMPACT, &wire, &encoder), 0);
		assert_int_equal(encoder_put(encoder, &events[i]), -EINVAL);
		assert_int_equal(wire.size, strlen(HEADER));
	}
}

static void assert_can_be_aborted(const struct buffer *wire)
{
	const struct profd_error error = { PROFD_ERROR_WORKER_DIED, true, "it died" };
	AUTO_BUFFER struct buffer cut = { 0 };
	struct profd_event last = { 0 };

	buffer_put(&cut, wire->data, wire->size);
	assert_int_equal(encoder_abort_stream(ENCODING_COMPACT, &error, 77, &cut), 0);
	assert_int_equal(decode(cut.data, cut.size, &last),
			 decode(wire->data, wire->size, NULL) + 2);
	assert_int_equal(last.end.reason, PROFD_END_FAILED);
	assert_int_equal(last.end.time_ns, 77);
}

static void a_stream_can_be_aborted_after_any_put(void **state)
{
	AUTO_BUFFER struct buffer wire = { 0 };
	AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;
	struct random_events source = { .seed = 7 };

	assert_can_be_aborted(&wire);
	assert_int_equal(encoder_create(ENCODING_COMPACT, &wire, &encoder), 0);
	for (int i = 0; i < 300; i++) {
		assert_int_equal(encoder_put(encoder, random_event(&source)), 0);
		assert_can_be_aborted(&wire);
	}
}

static void repeats_cost_only_their_time_and_weight(void **state)
{
	AUTO_BUFFER struct buffer wire = { 0 };
	AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;
	struct random_events source = { .seed = 1 };
	struct profd_event call = { PROFD_EVENT_SAMPLE, .sample = { .pid = 4000000,
								    .tid = 4000001,
								    .attributes = RANDOM_SYSCALL,
								    .stack = 1,
								    .label = 1,
								    .result = 4096 } };

	assert_int_equal(encoder_create(ENCODING_COMPACT, &wire, &encoder), 0);
	while (!source.defined[ID_STACK])
		assert_int_equal(encoder_put(encoder, random_event(&source)), 0);
	wire.size = 0;
	for (int i = 0; i < 10000; i++) {
		call.sample.weight = 300 + random_below(&source.seed, 200);
		call.sample.time_ns += call.sample.weight + 100;
		assert_int_equal(encoder_put(encoder, &call), 0);
	}
	assert_int_equal(encoder_flush(encoder), 0);
	assert_in_range(wire.size, 10000, 51000);
}

static void assert_exact_in_a_double(json_t *value) /* NOLINT(misc-no-recursion) */
{
	const char *key;
	json_t *item;
	size_t index;

	assert_true(llabs(json_integer_value(value)) < 1LL << 53);
	json_object_foreach(value, key, item)
		assert_exact_in_a_double(item);
	json_array_foreach(value, index, item)
		assert_exact_in_a_double(item);
}

static void json_is_valid_and_harmless_whatever_it_holds(void **state)
{
	AUTO_BUFFER struct buffer line = { 0 };
	AUTO(encoder_destroy_guard) struct encoder *encoder = NULL;
	struct random_events source = { .seed = 3 };

	assert_int_equal(encoder_create(ENCODING_JSON, &line, &encoder), 0);
	for (int i = 0; i < 5000; i++, line.size = 0) {
		assert_int_equal(encoder_put(encoder, random_event(&source)), 0);

		json_auto_t *object =
			json_loadb((char *)line.data, line.size, JSON_REJECT_DUPLICATES, NULL);

		assert_string_equal(json_string_value(json_object_get(object, "type")),
				    profd_event_type_name(source.event.type));
		assert_exact_in_a_double(object);
		for (size_t at = 0; at < line.size; at++)
			assert_int_equal(line.data[at] < ' ', at == line.size - 1);
	}
}

static void a_clock_sample_is_not_rounded_back_before_a_process(void **state)
{
	const struct profd_event events[] = {
		{ PROFD_EVENT_ATTRIBUTES,
		  .attributes = { .id = 1, .kind = PROFD_ATTRIBUTE_CLOCK, .name = "clock" } },
		{ PROFD_EVENT_STACK, .stack = { .id = 1 } },
		{ PROFD_EVENT_PROCESS, .process = { .time_ns = 5700, .pid = 1 } },
		{ PROFD_EVENT_SAMPLE, .sample = { .time_ns = 5800, .attributes = 1, .stack = 1 } },
	};
	AUTO(profd_decoder_destroy_guard) struct profd_decoder *decoder = NULL;
	AUTO_BUFFER struct buffer wire = { 0 };
	const struct profd_event *event;
	struct encoder *encoder;

	assert_int_equal(encoder_create(ENCODING_COMPACT, &wire, &encoder), 0);
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		assert_int_equal(encoder_put(encoder, &events[i]), 0);
	assert_int_equal(encoder_flush(encoder), 0);
	encoder_destroy(encoder);
	assert_int_equal(profd_decoder_create(&decoder), 0);
	assert_int_equal(profd_decoder_feed(decoder, wire.data, wire.size), 0);
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		assert_true(profd_decoder_next(decoder, &event) > 0);
	assert_in_range(event->sample.time_ns, 5700, 5800);
}

UNIT_MAIN(cmocka_unit_test(a_clock_sample_is_not_rounded_back_before_a_process),
	  cmocka_unit_test(random_streams_come_back_unchanged),
	  cmocka_unit_test(stacks_survive_when_the_encoder_forgets_its_nodes),
	  cmocka_unit_test(later_versions_are_skipped_unless_they_forbid_it),
	  cmocka_unit_test(members_that_older_writers_leave_out_are_filled_in),
	  cmocka_unit_test(broken_rules_are_refused),
	  cmocka_unit_test(the_encoder_refuses_undefined_ids),
	  cmocka_unit_test(a_stream_can_be_aborted_after_any_put),
	  cmocka_unit_test(repeats_cost_only_their_time_and_weight),
	  cmocka_unit_test(json_is_valid_and_harmless_whatever_it_holds))
