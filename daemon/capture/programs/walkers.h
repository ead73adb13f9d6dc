/*
 * Adds a runtime's walker (daemon/wire/walkers.h) to a session's BPF programs when the worker first
 * asks for it. Nothing here knows what a walker does.
 */
#pragma once

#include <stddef.h>

#include "daemon/wire/walkers.h"

struct walkers;
struct programs; /* of skeleton.h */

/*
 * Borrows @session, which is loaded. Takes over @types_fd, even if it fails: the excerpt of the
 * kernel's types with which @session was loaded.
 */
int walkers_create(const struct programs *session, int types_fd, struct walkers **ret);
void walkers_destroy(struct walkers *walkers);

/*
 * @request may be nonsense, and is then ignored. A walker that will not load gives its error
 * once, and is left out from then on.
 */
int walkers_assign(struct walkers *walkers, const struct walker_request *request);

/* Reports the walkers' frames of blocked threads, whose stacks must follow. It fails only once. */
int walkers_report_blocked(struct walkers *walkers);

/* Loads every walker for each hook of the session, only to see whether the verifier takes them. */
int walkers_try(struct walkers *walkers);

size_t walkers_descriptors(const struct walkers *walkers);
