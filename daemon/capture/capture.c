#include "daemon/capture/capture.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>

#include "common/clock.h"
#include "daemon/capture/perf/privilege_watch.h"
#include "daemon/capture/plan/access.h"
#include "daemon/capture/plan/grants.h"
#include "daemon/capture/plan/ring_sizes.h"
#include "daemon/capture/plan/sender.h"
#include "daemon/capture/planning.h"
#include "daemon/capture/sources/source.h"
#include "daemon/capture/uprobes/uprobes.h"
#include "daemon/host/refusal.h"

/* A running program is given room in the ring for at least this many busy threads. */
#define MIN_BUSY_THREADS 4

struct capture {
	struct capture_spec spec; /* without its strings, once capture_create() has returned */
	struct worker_sender sender;
	struct host host;
	struct plan plan;
	struct task_list tasks;
	struct perf_events *perf;
	struct bpf_programs *bpf; /* NULL with plain perf events */
	struct bpf_ring_sizes bpf_rings;
	struct uprobes *uprobes; /* or NULL */
	struct privilege_watch privileges;
	bool paused;
	bool reported_lost_tasks;
	uint64_t reported_skipped_runs;
	uint64_t skipped_hits;
	uint64_t skipped_cpu_ns; /* used by the targets before sampling began, and in past pauses */
	uint64_t cpu_ns_at_pause;
};

DEFINE_GUARD(struct capture *, capture_destroy)

bool capture_uses_bpf(const struct capture *capture)
{
	return capture->bpf;
}

struct uprobes *capture_uprobes(const struct capture *capture)
{
	return capture->uprobes;
}

uint32_t capture_frequency_hz(struct capture *capture)
{
	const struct measure *clock = plan_find(&capture->plan, &clock_source);

	return clock ? (uint32_t)clock->attribute.frequency_hz : 0;
}

struct capture_usage capture_usage(const struct capture *capture)
{
	return (struct capture_usage){
		.descriptors = perf_events_descriptors(capture->perf) +
			       (capture->uprobes ? uprobes_descriptors(capture->uprobes) : 0) +
			       (capture->bpf ? bpf_programs_descriptors(capture->bpf) : 0),
		.locked_bytes = capture->bpf_rings.count * capture->bpf_rings.each_bytes +
				capture->bpf_rings.spare_bytes +
				perf_events_locked_bytes(capture->perf),
		.rate_hz = total_rate_hz(&capture->plan),
	};
}

static size_t locked_bytes_left(const struct capture *capture)
{
	size_t used = capture_usage(capture).locked_bytes;

	return MAX(capture->spec.rights.max_locked_bytes, used) - used;
}

/* A running total from some earlier time, or 0 if nothing tells. */
static uint64_t read_cpu_ns(const struct capture *capture, const struct reading *sideband)
{
	static const char key[] = "usage_usec ";
	const struct clocks *clocks = perf_events_clocks(capture->perf);
	char text[1024];

	if (capture->spec.target_count)
		return clocks ? clocks_used_ns(clocks) : sideband->running_ns;
	if (capture->spec.cgroup_fd < 0 || !CPU_EQUAL(&capture->plan.cpus, &capture->host.cpus) ||
	    read_text_at(capture->spec.cgroup_fd, "cpu.stat", text, sizeof(text)) ||
	    strncmp(text, key, strlen(key)) != 0)
		return 0;
	return strtoull(text + strlen(key), NULL, 10) * NS_PER_US;
}

static int find_targets(struct capture *capture, struct failure *failure)
{
	const struct capture_spec *spec = &capture->spec;
	struct task_list *tasks = &capture->tasks;

	if (spec->target_count)
		task_list_init_family(tasks, &spec->rights, 0);
	else
		task_list_init_system(tasks, spec->cgroup_fd);
	for (size_t i = 0; i < spec->target_count; i++) {
		int error = task_list_add_root(tasks, spec->targets[i].pid);

		if (error == -ESRCH)
			return failure_set(failure, PROFD_ERROR_NO_SUCH_TARGET,
					   "process %d has exited", spec->targets[i].pid);
		if (error)
			return error;
	}

	int found = task_list_scan(tasks);

	return MIN(found, 0);
}

