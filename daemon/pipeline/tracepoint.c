#include "daemon/pipeline/tracepoint.h"

#include <errno.h>
#include <event-parse.h>

#include "common/cleanup.h"
#include "common/macros.h"
#include "common/vector.h"

struct tracepoint {
	struct tep_handle *tep;
	struct tep_event *event;
	struct profd_tracepoint_format format;
	VECTOR(struct profd_field) fields;
	VECTOR(struct profd_value) values;
};

DEFINE_GUARD(struct tracepoint *, tracepoint_destroy)

static enum profd_field_type type_of(const struct tep_format_field *field)
{
	if (field->flags & TEP_FIELD_IS_STRING)
		return PROFD_FIELD_STRING;
	if ((field->flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC)) || field->size <= 0 ||
	    field->size > (int)sizeof(uint64_t))
		return PROFD_FIELD_BYTES;
	return field->flags & TEP_FIELD_IS_SIGNED ? PROFD_FIELD_SIGNED : PROFD_FIELD_UNSIGNED;
}

int tracepoint_create(uint32_t attribute, const char *name, const char *format, size_t format_size,
		      struct tracepoint **ret)
{
	AUTO(tracepoint_destroy_guard)
	struct tracepoint *tracepoint = calloc(1, sizeof(*tracepoint));
	AUTO_FREE char *system = strndup(name, strcspn(name, ":"));

	if (!tracepoint || !system)
		return -ENOMEM;
	tracepoint->tep = tep_alloc();
	if (!tracepoint->tep)
		return -ENOMEM;
	/* It would complain of print formats, which we do not use. */
	tep_set_loglevel(TEP_LOG_NONE);
	tep_set_long_size(tracepoint->tep, sizeof(long));
	if (tep_parse_format(tracepoint->tep, &tracepoint->event, format, format_size, system))
		return -EBADMSG;

	const struct tep_event *event = tracepoint->event;

	for (const struct tep_format_field *field = event->format.fields; field;
	     field = field->next)
		if (vector_push(&tracepoint->fields,
				(struct profd_field){ field->name, type_of(field) }))
			return -ENOMEM;
	if (vector_resize(&tracepoint->values, tracepoint->fields.count))
		return -ENOMEM;
	tracepoint->format =
		(struct profd_tracepoint_format){ attribute, event->system, event->name,
						  (uint32_t)tracepoint->fields.count,
						  tracepoint->fields.items };
	*ret = take_ptr(tracepoint);
	return 0;
}

void tracepoint_destroy(struct tracepoint *tracepoint)
{
	if (!tracepoint)
		return;
	tep_free(tracepoint->tep);
	vector_deinit(&tracepoint->fields);
	vector_deinit(&tracepoint->values);
	free(tracepoint);
}

const struct profd_tracepoint_format *tracepoint_format(const struct tracepoint *tracepoint)
{
	return &tracepoint->format;
}

static struct cursor bytes_at(struct cursor raw, uint64_t offset, uint64_t size)
{
	cursor_take(&raw, offset);
	return cursor_slice(&raw, MIN(size, cursor_left(&raw)));
}

static struct cursor field_bytes(const struct tep_format_field *field, struct cursor raw)
{
	/* An array of size 0 takes up the rest of the record. */
	struct cursor bytes =
		bytes_at(raw, (uint32_t)field->offset, (uint32_t)field->size ?: UINT32_MAX);

	if (!(field->flags & TEP_FIELD_IS_DYNAMIC))
		return bytes;

	uint64_t offset = cursor_u16(&bytes);

	if (field->flags & TEP_FIELD_IS_RELATIVE)
		offset += (uint64_t)field->offset + (uint64_t)field->size;
	return bytes_at(raw, offset, cursor_u16(&bytes));
}

static struct profd_value decode_field(const struct tep_format_field *field, struct cursor raw)
{
	struct cursor bytes = field_bytes(field, raw);
	struct profd_value value = { .type = type_of(field) };
	size_t size = cursor_left(&bytes);

	if (value.type == PROFD_FIELD_STRING || value.type == PROFD_FIELD_BYTES) {
		value.data = size ? (const void *)bytes.at : "";
		value.size = (uint32_t)(value.type == PROFD_FIELD_STRING ? strnlen(value.data, size)
									 : size);
		return value;
	}
	cursor_read(&bytes, &value.as_unsigned, size);
	if (value.type == PROFD_FIELD_SIGNED && size && size < sizeof(uint64_t)) {
		uint64_t sign = UINT64_C(1) << (8 * size - 1);

		value.as_unsigned = (value.as_unsigned ^ sign) - sign;
	}
	return value;
}

const struct profd_value *tracepoint_decode(struct tracepoint *tracepoint, struct cursor raw)
{
	const struct tep_format_field *field = tracepoint->event->format.fields;

	vector_for_each(value, &tracepoint->values) {
		*value = decode_field(field, raw);
		field = field->next;
	}
	return tracepoint->values.items;
}
