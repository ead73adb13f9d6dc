#include "daemon/capture/perf/event_set.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "common/clock.h"
#include "daemon/capture/plan/access.h"
#include "daemon/capture/plan/sender.h"
#include "daemon/host/refusal.h"

/* A target that never stops making threads must not keep us from starting. */
#define MAX_SCANS 8
#define MAX_EXACT_ATTEMPTS 32
#define EXACT_TIMEOUT_NS (100 * NS_PER_MS)

static struct reading read_event(const struct opened_event *event)
{
	struct reading reading = { 0 };

	/* Without PERF_FORMAT_LOST the last field stays zero. */
	if (read(event->fd, &reading, sizeof(reading)) < 0)
		return (struct reading){ 0 };
	return event->maybe_duplicate ? (struct reading){ .lost = reading.lost } : reading;
}

static void add_readings(struct reading *total, const struct opened_event *events, size_t count)
{
	uint64_t thread_enabled_ns = 0;

	for (const struct opened_event *event = events; event < events + count; event++) {
		struct reading reading = read_event(event);

		/* Each of a thread's events is enabled all along, but runs only on its own CPUs. */
		if (event == events || event->thread.tid < 0 ||
		    event->thread.tid != event[-1].thread.tid)
			thread_enabled_ns = 0;
		if (reading.enabled_ns > thread_enabled_ns) {
			total->enabled_ns += reading.enabled_ns - thread_enabled_ns;
			thread_enabled_ns = reading.enabled_ns;
		}
		total->value += reading.value;
		total->running_ns += reading.running_ns;
		total->lost += reading.lost;
	}
}

struct reading event_set_read(const struct event_set *set)
{
	struct reading total = set->retired;

	if (set->events.count)
		add_readings(&total, set->events.items, set->events.count);
	return total;
}

static void refund_descriptors(struct perf_context *context, size_t count)
{
	context->descriptors -= count;
	if (context->rights->user_descriptors)
		*context->rights->user_descriptors -= count;
}

/* Charges even when it returns false. */
static bool charge_descriptor(struct perf_context *context)
{
	atomic_size_t *shared = context->rights->user_descriptors;

	context->descriptors++;
	return (shared ? ++*shared : context->descriptors) <= context->rights->max_descriptors;
}

static void close_range_of(struct event_set *set, struct perf_context *context, size_t first,
			   size_t end)
{
	struct opened_event *events = set->events.items;

	if (first == end)
		return;
	for (size_t i = first; i < end; i++)
		close(events[i].fd);
	memmove(events + first, events + end, (set->events.count - end) * sizeof(*events));
	set->events.count -= end - first;
	refund_descriptors(context, end - first);
}

typedef bool event_filter(const struct opened_event *event, const void *wanted);

static void retire(struct event_set *set, struct perf_context *context, event_filter *matches,
		   const void *wanted)
{
	for (size_t first = 0; first < set->events.count; first++) {
		const struct opened_event *events = set->events.items;
		size_t end = first;

		while (end < set->events.count && matches(&events[end], wanted))
			end++;
		add_readings(&set->retired, events + first, end - first);
		close_range_of(set, context, first, end);
	}
}

static bool is_on_cpu(const struct opened_event *event, const void *cpu)
{
	return event->cpu == *(const int *)cpu;
}

static bool is_in_process(const struct opened_event *event, const void *pid)
{
	return event->thread.pid == *(const pid_t *)pid;
}

static bool is_on_threads(const struct opened_event *event, const void *tids)
{
	return map_get(tids, event->thread.tid);
}

void event_set_close_cpu(struct event_set *set, struct perf_context *context, int cpu)
{
	retire(set, context, is_on_cpu, &cpu);
}

void event_set_close_process(struct event_set *set, struct perf_context *context, pid_t pid)
{
	retire(set, context, is_in_process, &pid);
}

void event_set_close_threads(struct event_set *set, struct perf_context *context,
			     const struct map *tids)
{
	retire(set, context, is_on_threads, tids);
}

void event_set_init(struct event_set *set, const struct event_set_spec *spec)
{
	*set = (struct event_set){ .spec = *spec };
}

void event_set_deinit(struct event_set *set, struct perf_context *context)
{
	close_range_of(set, context, 0, set->events.count);
	vector_deinit(&set->events);
}

/* A PMU gives the same error for an event that it lacks, but the dummy needs no PMU. */
static bool is_offline(const struct perf_context *context, int cpu)
{
	struct perf_event_attr attr = ring_event_attr(context->host);
	AUTO_CLOSE int fd = perf_open(&attr, -1, cpu, -1);

	return fd == -ENODEV;
}