static int create_perf_events(struct capture *capture)
{
	int error = perf_events_create(&capture->plan, &capture->spec, &capture->host,
				       &capture->sender, &capture->perf);

	privilege_watch_init(&capture->privileges, &capture->spec.rights, &capture->sender,
			     capture->perf);
	return error;
}

static int open_sideband(struct capture *capture, struct failure *failure)
{
	return perf_events_open_sideband(capture->perf, &capture->tasks, locked_bytes_left(capture),
					 failure);
}

static int size_bpf_ring(struct capture *capture, struct failure *failure)
{
	const struct capture_spec *spec = &capture->spec;
	size_t busy_cpus = CPU_COUNT(&capture->plan.cpus);

	if (spec->target_count && !spec->on_exec)
		busy_cpus = MIN(busy_cpus, MAX(capture->tasks.threads.count, MIN_BUSY_THREADS));

	struct bpf_ring_sizes sizes = wanted_bpf_rings(&capture->plan, &capture->host, busy_cpus,
						       spec->rights.max_locked_bytes);
	size_t bytes = sizes.count * sizes.each_bytes;

	if (bytes > locked_bytes_left(capture))
		return failure_set(failure, PROFD_ERROR_LIMIT,
				   "the limit on locked memory leaves no room for a ring of %zu "
				   "KiB; end another session, or raise the limit in profd.conf",
				   bytes / KIB);
	capture->bpf_rings = sizes;
	return 0;
}

/* Goes on with plain perf events, if they will do. */
static int do_without_bpf(struct capture *capture, const struct obstacle *obstacle,
			  struct failure *failure)
{
	if (access_check_without_bpf(&capture->plan, &capture->spec, &capture->host, obstacle,
				     failure))
		return -ECANCELED;
	return send_notice(&capture->sender,
			   "using plain perf events, which cut deep stacks short and miss brief "
			   "threads, since %s; %s",
			   obstacle->cause, obstacle->remedy);
}

struct loading {
	const struct capture *capture;
	struct bpf_programs *bpf;
	int error;
};

static void *load_bpf(void *context)
{
	struct loading *loading = context;
	const struct capture *capture = loading->capture;

	loading->error = bpf_programs_create(&capture->plan, &capture->spec, capture->bpf_rings,
					     &loading->bpf);
	return NULL;
}

/* The first perf event makes the kernel wait for all CPUs. The programs load meanwhile. */
static int open_sideband_and_load(struct capture *capture, struct failure *failure)
{
	struct loading loading = { .capture = capture };
	pthread_t loader;
	int error = size_bpf_ring(capture, failure);

	if (!error)
		error = -pthread_create(&loader, NULL, load_bpf, &loading);
	if (error)
		return error;
	perf_events_expect_bpf(capture->perf, &capture->tasks);
	error = open_sideband(capture, failure);
	pthread_join(loader, NULL);
	capture->bpf = loading.bpf;
	if (error || !loading.error)
		return error;
	if (loading.error == -EMFILE)
		return loading.error;

	struct obstacle obstacle = obstacle_of_load_error(loading.error);

	capture->bpf_rings = (struct bpf_ring_sizes){ 0 };
	error = do_without_bpf(capture, &obstacle, failure);
	if (error || !perf_events_relay(capture->perf))
		return error;
	perf_events_destroy(take_ptr(capture->perf));
	return create_perf_events(capture) ?: open_sideband(capture, failure);
}

static int choose_way(struct capture *capture, struct failure *failure)
{
	struct obstacle obstacle;
	bool try_bpf;

	if (access_check(&capture->plan, &capture->spec, &capture->host, failure, &try_bpf))
		return -ECANCELED;
	if (try_bpf && !host_rules_out_bpf(&capture->host, &obstacle))
		return open_sideband_and_load(capture, failure);

	int error = try_bpf ? do_without_bpf(capture, &obstacle, failure) : 0;

	return error ?: open_sideband(capture, failure);
}

