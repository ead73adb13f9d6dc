#include "daemon/capture/perf/perf_events.h"

#include "daemon/capture/plan/event_source.h"
#include "daemon/capture/plan/grants.h"
#include "daemon/capture/plan/ring_sizes.h"
#include "daemon/capture/plan/sender.h"

/* A thread's events are read one after another, so their times differ by a little. */
#define READING_SKEW_DIVISOR 200
/* Up to these, inherited events cost less than reading the sideband of the whole machine. */
#define MAX_INHERITING_CPUS 8
#define MAX_INHERITED_EVENTS 2048

struct perf_events {
	struct perf_setup setup;
	struct perf_context context;
	struct cpu_watch watch;
	VECTOR(struct event_set) sets; /* the sideband, the forks if any, and then the samplers */
	size_t first_sampler;
	struct relay *relay;   /* only with BPF, and not always */
	struct clocks *clocks; /* only with BPF */
	bool paused;
};

#define sampler_for_each(set, perf)                                              \
	for (struct event_set *set = (perf)->sets.items + (perf)->first_sampler; \
	     (set) < (perf)->sets.items + (perf)->sets.count; (set)++)

static struct event_set *sideband_of(const struct perf_events *perf)
{
	return &perf->sets.items[0];
}

int perf_events_create(const struct plan *plan, const struct capture_spec *spec,
		       const struct host *host, const struct worker_sender *sender,
		       struct perf_events **ret)
{
	struct perf_events *perf = calloc(1, sizeof(*perf));

	if (!perf)
		return -ENOMEM;
	perf->setup = (struct perf_setup){ .spec = spec, .host = host, .plan = plan };
	perf->context = (struct perf_context){
		.host = host,
		.rights = &spec->rights,
		.sender = sender,
		.cgroup_fd = spec->cgroup_fd,
	};
	*ret = perf;
	return 0;
}

void perf_events_destroy(struct perf_events *perf)
{
	if (!perf)
		return;
	clocks_destroy(perf->clocks);
	relay_destroy(perf->relay);
	while (perf->sets.count)
		event_set_deinit(&perf->sets.items[--perf->sets.count], &perf->context);
	vector_deinit(&perf->sets);
	rings_deinit(&perf->setup.sample_rings);
	rings_deinit(&perf->setup.fork_rings);
	rings_deinit(&perf->setup.sideband_rings);
	cpu_watch_deinit(&perf->watch);
	free(perf);
}

static int open_on_cpus(struct perf_events *perf, struct event_set *set, struct failure *failure)
{
	int error = 0;

	cpu_for_each(cpu, &set->spec.cpus) {
		if (!error)
			error = cpu_watch_add(&perf->watch, cpu);
		if (!error)
			error = event_set_open_cpu(set, &perf->context, cpu, failure);
	}
	return error;
}

static int open_set(struct perf_events *perf, struct event_set *set, struct task_list *tasks,
		    struct failure *failure)
{
	int error = set->spec.placement == PLACE_ON_CPUS
			    ? open_on_cpus(perf, set, failure)
			    : event_set_open_threads(set, &perf->context, tasks, failure);

	return error ?: event_set_announce(set, &perf->context);
}

static int add_set(struct perf_events *perf, const struct event_set_spec *spec,
		   struct task_list *tasks, struct failure *failure)
{
	struct event_set set;

	event_set_init(&set, spec);
	if (vector_push(&perf->sets, set))
		return -ENOMEM;
	return open_set(perf, &perf->sets.items[perf->sets.count - 1], tasks, failure);
}

/* The kernel stops and starts a thread's own events at each of its switches. */
static bool relay_spares_timed_switches(const struct plan *plan)
{
	bool times_switches = false;

	plan_for_each(measure, plan) {
		if (measure->source->is_on_threads)
			return false;
		times_switches |= measure->source->times_switches;
	}
	return times_switches;
}

void perf_events_expect_bpf(struct perf_events *perf, const struct task_list *tasks)
{
	size_t cpus = CPU_COUNT(&perf->setup.host->cpus);

	perf->setup.relays =
		perf->setup.spec->target_count &&
		(cpus > MAX_INHERITING_CPUS || cpus * tasks->threads.count > MAX_INHERITED_EVENTS ||
		 relay_spares_timed_switches(perf->setup.plan));
}

struct relay *perf_events_relay(const struct perf_events *perf)
{
	return perf->relay;
}

