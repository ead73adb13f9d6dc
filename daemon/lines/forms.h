/* How DWARF encodes the value of an attribute. */
#pragma once

#include "daemon/symbols/section.h"

struct format {
	uint8_t version;
	uint8_t address_size;
	uint8_t offset_size;
};

enum value_kind {
	VALUE_NONE, /* absent, or of no use here */
	VALUE_NUMBER,
	VALUE_ADDRESS,
	VALUE_ADDRESS_INDEX,
	VALUE_TEXT,
	VALUE_STRING,
	VALUE_LINE_STRING,
	VALUE_SHARED_STRING,
	VALUE_STRING_INDEX,
	VALUE_UNIT_REFERENCE,
	VALUE_FILE_REFERENCE,
	VALUE_SHARED_REFERENCE,
	VALUE_RANGE_LIST_INDEX,
};

struct form_value {
	enum value_kind kind;
	union {
		uint64_t number;
		const char *text; /* VALUE_TEXT, where the cursor found it */
	};
};

/* Fails @cursor if the form is unknown. */
struct form_value form_read(struct cursor *cursor, uint64_t form, struct format format);

/* -1 if it varies. */
int form_size(uint64_t form, struct format format);
