#include "daemon/capture/uprobes/uprobes.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/pidfd.h>
#include <sys/timerfd.h>

#include "common/proc_tasks.h"
#include "daemon/capture/plan/event_source.h"
#include "daemon/capture/plan/sender.h"
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/uprobes/attachment.h"
#include "daemon/capture/uprobes/budget.h"
#include "daemon/capture/uprobes/closer.h"
#include "daemon/capture/uprobes/resolver.h"
#include "daemon/host/refusal.h"

/* These bound the time that a session takes to end. The kernel closes about 14 events a second. */
#define MAX_EVENT_DESCRIPTORS 300
#define MAX_LINK_DESCRIPTORS 8192
#define RESOLVER_PATIENCE_NS (30 * NS_PER_S)
/* The epoll set, the timer, the ring's own epoll set and the resolver's socket. */
#define OWN_DESCRIPTORS 4

struct probe {
	const struct planned_probe *planned;
	struct probe_target target;
	int file_fd; /* borrowed from the first probe of its file */
	bool owns_file;
	struct found_place *places; /* NULL unless it is to be placed */
	size_t place_count;
	struct probe_tally before_window;
	struct probe_tally latest;
};

struct process {
	pid_t pid;
	int pidfd;
	uint64_t cpu_ns;                /* when it was last read */
	VECTOR(attachment) attachments; /* by probe */
};

struct uprobes {
	const struct plan *plan;
	const struct capture_spec *spec;
	const struct worker_sender *sender;
	const struct programs *skeleton;
	int epoll_fd;
	int timer_fd;
	struct ring_buffer *births;
	struct closer *closer;
	VECTOR(struct process) processes;
	size_t descriptors; /* of files, processes and attachments */

	struct probe probes[PROBE_MAX];
	size_t probe_count;
	size_t resolved_count;
	struct resolver resolver;
	uint64_t resolver_deadline_ns;

	uint64_t window_start_ns;
	uint64_t window_cpu_ns;
	struct probe_tally *cpu_tallies; /* room for one probe's */

	bool was_out_of_descriptors;
	size_t late_processes;
	uint64_t longest_delay_ns;
};

DEFINE_GUARD(struct uprobes *, uprobes_destroy)

void uprobes_select(struct programs *skeleton, struct bpf_program *program)
{
	attachment_prepare_program(program);
	select_program(program);
	select_program(skeleton->progs.report_birth);
}

size_t uprobes_descriptors(const struct uprobes *uprobes)
{
	return OWN_DESCRIPTORS + uprobes->descriptors + closer_pending(uprobes->closer);
}

static void send_news(const struct uprobes *uprobes, const struct probe *probe,
		      enum probe_outcome outcome, uint64_t count, uint64_t total)
{
	const struct probe_news news = { .probe = (uint32_t)(probe - uprobes->probes),
					 .outcome = outcome,
					 .time_ns = clock_now_ns(),
					 .count = count,
					 .total = total };

	SEND_MESSAGE(uprobes->sender, WORKER_PROBE_NEWS, probe_news, &news);
}

/* The entry is last, and goes first: it is the place that is hit most often. */
static void detach(struct uprobes *uprobes, attachment *fds)
{
	uprobes->descriptors -= fds->count;
	while (fds->count)
		closer_add(uprobes->closer, fds->items[--fds->count]);
	vector_deinit(fds);
}

static void remove_probe(struct uprobes *uprobes, struct probe *probe)
{
	size_t index = (size_t)(probe - uprobes->probes);

	uprobes->skeleton->bss->probe_state.is_removed[index] = true;
	free(take_ptr(probe->places));
	vector_for_each(process, &uprobes->processes)
		if (index < process->attachments.count)
			detach(uprobes, &process->attachments.items[index]);
}

static bool has_exited(const struct process *process)
{
	return poll(&(struct pollfd){ process->pidfd, POLLIN }, 1, 0);
}