static int attach_bpf(struct capture *capture, struct failure *failure)
{
	struct bpf_programs *bpf = capture->bpf;

	if (!bpf)
		return 0;

	int namer_fd = bpf_programs_namer_fd(bpf);
	int error = bpf_rings_send(bpf_programs_rings(bpf), &capture->sender);

	if (!error && namer_fd >= 0)
		error = send_message(&capture->sender, WORKER_KERNEL_NAMER, "", 0, namer_fd);
	if (!error)
		error = bpf_programs_attach(bpf, &capture->host, failure);
	return error ?: bpf_programs_admit(bpf, &capture->spec, &capture->tasks);
}

/* /proc cannot tell whose descendant an orphan is, so the opener needs the kernel's word. */
static int show_opener_new_members(struct capture *capture, struct failure *failure)
{
	const struct capture_spec *spec = &capture->spec;

	if (!spec->target_count || spec->count_only)
		return 0;
	if (capture->bpf)
		return grant_send(spec->opener_fd, GRANT_TASK_MAP, 0,
				  bpf_programs_members_fd(capture->bpf));
	return perf_events_open_forks(capture->perf, &capture->tasks, locked_bytes_left(capture),
				      failure);
}

static int announce_measure(struct capture *capture, const struct measure *measure)
{
	const struct worker_sender *sender = &capture->sender;
	const struct worker_attribute *attribute = &measure->attribute;
	int error = SEND_MESSAGE(sender, WORKER_ATTRIBUTE, attribute, attribute);

	if (!error && measure->companion.id)
		error = SEND_MESSAGE(sender, WORKER_ATTRIBUTE, attribute, &measure->companion);
	if (!error && measure->format.size && !capture->spec.count_only)
		error = send_text(sender, WORKER_TRACEPOINT_FORMAT, attribute->id,
				  (const char *)measure->format.data);
	if (!error && measure->variants.misses_cores)
		error = send_notice(sender, "only some kinds of core in this CPU can count '%s'",
				    attribute->name);
	if (!error && *measure->notice)
		error = send_notice(sender, "'%s' %s", attribute->name, measure->notice);
	return error;
}

static int open_samplers(struct capture *capture, struct failure *failure)
{
	bool samples_kernel = access_samples_kernel(&capture->spec, &capture->host, capture->bpf);
	int error = perf_events_open_sample_rings(capture->perf, capture->bpf,
						  locked_bytes_left(capture), failure);

	if (error)
		return error;
	if (!capture->bpf)
		lengthen_default_periods(&capture->plan, &capture->host,
					 perf_events_sample_ring_bytes(capture->perf));
	plan_for_each(measure, &capture->plan) {
		if (!samples_kernel)
			error = access_exclude_kernel(measure, &capture->spec, &capture->host,
						      &capture->sender, failure);
		if (!error)
			error = announce_measure(capture, measure);
		if (error)
			return error;
	}
	return perf_events_open_samplers(capture->perf, &capture->tasks, failure);
}

static int prepare_probes(struct capture *capture, struct failure *failure)
{
	if (!capture->plan.probe_count)
		return 0;
	return uprobes_create(&capture->plan, &capture->spec, capture->bpf, &capture->tasks,
			      &capture->sender, failure, &capture->uprobes);
}

/* Threads are listed once the sideband runs, so that each is listed, or reported, or both. */
static int announce_threads(struct capture *capture, struct failure *failure)
{
	struct task_list *tasks = &capture->tasks;
	int error = perf_events_start_sideband(capture->perf);

	if (!error && tasks->barred_count)
		error = send_notice(&capture->sender,
				    "%zu of the descendants are not yours to profile, and are left "
				    "out; run as root to include them",
				    tasks->barred_count);
	if (error || capture->spec.count_only)
		return error;

	int found = task_list_scan(tasks);

	if (found < 0)
		return found;
	error = grant_tasks(capture->spec.opener_fd, tasks);
	return error ?: task_list_announce(tasks, &capture->sender, capture->spec.on_exec);
}

static int start_relay(struct capture *capture, struct failure *failure)
{
	struct relay *relay = perf_events_relay(capture->perf);

	if (!relay)
		return 0;
	bpf_programs_alert_at_exec(capture->bpf);

	int error = relay_follow(relay, &capture->tasks, true);

	if (!error)
		error = relay_add_alert(relay, bpf_programs_alert_fd(capture->bpf));
	return error ?: relay_pass_on(relay);
}

