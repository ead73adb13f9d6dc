/*
 * One run of profd-places, which turns what the worker found in a file into offsets. The broker
 * takes offsets from no one else, and uses them only with the descriptor that this run was given.
 */
#pragma once

#include "daemon/capture/plan/spec.h"
#include "daemon/wire/probes.h"

/* Only while @pid is set is it running. */
struct resolver {
	pid_t pid;
	int socket; /* readable when there is an answer */
};

/* Borrows @file_fd. */
int resolver_start(struct resolver *resolver, const struct capture_helpers *helpers,
		   const struct probe_file *request, int file_fd);

/* The answers come in the request's order. -EAGAIN if the next is not there yet. */
int resolver_read(struct resolver *resolver, struct found_places *ret);

/* Does nothing unless it is running. */
void resolver_stop(struct resolver *resolver);