static bool has_room(struct uprobes *uprobes, size_t wanted)
{
	const struct capture_rights *rights = &uprobes->spec->rights;
	size_t used = uprobes_descriptors(uprobes) + wanted;
	size_t of_events = rights->user_descriptors ? *rights->user_descriptors : 0;

	if (used <= (attachments_share_links() ? MAX_LINK_DESCRIPTORS : MAX_EVENT_DESCRIPTORS) &&
	    used + of_events <= rights->max_descriptors)
		return true;
	if (!uprobes->was_out_of_descriptors)
		send_notice(uprobes->sender,
			    "some probes are missing from some processes, since there would be too "
			    "many; probe fewer functions, or fewer processes");
	uprobes->was_out_of_descriptors = true;
	return false;
}

static void attach(struct uprobes *uprobes, struct probe *probe, struct process *process)
{
	size_t index = (size_t)(probe - uprobes->probes);

	if (!probe->places ||
	    !has_room(uprobes, attachments_share_links() ? 1 : probe->place_count) ||
	    vector_resize(&process->attachments, MAX(process->attachments.count, index + 1)))
		return;

	attachment *fds = &process->attachments.items[index];
	const struct attachment_spec spec = {
		.program = probe->planned->source->probe_program(uprobes->skeleton),
		.file_fd = probe->file_fd,
		.places = probe->places,
		.count = probe->place_count,
		.pid = process->pid,
	};
	int error = has_exited(process) ? -ESRCH : attachment_open(&spec, fds);

	uprobes->descriptors += fds->count;
	/* The kernel goes by the number, which another process may have taken just now. */
	if (error == -ESRCH || has_exited(process)) {
		detach(uprobes, fds);
	} else if (error) {
		remove_probe(uprobes, probe);
		send_news(uprobes, probe, PROBE_KERNEL_REFUSES, (uint64_t)-error, 0);
	}
}

static bool may_be_probed(const struct uprobes *uprobes, int pidfd)
{
	struct member member;

	return !bpf_map_lookup_elem(bpf_map__fd(uprobes->skeleton->maps.members), &pidfd,
				    &member) &&
	       (uprobes->spec->rights.any_process || !member.hidden);
}

static uint64_t read_cpu_ns(pid_t pid)
{
	struct timespec used;
	clockid_t clock;

	return clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used) ? 0
									       : timespec_ns(used);
}

/* Gives whether it is new to us, and one of the session's. */
static bool add_process(struct uprobes *uprobes, pid_t pid)
{
	vector_for_each(known, &uprobes->processes)
		if (known->pid == pid && !has_exited(known))
			return false;

	AUTO_CLOSE int pidfd = pidfd_open(pid, 0);

	if (pidfd < 0)
		return true;
	if (!may_be_probed(uprobes, pidfd) || !has_room(uprobes, 1) ||
	    vector_push(&uprobes->processes, (struct process){ pid, pidfd, read_cpu_ns(pid) }))
		return false;
	pidfd = -1;
	uprobes->descriptors++;
	for (size_t i = 0; i < uprobes->resolved_count; i++)
		attach(uprobes, &uprobes->probes[i],
		       &uprobes->processes.items[uprobes->processes.count - 1]);
	return true;
}

static void release_process(struct uprobes *uprobes, struct process *process)
{
	vector_for_each(fds, &process->attachments)
		detach(uprobes, fds);
	vector_deinit(&process->attachments);
	close(process->pidfd);
	uprobes->descriptors--;
}

static int take_birth(void *context, void *record, size_t size)
{
	struct uprobes *uprobes = context;
	const struct probe_birth *birth = record;

	if (add_process(uprobes, (pid_t)birth->pid) && uprobes->resolved_count) {
		uint64_t now_ns = clock_now_ns() - (uint64_t)proc_own_time_offsets().monotonic_ns;

		uprobes->late_processes++;
		uprobes->longest_delay_ns =
			MAX(uprobes->longest_delay_ns, now_ns - MIN(now_ns, birth->time_ns));
	}
	return 0;
}