static int run_clocks(struct capture *capture, bool running, struct failure *failure)
{
	struct clocks *clocks = perf_events_clocks(capture->perf);

	return clocks ? clocks_run(clocks, running, failure) : 0;
}

int capture_start(struct capture *capture, struct failure *failure)
{
	int error = capture->bpf ? bpf_programs_time_members(capture->bpf) : 0;
	struct reading sideband = perf_events_read_sideband(capture->perf);

	capture->skipped_cpu_ns = read_cpu_ns(capture, &sideband);
	if (!error && capture->bpf)
		error = bpf_programs_run(capture->bpf, true);
	if (!error)
		error = perf_events_start_samplers(capture->perf);
	if (!error)
		error = run_clocks(capture, true, failure);
	return refuse_errno(failure, error, "start the capture");
}

static int make_plan(struct capture *capture, struct failure *failure)
{
	int error = host_inspect(&capture->host);

	if (!error)
		error = plan_request(&capture->plan, &capture->spec, &capture->host, failure);
	return error ?: create_perf_events(capture);
}

/* Leaves *@ret alone if @fd is -1. */
static int copy_fd(int fd, int *ret)
{
	if (fd < 0)
		return 0;
	*ret = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return *ret < 0 ? -errno : 0;
}

static int copy_spec(struct capture *capture, const struct capture_spec *spec)
{
	struct capture_target *targets = calloc(spec->target_count + 1, sizeof(*targets));

	capture->spec = *spec;
	capture->spec.targets = targets;
	capture->spec.on_exec &= spec->target_count > 0;
	capture->spec.cgroup_fd = capture->spec.opener_fd = -1;

	int error = copy_fd(spec->cgroup_fd, &capture->spec.cgroup_fd)
			    ?: copy_fd(spec->opener_fd, &capture->spec.opener_fd);

	if (error)
		return error;
	if (!targets)
		return -ENOMEM;
	for (size_t i = 0; i < spec->target_count; i++)
		targets[i] = spec->targets[i];
	return 0;
}

int capture_create(const struct capture_spec *spec, const struct worker_sender *sender,
		   struct failure *failure, struct capture **ret)
{
	/* This order leaves no gap between what exists and what is reported. */
	static int (*const steps[])(struct capture *, struct failure *) = {
		make_plan,
		find_targets,
		choose_way,
		attach_bpf,
		show_opener_new_members,
		open_samplers,
		prepare_probes,
		announce_threads,
		start_relay,
	};
	AUTO(capture_destroy_guard) struct capture *capture = calloc(1, sizeof(*capture));
	int error = capture ? copy_spec(capture, spec) : -ENOMEM;

	if (!error)
		capture->sender = *sender;
	for (size_t i = 0; !error && i < ARRAY_SIZE(steps); i++)
		error = steps[i](capture, failure);
	if (error)
		return refuse_errno(failure, error, "start the capture");
	capture->spec.events = NULL;
	capture->spec.cpus = NULL;
	*ret = take_ptr(capture);
	return 0;
}

void capture_destroy(struct capture *capture)
{
	if (!capture)
		return;
	uprobes_destroy(capture->uprobes);
	privilege_watch_deinit(&capture->privileges);
	perf_events_destroy(capture->perf);
	bpf_programs_destroy(capture->bpf);
	task_list_deinit(&capture->tasks);
	plan_deinit(&capture->plan);
	close_guard(&capture->spec.cgroup_fd);
	close_guard(&capture->spec.opener_fd);
	free((void *)capture->spec.targets);
	free(capture);
}

static int set_paused(struct capture *capture, bool paused)
{
	if (capture->paused == paused)
		return 0;

	struct reading sideband = perf_events_read_sideband(capture->perf);
	uint64_t cpu_ns = read_cpu_ns(capture, &sideband);
	int error = capture->bpf ? bpf_programs_run(capture->bpf, !paused) : 0;

	if (paused)
		capture->cpu_ns_at_pause = cpu_ns;
	else
		capture->skipped_cpu_ns += cpu_ns - capture->cpu_ns_at_pause;
	capture->paused = paused;
	error = run_clocks(capture, !paused, &(struct failure){ 0 }) ?: error;
	return perf_events_set_paused(capture->perf, paused) ?: error;
}

