/*
 * A file of DWARF and its units. Everything is read when it is first needed, and then kept. All of
 * this directory belongs to the thread of one source_index.
 */
#pragma once

#include "common/map.h"
#include "daemon/lines/entry.h"

enum debug_section {
	DEBUG_INFO,
	DEBUG_ABBREV,
	DEBUG_STR,
	DEBUG_STR_OFFSETS,
	DEBUG_RNGLISTS,
	/* Split files have only those above. */
	DEBUG_LINE,
	DEBUG_LINE_STR,
	DEBUG_ADDR,
	DEBUG_RANGES,
	DEBUG_ARANGES,
	DEBUG_SECTION_COUNT,
};

#define UNIT_NO_LINES UINT64_MAX

struct debug_file;
struct line_table;
struct scopes;

struct unit {
	/* In .debug_info. */
	uint64_t offset;
	uint64_t root_offset;
	uint64_t end;

	struct debug_file *file;
	uint64_t abbreviations_offset;
	uint64_t split_id;
	struct format format;
	bool describes_types;

	/* Set by unit_read_root(). */
	bool has_root;
	bool has_namespaces; /* false for C and assembly */
	bool split_pending;  /* a skeleton whose other half has not been looked for */
	uint64_t base_address;
	uint64_t address_base;
	uint64_t string_base;
	uint64_t range_list_base;
	uint64_t split_ranges_base;
	uint64_t line_program;

	struct unit *skeleton; /* of a split unit: it has the addresses and the lines */
	struct unit *split;    /* of a skeleton */
	struct line_table *lines;
	struct scopes *scopes;
};

struct listed_unit {
	uint64_t offset;
	struct unit *unit; /* NULL until it is asked for */
};

struct debug_file {
	struct section sections[DEBUG_SECTION_COUNT];
	VECTOR(struct listed_unit) units; /* as far as any has been asked for */
	uint64_t listed_end;
	bool lists_no_more;
	struct debug_file *shared; /* dwz's; borrowed */
	uint64_t code_start;       /* the linker moves what it discards to below here */
	struct map abbreviations;
	struct abbreviations root_abbreviation;
	size_t index_bytes;
	bool damaged;
};

/* Borrows @elf. NULL if memory runs out. */
struct debug_file *debug_file_create(const struct elf_file *elf, bool split, uint64_t code_start);
void debug_file_destroy(struct debug_file *file);
DEFINE_GUARD(struct debug_file *, debug_file_destroy)

/* The unit around @offset, or NULL. */
struct unit *debug_file_find_unit(struct debug_file *file, uint64_t offset);

#define debug_file_for_each_unit(unit_, file)                           \
	for (struct unit *unit_ = debug_file_find_unit(file, 0); unit_; \
	     (unit_) = debug_file_find_unit(file, (unit_)->end))

bool debug_file_is_damaged(const struct debug_file *file);
size_t debug_file_memory_bytes(const struct debug_file *file);

/* Also sets what the root says of the whole unit. */
bool unit_read_root(struct unit *unit, struct entry *ret);

/* NULL if they cannot be read. */
const struct abbreviations *unit_abbreviations(struct unit *unit);

/* Text in the entry lasts until a unit is next walked. */
bool unit_read_entry(struct unit *unit, uint64_t offset, struct entry *ret);

/* NULL unless @value leads to a string. */
const char *unit_string(struct unit *unit, struct form_value value);

/* The unit of the entry that @reference leads to, or NULL. */
struct unit *unit_follow(struct unit *unit, struct form_value reference, uint64_t *ret_offset);

/* Item @index of the array at @base. UINT64_MAX if there is none. */
uint64_t section_array_item(struct section *section, uint64_t base, uint64_t index, size_t size);
