/*
 * OpenTelemetry's profiles: the body of one request. Each item of its dictionary is packed and then
 * interned, which both numbers it and keeps out duplicates.
 */
#include <xxhash.h>

#include "client/exports/exports.h"
#include "client/exports/otlp.pb-c.h"
#include "client/exports/series.h"
#include "client/query/event_terms.h"
#include "common/text.h"

#define MAX_LABELS (LABEL_KINDS + SERIES_MAX_OWN_LABELS)

enum table {
	SOURCES,
	MAPPINGS,
	LOCATIONS,
	FUNCTIONS,
	LINKS,
	TEXTS,
	ATTRIBUTES,
	STACKS,
	TABLE_COUNT
};

struct writer {
	const struct series_set *set;
	const struct profile *profile;
	int error;
	struct interner tables[TABLE_COUNT];
	struct map locations; /* their indexes, by the profile's ids */
	struct buffer scratch;
};

static void writer_deinit(struct writer *writer)
{
	for (size_t i = 0; i < TABLE_COUNT; i++)
		interner_deinit(&writer->tables[i]);
	map_deinit(&writer->locations);
	buffer_deinit(&writer->scratch);
}

static int put_message(struct buffer *out, const ProtobufCMessage *message)
{
	uint8_t *room = buffer_reserve(out, protobuf_c_message_get_packed_size(message));

	if (room)
		out->size += protobuf_c_message_pack(message, room);
	return buffer_status(out);
}

static int32_t intern_scratch(struct writer *writer, enum table table)
{
	struct buffer *scratch = &writer->scratch;
	uint32_t id = 0;

	if (buffer_status(scratch) ||
	    (scratch->size &&
	     interner_add(&writer->tables[table], scratch->data, scratch->size, &id) < 0))
		writer->error = -ENOMEM;
	scratch->size = 0;
	return (int32_t)id;
}

static int32_t item_index(struct writer *writer, enum table table, const ProtobufCMessage *item)
{
	put_message(&writer->scratch, item);
	return intern_scratch(writer, table);
}

static int32_t text_index(struct writer *writer, const char *raw)
{
	text_put_printable(&writer->scratch, raw, strlen(raw));
	return intern_scratch(writer, TEXTS);
}

static int32_t string_index(struct writer *writer, uint32_t string)
{
	return text_index(writer, profile_text(writer->profile, string));
}

static int32_t attribute_index(struct writer *writer, const char *key, const char *raw)
{
	AUTO_BUFFER struct buffer text = { 0 };
	Otlp__Attribute attribute = OTLP__ATTRIBUTE__INIT;
	Otlp__Value value = OTLP__VALUE__INIT;

	text_put_printable(&text, raw, strlen(raw));
	value.text = (char *)buffer_string(&text);
	attribute.key_text = text_index(writer, key);
	attribute.value = &value;
	return item_index(writer, ATTRIBUTES, &attribute.base);
}

static int32_t mapping_index(struct writer *writer, const struct profile_mapping *known)
{
	const struct profile_binary *binary = &writer->profile->binaries.items[known->binary];
	Otlp__Mapping mapping = OTLP__MAPPING__INIT;
	int32_t build_id = 0;

	if (known->address + known->size > known->address) {
		mapping.start = known->address;
		mapping.end = known->address + known->size;
	}
	mapping.offset = known->offset;
	mapping.path_text = string_index(writer, binary->path ?: binary->name);
	if (binary->build_id)
		build_id = attribute_index(writer, "process.executable.build_id.gnu",
					   profile_text(writer->profile, binary->build_id));
	mapping.n_attributes = build_id != 0;
	mapping.attributes = &build_id;
	return item_index(writer, MAPPINGS, &mapping.base);
}

static int32_t function_index(struct writer *writer, const struct profile_frame *frame)
{
	const struct profile_function *known = &writer->profile->functions.items[frame->function];
	Otlp__Function function = OTLP__FUNCTION__INIT;

	function.name_text = string_index(writer, known->name);
	function.linkage_name_text = string_index(writer, known->linkage_name);
	function.file_text = string_index(writer, frame->file);
	function.first_line = frame->file == known->file ? known->line : 0;
	return item_index(writer, FUNCTIONS, &function.base);
}

/* 0 for generated and interpreted code, since a recording does not say of which language it is. */
static int32_t frame_type_index(struct writer *writer, enum profd_mapping_kind kind)
{
	if (kind != PROFD_MAPPING_KERNEL && kind != PROFD_MAPPING_FILE &&
	    kind != PROFD_MAPPING_VDSO)
		return 0;
	return attribute_index(writer, "profile.frame.type",
			       kind == PROFD_MAPPING_KERNEL ? "kernel" : "native");
}

