/*
 * The sampled addresses of one process's generated code, and their names. It goes by what has been
 * read so far, and revises a location when a later reading names it.
 */
#pragma once

#include "daemon/runtimes/perf_map/jit_state.h"

/* Forgets the addresses of an earlier epoch. */
void jit_addresses_check_epoch(struct jit_code *jit);

/* Whether the parent's file may name @address. */
bool jit_address_is_inherited(const struct jit_code *jit, uint64_t address);

/* What held @address at @time_ns. It finds nothing in a file that a job is reading. */
bool jit_address_find_function(const struct jit_code *jit, uint64_t address, uint64_t time_ns,
			       struct jit_function *ret);

/* The location of @address at the pipeline's present time. */
uint32_t jit_addresses_locate(struct jit_code *jit, uint64_t address);

/* Call it after a reading that has brought news. */
void jit_addresses_name_waiting(struct jit_code *jit);

/* Makes final, as they stand, the locations that were first sampled before @time_ns. */
void jit_addresses_settle_older_than(struct jit_code *jit, uint64_t time_ns);

/* For an epoch's end, after which a second snapshot could no longer correct these names. */
void jit_addresses_withdraw_unconfirmed(struct jit_code *jit);
