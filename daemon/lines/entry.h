/* DWARF's debugging information entries, and the abbreviations that give their layout. */
#pragma once

#include "daemon/lines/forms.h"

/* The attributes that a profiler needs. */
enum attribute {
	ATTRIBUTE_IGNORED,
	ATTRIBUTE_NAME,
	ATTRIBUTE_LINKAGE_NAME,
	ATTRIBUTE_ORIGIN, /* the abstract instance, or the declaration */
	ATTRIBUTE_LOW_PC,
	ATTRIBUTE_HIGH_PC,
	ATTRIBUTE_RANGES,
	ATTRIBUTE_CALL_FILE,
	ATTRIBUTE_CALL_LINE,
	ATTRIBUTE_CALL_COLUMN,
	ATTRIBUTE_DECLARED_FILE,
	ATTRIBUTE_DECLARED_LINE,
	/* Of a unit's root. */
	ATTRIBUTE_LANGUAGE,
	ATTRIBUTE_DIRECTORY,
	ATTRIBUTE_LINE_PROGRAM,
	ATTRIBUTE_ADDRESS_BASE,
	ATTRIBUTE_STRING_BASE,
	ATTRIBUTE_RANGE_LIST_BASE,
	ATTRIBUTE_SPLIT_RANGES_BASE,
	ATTRIBUTE_SPLIT_NAME,
	ATTRIBUTE_SPLIT_ID,
	ATTRIBUTE_COUNT,
};

struct field {
	int64_t constant; /* for DW_FORM_implicit_const */
	uint16_t form;
	uint8_t attribute;
	int8_t size; /* -1 if it varies */
};

struct abbreviation {
	uint64_t code;
	uint32_t first_field;
	uint16_t field_count;
	uint16_t tag;
	int32_t size; /* of all fields; -1 if it varies */
	bool has_children;
	bool has_code;
};

/* Zero-initialise it. */
struct abbreviations {
	VECTOR(struct abbreviation) kinds; /* sorted by code */
	VECTOR(struct field) fields;
	struct format format;
};

struct entry {
	unsigned tag;
	uint32_t present; /* a bit for each of @values that is set */
	struct form_value values[ATTRIBUTE_COUNT];
};

/* Replaces the contents of @table. Unless @only_code is 0, all other abbreviations are left out. */
int abbreviations_read(struct abbreviations *table, struct section *section, uint64_t offset,
		       struct format format, uint64_t only_code);
void abbreviations_deinit(struct abbreviations *table);

/* NULL if there is none. */
const struct abbreviation *abbreviations_find(const struct abbreviations *table, uint64_t code);

/* Both consume the fields that follow an entry's code. */
void entry_read(struct cursor *cursor, const struct abbreviations *table,
		const struct abbreviation *kind, struct entry *ret);
void entry_skip(struct cursor *cursor, const struct abbreviations *table,
		const struct abbreviation *kind);

static inline struct form_value entry_value(const struct entry *entry, enum attribute attribute)
{
	return entry->present & 1U << attribute ? entry->values[attribute]
						: (struct form_value){ 0 };
}

static inline uint64_t entry_number(const struct entry *entry, enum attribute attribute,
				    uint64_t otherwise)
{
	struct form_value value = entry_value(entry, attribute);

	return value.kind == VALUE_NUMBER ? value.number : otherwise;
}