int perf_events_open_sideband(struct perf_events *perf, struct task_list *tasks,
			      size_t budget_bytes, struct failure *failure)
{
	struct perf_setup *setup = &perf->setup;
	struct ring_request request = {
		.kind = setup->relays ? WORKER_RING_SAMPLES : WORKER_RING_SIDEBAND,
		.wanted_bytes = wanted_sideband_ring_bytes(setup->host),
		.least_bytes = MIN_SIDEBAND_RING_BYTES,
		.budget_bytes = budget_bytes,
		.shared = setup->relays ? NULL : setup->spec->shared_rings,
	};
	struct event_set_spec sideband = perf_setup_sideband(setup);
	int error = 0;

	if (sideband.rings)
		error = rings_open(&setup->sideband_rings, &request, setup->host,
				   setup->relays ? NULL : perf->context.sender, failure);
	if (!error && setup->relays)
		error = relay_create(&setup->sideband_rings, &perf->context, &perf->relay);
	if (!error)
		error = add_set(perf, &sideband, tasks, failure);
	if (!error && setup->spec->target_count && !sideband_of(perf)->events.count)
		return failure_set(failure, PROFD_ERROR_NO_SUCH_TARGET, "process %d has exited",
				   setup->spec->targets[0].pid);
	return error;
}

int perf_events_open_forks(struct perf_events *perf, struct task_list *tasks, size_t budget_bytes,
			   struct failure *failure)
{
	struct rings *rings = &perf->setup.fork_rings;
	const struct ring_request request = {
		.kind = WORKER_RING_SAMPLES,
		.on_boot_clock = true,
		.wanted_bytes = wanted_fork_ring_bytes(perf->setup.host),
		.budget_bytes = budget_bytes,
		.shared = perf->setup.spec->shared_rings,
	};
	const struct event_set_spec forks = perf_setup_forks(&perf->setup);
	int error = rings_open(rings, &request, perf->setup.host, NULL, failure);

	vector_for_each(ring, &rings->by_cpu)
		if (!error)
			error = grant_send(perf->setup.spec->opener_fd, GRANT_FORK_RING,
					   (uint32_t)rings->data_bytes, ring->fd);
	return error ?: add_set(perf, &forks, tasks, failure);
}

static int add_samplers(struct perf_events *perf, const struct measure *measure,
			struct task_list *tasks, struct failure *failure)
{
	const struct event_source *source = measure->source;
	struct event_set_spec specs[MAX_SETS_PER_MEASURE];
	size_t count = source->describe ? source->describe(&perf->setup, measure, specs) : 0;
	int error = 0;

	if (source->is_clock && perf->setup.bpf)
		return clocks_create(&perf->setup, measure, &perf->context, &perf->watch, failure,
				     &perf->clocks);
	for (size_t i = 0; !error && i < count; i++) {
		/* Whatever a source asks for, the kernel's addresses must not reach this caller. */
		specs[i].attr.exclude_kernel |= !perf_setup_samples_kernel(&perf->setup);
		error = add_set(perf, &specs[i], tasks, failure);
	}
	return error;
}

static int warn_of_short_copy(const struct perf_events *perf)
{
	const struct perf_setup *setup = &perf->setup;
	size_t ring_bytes = setup->sample_rings.data_bytes;
	char text[256];

	if (!ring_bytes ||
	    !explain_short_copy(setup->plan, setup->host, ring_bytes, text, sizeof(text)))
		return 0;
	return send_notice(perf->context.sender, "%s", text);
}

static bool has_plain_samplers(const struct perf_setup *setup)
{
	plan_for_each(measure, setup->plan)
		if (measure->source->is_always_plain)
			return true;
	return !setup->bpf;
}

int perf_events_open_sample_rings(struct perf_events *perf, const struct bpf_programs *bpf,
				  size_t budget_bytes, struct failure *failure)
{
	struct perf_setup *setup = &perf->setup;
	struct ring_request request = {
		.kind = WORKER_RING_SAMPLES,
		.wanted_bytes = wanted_sample_ring_bytes(setup->plan, setup->host),
		.least_bytes = MIN_SAMPLE_RING_BYTES,
		.budget_bytes = budget_bytes,
		.shared = setup->spec->shared_rings,
	};

	setup->bpf = bpf;
	perf->first_sampler = perf->sets.count;
	if (!has_plain_samplers(setup) || setup->spec->count_only)
		return 0;
	return rings_open(&setup->sample_rings, &request, setup->host, perf->context.sender,
			  failure);
}

