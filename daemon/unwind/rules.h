/*
 * How to leave a frame at each address of one binary, worked out on first use and then cached.
 * Created on any thread; after that used by the one that looks names up in the binary, which must
 * outlive it. Addresses are link-time addresses.
 */
#pragma once

#include "daemon/symbols/binary.h"

struct unwind_rules;

/* Does whatever is slow. A binary without call-frame information gives rules that know nothing. */
int unwind_rules_create(struct binary *binary, struct unwind_rules **ret);
void unwind_rules_destroy(struct unwind_rules *rules);
DEFINE_GUARD(struct unwind_rules *, unwind_rules_destroy)

/* The extent of the function around @address, for code that has no symbol. Leaves the name NULL. */
bool unwind_rules_find_function(struct unwind_rules *rules, uint64_t address, struct function *ret);
