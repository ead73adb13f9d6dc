#include "client/profile/profile.h"

#include <inttypes.h>
#include <malloc.h>
#include <xxhash.h>

#include "client/profile/intake.h"
#include "common/prefault.h"
#include "proto/events.h"

#define EVENTS_BETWEEN_CHECKS 256
#define MAX_CPU 0x3fff
/* The key of a longer string is remembered, since a stream may refer to it any number of times. */
#define LONG_TEXT_BYTES 256
#define MAX_ERRNO 4095
#define SAMPLES_PER_PREFAULT 2048

int profile_tables_init(struct profile *profile)
{
	if (vector_resize(&profile->binaries, 1) || vector_resize(&profile->mappings, 1) ||
	    vector_resize(&profile->functions, 1) || vector_resize(&profile->frames, 1) ||
	    vector_resize(&profile->locations, 1) || vector_resize(&profile->processes, 1) ||
	    vector_resize(&profile->threads, 1) || vector_resize(&profile->causes, 1))
		return -ENOMEM;
	return 0;
}

void profile_tables_deinit(struct profile *profile)
{
	vector_deinit(&profile->binaries);
	vector_deinit(&profile->mappings);
	vector_deinit(&profile->functions);
	vector_deinit(&profile->frames);
	vector_deinit(&profile->locations);
	vector_deinit(&profile->processes);
	vector_deinit(&profile->threads);
	vector_deinit(&profile->causes);
	interner_deinit(&profile->strings);
	interner_deinit(&profile->stacks);
}

int profile_create(const struct profile_options *options, struct profile **ret)
{
	AUTO(profile_destroy_guard) struct profile *profile = calloc(1, sizeof(*profile));

	if (!profile)
		return -ENOMEM;
	profile->intake = calloc(1, sizeof(*profile->intake));
	if (!profile->intake || vector_resize(&profile->events, 1) || profile_tables_init(profile))
		return -ENOMEM;
	profile->intake->epoch = 1;
	if (options)
		profile->intake->options = *options;
	*ret = take_ptr(profile);
	return 0;
}

static void intake_forget_ids(struct intake *intake)
{
	vector_deinit(&intake->strings);
	vector_deinit(&intake->events);
	vector_deinit(&intake->mappings);
	vector_deinit(&intake->locations);
	vector_deinit(&intake->stacks);
	vector_deinit(&intake->causes);
	vector_deinit(&intake->symbols);
}

static void intake_destroy(struct intake *intake)
{
	if (!intake)
		return;
	intake_forget_ids(intake);
	map_deinit(&intake->known_binaries);
	map_deinit(&intake->known_mappings);
	map_deinit(&intake->known_functions);
	map_deinit(&intake->known_locations);
	map_deinit(&intake->known_threads);
	map_deinit(&intake->known_causes);
	map_deinit(&intake->long_text_keys);
	merging_forget(intake);
	map_deinit(&intake->tasks);
	map_deinit(&intake->processes);
	map_deinit(&intake->held_blocks);
	vector_deinit(&intake->scratch_ids);
	buffer_deinit(&intake->scratch_text);
	free(intake);
}

void profile_destroy(struct profile *profile)
{
	if (!profile)
		return;
	intake_destroy(profile->intake);
	profile_tables_deinit(profile);
	vector_deinit(&profile->events);
	vector_deinit(&profile->samples);
	summary_deinit(&profile->summary);
	free(profile);
}

int profile_intern(struct profile *profile, const char *text, size_t size, uint32_t *ret)
{
	*ret = 0;
	if (!size)
		return 0;

	int r = interner_add(&profile->strings, text, size, ret);

	return MIN(r, 0);
}

uint64_t profile_text_key(const struct profile *profile, uint32_t string)
{
	if (!string)
		return 0;

	const struct interned *text = interner_get(&profile->strings, string);

	struct map *known = &profile->intake->long_text_keys;

	if (text->size <= LONG_TEXT_BYTES)
		return XXH3_64bits(text->data, text->size);

	uint64_t key = map_get(known, string) ?: XXH3_64bits(text->data, text->size) | 1;

	/* Without memory the key is merely found again. */
	(void)map_set(known, string, key);
	return key;
}

static int intern_buffer(struct profile *profile, const struct buffer *text, uint32_t *ret)
{
	return buffer_status(text) ?: profile_intern(profile, (char *)text->data, text->size, ret);
}

static int add_string(struct profile *profile, const struct profd_string *string)
{
	uint32_t id;

	return profile_intern(profile, string->text, string->size, &id)
		       ?: define(&profile->intake->strings, string->id, id);
}

