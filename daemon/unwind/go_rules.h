/*
 * Go code: rules from the runtime's own tables, and the way back from a thread's system stack to
 * the goroutine on whose behalf it runs.
 */
#pragma once

#include "daemon/symbols/go_table.h"
#include "daemon/unwind/code_scan.h"

/* False if the site is not in Go code, or the table does not describe its frame. */
bool go_find_rule(struct go_table *table, const struct code_site *site, struct frame_rule *ret);

/* Where a goroutine stopped when its thread left its stack. */
struct goroutine {
	uint64_t sp;
	uint64_t pc;
	uint64_t link_register;
};

/*
 * Finds the one whose stack does not hold @sp: the user's, or the thread's own. Capture adds the
 * start of the runtime's "g" structure to a snapshot, as a range of its own.
 */
bool goroutine_find(const struct snapshot *snapshot, uint64_t sp, struct goroutine *ret);
