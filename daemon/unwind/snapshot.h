/* A thread's user registers and stack memory at one instant. It borrows the memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum machine {
	MACHINE_X86_64,
	MACHINE_ARM64,
	MACHINE_32_BIT,
};

#define SNAPSHOT_REGISTERS 32
#define SNAPSHOT_MAX_RANGES 8

struct memory_range {
	uint64_t address;
	size_t size;
	const uint8_t *bytes; /* pages that could not be read are zero */
};

struct snapshot {
	enum machine machine;
	uint64_t pc;
	uint32_t known;                         /* a bit for each register that was captured */
	uint64_t registers[SNAPSHOT_REGISTERS]; /* by DWARF number */
	size_t range_count;
	struct memory_range ranges[SNAPSHOT_MAX_RANGES];
};