static int add_attributes(struct profile *profile, const struct profd_attributes *attributes)
{
	uint32_t id = profile_find_event(profile, attributes->name);

	/* The summary has numbered it already. */
	if (id == profile->events.count) {
		struct profile_event fresh = { .kind = attributes->kind,
					       .unit = attributes->unit,
					       .flags = attributes->flags };

		if (profile_intern(profile, attributes->name, strlen(attributes->name),
				   &fresh.name) ||
		    vector_push(&profile->events, fresh))
			return -ENOMEM;
	}

	struct profile_event *event = &profile->events.items[id];

	if (event->sampled.count && (event->period != attributes->period ||
				     event->frequency_hz != attributes->frequency_hz))
		event->rate_changed = true;
	event->period = attributes->period;
	event->frequency_hz = attributes->frequency_hz;
	return define(&profile->intake->events, attributes->id, id);
}

static struct profile_event *event_of(struct profile *profile, uint32_t attributes)
{
	return &profile->events.items[translate(&profile->intake->events, attributes)];
}

static int add_format(struct profile *profile, const struct profd_tracepoint_format *format)
{
	struct buffer *names = &profile->intake->scratch_text;

	names->size = 0;
	for (uint32_t i = 0; i < format->field_count; i++)
		buffer_printf(names, "%s\n", format->fields[i].name);
	return intern_buffer(profile, names, &event_of(profile, format->attributes)->field_names);
}

static void put_value(struct buffer *out, const struct profd_value *value)
{
	switch (value->type) {
	case PROFD_FIELD_SIGNED:
		buffer_printf(out, "%" PRId64, value->as_signed);
		break;
	case PROFD_FIELD_UNSIGNED:
		buffer_printf(out, "%" PRIu64, value->as_unsigned);
		break;
	case PROFD_FIELD_STRING:
		if (value->size)
			buffer_put(out, value->data, strnlen(value->data, value->size));
		break;
	case PROFD_FIELD_BYTES:
		for (uint32_t i = 0; i < value->size; i++)
			buffer_printf(out, "%02x", ((const uint8_t *)value->data)[i]);
		break;
	}
}

static int describe(struct profile *profile, const struct profd_event *event,
		    const struct profile_event *kind, uint32_t *ret)
{
	struct buffer *text = &profile->intake->scratch_text;
	const char *name = profile_text(profile, kind->field_names);

	text->size = 0;
	if (event->type == PROFD_EVENT_TRACEPOINT) {
		for (uint32_t i = 0; i < event->tracepoint.value_count && *name; i++) {
			size_t length = strcspn(name, "\n");

			buffer_printf(text, "%s%.*s=", i ? " " : "", (int)length, name);
			put_value(text, &event->tracepoint.values[i]);
			name += length + (name[length] != '\0');
		}
	} else if (kind->flags & PROFD_FLAG_RESULT) {
		buffer_printf(text, "= %" PRId64, event->sample.result);
	}
	return intern_buffer(profile, text, ret);
}

/* A long wait comes in slices. Between two different waits, the thread has run for a moment. */
static int link_slices(struct profile *profile, struct profile_sample *slice)
{
	struct profile_thread *thread = &profile->threads.items[slice->thread];

	if (thread->last_wait < profile->samples.count) {
		struct profile_sample *last = &profile->samples.items[thread->last_wait];

		if (last->event == slice->event && last->count == 1 &&
		    last->time_ns + slice->weight == slice->time_ns &&
		    profile->threads.items[last->thread].birth_key == thread->birth_key) {
			last->continued = true;
			if (intake_share_cause(profile, last, slice))
				return -ENOMEM;
		}
	}
	thread->last_wait = (uint32_t)profile->samples.count;
	return 0;
}

/* Page faults are a quarter of the time that a large recording takes. */
static void keep_sample(struct profile *profile)
{
	size_t count = ++profile->samples.count;

	if (count % SAMPLES_PER_PREFAULT == 0 &&
	    profile->samples.capacity >= count + SAMPLES_PER_PREFAULT)
		prefault(profile->samples.items + count,
			 SAMPLES_PER_PREFAULT * sizeof(*profile->samples.items));
}