int capture_pause(struct capture *capture)
{
	return set_paused(capture, true);
}

int capture_resume(struct capture *capture)
{
	if (capture->uprobes && capture->paused)
		uprobes_resume(capture->uprobes);
	return set_paused(capture, false);
}

int capture_assign_walker(struct capture *capture, const struct walker_request *request)
{
	int error = capture->bpf ? bpf_programs_assign_walker(capture->bpf, request) : 0;

	if (!error)
		return 0;
	return send_notice(&capture->sender,
			   "the BPF program that reads an interpreter's frames has failed (%s), so "
			   "some stacks have only native frames",
			   strerror(-error));
}

int capture_set_frequency(struct capture *capture, uint32_t frequency_hz, struct failure *failure)
{
	struct measure *clock = plan_find(&capture->plan, &clock_source);

	if (!clock)
		return failure_set(failure, PROFD_ERROR_WRONG_STATE,
				   "this session has no clock whose rate could change; start "
				   "another with one");
	if (plan_check_frequency(&capture->host, frequency_hz, failure))
		return -ECANCELED;

	uint64_t old_hz = clock->attribute.frequency_hz;
	int error = 0;

	clock->attribute.frequency_hz = frequency_hz;
	/* Without BPF each thread has a clock of its own, which it loses with the old events. */
	if (!capture->bpf && capture->spec.target_count)
		error = grants_adopt_members(capture->spec.opener_fd, &capture->tasks);
	if (capture->bpf)
		error = clocks_change_rate(perf_events_clocks(capture->perf));
	else if (!error)
		error = perf_events_reopen_measure(capture->perf, clock, &capture->tasks, failure);
	if (error)
		clock->attribute.frequency_hz = old_hz;
	else
		error = SEND_MESSAGE(&capture->sender, WORKER_ATTRIBUTE, attribute,
				     &clock->attribute);
	return refuse_errno(failure, error, "change the rate");
}

/* Nothing tells how many were the targets', so this is a notice, given again at each tenfold. */
static int report_skipped_runs(struct capture *capture)
{
	uint64_t count = bpf_programs_skipped_runs(capture->bpf);

	if (!count || count < 10 * capture->reported_skipped_runs)
		return 0;
	capture->reported_skipped_runs = count;
	return send_notice(&capture->sender,
			   "so far the kernel skipped %" PRIu64
			   " of the machine's tracepoint hits, "
			   "which came while another BPF program ran on their CPU; any that were "
			   "the targets' are neither sampled nor counted",
			   count);
}

/*
 * The kernel runs no program for a perf event while a task of that CPU, even a preempted one, is
 * within a system call on a BPF map.
 */
static uint64_t count_skipped_hits(struct capture *capture)
{
	uint64_t skipped = 0;

	plan_for_each(measure, &capture->plan) {
		if (!measure->source->read_runs)
			continue;

		/* In this order, so that a hit in between does not count as skipped. */
		uint64_t hits = perf_events_count_hits(capture->perf, measure);
		uint64_t runs = measure->source->read_runs(bpf_programs_skeleton(capture->bpf));

		skipped += hits - MIN(hits, runs);
	}
	capture->skipped_hits = MAX(capture->skipped_hits, skipped);
	return capture->skipped_hits;
}

static int report_bpf(struct capture *capture, struct worker_totals *totals)
{
	const struct programs *skeleton = bpf_programs_skeleton(capture->bpf);
	struct ring_losses losses = bpf_rings_losses(skeleton);
	int error = report_skipped_runs(capture);

	totals->lost_bpf_records = losses.full;
	totals->lost_while_busy = losses.busy + count_skipped_hits(capture);
	plan_for_each(measure, &capture->plan)
		if (!error && measure->source->read_total)
			error = send_counter(&capture->sender, measure->attribute.id,
					     measure->source->read_total(skeleton, measure),
					     totals->cpu_time_ns, totals->cpu_time_ns);
	if (error || capture->reported_lost_tasks || !bpf_programs_lost_tasks(capture->bpf))
		return error;
	capture->reported_lost_tasks = true;
	return send_notice(
		&capture->sender,
		"the kernel had no memory to follow some new threads, which are missing");
}