size_t perf_events_sample_ring_bytes(const struct perf_events *perf)
{
	return perf->setup.sample_rings.data_bytes;
}

int perf_events_open_samplers(struct perf_events *perf, struct task_list *tasks,
			      struct failure *failure)
{
	int error = 0;

	plan_for_each(measure, perf->setup.plan)
		if (!error)
			error = add_samplers(perf, measure, tasks, failure);
	return error ?: warn_of_short_copy(perf);
}

static int start_set(const struct event_set *set)
{
	return set->spec.attr.enable_on_exec ? 0 : event_set_enable(set, true);
}

int perf_events_start_sideband(struct perf_events *perf)
{
	int error = 0;

	/* The forks come first, so that the opener knows of every one that the worker sees. */
	for (size_t i = perf->first_sampler; !error && i--;)
		error = start_set(&perf->sets.items[i]);
	return error;
}

int perf_events_start_samplers(struct perf_events *perf)
{
	int error = 0;

	sampler_for_each(set, perf)
		if (!error)
			error = start_set(set);
	return error;
}

struct clocks *perf_events_clocks(const struct perf_events *perf)
{
	return perf->clocks;
}

int perf_events_set_paused(struct perf_events *perf, bool paused)
{
	int error = 0;

	perf->paused = paused;
	sampler_for_each(set, perf)
		if (!error && !set->spec.runs_while_paused)
			error = event_set_enable(set, !paused);
	return error;
}

static bool should_run(const struct perf_events *perf, const struct event_set *set)
{
	return set < perf->sets.items + perf->first_sampler || !perf->paused ||
	       set->spec.runs_while_paused;
}

/* Puts @fresh, which is open, in the place of @set, and carries the totals over. */
static int replace_set(struct perf_events *perf, struct event_set *set, struct event_set *fresh)
{
	event_set_enable(set, false);

	int error = event_set_enable(fresh, should_run(perf, set));

	fresh->retired = event_set_read(set);
	event_set_deinit(set, &perf->context);
	*set = *fresh;
	return error;
}

/* PERF_EVENT_IOC_PERIOD would leave the inherited copies at the old rate. */
int perf_events_reopen_measure(struct perf_events *perf, const struct measure *measure,
			       struct task_list *tasks, struct failure *failure)
{
	struct event_set_spec specs[MAX_SETS_PER_MEASURE];
	struct event_set *old = NULL, fresh;
	int error = 0;

	sampler_for_each(set, perf)
		if (set->spec.measure == measure)
			old = set;
	if (!old || measure->source->describe(&perf->setup, measure, specs) != 1)
		return -EINVAL;
	specs[0].attr.enable_on_exec = false;
	event_set_init(&fresh, &specs[0]);
	if (fresh.spec.placement != PLACE_ON_CPUS)
		error = task_list_forget_ended(tasks) ?: task_list_scan(tasks);
	if (error >= 0)
		error = open_set(perf, &fresh, tasks, failure);
	if (!error)
		return replace_set(perf, old, &fresh) ?: warn_of_short_copy(perf);
	event_set_deinit(&fresh, &perf->context);
	return error;
}

/* For a set to which events have been added. */
static int restart_set(struct perf_events *perf, struct event_set *set)
{
	int error = event_set_announce(set, &perf->context);

	return error ?: event_set_enable(set, should_run(perf, set));
}

static int reopen_cpu(struct perf_events *perf, int cpu, struct failure *failure)
{
	if (perf->relay)
		relay_lose_track(perf->relay);
	vector_for_each(set, &perf->sets) {
		if (set->spec.placement != PLACE_ON_CPUS)
			continue;
		event_set_close_cpu(set, &perf->context, cpu);

		int error = event_set_open_cpu(set, &perf->context, cpu, failure);

		if (!error)
			error = restart_set(perf, set);
		if (error)
			return error;
	}
	return perf->clocks ? clocks_reopen_cpu(perf->clocks, cpu, failure) : 0;
}

int perf_events_reopen_cpus(struct perf_events *perf, struct failure *failure)
{
	int error = 0;

	/* Reopening may add to the list. */
	for (size_t i = 0; !error && i < perf->watch.cpus.count; i++)
		if (watched_cpu_has_returned(&perf->watch.cpus.items[i], perf->context.host))
			error = reopen_cpu(perf, perf->watch.cpus.items[i].cpu, failure);
	return error;
}