static int watch(const struct uprobes *uprobes, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(uprobes->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

/* Each run serves one file, whose probes lie side by side. */
static bool is_at_end_of_file(const struct uprobes *uprobes)
{
	return uprobes->resolved_count == uprobes->probe_count ||
	       uprobes->probes[uprobes->resolved_count].owns_file;
}

static void give_up_file(struct uprobes *uprobes)
{
	do
		send_news(uprobes, &uprobes->probes[uprobes->resolved_count++], PROBE_NOT_DECODED,
			  0, 0);
	while (!is_at_end_of_file(uprobes));
}

static int start_resolver(struct uprobes *uprobes)
{
	AUTO_FREE struct probe_file *request = calloc(1, sizeof(*request));
	const struct probe *first = &uprobes->probes[uprobes->resolved_count];

	if (!request || first->file_fd < 0)
		return -EBADF;
	do
		request->targets[request->count] = first[request->count].target;
	while (uprobes->resolved_count + ++request->count < uprobes->probe_count &&
	       !first[request->count].owns_file);
	uprobes->resolver_deadline_ns = clock_now_ns() + RESOLVER_PATIENCE_NS;
	return resolver_start(&uprobes->resolver, &uprobes->spec->helpers, request, first->file_fd)
		       ?: watch(uprobes, uprobes->resolver.socket);
}

/* A helper that is being started holds copies of our descriptors, which would keep it in the set.
 */
static void stop_resolver(struct uprobes *uprobes)
{
	if (uprobes->resolver.pid)
		epoll_ctl(uprobes->epoll_fd, EPOLL_CTL_DEL, uprobes->resolver.socket, NULL);
	resolver_stop(&uprobes->resolver);
}

static void resolve_next_file(struct uprobes *uprobes)
{
	while (!uprobes->resolver.pid && uprobes_are_pending(uprobes) && start_resolver(uprobes)) {
		stop_resolver(uprobes);
		give_up_file(uprobes);
	}
}

static void note_return_sites(const struct uprobes *uprobes, const struct probe *probe)
{
	const struct found_place *entry = &probe->places[probe->place_count - 1];

	for (const struct found_place *place = probe->places; place < entry; place++) {
		const struct return_site site = { place->place.probe,
						  (uint32_t)(place->offset - entry->offset) };

		if (place->place.role == PROBE_ROLE_RETURN_SITE)
			bpf_map_update_elem(bpf_map__fd(uprobes->skeleton->maps.probe_return_sites),
					    &site, &(bool){ true }, BPF_ANY);
	}
}

static void place_probe(struct uprobes *uprobes, struct probe *probe,
			const struct found_places *found)
{
	probe->places = found->count ? calloc(found->count, sizeof(*probe->places)) : NULL;
	if (!probe->places) {
		send_news(uprobes, probe, found->outcome ?: PROBE_TOO_MANY_PLACES, 0, 0);
		return;
	}
	probe->place_count = found->count;
	for (size_t i = 0; i < found->count; i++) {
		probe->places[i] = found->places[i];
		probe->places[i].place.probe = (uint16_t)(probe - uprobes->probes);
		probe->places[i].place.tag = probe->planned->pattern.tag;
	}
	note_return_sites(uprobes, probe);
	vector_for_each(process, &uprobes->processes)
		attach(uprobes, probe, process);
	if (probe->places)
		send_news(uprobes, probe, PROBE_PLACED, 0, 0);
}

/* One at a time, since placing takes a while, and the budget must be checked meanwhile. */
static void take_answer(struct uprobes *uprobes)
{
	struct found_places found;
	int error = resolver_read(&uprobes->resolver, &found);

	if (error == -EAGAIN && clock_now_ns() < uprobes->resolver_deadline_ns)
		return;
	if (error)
		give_up_file(uprobes);
	else
		place_probe(uprobes, &uprobes->probes[uprobes->resolved_count++], &found);
	if (is_at_end_of_file(uprobes))
		stop_resolver(uprobes);
	resolve_next_file(uprobes);
}

int uprobes_add_file(struct uprobes *uprobes, const struct probe_file *request)
{
	if (request->first_probe != uprobes->probe_count || !request->count ||
	    request->count > PROBE_MAX - uprobes->probe_count)
		return -EBADMSG;
	for (size_t i = 0; i < request->count; i++)
		if (request->targets[i].pattern >= uprobes->plan->probe_count)
			return -EBADMSG;

	char path[64];

	/*
	 * Any other descriptor could block each close, here and in every helper that we fork, for
	 * as long as a FUSE daemon likes. If this fails, so does the resolver, and the user hears
	 * of that.
	 */
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", uprobes->spec->helpers.worker_pid,
		 request->fd);

	int file_fd = open(path, O_PATH | O_CLOEXEC);

	uprobes->descriptors++;
	for (size_t i = 0; i < request->count; i++) {
		struct probe *probe = &uprobes->probes[uprobes->probe_count++];

		*probe = (struct probe){
			.planned = &uprobes->plan->probes[request->targets[i].pattern],
			.target = request->targets[i],
			.file_fd = file_fd,
			.owns_file = !i,
		};
		probe->target.wanted = probe->planned->pattern;
	}
	resolve_next_file(uprobes);
	return 0;
}

bool uprobes_are_pending(const struct uprobes *uprobes)
{
	return uprobes->resolved_count < uprobes->probe_count;
}

static struct probe_tally read_tally(const struct uprobes *uprobes, uint32_t index)
{
	struct probe_tally sum = { 0 };

	if (bpf_map_lookup_elem(bpf_map__fd(uprobes->skeleton->maps.probe_tallies), &index,
				uprobes->cpu_tallies))
		return sum;
	for (int cpu = 0; cpu < libbpf_num_possible_cpus(); cpu++) {
		sum.cost_ns += uprobes->cpu_tallies[cpu].cost_ns;
		sum.shared_ns += uprobes->cpu_tallies[cpu].shared_ns;
		sum.begun += uprobes->cpu_tallies[cpu].begun;
		sum.ended += uprobes->cpu_tallies[cpu].ended;
		sum.cut_short += uprobes->cpu_tallies[cpu].cut_short;
	}
	return sum;
}

/* Drops the processes that have ended, or that the caller may no longer see. */
static void review_processes(struct uprobes *uprobes)
{
	size_t kept = 0;

	vector_for_each(process, &uprobes->processes) {
		uint64_t cpu_ns = read_cpu_ns(process->pid);

		if (has_exited(process) || !may_be_probed(uprobes, process->pidfd)) {
			release_process(uprobes, process);
			continue;
		}
		uprobes->window_cpu_ns += cpu_ns - MIN(cpu_ns, process->cpu_ns);
		process->cpu_ns = cpu_ns;
		uprobes->processes.items[kept++] = *process;
	}
	uprobes->processes.count = kept;
}

static bool goes_together(const struct probe *probe)
{
	return probe->planned->pattern.flags & PROBE_TOGETHER;
}

/* Gives whether it removed any. */
static bool remove_costliest(struct uprobes *uprobes, const struct budget_window *window)
{
	unsigned percent = uprobes->spec->probe_budget_percent;
	size_t chosen[PROBE_MAX], count = budget_choose(window, percent, chosen);
	struct probe_news news = { .outcome = PROBE_OVER_BUDGET,
				   .time_ns = clock_now_ns(),
				   .count = budget_used_percent(window),
				   .total = percent };
	bool removes_group = false;

	for (size_t i = 0; i < count; i++) {
		remove_probe(uprobes, &uprobes->probes[chosen[i]]);
		removes_group |= goes_together(&uprobes->probes[chosen[i]]);
		news.probe = (uint32_t)chosen[i];
		news.more = (uint16_t)(count - 1 - i);
		SEND_MESSAGE(uprobes->sender, WORKER_PROBE_NEWS, probe_news, &news);
	}
	for (size_t i = 0; removes_group && i < uprobes->probe_count; i++)
		if (goes_together(&uprobes->probes[i]))
			remove_probe(uprobes, &uprobes->probes[i]);
	return count;
}

static void check_budget(struct uprobes *uprobes)
{
	uint64_t costs_ns[PROBE_MAX] = { 0 }, now_ns = clock_now_ns();
	struct budget_window window = { .elapsed_ns = now_ns - uprobes->window_start_ns,
					.cpu_ns = uprobes->window_cpu_ns,
					.costs_ns = costs_ns,
					.count = uprobes->resolved_count };

	for (uint32_t i = 0; i < window.count; i++) {
		struct probe *probe = &uprobes->probes[i];

		if (!probe->places)
			continue;
		probe->latest = read_tally(uprobes, i);
		costs_ns[i] = probe->latest.cost_ns - probe->before_window.cost_ns;
		window.shared_ns += probe->latest.shared_ns - probe->before_window.shared_ns;
	}
	if (!remove_costliest(uprobes, &window) &&
	    window.elapsed_ns < BUDGET_WINDOW_NS - BUDGET_CHECK_NS / 2)
		return;
	for (size_t i = 0; i < window.count; i++)
		uprobes->probes[i].before_window = uprobes->probes[i].latest;
	uprobes->window_start_ns = now_ns;
	uprobes->window_cpu_ns = 0;
}

int uprobes_fd(const struct uprobes *uprobes)
{
	return uprobes->epoll_fd;
}

void uprobes_work(struct uprobes *uprobes)
{
	uint64_t ticks;

	ring_buffer__consume(uprobes->births);
	if (uprobes->resolver.pid)
		take_answer(uprobes);
	if (read(uprobes->timer_fd, &ticks, sizeof(ticks)) > 0) {
		review_processes(uprobes);
		check_budget(uprobes);
	}
}

void uprobes_resume(struct uprobes *uprobes)
{
	uprobes->skeleton->bss->probe_state.period++;
}

void uprobes_report_end(struct uprobes *uprobes)
{
	for (uint32_t i = 0; i < uprobes->resolved_count; i++) {
		const struct probe *probe = &uprobes->probes[i];
		struct probe_tally tally = read_tally(uprobes, i);

		if (probe->planned->pattern.flags & PROBE_OPTIONAL)
			continue;
		if (probe->places && tally.begun > tally.ended)
			send_news(uprobes, probe, PROBE_NOT_ENDED, tally.begun - tally.ended,
				  tally.begun);
		if (tally.cut_short)
			send_news(uprobes, probe, PROBE_CUT_SHORT, tally.cut_short, tally.begun);
	}
	if (uprobes->late_processes)
		send_notice(
			uprobes->sender,
			"processes that were forked during the capture (%zu) got their probes up "
			"to %.1f ms later; any calls before that are missing",
			uprobes->late_processes, (double)uprobes->longest_delay_ns / NS_PER_MS);
}

static int open_watches(struct uprobes *uprobes, struct bpf_programs *bpf)
{
	const struct timespec interval = { .tv_nsec = BUDGET_CHECK_NS };
	const struct programs *skeleton = uprobes->skeleton;

	uprobes->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	uprobes->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	uprobes->births = ring_buffer__new(bpf_map__fd(skeleton->maps.probe_births), take_birth,
					   uprobes, NULL);
	if (uprobes->epoll_fd < 0 || uprobes->timer_fd < 0 || !uprobes->births ||
	    timerfd_settime(uprobes->timer_fd, 0, &(struct itimerspec){ interval, interval }, NULL))
		return -errno;

	int error = watch(uprobes, uprobes->timer_fd)
			    ?: watch(uprobes, bpf_map__fd(skeleton->maps.probe_births));

	return error ?: bpf_programs_attach_tracer(bpf, skeleton->progs.report_birth, NULL);
}

/* A step costs six times as much in some virtual machines as on bare hardware. */
static int measure_hits(struct uprobes *uprobes, struct failure *failure)
{
	const struct programs *skeleton = uprobes->skeleton;
	attachment fds = { 0 };
	int error =
		attachment_measure_hits(uprobes->plan->probes[0].source->probe_program(skeleton),
					&fds, &skeleton->bss->probe_state);

	uprobes->descriptors += fds.count;
	detach(uprobes, &fds);
	if (error == -ENOTSUP)
		return failure_set(failure, PROFD_ERROR_UNSUPPORTED,
				   "the kernel has no uprobes; use one built with "
				   "CONFIG_UPROBE_EVENTS");
	return refuse_errno(failure, error, "place a uprobe");
}

static int announce_patterns(const struct uprobes *uprobes)
{
	const struct capture_spec *spec = uprobes->spec;
	int error = 0;

	for (size_t i = 0; !error && i < uprobes->plan->probe_count; i++) {
		const struct planned_probe *planned = &uprobes->plan->probes[i];
		struct worker_probe_pattern pattern = { planned->pattern };

		snprintf(pattern.text, sizeof(pattern.text), "%s", planned->text);
		error = SEND_MESSAGE(uprobes->sender, WORKER_PROBE_PATTERN, probe_pattern,
				     &pattern);
	}
	/* Even with no files to expect, the worker must learn that the present ones will go. */
	for (size_t i = 0; !error && spec->on_exec && i <= json_array_size(spec->probe_files); i++)
		error = send_text(uprobes->sender, WORKER_EXPECTED_FILE,
				  (uint32_t)spec->targets[0].pid,
				  json_string_value(json_array_get(spec->probe_files, i)) ?: "");
	return error;
}

/* A process that was forked before report_birth() ran is found by the last scan. */
static int add_first_processes(struct uprobes *uprobes, struct task_list *tasks)
{
	int found = task_list_scan(tasks);

	vector_for_each(process, &tasks->processes)
		add_process(uprobes, process->pid);
	return MIN(found, 0);
}

int uprobes_create(const struct plan *plan, const struct capture_spec *spec,
		   struct bpf_programs *bpf, struct task_list *tasks,
		   const struct worker_sender *sender, struct failure *failure,
		   struct uprobes **ret)
{
	AUTO(uprobes_destroy_guard) struct uprobes *uprobes = calloc(1, sizeof(*uprobes));
	int cpu_count = libbpf_num_possible_cpus();

	if (!uprobes)
		return -ENOMEM;
	uprobes->plan = plan;
	uprobes->spec = spec;
	uprobes->sender = sender;
	uprobes->skeleton = bpf_programs_skeleton(bpf);
	uprobes->epoll_fd = uprobes->timer_fd = -1;
	uprobes->window_start_ns = clock_now_ns();
	if (cpu_count < 0)
		return cpu_count;
	uprobes->cpu_tallies = calloc((size_t)cpu_count, sizeof(*uprobes->cpu_tallies));

	int error = uprobes->cpu_tallies ? closer_create(&uprobes->closer) : -ENOMEM;

	if (!error)
		error = announce_patterns(uprobes);
	if (!error)
		error = open_watches(uprobes, bpf);
	if (!error)
		error = measure_hits(uprobes, failure);
	if (!error)
		error = add_first_processes(uprobes, tasks);
	if (!error)
		*ret = take_ptr(uprobes);
	return error;
}

void uprobes_destroy(struct uprobes *uprobes)
{
	if (!uprobes)
		return;
	vector_for_each(process, &uprobes->processes)
		release_process(uprobes, process);
	vector_deinit(&uprobes->processes);
	stop_resolver(uprobes);
	closer_destroy(uprobes->closer);
	for (size_t i = 0; i < uprobes->probe_count; i++) {
		free(uprobes->probes[i].places);
		if (uprobes->probes[i].owns_file)
			close_guard(&uprobes->probes[i].file_fd);
	}
	ring_buffer__free(uprobes->births);
	close_guard(&uprobes->timer_fd);
	close_guard(&uprobes->epoll_fd);
	free(uprobes->cpu_tallies);
	free(uprobes);
}