static int32_t location_index(struct writer *writer, uint32_t id)
{
	const struct profile *profile = writer->profile;
	int32_t index = (int32_t)map_get(&writer->locations, id);

	if (index)
		return index;

	const struct profile_location *known = &profile->locations.items[id];
	const struct profile_mapping *mapping = &profile->mappings.items[known->mapping];
	int32_t frame_type =
		frame_type_index(writer, profile->binaries.items[mapping->binary].kind);
	Otlp__Location location = OTLP__LOCATION__INIT;
	Otlp__Line lines[PROFD_MAX_LINES], *pointers[PROFD_MAX_LINES];

	for (; location.n_lines < MIN(known->frame_count, PROFD_MAX_LINES); location.n_lines++) {
		const struct profile_frame *frame =
			&profile->frames.items[known->first_frame + location.n_lines];
		Otlp__Line *line = pointers[location.n_lines] = &lines[location.n_lines];

		otlp__line__init(line);
		line->function = function_index(writer, frame);
		line->line = frame->line;
	}
	location.lines = pointers;
	location.mapping = mapping_index(writer, mapping);
	location.address = known->address;
	location.n_attributes = frame_type != 0;
	location.attributes = &frame_type;
	index = item_index(writer, LOCATIONS, &location.base);
	if (index && map_set(&writer->locations, id, (uint64_t)index))
		writer->error = -ENOMEM;
	return index;
}

static int32_t stack_index(struct writer *writer, uint32_t id)
{
	const struct profile_stack *known = profile_stack(writer->profile, id);
	Otlp__Stack stack = OTLP__STACK__INIT;
	int32_t locations[SERIES_MAX_FRAMES];

	stack.n_locations = MIN(known->count, SERIES_MAX_FRAMES);
	stack.locations = locations;
	for (size_t i = 0; i < stack.n_locations; i++)
		locations[i] = location_index(writer, known->locations[i]);
	return item_index(writer, STACKS, &stack.base);
}

struct labels {
	Otlp__Label items[MAX_LABELS];
	Otlp__Value values[MAX_LABELS];
	Otlp__Label *pointers[MAX_LABELS];
	size_t count;
};

static void add_label(struct labels *labels, const char *key, const char *text)
{
	size_t i = labels->count;

	if (!*text)
		return;
	otlp__value__init(&labels->values[i]);
	otlp__label__init(&labels->items[i]);
	labels->values[i].text = (char *)text;
	labels->items[i].key = (char *)key;
	labels->items[i].value = &labels->values[i];
	labels->pointers[labels->count++] = &labels->items[i];
}

static void add_source(struct writer *writer, const struct series *series, Otlp__Profile *profile)
{
	const struct own_labels *own = writer->set->own_labels;
	Otlp__Resource resource = OTLP__RESOURCE__INIT;
	Otlp__Producer producer = OTLP__PRODUCER__INIT;
	Otlp__Source source = OTLP__SOURCE__INIT;
	Otlp__Scope scope = OTLP__SCOPE__INIT;
	struct labels labels = { 0 };

	for (size_t kind = 0; kind < LABEL_KINDS; kind++)
		add_label(&labels, label_names[kind].otlp, series->labels[kind]);
	for (size_t i = 0; own && i < own->count; i++)
		add_label(&labels, own->others[i].key, own->others[i].value);
	resource.n_labels = labels.count;
	resource.labels = labels.pointers;
	producer.name = (char *)"profd";
	producer.version = (char *)PACKAGE_VERSION;
	scope.producer = &producer;
	scope.profile = profile;
	source.resource = &resource;
	source.scope = &scope;
	item_index(writer, SOURCES, &source.base);
}

/*
 * Back ends know CPU time as a count of samples and a period, and time off the CPU by its lack of a
 * period. The clock's period varies, so the mean one keeps the total right.
 */
static void describe_values(struct writer *writer, struct series_part part, Otlp__Profile *profile)
{
	uint32_t id = part.set->sums.items[part.first].series->event;
	const struct profile_event *event = &writer->profile->events.items[id];
	struct amount amount = series_part_amount(part);

	if (event_shows_samples(event)) {
		profile->measure->name_text = text_index(writer, "samples");
		profile->measure->unit_text = text_index(writer, "count");
		profile->period_measure->name_text = text_index(writer, "cpu");
		profile->period_measure->unit_text = text_index(writer, "nanoseconds");
		profile->period =
			(int64_t)((amount.weight + amount.count / 2) / MAX(amount.count, 1));
		return;
	}
	series_put_event_name(&writer->scratch, writer->profile, id);
	profile->measure->name_text = intern_scratch(writer, TEXTS);
	profile->measure->unit_text = text_index(writer, event_unit_word(event));
	profile->period = !event_has_flag(event, PROFD_FLAG_BLOCKED);
	profile->period_measure = profile->period ? profile->measure : NULL;
}

struct sample {
	Otlp__Sample message;
	int64_t value;
};

