/* Turns what call-frame information says of one address into a compact rule. */
#pragma once

#include "daemon/symbols/frame_table.h"
#include "daemon/unwind/rule.h"

/* False if @table has nothing usable for @address. */
bool cfi_find_rule(const struct frame_table *table, const struct abi *abi, uint64_t address,
		   struct frame_rule *ret);

/* Whether one rule holds from @start to @end. Assembly often has such an entry, true or not. */
bool cfi_has_one_rule(const struct frame_table *table, uint64_t start, uint64_t end);