static int open_charged_event(struct event_set *set, struct perf_context *context,
			      const struct event_code *code, struct opened_event event,
			      struct failure *failure)
{
	struct perf_event_attr attr = set->spec.attr;

	if (code) {
		attr.type = code->type;
		attr.config = code->config;
		attr.config1 = code->config1;
		attr.config2 = code->config2;
	}

	int ring_fd = set->spec.rings ? rings_fd(set->spec.rings, event.cpu) : -1;
	AUTO_CLOSE int fd = perf_open_with_ring(&attr, event.thread.tid, event.cpu,
						context->cgroup_fd, ring_fd);

	/* The thread has ended, or the CPU is offline. */
	if (fd == -ESRCH || (fd == -ENODEV && event.cpu >= 0 &&
			     (!event_is_hardware(attr.type) || is_offline(context, event.cpu))))
		return 0;
	/* The controller needs no enabling, but appears only once any other has been enabled. */
	if (fd == -ENOENT && context->cgroup_fd >= 0 && !event_is_hardware(attr.type))
		return failure_set(
			failure, PROFD_ERROR_UNSUPPORTED,
			"this cgroup has no perf_event controller; unmount that of "
			"cgroup v1, or write +pids to the root's cgroup.subtree_control");
	if (fd < 0)
		return refuse_event(failure, context->host, fd,
				    set->spec.measure ? set->spec.measure->attribute.name : "dummy",
				    attr.type, event.thread.tid);
	if (set->spec.program_fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, set->spec.program_fd))
		return errno == ENODEV ? 0 : -errno;
	event.fd = fd;
	if (vector_push(&set->events, event))
		return -ENOMEM;
	take_fd(&fd);
	return 0;
}

static int open_event(struct event_set *set, struct perf_context *context,
		      const struct event_code *code, struct opened_event event,
		      struct failure *failure)
{
	size_t count = set->events.count;
	int error =
		charge_descriptor(context)
			? open_charged_event(set, context, code, event, failure)
			: failure_set(failure, PROFD_ERROR_LIMIT,
				      "your sessions need more than your %zu descriptors, since "
				      "each thread needs some for every CPU; end another "
				      "session, or raise the limit on descriptors",
				      context->rights->max_descriptors);

	if (set->events.count == count)
		refund_descriptors(context, 1);
	return error;
}

static int open_variants(struct event_set *set, struct perf_context *context,
			 struct opened_event event, struct failure *failure)
{
	const struct measure *measure = set->spec.measure;
	int error = 0;

	if (!measure || !measure->variants.count)
		return open_event(set, context, NULL, event, failure);
	for (size_t i = 0; !error && i < measure->variants.count; i++)
		if (event.cpu < 0 || CPU_ISSET(event.cpu, &measure->variants.items[i].cpus))
			error = open_event(set, context, &measure->variants.items[i].code, event,
					   failure);
	return error;
}

int event_set_open_cpu(struct event_set *set, struct perf_context *context, int cpu,
		       struct failure *failure)
{
	struct opened_event event = { .cpu = cpu, .thread = { -1, -1 } };

	return CPU_ISSET(cpu, &set->spec.cpus) ? open_variants(set, context, event, failure) : 0;
}

int event_set_open_thread(struct event_set *set, struct perf_context *context, pid_t tid,
			  struct failure *failure)
{
	return open_variants(set, context,
			     (struct opened_event){ .cpu = -1, .thread = { -1, tid } }, failure);
}

/* Since the caller's right was checked, the thread's id may have been reused. */
static int open_thread(struct event_set *set, struct perf_context *context,
		       struct opened_event event, struct failure *failure)
{
	size_t first = set->events.count;
	int error = 0;

	if (set->spec.placement == PLACE_ON_THREADS)
		error = open_variants(set, context, event, failure);
	else
		for (event.cpu = cpu_next(&set->spec.cpus, 0); !error && event.cpu >= 0;
		     event.cpu = cpu_next(&set->spec.cpus, event.cpu + 1))
			error = open_variants(set, context, event, failure);

	/* Signal 0 sends nothing. It only asks whether the process has such a thread. */
	bool ended = (error || access_is_lent(context->host, context->rights)) &&
		     tgkill(event.thread.pid, event.thread.tid, 0) && errno == ESRCH;

	if (!ended)
		return error;
	close_range_of(set, context, first, set->events.count);
	return 0;
}

