/* Folded stacks: "thread;outermost;...;innermost weight", the input of flame graph tools. */
#include <inttypes.h>

#include "client/exports/exports.h"
#include "client/query/bins.h"
#include "client/query/event_terms.h"
#include "common/clock.h"
#include "common/text.h"

/* A line is held as string ids, so that lines which read the same are summed. */
struct folding {
	const struct profile *profile;
	struct interner lines;
	VECTOR(struct amount) amounts; /* by line, from 0 */
	id_vector scratch;
	struct interner names;
	uint32_t *name_of_string; /* in @names; 0 until it is needed */
	struct buffer text;
};

static void folding_deinit(struct folding *folding)
{
	interner_deinit(&folding->lines);
	vector_deinit(&folding->amounts);
	vector_deinit(&folding->scratch);
	interner_deinit(&folding->names);
	free(folding->name_of_string);
	buffer_deinit(&folding->text);
}

static int push_name(struct folding *folding, uint32_t string)
{
	uint32_t *name = &folding->name_of_string[string];
	struct buffer *text = &folding->text;

	if (!*name) {
		const char *raw = profile_text(folding->profile, string);

		text->size = 0;
		text_put_printable(text, raw, strlen(raw));

		/* The format has no escapes. Flame graph tools make the same exchange. */
		for (size_t i = 0; i < text->size; i++)
			text->data[i] = text->data[i] == ';' ? ':' : text->data[i];
		if (buffer_status(text) ||
		    interner_add(&folding->names, text->data, text->size, name) < 0)
			return -ENOMEM;
	}
	return vector_push(&folding->scratch, *name);
}

static int add_bin(struct folding *folding, const struct bin *bin)
{
	const struct profile *profile = folding->profile;
	const struct profile_sample *sample = &profile->samples.items[bin->sample];
	struct frame_walk walk = frame_walk_from_outermost(profile, bin->stack);
	uint32_t line = 0;

	folding->scratch.count = 0;

	int r = push_name(folding, profile->threads.items[sample->thread].name);

	do
		r = r ?: push_name(folding, profile_frame_function(profile, walk.frame)->name);
	while (frame_walk_inwards(profile, &walk));
	if (sample->label)
		r = r ?: push_name(folding, sample->label);
	r = r
		    ?: interner_add(&folding->lines, folding->scratch.items,
				    folding->scratch.count * sizeof(uint32_t), &line);
	if (r < 0 || vector_resize(&folding->amounts, interner_count(&folding->lines)))
		return -ENOMEM;
	amount_add(&folding->amounts.items[line - 1], bin->amount);
	return 0;
}

static int compare_lines(const void *left, const void *right, void *context)
{
	const struct folding *folding = context;
	const struct interned *a = interner_get(&folding->lines, *(const uint32_t *)left);
	const struct interned *b = interner_get(&folding->lines, *(const uint32_t *)right);
	const uint32_t *names_a = a->data, *names_b = b->data;

	for (size_t i = 0; i < MIN(a->size, b->size) / sizeof(uint32_t); i++)
		if (names_a[i] != names_b[i])
			return strcmp(interner_text(&folding->names, names_a[i]),
				      interner_text(&folding->names, names_b[i]));
	return COMPARE(a->size, b->size);
}

/* At one rate, the weights of the clock's samples differ by less than this factor. */
#define MAX_PERIOD_SPREAD 3

/* The weight that prints as 1; or 0 if samples are counted. */
static uint64_t unit_weight(const struct profile *profile, uint32_t id)
{
	const struct profile_event *event = &profile->events.items[id];

	if (!event_shows_samples(event))
		return event_weighs_time(event) ? NS_PER_US : 1;
	/* Samples at different rates do not add up, so they count as at the highest. */
	if (event->rate_changed || event->heaviest / MAX_PERIOD_SPREAD > event->lightest)
		return event->lightest;
	return 0;
}

static int print_lines(struct folding *folding, uint64_t unit, FILE *out)
{
	uint32_t count = interner_count(&folding->lines);
	AUTO_FREE uint32_t *order = calloc((size_t)count + 1, sizeof(*order));
	uint64_t carried = unit / 2;

	if (!order)
		return -ENOMEM;
	for (uint32_t i = 0; i < count; i++)
		order[i] = i + 1;
	qsort_r(order, count, sizeof(*order), compare_lines, folding);
	for (uint32_t i = 0; i < count; i++) {
		const struct interned *line = interner_get(&folding->lines, order[i]);
		const uint32_t *names = line->data;
		struct amount amount = folding->amounts.items[order[i] - 1];
		uint64_t value = amount.count;

		/* What rounding takes from one line goes to the next, so the total stays right. */
		if (unit) {
			value = (amount.weight + carried) / unit;
			carried = (amount.weight + carried) % unit;
		}
		if (!value)
			continue;
		for (size_t at = 0; at < line->size / sizeof(uint32_t); at++) {
			if (at)
				putc_unlocked(';', out);
			fputs_unlocked(interner_text(&folding->names, names[at]), out);
		}
		fprintf(out, " %" PRIu64 "\n", value);
	}
	return 0;
}

static int write_folded(const struct export_input *input, FILE *out)
{
	const struct profile *profile = input->profile;
	uint32_t event = selection_event(&input->selection, profile);
	AUTO(bins_deinit)
	struct bins bins = {
		.events = &event,
		.event_count = 1,
		.dimensions =
			1U << DIMENSION_THREAD | 1U << DIMENSION_CALL | 1U << DIMENSION_FUNCTION,
	};
	AUTO(folding_deinit)
	struct folding folding = {
		.profile = profile,
		.name_of_string = calloc(interner_count(&profile->strings) + 1, sizeof(uint32_t)),
	};
	int r = folding.name_of_string ? bins_collect(&bins, profile, &input->selection) : -ENOMEM;

	for (size_t i = 0; i < bins.list.count && !r; i++) {
		progress_step(input->progress, i, bins.list.count);
		r = add_bin(&folding, &bins.list.items[i]);
	}
	return r ?: print_lines(&folding, unit_weight(profile, event), out);
}

const struct export_format folded_export = {
	.name = "folded",
	.summary = "stacks for flame graph tools and speedscope",
	.suffixes = { ".folded" },
	.one_event = true,
	.holds_only_sums = true,
	.write = write_folded,
};
