/* A code finder for the calling process, with one made-up region of generated code. */
#pragma once

#include "common/vector.h"
#include "daemon/unwind/unwind.h"

#define GENERATED_START UINT64_C(0x7000000)
#define GENERATED_END UINT64_C(0x7010000)

struct own_object {
	struct code_region region;
	struct binary *binary;
	int fd;
	bool is_libc;
};

struct own_code {
	struct code_finder finder;
	VECTOR(struct own_object) objects;
};

/* Indexes the program and the C library. Aborts on failure. */
void own_code_init(struct own_code *code);
void own_code_deinit(struct own_code *code);
