/*
 * The capabilities of the calling thread, as masks. These are bare system calls: they leave other
 * threads alone, and are safe between fork and exec.
 */
#pragma once

#include <linux/capability.h>
#include <stdint.h>

#define PRIVILEGE(capability) (UINT64_C(1) << (capability))

struct privileges {
	uint64_t permitted;
	uint64_t effective;
	uint64_t inheritable;
};

struct privileges privileges_get(void);
int privileges_set(struct privileges privileges);
