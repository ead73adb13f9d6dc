/*
 * A recording's events in another encoding. To select among them, the recording is first loaded as
 * a profile, since names may be revised after a sample; its samples then match the stream's one
 * for one.
 */
#include "client/exports/exports.h"

#define WRITE_BYTES (64 * KIB)

struct recoding {
	const struct recording_file *file;
	const struct export_source *source;
	struct selector *selector;
	struct encoder *encoder;
	struct buffer bytes;
	FILE *out;
	bool ended;
	uint64_t samples_seen;
	struct profd_end totals; /* of the samples that were passed on */
};

static void recoding_deinit(struct recoding *recoding)
{
	selector_destroy(recoding->selector);
	encoder_destroy(recoding->encoder);
	buffer_deinit(&recoding->bytes);
}

static int write_bytes(struct recoding *recoding)
{
	struct buffer *bytes = &recoding->bytes;

	if (bytes->size && !fwrite(bytes->data, bytes->size, 1, recoding->out))
		return -errno;
	bytes->size = 0;
	return buffer_status(bytes);
}

static void count_sample(struct profd_end *totals, const struct profile *profile,
			 const struct profile_sample *sample)
{
	const struct profile_stack *stack = profile_stack(profile, sample->stack);

	totals->samples++;
	totals->whole_stacks += stack->end == PROFD_STACK_ROOT;
	if (profile->events.items[sample->event].kind == PROFD_ATTRIBUTE_CLOCK)
		totals->sampled_time_ns += sample->weight;
	for (uint32_t i = 0; i < stack->count; i++) {
		const struct profile_function *function = profile_frame_function(
			profile,
			location_outer_frame(&profile->locations.items[stack->locations[i]]));

		totals->frames += !function_is_no_stack(profile, function);
		totals->named_frames += function->named;
	}
}

/* A duration that the range cuts is passed on as the part within it. */
static bool select_sample(struct recoding *recoding, struct profd_sample *given)
{
	const struct export_source *source = recoding->source;
	const struct profile *profile = source->profile;
	uint64_t index = recoding->samples_seen++ - profile->discarded_samples;
	struct amount amount;

	/* It was taken before a reset, or the file has grown since it was loaded. */
	if (index >= profile->samples.count)
		return false;

	const struct profile_sample *sample = &profile->samples.items[index];

	if (!export_takes_event(source, sample->event) ||
	    !selector_take(recoding->selector, sample, &amount))
		return false;
	given->weight = amount.weight;
	given->time_ns = MIN(given->time_ns, source->selection.to_ns ?: UINT64_MAX);
	count_sample(&recoding->totals, profile, sample);
	return true;
}

static bool select_switch(struct recoding *recoding, const struct profd_context_switch *change)
{
	const struct selection *selection = &recoding->source->selection;

	/* They have no stack or event for a pattern or a name to choose them by. */
	return recoding->source->all_events && !selection->filter_count &&
	       change->time_ns >= selection->from_ns &&
	       change->time_ns < (selection->to_ns ?: UINT64_MAX);
}

/* No event but End is later than the range, so those of a cut duration stay in time order. */
static bool select_event(struct recoding *recoding, struct profd_event *event)
{
	uint64_t to_ns = recoding->source->selection.to_ns ?: UINT64_MAX;

	switch (event->type) {
	case PROFD_EVENT_SAMPLE:
		return select_sample(recoding, &event->sample);
	case PROFD_EVENT_TRACEPOINT:
		return select_sample(recoding, &event->tracepoint.sample);
	case PROFD_EVENT_CONTEXT_SWITCH:
		return select_switch(recoding, &event->context_switch);
	case PROFD_EVENT_THREAD_START:
	case PROFD_EVENT_THREAD_END:
	case PROFD_EVENT_COMMAND:
		event->thread.time_ns = MIN(event->thread.time_ns, to_ns);
		return true;
	case PROFD_EVENT_EPOCH:
		event->epoch.time_ns = MIN(event->epoch.time_ns, to_ns);
		return true;
	case PROFD_EVENT_PROGRESS:
		return event->progress.time_ns < to_ns;
	case PROFD_EVENT_COUNTER:
		/* An exact total is of the whole session, and cannot be cut to a selection. */
		return false;
	case PROFD_EVENT_LOST:
		if (event->lost.since_ns >= to_ns ||
		    event->lost.time_ns < recoding->source->selection.from_ns)
			return false;
		event->lost.time_ns = MIN(event->lost.time_ns, to_ns);
		if (event->lost.cause != PROFD_LOST_SIDEBAND &&
		    event->lost.cause != PROFD_LOST_THROTTLED)
			recoding->totals.lost_samples += event->lost.count;
		return true;
	case PROFD_EVENT_END:
		recoding->totals.time_ns = MIN(event->end.time_ns, to_ns);
		recoding->totals.reason = event->end.reason;
		event->end = recoding->totals;
		return true;
	default:
		return true;
	}
}

static int recode(void *context, const struct profd_event *given)
{
	struct recoding *recoding = context;
	struct profd_event event = *given;

	progress_step_in_file(recoding->source->progress, recoding->file->fd);
	recoding->ended |= event.type == PROFD_EVENT_END;
	if (recoding->selector && !select_event(recoding, &event))
		return 0;

	int r = encoder_put(recoding->encoder, &event);

	return r || recoding->bytes.size < WRITE_BYTES ? r : write_bytes(recoding);
}

int export_events(const struct recording_file *file, enum encoding encoding,
		  const struct export_source *source, FILE *out, bool *ret_ended)
{
	AUTO(recoding_deinit)
	struct recoding recoding = { .file = file, .source = source, .out = out };
	int r = encoder_create(encoding, &recoding.bytes, &recoding.encoder);

	if (!r && source->profile)
		r = selector_create(source->profile, &source->selection, &recoding.selector);
	r = r ?: recording_file_replay(file, recode, &recoding);
	r = r ?: encoder_finish(recoding.encoder);
	*ret_ended = recoding.ended;
	return r ?: write_bytes(&recoding);
}