static int add_sample(struct profile *profile, const struct profd_event *event,
		      const struct profd_sample *given)
{
	struct intake *intake = profile->intake;
	struct profile_event *kind = event_of(profile, given->attributes);

	if (profile->samples.count >= UINT32_MAX)
		return -E2BIG;
	if (vector_reserve(&profile->samples, profile->samples.count + 1))
		return -ENOMEM;

	/* It is made in place, since a copy would wait for each field to be stored. */
	struct profile_sample *sample = &profile->samples.items[profile->samples.count];

	*sample = (struct profile_sample){
		.time_ns = MIN(given->time_ns, INT64_MAX),
		.weight = given->weight,
		.count = 1,
		.stack = translate(&intake->stacks, given->stack),
		.label = translate(&intake->strings, given->label),
		.event = (uint16_t)(kind - profile->events.items),
		.cpu = MIN(given->cpu, MAX_CPU),
		.failed = (kind->flags & PROFD_FLAG_RESULT) && given->result < 0 &&
			  given->result >= -MAX_ERRNO,
	};

	int r = intake_find_thread(profile, given->pid, given->tid, &sample->thread);

	if (!r && !sample->stack) {
		r = intake_stack(profile, &(struct profd_stack){ .end = PROFD_STACK_NOT_CAPTURED });
		sample->stack = translate(&intake->stacks, 0);
	}
	if (!r && intake->options.details)
		r = describe(profile, event, kind, &sample->detail);
	if (r)
		return r;
	if (given->cause)
		intake_give_cause(profile, given, sample);
	if (kind->flags & PROFD_FLAG_WAIT && link_slices(profile, sample))
		return -ENOMEM;
	if (event_is_retained(kind)) {
		sample->freed_ns = STILL_HELD | (uint64_t)given->result;
		if (map_set(&intake->held_blocks, sample->freed_ns, profile->samples.count + 1))
			return -ENOMEM;
	}
	amount_add(&kind->sampled, (struct amount){ sample->weight, 1 });
	if (sample->weight && (!kind->lightest || sample->weight < kind->lightest))
		kind->lightest = sample->weight;
	kind->heaviest = MAX(kind->heaviest, sample->weight);
	if (merging_takes(&intake->options.merging, kind))
		return merging_add(profile, sample);
	keep_sample(profile);
	return 0;
}

static void add_free(struct profile *profile, const struct profd_free *freed)
{
	struct map *held = &profile->intake->held_blocks;
	uint64_t number = map_get(held, STILL_HELD | freed->block);

	if (!number)
		return;

	struct profile_sample *sample = &profile->samples.items[number - 1];

	map_remove(held, sample->freed_ns);
	sample->freed_ns = MAX(MIN(freed->time_ns, INT64_MAX), MAX(sample->time_ns, 1));
	profile->events.items[sample->event].sampled.weight -= sample->weight;
}

static void discard_samples(struct profile *profile)
{
	profile->discarded_samples += profile->samples.count;
	profile->samples.count = 0;
	profile->intake->merge_step_ns = 0;
	profile->intake->settled_samples = 0;
	merging_forget(profile->intake);
	map_deinit(&profile->intake->held_blocks);
	vector_for_each(event, &profile->events) {
		event->sampled = (struct amount){ 0 };
		event->lightest = event->heaviest = 0;
		event->rate_changed = false;
		event->counted = false;
	}
}

void profile_finish_history(struct profile *profile)
{
	profile->summary.is_history = true;
	profile->summary.coverage.command = COMMAND_NONE;
	merging_forget(profile->intake);
}

void profile_forget_samples(struct profile *profile, size_t count)
{
	if (!count)
		return;
	map_deinit(&profile->intake->held_blocks);
	profile->samples.count -= count;
	memmove(profile->samples.items, profile->samples.items + count,
		profile->samples.count * vector_item_size(&profile->samples));
}

void profile_reset(struct profile *profile)
{
	discard_samples(profile);
	summary_reset(&profile->summary, profile->summary.end_ns);
}

static void begin_epoch(struct profile *profile, const struct profd_epoch *epoch)
{
	intake_forget_ids(profile->intake);

	/* The threads that still live are about to be stated again. */
	profile->intake->epoch++;
	if (epoch->reset)
		discard_samples(profile);
}

static int dispatch(struct profile *profile, const struct profd_event *event)
{
	switch (event->type) {
	case PROFD_EVENT_SAMPLE:
		return add_sample(profile, event, &event->sample);
	case PROFD_EVENT_TRACEPOINT:
		return add_sample(profile, event, &event->tracepoint.sample);
	case PROFD_EVENT_FREE:
		add_free(profile, &event->freed);
		return 0;
	case PROFD_EVENT_ATTRIBUTES:
		return add_attributes(profile, &event->attributes);
	case PROFD_EVENT_TRACEPOINT_FORMAT:
		return add_format(profile, &event->tracepoint_format);
	case PROFD_EVENT_STRING:
		return add_string(profile, &event->string);
	case PROFD_EVENT_MAPPING:
		return intake_mapping(profile, &event->mapping);
	case PROFD_EVENT_SYMBOL:
		return intake_symbol(profile, &event->symbol);
	case PROFD_EVENT_LOCATION:
		return intake_location(profile, &event->location);
	case PROFD_EVENT_STACK:
		return intake_stack(profile, &event->stack);
	case PROFD_EVENT_CAUSE:
		return intake_cause(profile, &event->cause);
	case PROFD_EVENT_THREAD_START:
	case PROFD_EVENT_THREAD_END:
	case PROFD_EVENT_COMMAND:
		return intake_thread_event(profile, event);
	case PROFD_EVENT_PROCESS:
		return intake_process(profile, &event->process);
	case PROFD_EVENT_COUNTER:
		event_of(profile, event->counter.attributes)->counted = true;
		event_of(profile, event->counter.attributes)->counter = event->counter;
		return 0;
	case PROFD_EVENT_EPOCH:
		begin_epoch(profile, &event->epoch);
		return merging_settle(profile, event->epoch.time_ns);
	default:
		return 0;
	}
}

