#include "daemon/import/tracing_data.h"

#define MAGIC "\027\010\104tracing"

static struct cursor read_file(struct cursor *data)
{
	return cursor_slice(data, cursor_u64(data));
}

/* A format begins "name: sched_wakeup\nID: 318\n". */
static int add_format(struct description *description, const char *system, struct cursor format)
{
	char event[128], name[256];
	uint32_t format_id, name_id;
	int used = 0;

	if (!cursor_left(&format))
		return 0;
	if (interner_add(&description->texts, format.at, cursor_left(&format), &format_id) < 0)
		return -ENOMEM;

	const char *text = description_text(description, format_id);
	if (sscanf(text, "name: %127s ID:%n", event, &used) != 1 || !used)
		return 0;
	uint64_t id = strtoull(text + used, NULL, 10);
	snprintf(name, sizeof(name), "%.127s:%s", system, event);
	if (interner_add(&description->texts, name, strlen(name), &name_id) < 0)
		return -ENOMEM;
	return map_set(&description->tracepoint_formats, id, format_id)
		       ?: map_set(&description->tracepoint_names, id, name_id);
}

static int add_system(struct description *description, const char *system, struct cursor *data)
{
	int error = 0;

	for (uint32_t count = cursor_u32(data); count && !data->failed && !error; count--)
		error = add_format(description, system, read_file(data));
	return error;
}

int tracing_data_read(struct description *description, struct cursor data)
{
	const void *magic = cursor_take(&data, strlen(MAGIC));

	if (!magic || memcmp(magic, MAGIC, strlen(MAGIC)) != 0)
		return 0;
	cursor_string(&data);          /* a version */
	cursor_take(&data, 1 + 1 + 4); /* the byte order, and the sizes of a long and a page */
	for (int i = 0; i < 2; i++) {  /* header_page and header_event */
		cursor_string(&data);
		read_file(&data);
	}

	int error = add_system(description, "ftrace", &data);
	for (uint32_t count = cursor_u32(&data); count && !data.failed && !error; count--)
		error = add_system(description, cursor_string(&data), &data);
	return error;
}
