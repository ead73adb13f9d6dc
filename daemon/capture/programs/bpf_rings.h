/* The rings to which a session's BPF programs write (daemon/bpf/core/ring.h). */
#pragma once

#include "daemon/capture/plan/ring_sizes.h"
#include "daemon/wire/bpf_maps.h"

struct programs; /* of skeleton.h */

struct bpf_rings {
	size_t count;
	size_t each_bytes;
	size_t spare_bytes; /* 0 once the spare ring has been asked for */
	int fds[SESSION_MAX_RINGS];
};

/* Makes the rings for @skeleton, before it is loaded. They need deinit even after a failure. */
int bpf_rings_init(struct bpf_rings *rings, struct bpf_ring_sizes sizes, struct programs *skeleton);
void bpf_rings_deinit(struct bpf_rings *rings);

/* Puts them in the table where the programs look for them, once @skeleton is loaded. */
int bpf_rings_list(const struct bpf_rings *rings, const struct programs *skeleton);

/* Gives them all to the worker. */
int bpf_rings_send(const struct bpf_rings *rings, const struct worker_sender *sender);

/* Makes the spare ring and gives it to the worker, if the programs have newly asked for it. */
int bpf_rings_add_spare(struct bpf_rings *rings, const struct programs *skeleton,
			const struct worker_sender *sender);

/* Running totals of the records that could not be written. */
struct ring_losses bpf_rings_losses(const struct programs *skeleton);
