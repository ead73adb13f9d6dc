/*
 * Finds the Go runtime's `moduledata`, the one structure that leads to its tables however the
 * program was linked or stripped.
 */
#pragma once

#include "daemon/symbols/elf_file.h"

#define GO_MAGIC_1_18 0xfffffff0
#define GO_MAGIC_1_20 0xfffffff1

/* Link-time addresses. */
struct go_module {
	uint64_t table;         /* the pcHeader */
	uint64_t text;          /* what function entries count from */
	uint64_t function_data; /* what funcdata offsets count from */
};

/* -ENOENT if there is none. */
int go_module_find(const struct elf_file *file, struct go_module *ret);
