#include "daemon/capture/perf/relay.h"

#include <sys/epoll.h>

#include "common/clock.h"
#include "common/proc_tasks.h"
#include "daemon/capture/perf/heirs.h"
#include "daemon/capture/plan/access.h"
#include "daemon/capture/plan/sender.h"

/* The rings wake nobody until they fill, since each wake-up would interrupt a stranger. */
#define MIN_INTERVAL_NS NS_PER_MS
#define MAX_INTERVAL_NS (32 * NS_PER_MS)
/* No subscriber can make an idle broker wake more often than this. */
#define MIN_IDLE_INTERVAL_NS (16 * NS_PER_MS)
/* A sleep is rounded up to whole milliseconds, and ends a little late. */
#define OVERSLEEP_NS (2 * NS_PER_MS)

/* What WORKER_SAMPLE_TYPE appends to each record. */
struct trailer {
	uint32_t pid;
	uint32_t tid;
	uint64_t time_ns;
	uint64_t cpu;
	uint64_t id;
};

struct found_record {
	uint64_t time_ns;
	uint64_t position;
	const struct cpu_ring *ring;
	struct task_news news;
};

struct relay {
	const struct rings *rings;
	const struct perf_context *context;
	int epoll_fd;
	uint64_t time_offset_ns; /* of our clock from the kernel's */
	struct heirs heirs;
	VECTOR(struct found_record) found;
	uint64_t *tails; /* by ring: where this round ends */
	uint64_t passed_until_ns;
	uint64_t lost_from_ns; /* 0 unless a loss has yet to be told */
	bool has_lost_track;
	uint64_t interval_ns;
	uint64_t idle_interval_ns;
	uint64_t due_ns;
	struct worker_sideband batch;
};

DEFINE_GUARD(struct relay *, relay_destroy)

static struct perf_event_mmap_page *control_of(const struct cpu_ring *ring)
{
	return ring->mapping;
}

static uint64_t head_of(const struct cpu_ring *ring)
{
	return __atomic_load_n(&control_of(ring)->data_head, __ATOMIC_ACQUIRE);
}

static void copy_out(const struct relay *relay, const struct cpu_ring *ring, uint64_t position,
		     void *to, size_t size)
{
	const uint8_t *data = (const uint8_t *)ring->mapping + control_of(ring)->data_offset;
	size_t offset = position & (relay->rings->data_bytes - 1);
	size_t first = MIN(size, relay->rings->data_bytes - offset);

	memcpy(to, data + offset, first);
	memcpy((uint8_t *)to + first, data, size - first);
}

static bool is_full(const struct relay *relay, uint64_t tail, uint64_t head)
{
	return head + WORKER_MAX_SIDEBAND_BYTES > tail + relay->rings->data_bytes;
}

/* Lists a ring's records up to @until_ns, and returns where they end. */
static uint64_t find_records(struct relay *relay, const struct cpu_ring *ring, uint64_t until_ns,
			     int *error)
{
	uint64_t position = control_of(ring)->data_tail;

	for (uint64_t head = head_of(ring); !*error && position < head;) {
		struct found_record record = { .position = position, .ring = ring };
		struct {
			struct perf_event_header header;
			uint32_t pid, parent_pid, tid, parent_tid;
		} start;
		struct trailer trailer;

		copy_out(relay, ring, position, &start, sizeof(start));
		copy_out(relay, ring, position + start.header.size - sizeof(trailer), &trailer,
			 sizeof(trailer));
		if (trailer.time_ns > until_ns)
			break;
		record.time_ns = trailer.time_ns;
		record.news = (struct task_news){ start.header, trailer.pid, start.pid, start.tid };
		position += start.header.size;
		/* A full ring has been noticed already, and the count is that of the machine. */
		if (start.header.type != PERF_RECORD_LOST)
			*error = vector_push(&relay->found, record);
	}
	return position;
}

static int compare_records(const void *a, const void *b)
{
	const struct found_record *left = a, *right = b;

	return COMPARE(left->time_ns, right->time_ns) ?: COMPARE(left->position, right->position);
}

