/*
 * A perf ring for each CPU. Each belongs to a dummy event on the broker's first thread, since a
 * ring owned by an event on a target would report a hang-up for ever once that target was gone.
 */
#pragma once

#include "common/vector.h"
#include "daemon/capture/perf/shared_rings.h"
#include "daemon/capture/plan/spec.h"
#include "daemon/host/host.h"

struct cpu_ring {
	int fd;
	int cpu;
	void *mapping;
};

/* Zero-initialise it. */
struct rings {
	VECTOR(struct cpu_ring) by_cpu;
	size_t data_bytes; /* of each */
	bool are_shared;   /* so their mappings are not ours to end */
};

struct ring_request {
	enum worker_ring_kind kind;
	bool on_boot_clock;  /* as then the events that write to them must be */
	size_t wanted_bytes; /* a power of two, halved until the limits allow it */
	size_t least_bytes;
	size_t budget_bytes;         /* for all CPUs together */
	struct shared_rings *shared; /* NULL if no helper will map them */
};

/* Opens them and, unless @sender is NULL, tells the worker. */
int rings_open(struct rings *rings, const struct ring_request *request, const struct host *host,
	       const struct worker_sender *sender, struct failure *failure);
void rings_deinit(struct rings *rings);

int rings_fd(const struct rings *rings, int cpu);
size_t rings_locked_bytes(const struct rings *rings);

/* An event that counts nothing, with the settings that all events in one ring must share. */
struct perf_event_attr ring_event_attr(const struct host *host);