int perf_events_reopen_threads(struct perf_events *perf, struct task_list *tasks,
			       struct failure *failure)
{
	/* Otherwise a stream of setuid programs would pile up descriptors. */
	AUTO(map_deinit) struct map ended = { 0 };
	int error = perf->relay ? relay_follow(perf->relay, tasks, false)
				: event_set_find_ended(sideband_of(perf), &ended);

	vector_for_each(set, &perf->sets) {
		if (error || set->spec.placement == PLACE_ON_CPUS)
			continue;
		set->spec.attr.enable_on_exec = false;
		event_set_close_threads(set, &perf->context, &ended);
		error = event_set_open_threads(set, &perf->context, tasks, failure);
		if (!error)
			error = restart_set(perf, set);
	}
	return error;
}

/* The old events must go even after an error, since they cover a process that is now hidden. */
int perf_events_replace_threads(struct perf_events *perf, struct task_list *tasks,
				struct failure *failure)
{
	int error = perf->relay ? relay_follow(perf->relay, tasks, true) : 0;

	vector_for_each(set, &perf->sets) {
		struct event_set fresh;

		if (set->spec.placement == PLACE_ON_CPUS)
			continue;
		set->spec.attr.enable_on_exec = false;
		event_set_init(&fresh, &set->spec);
		/* The new events come first, so that little happens unseen in between. */
		error = event_set_open_threads(&fresh, &perf->context, tasks, failure) ?: error;
		error = event_set_announce(&fresh, &perf->context) ?: error;
		error = replace_set(perf, set, &fresh) ?: error;
	}
	return error;
}

bool perf_events_can_reopen_threads(const struct perf_events *perf)
{
	/* Only an inherited sideband tells which events have ended, and may be closed. */
	sampler_for_each(set, perf)
		if (perf->relay && set->spec.placement != PLACE_ON_CPUS)
			return false;
	return true;
}

void perf_events_close_process(struct perf_events *perf, pid_t pid)
{
	vector_for_each(set, &perf->sets)
		event_set_close_process(set, &perf->context, pid);
}

bool perf_events_were_detached(const struct perf_events *perf, pid_t pid)
{
	return event_set_was_detached(sideband_of(perf), pid);
}

struct reading perf_events_read_sideband(const struct perf_events *perf)
{
	/* Reading would interrupt every CPU, and tell nothing of the targets. */
	return perf->relay ? (struct reading){ 0 } : event_set_read(sideband_of(perf));
}

static int send_total(const struct perf_events *perf, const struct measure *measure,
		      struct reading reading)
{
	uint64_t waited_ns = MAX(reading.enabled_ns, reading.running_ns) - reading.running_ns;
	bool multiplexed = event_is_hardware(measure->attribute.perf_type) &&
			   waited_ns > reading.enabled_ns / READING_SKEW_DIVISOR;

	return send_counter(perf->context.sender, measure->attribute.id, reading.value,
			    multiplexed ? reading.enabled_ns : reading.running_ns,
			    reading.running_ns);
}

int perf_events_report(const struct perf_events *perf, uint64_t *ret_lost_samples)
{
	uint64_t lost = 0;

	sampler_for_each(set, perf) {
		if (perf->setup.bpf && !set->spec.exact)
			continue;

		struct reading reading = event_set_read(set);
		int error = set->spec.exact ? send_total(perf, set->spec.measure, reading) : 0;

		if (error)
			return error;
		lost += reading.lost;
	}
	*ret_lost_samples = perf->setup.bpf ? 0 : lost;
	return 0;
}

uint64_t perf_events_count_hits(const struct perf_events *perf, const struct measure *measure)
{
	uint64_t hits = 0;

	sampler_for_each(set, perf)
		if (set->spec.measure == measure)
			hits += event_set_read(set).value;
	return hits;
}

size_t perf_events_descriptors(const struct perf_events *perf)
{
	return perf->context.descriptors + perf->watch.cpus.count +
	       perf->setup.sideband_rings.by_cpu.count + perf->setup.sample_rings.by_cpu.count +
	       perf->setup.fork_rings.by_cpu.count;
}

size_t perf_events_locked_bytes(const struct perf_events *perf)
{
	return rings_locked_bytes(&perf->setup.sideband_rings) +
	       rings_locked_bytes(&perf->setup.sample_rings) +
	       rings_locked_bytes(&perf->setup.fork_rings);
}
