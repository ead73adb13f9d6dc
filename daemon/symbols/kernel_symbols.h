/* Names of kernel and module code. Created on any thread, then used by one. */
#pragma once

#include <stdbool.h>

#include "daemon/symbols/function.h"

struct kernel_function {
	struct function function;
	const char *module; /* "kernel" or a module's name */
	uint64_t module_address;
};

struct kernel_symbols;

/*
 * Reads /proc/kallsyms and /proc/modules (or -1) from borrowed descriptors. That is slow, unless
 * @namer_fd is not -1 but the program of kernel_query.h, which must then stay open.
 */
int kernel_symbols_create(int kallsyms_fd, int modules_fd, int namer_fd,
			  struct kernel_symbols **ret);
void kernel_symbols_destroy(struct kernel_symbols *symbols);

/* The texts last until the next call. */
bool kernel_symbols_find(struct kernel_symbols *symbols, uint64_t address,
			 struct kernel_function *ret);
