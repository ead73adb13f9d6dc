/*
 * Translates our definitions into QPERFSTREAM's strings, locations and symbols.
 *
 * There a location is never revised, and its parents carry the names: an instruction's parent is
 * the entry of its function, and an inlined function's parent is its call site. So locations are
 * kept here and written when a sample first needs them. The ids on that side go on across epochs.
 */
#pragma once

#include "common/buffer.h"
#include "common/interner.h"
#include "proto/profd.h"

struct qperf_location {
	uint64_t offset;
	uint32_t mapping;
	uint32_t symbol;
	uint32_t first_line; /* in @lines */
	uint32_t line_count;
	uint32_t written; /* its id on that side, or QPERF_NONE */
	bool final;
};

struct qperf_stack {
	size_t first_frame; /* in @frames */
	uint32_t frame_count;
	uint32_t final_count; /* of leading frames known to be final */
};

/* Zero-initialise it, and set the first two. Our ids index the vectors, less one. */
struct qperf_definitions {
	struct buffer *out;
	bool extended; /* Hotspot 1.6's dialect */
	bool failed;   /* memory ran out */
	uint32_t earlier_strings;
	uint32_t location_count;
	struct interner texts;
	struct interner scopes;
	VECTOR(uint32_t) scope_locations;
	VECTOR(uint32_t) strings; /* ids in @texts */
	VECTOR(struct profd_mapping) mappings;
	VECTOR(struct profd_symbol) symbols;
	VECTOR(struct qperf_location) locations;
	VECTOR(struct profd_source_line) lines;
	VECTOR(struct qperf_stack) stacks;
	VECTOR(uint32_t) frames;
	struct buffer printable;
};

void qperf_definitions_deinit(struct qperf_definitions *definitions);
void qperf_definitions_end_epoch(struct qperf_definitions *definitions);

/* Takes a String, Mapping, Symbol, Location or Stack. */
int qperf_definitions_add(struct qperf_definitions *definitions, const struct profd_event *event);

/* These two give a string's id on that side. The first may write its definition. */
uint32_t qperf_definitions_text(struct qperf_definitions *definitions, const char *text);
uint32_t qperf_definitions_string(const struct qperf_definitions *definitions, uint32_t id);

bool qperf_definitions_stack_is_final(struct qperf_definitions *definitions, uint32_t id);

/* Writes the definitions that a stack needs; only then may its frames be put into a sample. */
void qperf_definitions_write_stack(struct qperf_definitions *definitions, uint32_t id,
				   uint32_t pid);
void qperf_definitions_put_frames(const struct qperf_definitions *definitions, uint32_t id);
