#include "daemon/import/attributes.h"

#include <inttypes.h>

#include "common/buffer.h"

static bool is_software(const struct perf_event_attr *attr, uint64_t config)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config == config;
}

static enum profd_attribute_kind kind_of(const struct perf_event_attr *attr)
{
	if (is_software(attr, PERF_COUNT_SW_CPU_CLOCK) ||
	    is_software(attr, PERF_COUNT_SW_TASK_CLOCK))
		return PROFD_ATTRIBUTE_CLOCK;
	return attr->type == PERF_TYPE_TRACEPOINT ? PROFD_ATTRIBUTE_TRACEPOINT
						  : PROFD_ATTRIBUTE_COUNTER;
}

int attributes_add_layouts(const struct description *description, struct perf_decoder *decoder)
{
	uint32_t id = 0;
	int error = 0;

	decoder->machine = description_machine(description);
	for (size_t i = 0; i < description->events.count && !error; i++) {
		const struct described_event *event = &description->events.items[i];
		struct perf_layout layout = {
			event->attr, is_software(&event->attr, PERF_COUNT_SW_DUMMY) ? 0 : ++id
		};

		error = perf_decoder_add(decoder, &layout, event->ids.items, event->ids.count);
	}
	return error;
}

/* For a file that has lost its list of names: the events that perf records by default. */
static const char *default_name(const struct perf_event_attr *attr)
{
	if (attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES)
		return "cycles";
	if (kind_of(attr) == PROFD_ATTRIBUTE_CLOCK)
		return attr->config == PERF_COUNT_SW_CPU_CLOCK ? "cpu-clock" : "task-clock";
	return "";
}

/* A clock goes by the name that it has in every other recording, without perf's modifiers. */
static void put_name(struct buffer *name, const struct description *description,
		     const struct described_event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	const char *known = kind_of(attr) == PROFD_ATTRIBUTE_CLOCK
				    ? ""
				    : description_text(description, event->name);

	if (!known[0] && attr->type == PERF_TYPE_TRACEPOINT)
		known = description_text(description,
					 map_get(&description->tracepoint_names, attr->config));
	if (!known[0])
		known = default_name(attr);
	if (known[0])
		buffer_put_text(name, known);
	else
		buffer_printf(name, "type=%" PRIu32 "/config=%#" PRIx64, attr->type,
			      (uint64_t)attr->config);
}

static int define(const struct description *description, const struct described_event *event,
		  uint32_t id, struct interner *names, struct pipeline *pipeline)
{
	const struct perf_event_attr *attr = &event->attr;
	const char *format = description_text(
		description, map_get(&description->tracepoint_formats, attr->config));
	AUTO_BUFFER struct buffer name = { 0 };
	uint32_t unused;

	put_name(&name, description, event);
	if (!name.failed && interner_add(names, name.data, name.size, &unused) == 0)
		buffer_printf(&name, "#%" PRIu32, id);

	struct profd_attributes attributes = {
		.id = id,
		.kind = kind_of(attr),
		.name = buffer_string(&name),
		.perf_type = attr->type,
		.perf_config = attr->config,
		.period = attr->freq ? 0 : attr->sample_period,
		.frequency_hz = attr->freq ? attr->sample_freq : 0,
		.exclude_user = attr->exclude_user,
		.exclude_kernel = attr->exclude_kernel,
	};
	int error = buffer_status(&name) ?: pipeline_define_attribute(pipeline, &attributes);

	if (error || attributes.kind != PROFD_ATTRIBUTE_TRACEPOINT || !format[0])
		return error;
	return pipeline_define_tracepoint(pipeline, id, format, strlen(format));
}

int attributes_define(const struct description *description, size_t event_count,
		      struct pipeline *pipeline)
{
	AUTO(interner_deinit) struct interner names = { 0 };
	uint32_t id = 0;
	int error = 0;

	for (size_t i = 0; i < event_count && !error; i++)
		if (!is_software(&description->events.items[i].attr, PERF_COUNT_SW_DUMMY))
			error = define(description, &description->events.items[i], ++id, &names,
				       pipeline);
	return error;
}