static int open_listed(struct event_set *set, struct perf_context *context, struct task_list *tasks,
		       size_t first, struct failure *failure)
{
	for (size_t i = first; i < tasks->threads.count; i++) {
		struct opened_event event = { .fd = -1,
					      .cpu = -1,
					      .thread = tasks->threads.items[i],
					      .maybe_duplicate = first > 0 };
		int error = open_thread(set, context, event, failure);
		bool denied = error == -ECANCELED && failure->code == PROFD_ERROR_NOT_PERMITTED;

		if (error && !(denied && task_list_bar(tasks, event.thread.pid)))
			return error;
	}
	return 0;
}

/*
 * A thread born while we were opening may or may not have inherited the event, and nothing tells
 * which. So an exact event starts again until no thread is born meanwhile.
 */
static int open_exactly(struct event_set *set, struct perf_context *context,
			struct task_list *tasks, struct failure *failure)
{
	uint64_t deadline_ns = clock_now_ns() + EXACT_TIMEOUT_NS;
	size_t first = set->events.count;
	int born;

	for (int attempt = 1;; attempt++) {
		born = open_listed(set, context, tasks, 0, failure) ?: task_list_scan(tasks);
		if (born <= 0)
			return born;
		if (attempt == MAX_EXACT_ATTEMPTS || clock_now_ns() > deadline_ns)
			break;
		close_range_of(set, context, first, set->events.count);
	}
	return send_notice(context->sender,
			   "%d threads began while '%s' was being attached, and may be missing "
			   "from its total",
			   born,
			   set->spec.measure ? set->spec.measure->attribute.name : "CPU time");
}

/* The worker tells duplicates apart, so here a doubtful thread simply gets its own event too. */
static int open_allowing_duplicates(struct event_set *set, struct perf_context *context,
				    struct task_list *tasks, struct failure *failure)
{
	size_t first = 0;

	for (int scan = 0; scan < MAX_SCANS; scan++) {
		int born = open_listed(set, context, tasks, first, failure);

		first = tasks->threads.count;
		born = born ?: task_list_scan(tasks);
		if (born <= 0)
			return born;
	}
	return open_listed(set, context, tasks, first, failure);
}

int event_set_open_threads(struct event_set *set, struct perf_context *context,
			   struct task_list *tasks, struct failure *failure)
{
	int error = set->spec.exact ? open_exactly(set, context, tasks, failure)
				    : open_allowing_duplicates(set, context, tasks, failure);

	if (error || !access_is_lent(context->host, context->rights))
		return error;
	/* A process may have gained privileges meanwhile. */
	vector_for_each(process, &tasks->processes)
		if (!context->rights->may_read(context->rights->context, process->pid))
			event_set_close_process(set, context, process->pid);
	return 0;
}

int event_set_announce(struct event_set *set, struct perf_context *context)
{
	struct worker_perf_ids batch;

	if (!set->spec.rings || set->spec.for_opener)
		return 0;
	memset(&batch, 0, sizeof(batch));
	batch.attribute = set->spec.measure ? set->spec.measure->attribute.id : 0;
	batch.group =
		set->spec.exact || set->spec.placement == PLACE_ON_CPUS ? 0 : ++context->last_group;
	batch.attr = set->spec.attr;
	vector_for_each(event, &set->events) {
		if (event->announced)
			continue;
		if (ioctl(event->fd, PERF_EVENT_IOC_ID, &batch.ids[batch.count++]))
			return -errno;
		event->announced = true;
		if (batch.count < WORKER_BATCH)
			continue;

		int error = SEND_MESSAGE(context->sender, WORKER_PERF_IDS, perf_ids, &batch);

		if (error)
			return error;
		batch.count = 0;
	}
	return batch.count ? SEND_MESSAGE(context->sender, WORKER_PERF_IDS, perf_ids, &batch) : 0;
}

int event_set_enable(const struct event_set *set, bool enable)
{
	vector_for_each(event, &set->events)
		if (ioctl(event->fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) &&
		    errno != ENODEV)
			return -errno;
	return 0;
}

/* An event without a ring always says that it has. */
static bool has_hung_up(const struct event_set *set, const struct opened_event *event)
{
	struct pollfd state = { event->fd };

	return set->spec.rings && poll(&state, 1, 0) > 0 && state.revents & POLLHUP;
}

int event_set_find_ended(const struct event_set *set, struct map *tids)
{
	/* A thread that was attached again has older events too. The newest decide. */
	vector_for_each(event, &set->events) {
		if (!has_hung_up(set, event))
			map_remove(tids, event->thread.tid);
		else if (map_set(tids, event->thread.tid, true))
			return -ENOMEM;
	}
	return 0;
}

bool event_set_was_detached(const struct event_set *set, pid_t pid)
{
	vector_for_each(event, &set->events)
		if (event->thread.tid == pid)
			return has_hung_up(set, event);
	return false;
}