static int send_batch(struct relay *relay, uint64_t until_ns)
{
	struct worker_sideband *batch = &relay->batch;
	size_t size = offsetof(struct worker_sideband, bytes) + batch->size;

	batch->until_ns = until_ns;

	int error = send_message(relay->context->sender, WORKER_SIDEBAND, batch, size, -1);

	batch->size = 0;
	batch->ends_with_loss = false;
	if (!error)
		relay->passed_until_ns = until_ns;
	return error;
}

static int add_to_batch(struct relay *relay, const struct found_record *record)
{
	struct worker_sideband *batch = &relay->batch;
	size_t size = record->news.header.size;
	int error = 0;

	if (batch->size + size > sizeof(batch->bytes))
		error = send_batch(relay, relay->passed_until_ns);
	if (error || size > sizeof(batch->bytes))
		return error ?: -EMSGSIZE;
	copy_out(relay, record->ring, record->position, batch->bytes + batch->size, size);
	batch->size += size;
	relay_hurry(relay);
	return 0;
}

/* The time of the last record that a full ring took, or UINT64_MAX if none was full. */
static uint64_t find_start_of_loss(const struct relay *relay)
{
	uint64_t start_ns = UINT64_MAX;

	vector_for_each(ring, &relay->rings->by_cpu) {
		uint64_t head = head_of(ring);
		struct trailer last;

		if (!is_full(relay, control_of(ring)->data_tail, head))
			continue;
		copy_out(relay, ring, head - sizeof(last), &last, sizeof(last));
		start_ns = MIN(start_ns, last.time_ns);
	}
	return start_ns;
}

/* Whether no ring has been full. It may have filled up while its records were being handled. */
static bool release_rings(struct relay *relay)
{
	bool had_room = true;

	for (size_t i = 0; i < relay->rings->by_cpu.count; i++) {
		const struct cpu_ring *ring = &relay->rings->by_cpu.items[i];
		uint64_t tail = control_of(ring)->data_tail;

		if (tail != relay->tails[i])
			__atomic_store_n(&control_of(ring)->data_tail, relay->tails[i],
					 __ATOMIC_SEQ_CST);
		had_room &= !is_full(relay, tail, head_of(ring));
	}
	return had_room;
}

void relay_lose_track(struct relay *relay)
{
	heirs_clear(&relay->heirs);
	relay->has_lost_track = true;
	relay->batch.size = 0;
	relay->lost_from_ns = relay->lost_from_ns ?: MAX(relay->passed_until_ns, 1);
	vector_for_each(ring, &relay->rings->by_cpu)
		__atomic_store_n(&control_of(ring)->data_tail, head_of(ring), __ATOMIC_SEQ_CST);
}

static int tell_loss(struct relay *relay)
{
	const struct {
		struct perf_event_header header;
		uint64_t id;
		uint64_t count;
		struct trailer trailer;
	} record = {
		.header = { .type = PERF_RECORD_LOST, .size = sizeof(record) },
		.count = 1,
		.trailer = { .time_ns = relay->lost_from_ns },
	};

	if (!relay->lost_from_ns)
		return 0;
	memcpy(relay->batch.bytes, &record, sizeof(record));
	relay->batch.size = sizeof(record);
	relay->batch.ends_with_loss = true;

	int error = send_batch(relay, relay->passed_until_ns);

	if (!error)
		relay->lost_from_ns = 0;
	return error;
}

/*
 * What a record depends on was in its ring before that record was stamped. So once the clock has
 * been read, the records up to that time are complete enough to be judged in order.
 */
