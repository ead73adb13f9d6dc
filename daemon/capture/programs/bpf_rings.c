#include "daemon/capture/programs/bpf_rings.h"

#include <bpf/bpf.h>
#include <pthread.h>

#include "daemon/capture/plan/sender.h"
#include "daemon/capture/programs/skeleton.h"

struct listing {
	int table_fd;
	uint32_t index;
	int ring_fd;
	int error;
	pthread_t thread;
};

static int create_ring(size_t bytes)
{
	return bpf_map_create(BPF_MAP_TYPE_RINGBUF, "ring", 0, 0, bytes, NULL);
}

int bpf_rings_init(struct bpf_rings *rings, struct bpf_ring_sizes sizes, struct programs *skeleton)
{
	*rings = (struct bpf_rings){ .each_bytes = sizes.each_bytes,
				     .spare_bytes = sizes.spare_bytes };
	skeleton->rodata->settings.ring_bytes = sizes.each_bytes;
	skeleton->rodata->settings.ring_count = sizes.count;
	while (rings->count < sizes.count) {
		int fd = create_ring(sizes.each_bytes);

		if (fd < 0)
			return fd;
		rings->fds[rings->count++] = fd;
	}
	return bpf_map__reuse_fd(skeleton->maps.first_ring, rings->fds[0])
		       ?: bpf_map__set_inner_map_fd(skeleton->maps.rings, rings->fds[0]);
}

void bpf_rings_deinit(struct bpf_rings *rings)
{
	while (rings->count)
		close(rings->fds[--rings->count]);
}

static void *list_ring(void *context)
{
	struct listing *listing = context;

	listing->error =
		bpf_map_update_elem(listing->table_fd, &listing->index, &listing->ring_fd, BPF_ANY);
	return NULL;
}

/* Each change to a table of maps waits for every CPU, so threads let those waits overlap. */
int bpf_rings_list(const struct bpf_rings *rings, const struct programs *skeleton)
{
	struct listing listings[SESSION_MAX_RINGS];
	uint32_t started = 0;
	int error = 0;

	if (rings->count == 1)
		return 0;
	while (!error && started < rings->count) {
		struct listing *listing = &listings[started];

		*listing = (struct listing){ .table_fd = bpf_map__fd(skeleton->maps.rings),
					     .index = started,
					     .ring_fd = rings->fds[started] };
		error = -pthread_create(&listing->thread, NULL, list_ring, listing);
		started += !error;
	}
	for (uint32_t i = 0; i < started; i++) {
		pthread_join(listings[i].thread, NULL);
		error = error ?: listings[i].error;
	}
	return error;
}

int bpf_rings_send(const struct bpf_rings *rings, const struct worker_sender *sender)
{
	int error = 0;

	for (size_t i = 0; !error && i < rings->count; i++)
		error = send_ring(sender, WORKER_RING_BPF, rings->each_bytes, rings->fds[i]);
	return error;
}

int bpf_rings_add_spare(struct bpf_rings *rings, const struct programs *skeleton,
			const struct worker_sender *sender)
{
	size_t bytes = rings->spare_bytes;

	if (!bytes || !__atomic_load_n(&skeleton->bss->state.wants_spare_ring, __ATOMIC_RELAXED))
		return 0;
	rings->spare_bytes = 0;

	AUTO_CLOSE int fd = create_ring(bytes);
	int error = fd < 0 ? fd : send_ring(sender, WORKER_RING_BPF, bytes, fd);

	return error
		       ?: bpf_map_update_elem(bpf_map__fd(skeleton->maps.rings),
					      &(uint32_t){ SESSION_SPARE_RING }, &fd, BPF_ANY);
}

struct ring_losses bpf_rings_losses(const struct programs *skeleton)
{
	struct ring_losses total = { 0 };

	for (size_t i = 0; i < SESSION_MAX_RINGS; i++) {
		const struct ring_losses *losses = &skeleton->bss->ring_losses[i];

		total.full += __atomic_load_n(&losses->full, __ATOMIC_RELAXED);
		total.busy += __atomic_load_n(&losses->busy, __ATOMIC_RELAXED);
	}
	return total;
}
