#include "daemon/capture/perf/rings.h"

#include <sys/mman.h>
#include <time.h>

#include "common/cleanup.h"
#include "daemon/capture/plan/sender.h"
#include "daemon/host/refusal.h"

struct perf_event_attr ring_event_attr(const struct host *host)
{
	return (struct perf_event_attr){
		.size = sizeof(struct perf_event_attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = WORKER_SAMPLE_TYPE,
		.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
			       (host->version.major >= 6 ? PERF_FORMAT_LOST : 0),
		.disabled = true,
		.exclude_kernel = true,
		.sample_id_all = true,
		.use_clockid = true,
		.clockid = CLOCK_MONOTONIC,
	};
}

static size_t mapping_bytes(const struct rings *rings)
{
	return rings->data_bytes + (size_t)getpagesize();
}

size_t rings_locked_bytes(const struct rings *rings)
{
	return rings->by_cpu.count * mapping_bytes(rings);
}

int rings_fd(const struct rings *rings, int cpu)
{
	/* Gaps in the numbering are rare, so this ends at once. */
	for (size_t i = MIN((size_t)cpu + 1, rings->by_cpu.count); i--;)
		if (rings->by_cpu.items[i].cpu == cpu)
			return rings->by_cpu.items[i].fd;
	return -1;
}

void rings_deinit(struct rings *rings)
{
	vector_for_each(ring, &rings->by_cpu) {
		if (!rings->are_shared)
			munmap(ring->mapping, mapping_bytes(rings));
		close(ring->fd);
	}
	vector_deinit(&rings->by_cpu);
	rings->are_shared = false;
}

/* -ENOSPC means that smaller rings might do. */
static int open_each(struct rings *rings, const struct ring_request *request,
		     const struct host *host, struct failure *failure)
{
	struct perf_event_attr attr = ring_event_attr(host);
	size_t count = CPU_COUNT(&host->cpus);

	if (request->on_boot_clock)
		attr.clockid = CLOCK_BOOTTIME;
	attr.watermark = true;
	attr.wakeup_watermark = request->kind == WORKER_RING_SIDEBAND ? 1 : rings->data_bytes / 4;
	if (count * mapping_bytes(rings) > request->budget_bytes)
		return -ENOSPC;
	if (vector_reserve(&rings->by_cpu, count))
		return -ENOMEM;
	cpu_for_each(cpu, &host->cpus) {
		AUTO_CLOSE int fd = perf_open(&attr, getpid(), cpu, -1);

		if (fd < 0)
			return refuse_event(failure, host, fd, "dummy", attr.type, 0);

		void *mapping =
			mmap(NULL, mapping_bytes(rings), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

		if (mapping == MAP_FAILED)
			return errno == EPERM || errno == ENOMEM ? -ENOSPC : -errno;
		rings->by_cpu.items[rings->by_cpu.count++] =
			(struct cpu_ring){ take_fd(&fd), cpu, mapping };
	}
	return 0;
}

static int share_mappings(struct rings *rings, struct shared_rings *shared)
{
	if (vector_reserve(&shared->mappings, shared->mappings.count + rings->by_cpu.count))
		return -ENOMEM;
	vector_for_each(ring, &rings->by_cpu)
		shared->mappings.items[shared->mappings.count++] =
			(struct iovec){ ring->mapping, mapping_bytes(rings) };
	rings->are_shared = true;
	return 0;
}

int rings_open(struct rings *rings, const struct ring_request *request, const struct host *host,
	       const struct worker_sender *sender, struct failure *failure)
{
	size_t least = MAX(request->least_bytes, (size_t)getpagesize());
	int error = -ENOSPC;

	for (size_t bytes = MAX(request->wanted_bytes, least); error == -ENOSPC && bytes >= least;
	     bytes /= 2) {
		rings_deinit(rings);
		rings->data_bytes = bytes;
		error = open_each(rings, request, host, failure);
	}
	if (error == -ENOSPC)
		return failure_set(
			failure, PROFD_ERROR_LIMIT,
			"the limit on locked memory leaves no room for %zu KiB of rings; "
			"end another session, or raise %s",
			CPU_COUNT(&host->cpus) * least / KIB,
			host->privileged ? "the limit in profd.conf"
					 : "`ulimit -l` or kernel.perf_event_mlock_kb");
	if (!error && request->shared)
		error = share_mappings(rings, request->shared);
	vector_for_each(ring, &rings->by_cpu)
		if (!error && sender)
			error = send_ring(sender, request->kind, rings->data_bytes, ring->fd);
	return error;
}