static int pass_on_records(struct relay *relay)
{
	uint64_t now_ns = clock_now_ns() - relay->time_offset_ns;
	uint64_t loss_ns = find_start_of_loss(relay), until_ns = MIN(now_ns, loss_ns);
	int error = 0;

	relay->found.count = 0;
	for (size_t i = 0; i < relay->rings->by_cpu.count; i++)
		relay->tails[i] =
			find_records(relay, &relay->rings->by_cpu.items[i], until_ns, &error);
	vector_sort(&relay->found, compare_records);
	vector_for_each(record, &relay->found) {
		int verdict = error ?: heirs_judge(&relay->heirs, &record->news);

		error = verdict > 0 ? add_to_batch(relay, record) : verdict;
	}

	bool had_room = release_rings(relay);

	if (!error)
		error = send_batch(relay, until_ns);
	return error ?: had_room ? 0 : -ENOBUFS;
}

int relay_pass_on(struct relay *relay)
{
	if (relay->passed_until_ns == UINT64_MAX)
		return 0;
	relay->interval_ns = MIN(2 * relay->interval_ns, relay->idle_interval_ns);
	if (tell_loss(relay) || pass_on_records(relay))
		relay_lose_track(relay);
	heirs_prune(&relay->heirs);
	relay->due_ns = clock_now_ns() + relay->interval_ns;
	return tell_loss(relay);
}

int relay_finish(struct relay *relay)
{
	relay_pass_on(relay);
	return send_batch(relay, UINT64_MAX);
}

void relay_hurry(struct relay *relay)
{
	relay->interval_ns = MIN_INTERVAL_NS;
	relay->due_ns = MIN(relay->due_ns, clock_now_ns() + MIN_INTERVAL_NS);
}

void relay_keep_pace(struct relay *relay, uint64_t latency_ns)
{
	uint64_t interval_ns = MAX(latency_ns, MIN_IDLE_INTERVAL_NS + OVERSLEEP_NS) - OVERSLEEP_NS;

	relay->idle_interval_ns = MIN(relay->idle_interval_ns, interval_ns);
	relay_hurry(relay);
}

uint64_t relay_due_ns(const struct relay *relay)
{
	return relay->passed_until_ns == UINT64_MAX ? UINT64_MAX : relay->due_ns;
}

int relay_alert_fd(const struct relay *relay)
{
	return relay->epoll_fd;
}

int relay_add_alert(struct relay *relay, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(relay->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

bool relay_has_lost_track(const struct relay *relay)
{
	return relay->has_lost_track;
}

int relay_follow(struct relay *relay, const struct task_list *tasks, bool only)
{
	const struct capture_rights *rights = relay->context->rights;
	bool is_lent = access_is_lent(relay->context->host, rights);
	int error = 0;

	if (only) {
		heirs_clear(&relay->heirs);
		relay->has_lost_track = false;
	}
	/* A process may have gained privileges since the scan that first found it. */
	vector_for_each(process, &tasks->processes)
		if (!error && listed_process_lives(process) &&
		    (!is_lent || rights->may_read(rights->context, process->pid)))
			error = heirs_add(&relay->heirs, process->pid);
	return error;
}

int relay_create(const struct rings *rings, const struct perf_context *context, struct relay **ret)
{
	AUTO(relay_destroy_guard) struct relay *relay = calloc(1, sizeof(*relay));

	if (!relay)
		return -ENOMEM;
	relay->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (relay->epoll_fd < 0)
		return -errno;
	relay->rings = rings;
	relay->context = context;
	relay->time_offset_ns = (uint64_t)proc_own_time_offsets().monotonic_ns;
	relay->interval_ns = MIN_INTERVAL_NS;
	relay->idle_interval_ns = MAX_INTERVAL_NS;
	relay->tails = calloc(rings->by_cpu.count, sizeof(*relay->tails));
	if (!relay->tails)
		return -ENOMEM;

	int error = 0;

	vector_for_each(ring, &rings->by_cpu)
		if (!error)
			error = relay_add_alert(relay, ring->fd);
	if (!error)
		*ret = take_ptr(relay);
	return error;
}

void relay_destroy(struct relay *relay)
{
	if (!relay)
		return;
	close_guard(&relay->epoll_fd);
	heirs_deinit(&relay->heirs);
	vector_deinit(&relay->found);
	free(relay->tails);
	free(relay);
}