static void move_origin(struct profile *profile, uint64_t time_ns)
{
	profile->origin_ns = time_ns;
	profile->summary.features.start_monotonic_ns += time_ns;
	profile->summary.features.start_realtime_ns += time_ns;
}

int profile_add(struct profile *profile, const struct profd_event *event)
{
	struct intake *intake = profile->intake;
	struct profd_event rebased;

	if (event->type == PROFD_EVENT_EPOCH && !profile->origin_ns &&
	    summary_is_blank(&profile->summary))
		move_origin(profile, event->epoch.time_ns);
	if (profile->origin_ns) {
		rebased = *event;
		event_rebase(&rebased, profile->origin_ns);
		event = &rebased;
	}

	int r = summary_add(&profile->summary, event) ?: dispatch(profile, event);

	if (r || ++intake->events_since_check % EVENTS_BETWEEN_CHECKS)
		return r;

	size_t bytes = profile_bytes(profile);

	if (bytes > profile_max_bytes(profile))
		return -EFBIG;
	if (!intake->options.memory_limit ||
	    bytes <= intake->pinned_bytes + intake->options.memory_limit)
		return 0;
	r = profile_compact(profile);
	/* The old tables leave holes that the heap would keep. */
	malloc_trim(0);
	return r;
}

size_t profile_max_bytes(const struct profile *profile)
{
	return profile->intake->options.max_bytes ?: SIZE_MAX;
}

int profile_check_size(const struct profile *profile)
{
	size_t most_frames = profile_max_bytes(profile) / sizeof(uint32_t);
	size_t frames = 0, deepest = 1;

	/* Nearly always, the stacks would fit even if each location were the most inlined one. */
	vector_for_each(location, &profile->locations)
		deepest = MAX(deepest, location->frame_count);
	if (profile->stacks.bytes / sizeof(uint32_t) <= most_frames / deepest)
		return 0;
	for (uint32_t id = 1; id <= interner_count(&profile->stacks); id++) {
		const struct profile_stack *stack = profile_stack(profile, id);

		for (uint32_t i = 0; i < stack->count; i++)
			frames += profile->locations.items[stack->locations[i]].frame_count;
	}
	return frames > most_frames ? -EFBIG : 0;
}

/* A map keeps between two and four slots for each entry. */
#define KEYED_BYTES(table) \
	((table)->count * (vector_item_size(table) + 3 * sizeof(struct map_entry)))

size_t profile_bytes(const struct profile *profile)
{
	return profile->samples.count * vector_item_size(&profile->samples) +
	       profile->frames.count * vector_item_size(&profile->frames) + profile->strings.bytes +
	       profile->stacks.bytes + KEYED_BYTES(&profile->binaries) +
	       KEYED_BYTES(&profile->mappings) + KEYED_BYTES(&profile->functions) +
	       KEYED_BYTES(&profile->locations) + KEYED_BYTES(&profile->processes) +
	       KEYED_BYTES(&profile->threads) + KEYED_BYTES(&profile->causes);
}

uint32_t profile_find_event(const struct profile *profile, const char *name)
{
	return summary_find_event(&profile->summary, name);
}

uint32_t profile_default_event(const struct profile *profile)
{
	for (uint32_t id = 1; id < profile->events.count; id++)
		if (profile->events.items[id].sampled.count)
			return id;
	return profile->events.count > 1;
}

int profile_stack_frames(const struct profile *profile, uint32_t stack, id_vector *frames)
{
	const struct profile_stack *physical = profile_stack(profile, stack);

	frames->count = 0;
	for (uint32_t i = 0; i < physical->count; i++) {
		const struct profile_location *location =
			&profile->locations.items[physical->locations[i]];

		if (vector_reserve(frames, frames->count + location->frame_count))
			return -ENOMEM;
		for (uint32_t inlined = 0; inlined < location->frame_count; inlined++)
			frames->items[frames->count++] = location->first_frame + inlined;
	}
	return 0;
}