int capture_report(struct capture *capture)
{
	struct reading sideband = perf_events_read_sideband(capture->perf);
	uint64_t cpu_ns =
		capture->paused ? capture->cpu_ns_at_pause : read_cpu_ns(capture, &sideband);
	struct worker_totals totals = {
		.cpu_time_ns = MAX(cpu_ns, capture->skipped_cpu_ns) - capture->skipped_cpu_ns,
		.lacks_timer =
			perf_events_relay(capture->perf) && !perf_events_clocks(capture->perf),
		.lost_perf_sideband = sideband.lost,
	};
	int error = capture->bpf ? report_bpf(capture, &totals) : 0;

	/* The worker takes these, and any order that follows, only when the relay has passed them.
	 */
	if (perf_events_relay(capture->perf))
		relay_hurry(perf_events_relay(capture->perf));
	if (!error)
		error = perf_events_report(capture->perf, &totals.lost_perf_samples);
	return error ?: SEND_MESSAGE(&capture->sender, WORKER_TOTALS, totals, &totals);
}

int capture_maintenance_fd(const struct capture *capture)
{
	return capture->bpf ? bpf_programs_detached_fd(capture->bpf) : -1;
}

static int follow_privileges(struct capture *capture, struct failure *failure)
{
	if (!capture->spec.target_count)
		return 0;
	if (capture->bpf)
		return privilege_watch_take_reports(&capture->privileges, capture->bpf, failure);
	return privilege_watch_poll(&capture->privileges, &capture->tasks, &capture->host, failure);
}

static int tell_of_failure(struct capture *capture, int error, struct failure *failure,
			   const char *activity)
{
	if (!refuse_errno(failure, error, activity))
		return 0;
	return send_notice(&capture->sender, "part of the capture has stopped: %s",
			   failure->message);
}

int capture_steering_fd(const struct capture *capture)
{
	const struct relay *relay = perf_events_relay(capture->perf);

	if (relay)
		return relay_alert_fd(relay);
	return capture->bpf ? bpf_programs_alert_fd(capture->bpf) : -1;
}

static int serve_relay(struct capture *capture, struct relay *relay, struct failure *failure)
{
	/* If the worker is too far behind to take them, that is a loss like any other. */
	relay_pass_on(relay);
	if (!relay_has_lost_track(relay))
		return 0;
	return privilege_watch_replace_events(&capture->privileges, capture->bpf, failure);
}

uint64_t capture_steer(struct capture *capture, bool on_beat)
{
	struct clocks *clocks = perf_events_clocks(capture->perf);
	struct relay *relay = perf_events_relay(capture->perf);
	bool alerted = capture->bpf && bpf_programs_take_alerts(capture->bpf);
	struct failure failure;

	if (clocks)
		tell_of_failure(capture, clocks_steer(clocks, alerted, on_beat, &failure), &failure,
				"steer the clock");
	/* Without the spare ring, what does not fit is lost and reported as usual. */
	if (capture->bpf)
		bpf_rings_add_spare(bpf_programs_rings(capture->bpf),
				    bpf_programs_skeleton(capture->bpf), &capture->sender);
	if (relay)
		tell_of_failure(capture, serve_relay(capture, relay, &failure), &failure,
				"follow the targets' mappings");
	return MIN(clocks ? clocks_due_ns(clocks) : UINT64_MAX,
		   relay ? relay_due_ns(relay) : UINT64_MAX);
}

void capture_expect_latency(struct capture *capture, uint32_t latency_ms)
{
	if (perf_events_relay(capture->perf))
		relay_keep_pace(perf_events_relay(capture->perf), latency_ms * NS_PER_MS);
}

void capture_finish(struct capture *capture)
{
	if (perf_events_relay(capture->perf))
		relay_finish(perf_events_relay(capture->perf));
}

int capture_maintain(struct capture *capture)
{
	struct failure failure;
	int error = perf_events_reopen_cpus(capture->perf, &failure);

	if (!error)
		error = follow_privileges(capture, &failure);
	return tell_of_failure(capture, error, &failure, "reopen perf events");
}
