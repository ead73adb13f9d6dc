/* Decodes the raw records of one tracepoint into typed fields, by its format from tracefs. */
#pragma once

#include "common/cursor.h"
#include "proto/profd.h"

struct tracepoint;

/* @name is "system:event". -EBADMSG if libtraceevent cannot parse the format. */
int tracepoint_create(uint32_t attribute, const char *name, const char *format, size_t format_size,
		      struct tracepoint **ret);
void tracepoint_destroy(struct tracepoint *tracepoint);

const struct profd_tracepoint_format *tracepoint_format(const struct tracepoint *tracepoint);

/* One value for each field, valid until the next call. A field that @raw lacks is zero or empty. */
const struct profd_value *tracepoint_decode(struct tracepoint *tracepoint, struct cursor raw);