static void add_series(struct writer *writer, struct series_part part)
{
	const struct stack_sum *sums = &part.set->sums.items[part.first];
	bool counts = event_shows_samples(&writer->profile->events.items[sums->series->event]);
	AUTO_FREE struct sample *samples = calloc(part.count, sizeof(*samples));
	AUTO_FREE Otlp__Sample **pointers = calloc(part.count, sizeof(Otlp__Sample *));
	Otlp__Measure measure = OTLP__MEASURE__INIT, period_measure = OTLP__MEASURE__INIT;
	Otlp__Profile profile = OTLP__PROFILE__INIT;

	if (!samples || !pointers) {
		writer->error = -ENOMEM;
		return;
	}
	for (size_t i = 0; i < part.count; i++) {
		pointers[i] = &samples[i].message;
		otlp__sample__init(pointers[i]);
		samples[i].value = (int64_t)(counts ? sums[i].amount.count : sums[i].amount.weight);
		pointers[i]->stack = stack_index(writer, sums[i].stack);
		pointers[i]->n_values = 1;
		pointers[i]->values = &samples[i].value;
	}
	profile.n_samples = part.count;
	profile.samples = pointers;
	profile.measure = &measure;
	profile.period_measure = &period_measure;
	describe_values(writer, part, &profile);
	profile.realtime_ns = series_part_start_ns(part);
	profile.duration_ns = part.set->to_ns - part.set->from_ns;

	/* A request that is sent again has the same ids, by which a server can tell. */
	const uint64_t identity[] = { sums->series->key, profile.realtime_ns, part.first };
	XXH128_hash_t id = XXH3_128bits(identity, sizeof(identity));

	profile.id = (ProtobufCBinaryData){ sizeof(id), (uint8_t *)&id };
	add_source(writer, sums->series, &profile);
}

static int put_request(const struct writer *writer, struct buffer *out)
{
	Otlp__Dictionary dictionary = OTLP__DICTIONARY__INIT;
	Otlp__Request request = OTLP__REQUEST__INIT;
	const struct {
		size_t *count;
		ProtobufCBinaryData **items;
	} fields[TABLE_COUNT] = {
		[SOURCES] = { &request.n_sources, &request.sources },
		[MAPPINGS] = { &dictionary.n_mappings, &dictionary.mappings },
		[LOCATIONS] = { &dictionary.n_locations, &dictionary.locations },
		[FUNCTIONS] = { &dictionary.n_functions, &dictionary.functions },
		[LINKS] = { &dictionary.n_links, &dictionary.links },
		[TEXTS] = { &dictionary.n_texts, &dictionary.texts },
		[ATTRIBUTES] = { &dictionary.n_attributes, &dictionary.attributes },
		[STACKS] = { &dictionary.n_stacks, &dictionary.stacks },
	};
	size_t total = TABLE_COUNT;

	for (size_t table = 0; table < TABLE_COUNT; table++)
		total += interner_count(&writer->tables[table]);

	AUTO_FREE ProtobufCBinaryData *items = calloc(total, sizeof(*items));
	ProtobufCBinaryData *next = items;

	if (!items)
		return -ENOMEM;
	for (size_t table = 0; table < TABLE_COUNT; table++) {
		*fields[table].items = next;
		if (table != SOURCES)
			*next++ = (ProtobufCBinaryData){ 0, (uint8_t *)"" };
		vector_for_each(entry, &writer->tables[table].entries)
			*next++ = (ProtobufCBinaryData){ entry->size, (uint8_t *)entry->data };
		*fields[table].count = (size_t)(next - *fields[table].items);
	}
	request.dictionary = &dictionary;
	return put_message(out, &request.base);
}

int otlp_put_part(struct series_part part, struct buffer *out)
{
	AUTO(writer_deinit)
	struct writer writer = { .set = part.set, .profile = part.set->profile };

	while (part.count && !writer.error) {
		struct series_part head = series_part_head(part);

		add_series(&writer, head);
		part.first += head.count;
		part.count -= head.count;
	}
	return writer.error ?: put_request(&writer, out);
}

static int write_otlp(const struct export_input *input, FILE *out)
{
	const struct profile *profile = input->profile;
	struct selection selection = input->selection;
	AUTO_BUFFER struct buffer body = { 0 };
	AUTO(series_set_deinit)
	struct series_set set = { .profile = profile,
				  .from_ns = selection_from_ns(&selection, profile),
				  .to_ns = selection_to_ns(&selection, profile) };

	selection.event = input->all_events ? 0 : selection_event(&selection, profile);

	int r = series_set_fill(&set, &selection, profile->samples.count);

	if (!r)
		r = otlp_put_part((struct series_part){ &set, 0, set.sums.count }, &body);
	if (!r)
		fwrite(body.data, body.size, 1, out);
	return r;
}

const struct export_format otlp_export = {
	.name = "otlp",
	.summary = "OpenTelemetry's profiles, as the agent pushes them",
	.suffixes = { ".otlp" },
	.binary = true,
	.holds_only_sums = true,
	.write = write_otlp,
};
