#include "daemon/capture/perf/clocks.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <sys/ioctl.h>

#include "common/clock.h"
#include "common/proc_tasks.h"
#include "daemon/capture/perf/clock_period.h"
#include "daemon/capture/plan/sender.h"
#include "daemon/capture/programs/bpf_programs.h"
#include "daemon/capture/programs/skeleton.h"

#define MIN_REVIEW_NS (25 * NS_PER_MS)
#define MAX_REVIEW_NS (250 * NS_PER_MS)
/* After this many, one period is so small a part of the profile that it may last longer. */
#define EARLY_BUSY_REVIEWS 32
#define LATER_SAMPLES_PER_REVIEW 250
#define MAX_SAMPLES_PER_PERIOD 1000
/* How long a CPU's clock outlasts the last member there. */
#define CPU_HOLD_NS NS_PER_S
/* A command begins with a clock on every CPU that it may use, since it may be over at once. */
#define COMMAND_HOLD_NS (100 * NS_PER_MS)
/* How long the CPUs' clocks outlast the last reason for them. It doubles with each return. */
#define MIN_CALM_NS NS_PER_S
#define MAX_CALM_NS (64 * NS_PER_S)
/* Each thread's clock loses half a sample. More than a few threads must earn theirs. */
#define FEW_THREADS 4
#define SAMPLES_PER_THREAD 25
#define MAX_THREADS 256
/* A clock that seems to find nothing may just be in step with its target. */
#define MAX_TICKS_PER_PERIOD 1000
/* All of an ordinary user's sessions together interrupt others' tasks on a CPU this often. */
#define MAX_STRANGER_HZ 4000
#define NOTABLE_SLOWDOWN 1.1
/* The time before a CPU's clock starts is worth a notice above both of these. */
#define UNCLOCKED_NOTICE_NS (50 * NS_PER_MS)
#define UNCLOCKED_NOTICE_PERCENT 5

/* What was so at some earlier time. */
struct cpu_figures {
	uint64_t used_ns;
	uint32_t switches;
	uint32_t member_ticks;
	uint32_t stranger_us;
};

struct cpu_clock {
	struct period_sequence periods;
	bool is_open;
	bool is_enabled;
	double slowdown; /* for the sake of strangers; 0 or at least 1 */
	uint64_t held_until_ns;
	uint64_t varied_ns;
	struct cpu_figures at_variation;
	struct cpu_figures at_review;
	uint64_t clocked_used_ns; /* what had been used when it last had some clock */
};

struct thread_clock {
	struct period_sequence periods;
	uint64_t used_ns_at_variation;
};

struct clocks {
	const struct perf_setup *setup;
	const struct measure *measure;
	struct perf_context *context;
	struct cpu_watch *watch;
	struct cpu_ticks *ticks;
	struct clock_state *state;
	uint64_t time_offset_ns; /* of our clock from the kernel's */
	cpu_set_t isolated;
	bool running;

	struct event_set on_cpus;
	struct cpu_clock *cpus; /* by number */
	struct event_set on_threads;
	struct thread_clock threads[MAX_THREADS]; /* in the order of their events */
	uint64_t used_ns_at_thread_variation;

	uint64_t reviewed_ns;
	uint64_t review_interval_ns;
	uint64_t busy_reviews;
	uint64_t cpus_until_ns;
	uint64_t calm_ns;
	size_t charged_hz;
	uint64_t unclocked_ns;
	bool told_unclocked;
	bool told_slowdown;
};

DEFINE_GUARD(struct clocks *, clocks_destroy)

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)

static bool has_targets(const struct clocks *clocks)
{
	return clocks->setup->spec->target_count;
}

static uint64_t nominal_ns(const struct clocks *clocks)
{
	return NS_PER_S / clocks->measure->attribute.frequency_hz;
}

static uint64_t least_ns(const struct clocks *clocks)
{
	return NS_PER_S / plan_most_frequency_hz(clocks->setup->host);
}

static struct cpu_figures read_figures(const struct clocks *clocks, int cpu)
{
	struct cpu_ticks *ticks = &clocks->ticks[cpu];
	int64_t balance_ns = LOAD(ticks->balance_ns);
	uint64_t running_until_ns = balance_ns < 0 ? clock_now_ns() - clocks->time_offset_ns : 0;

	return (struct cpu_figures){ .used_ns = (uint64_t)balance_ns + running_until_ns,
				     .switches = LOAD(ticks->switches),
				     .member_ticks = LOAD(ticks->member_ticks),
				     .stranger_us = LOAD(ticks->stranger_us) };
}

uint64_t clocks_used_ns(const struct clocks *clocks)
{
	uint64_t used_ns = 0;

	cpu_for_each(cpu, &clocks->setup->plan->cpus)
		used_ns += read_figures(clocks, cpu).used_ns;
	return used_ns;
}

static uint64_t excess(uint64_t value, uint64_t base)
{
	return value - MIN(value, base);
}

/* A CPU that has gone offline is no error, and neither is one that has no event. */
static int control(int fd, unsigned long request, const void *argument)
{
	return fd >= 0 && ioctl(fd, request, argument) && errno != ENODEV ? -errno : 0;
}

static int fd_of_cpu(const struct clocks *clocks, int cpu)
{
	vector_for_each(event, &clocks->on_cpus.events)
		if (event->cpu == cpu)
			return event->fd;
	return -1;
}

static uint64_t next_period_ns(const struct clocks *clocks, struct period_sequence *periods,
			       double slowdown)
{
	uint64_t period_ns = (uint64_t)((double)nominal_ns(clocks) * MAX(slowdown, 1));

	if (!periods->count)
		periods->random = clock_now_ns();
	return period_sequence_next(periods, MIN(period_ns, NS_PER_S), least_ns(clocks));
}

static int vary_cpu(struct clocks *clocks, int cpu)
{
	struct cpu_clock *clock = &clocks->cpus[cpu];
	uint64_t period_ns = next_period_ns(clocks, &clock->periods, clock->slowdown);

	clock->varied_ns = clock_now_ns();
	clock->at_variation = read_figures(clocks, cpu);
	return control(fd_of_cpu(clocks, cpu), PERF_EVENT_IOC_PERIOD, &period_ns);
}

static int open_cpu(struct clocks *clocks, int cpu, struct failure *failure)
{
	struct cpu_clock *clock = &clocks->cpus[cpu];

	if (clock->is_open)
		return 0;
	clock->is_open = true;
	clock->varied_ns = clock_now_ns();
	clock->at_variation = read_figures(clocks, cpu);
	clocks->on_cpus.spec.attr.sample_period =
		next_period_ns(clocks, &clock->periods, clock->slowdown);

	int error = cpu_watch_add(clocks->watch, cpu);

	if (!error)
		error = event_set_open_cpu(&clocks->on_cpus, clocks->context, cpu, failure);
	return error ?: event_set_announce(&clocks->on_cpus, clocks->context);
}

/* A clock that is disabled keeps what is left of its period, so stopping it loses nothing. */
static int enable_cpu(struct clocks *clocks, int cpu, bool enable, struct failure *failure)
{
	struct cpu_clock *clock = &clocks->cpus[cpu];

	if (clock->is_enabled == enable)
		return 0;

	int error = enable ? open_cpu(clocks, cpu, failure) : 0;

	if (!enable)
		STORE(clocks->ticks[cpu].ticking, false);
	if (!error)
		error = control(fd_of_cpu(clocks, cpu),
				enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, NULL);
	STORE(clocks->ticks[cpu].ticking, enable);
	clock->is_enabled = enable;
	return error;
}

static void hold_cpu(struct clocks *clocks, int cpu, uint64_t now_ns)
{
	clocks->cpus[cpu].held_until_ns =
		now_ns + (CPU_ISSET(cpu, &clocks->isolated) ? MIN_REVIEW_NS : CPU_HOLD_NS);
}

static void charge_user(struct clocks *clocks, size_t frequency_hz)
{
	atomic_size_t *user_hz = clocks->context->rights->user_clock_hz;

	if (user_hz)
		*user_hz += frequency_hz - clocks->charged_hz;
	clocks->charged_hz = frequency_hz;
}

/* Starts and stops the CPUs' clocks. Only a review knows that a CPU is no longer in use. */
static int apply_to_cpus(struct clocks *clocks, bool may_stop, struct failure *failure)
{
	bool in_use = clocks->running && !clocks->state->on_threads, any = false;
	uint64_t now_ns = clock_now_ns();
	int error = 0;

	cpu_for_each(cpu, &clocks->setup->plan->cpus) {
		struct cpu_clock *clock = &clocks->cpus[cpu];
		struct cpu_ticks *ticks = &clocks->ticks[cpu];
		bool was_enabled = clock->is_enabled;

		if (LOAD(ticks->asked)) {
			hold_cpu(clocks, cpu, now_ns);
			STORE(ticks->asked, false);
		}

		bool wanted = in_use && (!has_targets(clocks) || now_ns < clock->held_until_ns ||
					 (was_enabled && !may_stop));

		error = enable_cpu(clocks, cpu, wanted, failure) ?: error;
		any |= wanted;

		struct cpu_figures figures = read_figures(clocks, cpu);

		/* A member that came just before the clock stopped has not asked for it. */
		if (in_use && was_enabled && !wanted &&
		    (LOAD(ticks->balance_ns) < 0 || figures.switches != clock->at_review.switches))
			error = enable_cpu(clocks, cpu, true, failure) ?: error;
		if (in_use && !was_enabled)
			clocks->unclocked_ns += excess(figures.used_ns, clock->clocked_used_ns);
		clock->clocked_used_ns = figures.used_ns;
	}
	charge_user(clocks, any ? clocks->measure->attribute.frequency_hz : 0);
	return error;
}

static void forget_unclocked_time(struct clocks *clocks)
{
	cpu_for_each(cpu, &clocks->setup->plan->cpus)
		clocks->cpus[cpu].clocked_used_ns = read_figures(clocks, cpu).used_ns;
}

static void close_threads(struct clocks *clocks)
{
	event_set_deinit(&clocks->on_threads, clocks->context);
}

static int list_members(const struct clocks *clocks, struct buffer *ret_tids)
{
	const struct programs *skeleton = bpf_programs_skeleton(clocks->setup->bpf);

	return bpf_programs_read_iterator(skeleton->progs.list_members, ret_tids);
}

static bool threads_deserve_clocks(const struct clocks *clocks, size_t count)
{
	uint64_t samples = clocks_used_ns(clocks) / nominal_ns(clocks);

	/* A thread's clock has no ring, through which the kernel could say that it throttles it. */
	return nominal_ns(clocks) > 2 * least_ns(clocks) &&
	       count <= MIN(FEW_THREADS + samples / SAMPLES_PER_THREAD, MAX_THREADS);
}

/* Whether every member now has a clock of its own. If not, the CPUs' clocks will do. */
static bool open_threads(struct clocks *clocks)
{
	AUTO_BUFFER struct buffer list = { 0 };
	struct failure ignored;
	int error = list_members(clocks, &list);
	size_t count = list.size / sizeof(pid_t);

	if (error || !threads_deserve_clocks(clocks, count))
		return false;
	for (size_t i = 0; !error && i < count; i++) {
		struct thread_clock *clock = &clocks->threads[clocks->on_threads.events.count];
		pid_t tid;

		memcpy(&tid, list.data + i * sizeof(tid), sizeof(tid));
		*clock = (struct thread_clock){ 0 };
		clocks->on_threads.spec.attr.sample_period =
			next_period_ns(clocks, &clock->periods, 1);
		error = event_set_open_thread(&clocks->on_threads, clocks->context, tid, &ignored);
	}
	if (!error)
		error = event_set_enable(&clocks->on_threads, true);
	if (error)
		close_threads(clocks);
	return !error;
}

static void stay_on_cpus(struct clocks *clocks)
{
	clocks->cpus_until_ns = clock_now_ns() + clocks->calm_ns;
}

static void try_threads(struct clocks *clocks)
{
	if (open_threads(clocks))
		STORE(clocks->state->on_threads, true);
	clocks->calm_ns = MIN(2 * clocks->calm_ns, MAX_CALM_NS);
	stay_on_cpus(clocks);
}

static bool was_used_since_review(const struct cpu_clock *clock, const struct cpu_figures *now)
{
	return now->used_ns > clock->at_review.used_ns ||
	       now->switches != clock->at_review.switches ||
	       now->member_ticks != clock->at_review.member_ticks;
}

/* The threads keep their clocks until the CPUs that they use have theirs. */
static int leave_threads(struct clocks *clocks, struct failure *failure)
{
	uint64_t now_ns = clock_now_ns();

	STORE(clocks->state->on_threads, false);
	cpu_for_each(cpu, &clocks->setup->plan->cpus) {
		struct cpu_figures figures = read_figures(clocks, cpu);

		if (was_used_since_review(&clocks->cpus[cpu], &figures))
			hold_cpu(clocks, cpu, now_ns);
	}
	forget_unclocked_time(clocks);
	stay_on_cpus(clocks);

	int error = apply_to_cpus(clocks, false, failure);

	close_threads(clocks);
	return error;
}

/* Each change interrupts the target, so periods last longer as the profile grows. */
static uint64_t samples_per_period(const struct clocks *clocks)
{
	uint64_t samples = SAMPLES_PER_PERIOD * (1 + clocks->busy_reviews / EARLY_BUSY_REVIEWS * 2);

	return MIN(samples, MAX_SAMPLES_PER_PERIOD);
}

static int vary_threads(struct clocks *clocks, bool all)
{
	uint64_t used_ns = clocks_used_ns(clocks),
		 enough_ns = samples_per_period(clocks) * nominal_ns(clocks);
	int error = 0;

	if (!all && used_ns < clocks->used_ns_at_thread_variation + enough_ns)
		return 0;
	clocks->used_ns_at_thread_variation = used_ns;
	for (size_t i = 0; !error && i < clocks->on_threads.events.count; i++) {
		struct thread_clock *clock = &clocks->threads[i];
		int fd = clocks->on_threads.events.items[i].fd;
		struct reading reading = { 0 };

		if (read(fd, &reading, sizeof(reading)) < 0)
			return -errno;
		if (!all && reading.running_ns < clock->used_ns_at_variation + enough_ns * 3 / 4)
			continue;
		if (all)
			clock->periods.count = 0;
		clock->used_ns_at_variation = reading.running_ns;

		uint64_t period_ns = next_period_ns(clocks, &clock->periods, 1);

		error = control(fd, PERF_EVENT_IOC_PERIOD, &period_ns);
	}
	return error;
}

static bool is_due_for_variation(const struct clocks *clocks, const struct cpu_clock *clock,
				 const struct cpu_figures *now, uint64_t now_ns)
{
	uint64_t samples =
		MAX(now->member_ticks - clock->at_variation.member_ticks,
		    excess(now->used_ns, clock->at_variation.used_ns) / nominal_ns(clocks));

	return samples >= samples_per_period(clocks) * 3 / 4 ||
	       (now_ns - clock->varied_ns) / nominal_ns(clocks) >= MAX_TICKS_PER_PERIOD;
}

/* The factor by which a CPU's clock must slow down, given what has run there since the review. */
static double find_slowdown(const struct clocks *clocks, const struct cpu_clock *clock,
			    const struct cpu_figures *now, uint64_t elapsed_ns)
{
	const struct worker_attribute *attribute = &clocks->measure->attribute;
	const atomic_size_t *user_hz = clocks->context->rights->user_clock_hz;
	uint64_t stranger_ns =
		(uint64_t)(now->stranger_us - clock->at_review.stranger_us) * NS_PER_US;

	if (!user_hz || !has_targets(clocks))
		return 1;
	/* The program does not see the ticks that are excluded, though they interrupt as well. */
	if (attribute->exclude_user || attribute->exclude_kernel)
		stranger_ns = excess(elapsed_ns, excess(now->used_ns, clock->at_review.used_ns));

	double share = (double)MIN(stranger_ns, elapsed_ns) / (double)elapsed_ns;

	return MAX(share * (double)*user_hz / MAX_STRANGER_HZ, 1);
}

static int review_period(struct clocks *clocks, int cpu, const struct cpu_figures *now,
			 uint64_t now_ns)
{
	struct cpu_clock *clock = &clocks->cpus[cpu];
	double slowdown = find_slowdown(clocks, clock, now, now_ns - clocks->reviewed_ns);

	if (slowdown < NOTABLE_SLOWDOWN * MAX(clock->slowdown, 1) &&
	    !is_due_for_variation(clocks, clock, now, now_ns))
		return 0;
	clock->slowdown = slowdown;

	int error = vary_cpu(clocks, cpu);

	if (error || slowdown < NOTABLE_SLOWDOWN || clocks->told_slowdown)
		return error;
	clocks->told_slowdown = true;
	return send_notice(
		clocks->context->sender,
		"the clock runs slower on CPUs that other programs are using, since your "
		"sessions may interrupt those only %d times a second; samples weigh more "
		"instead, so the shares are still right",
		MAX_STRANGER_HZ);
}

static int tell_unclocked_time(struct clocks *clocks)
{
	if (clocks->told_unclocked || clocks->unclocked_ns < UNCLOCKED_NOTICE_NS ||
	    100 * clocks->unclocked_ns < UNCLOCKED_NOTICE_PERCENT * clocks_used_ns(clocks))
		return 0;
	clocks->told_unclocked = true;
	return send_notice(clocks->context->sender,
			   "so far %" PRIu64 " ms of CPU time passed before the clock had followed "
			   "the targets to a CPU, so work just after a long sleep is undercounted; "
			   "`profctl system` has a clock on every CPU all the time",
			   clocks->unclocked_ns / NS_PER_MS);
}

static uint64_t choose_interval_ns(const struct clocks *clocks, bool busy)
{
	bool is_early = clocks->busy_reviews < EARLY_BUSY_REVIEWS;
	uint64_t interval_ns =
		(is_early ? SAMPLES_PER_PERIOD : LATER_SAMPLES_PER_REVIEW) * nominal_ns(clocks);
	bool is_urgent = busy || clocks->charged_hz > MAX_STRANGER_HZ;

	interval_ns = MAX(interval_ns, is_urgent ? MIN_REVIEW_NS : MAX_REVIEW_NS);
	/* Without targets no clock stops, so a review has only periods to change. */
	return has_targets(clocks) ? MIN(interval_ns, MAX_REVIEW_NS) : interval_ns;
}

/* Notes which CPUs are in use, varies their periods, and says when the next review is due. */
static int review_cpus(struct clocks *clocks, uint64_t now_ns, bool *ret_switches_often)
{
	uint64_t elapsed_ns = now_ns - clocks->reviewed_ns, switches = 0, ticks = 0;
	bool busy = false;
	int error = 0;

	cpu_for_each(cpu, &clocks->setup->plan->cpus) {
		struct cpu_clock *clock = &clocks->cpus[cpu];
		struct cpu_figures figures = read_figures(clocks, cpu);

		if (was_used_since_review(clock, &figures)) {
			hold_cpu(clocks, cpu, now_ns);
			switches += figures.switches - clock->at_review.switches;
			ticks += elapsed_ns / nominal_ns(clocks);
		}
		busy |= 4 * (uint64_t)(figures.member_ticks - clock->at_review.member_ticks) >=
			elapsed_ns / nominal_ns(clocks);
		if (clock->is_enabled && !error)
			error = review_period(clocks, cpu, &figures, now_ns);
		clock->at_review = figures;
	}
	clocks->reviewed_ns = now_ns;
	clocks->busy_reviews += busy;
	clocks->review_interval_ns = choose_interval_ns(clocks, busy);
	/* A switch costs a thread with its own clock about as much as a tick costs a CPU. */
	*ret_switches_often = 2 * switches > MAX(ticks, FEW_THREADS);
	return error;
}

static int review(struct clocks *clocks, uint64_t now_ns, struct failure *failure)
{
	bool switches_often;
	int error = review_cpus(clocks, now_ns, &switches_often);
	bool wants_cpus =
		__atomic_exchange_n(&clocks->state->wants_cpus, false, __ATOMIC_SEQ_CST) ||
		switches_often;

	if (clocks->state->on_threads)
		return error
			       ?: wants_cpus ? leave_threads(clocks, failure)
					     : vary_threads(clocks, false);
	if (wants_cpus)
		stay_on_cpus(clocks);
	else if (has_targets(clocks) && now_ns >= clocks->cpus_until_ns)
		try_threads(clocks);
	return apply_to_cpus(clocks, true, failure) ?: error ?: tell_unclocked_time(clocks);
}

/* Does what the programs have asked for. */
static int answer(struct clocks *clocks, struct failure *failure)
{
	if (!clocks->state->on_threads)
		return apply_to_cpus(clocks, false, failure);
	return LOAD(clocks->state->wants_cpus) ? leave_threads(clocks, failure) : 0;
}

uint64_t clocks_due_ns(const struct clocks *clocks)
{
	return clocks->running ? clocks->reviewed_ns + clocks->review_interval_ns : UINT64_MAX;
}

int clocks_steer(struct clocks *clocks, bool alerted, bool on_beat, struct failure *failure)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t interval_ns = clocks->review_interval_ns;
	/* An early review saves a wake-up, and one that joins the beat saves all that follow. */
	bool joins_beat = on_beat && interval_ns == MAX_REVIEW_NS;
	bool is_due = now_ns + (joins_beat ? interval_ns * 3 / 4 : interval_ns / 8) >=
		      clocks_due_ns(clocks);
	int error = is_due ? review(clocks, now_ns, failure) : 0;

	if (error || !clocks->running || !(alerted || clocks->state->on_threads))
		return error;
	return answer(clocks, failure);
}

static void hold_cpus_of_command(struct clocks *clocks)
{
	uint64_t until_ns = clock_now_ns() + COMMAND_HOLD_NS;
	cpu_set_t allowed;

	if (sched_getaffinity(clocks->setup->spec->targets[0].pid, sizeof(allowed), &allowed))
		return;
	cpu_for_each(cpu, &clocks->setup->plan->cpus)
		if (CPU_ISSET(cpu, &allowed) && !CPU_ISSET(cpu, &clocks->isolated))
			clocks->cpus[cpu].held_until_ns = until_ns;
}

/* Where the members ran while the session did not is no reason for a clock there. */
static void forget_past_use(struct clocks *clocks)
{
	cpu_for_each(cpu, &clocks->setup->plan->cpus) {
		STORE(clocks->ticks[cpu].asked, false);
		clocks->cpus[cpu].at_review = read_figures(clocks, cpu);
		clocks->cpus[cpu].held_until_ns = 0;
	}
	forget_unclocked_time(clocks);
}

int clocks_run(struct clocks *clocks, bool running, struct failure *failure)
{
	bool is_first = !clocks->reviewed_ns;

	clocks->running = running;
	clocks->reviewed_ns = clock_now_ns();
	clocks->review_interval_ns = MIN(COMMAND_HOLD_NS, SAMPLES_PER_PERIOD * nominal_ns(clocks));
	clocks->calm_ns = MIN_CALM_NS;
	STORE(clocks->state->on_threads, false);
	STORE(clocks->state->wants_cpus, false);
	close_threads(clocks);
	forget_past_use(clocks);
	stay_on_cpus(clocks);
	if (running && is_first && clocks->setup->spec->on_exec)
		hold_cpus_of_command(clocks);
	else if (running && has_targets(clocks) && open_threads(clocks))
		STORE(clocks->state->on_threads, true);
	return apply_to_cpus(clocks, false, failure) ?: answer(clocks, failure);
}

int clocks_change_rate(struct clocks *clocks)
{
	int error = vary_threads(clocks, true);

	cpu_for_each(cpu, &clocks->setup->plan->cpus) {
		clocks->cpus[cpu].periods.count = 0;
		if (!error && clocks->cpus[cpu].is_open)
			error = vary_cpu(clocks, cpu);
	}
	clocks->review_interval_ns = MIN_REVIEW_NS;
	return error;
}

int clocks_reopen_cpu(struct clocks *clocks, int cpu, struct failure *failure)
{
	struct cpu_clock *clock = &clocks->cpus[cpu];

	STORE(clocks->ticks[cpu].ticking, false);
	STORE(clocks->ticks[cpu].event, 0);
	event_set_close_cpu(&clocks->on_cpus, clocks->context, cpu);
	clock->is_open = clock->is_enabled = false;
	return apply_to_cpus(clocks, false, failure);
}

static void describe_events(struct clocks *clocks)
{
	/* The program writes its own samples. A ring is needed only to hear of throttling. */
	struct event_set_spec spec =
		perf_setup_clock(clocks->setup, clocks->measure, &clocks->setup->sideband_rings);

	spec.program_fd =
		bpf_program__fd(bpf_programs_skeleton(clocks->setup->bpf)->progs.sample_clock);
	spec.attr.inherit = spec.attr.enable_on_exec = false;
	/* Only a relay can keep back a record of throttling that names a stranger. */
	if (has_targets(clocks) && !clocks->setup->relays)
		spec.attr.sample_type &= ~(uint64_t)PERF_SAMPLE_TID;
	spec.placement = PLACE_ON_CPUS;
	event_set_init(&clocks->on_cpus, &spec);
	spec.placement = PLACE_ON_THREADS;
	spec.rings = NULL;
	event_set_init(&clocks->on_threads, &spec);
}

int clocks_create(const struct perf_setup *setup, const struct measure *measure,
		  struct perf_context *context, struct cpu_watch *watch, struct failure *failure,
		  struct clocks **ret)
{
	const struct programs *skeleton = bpf_programs_skeleton(setup->bpf);
	AUTO(clocks_destroy_guard) struct clocks *clocks = calloc(1, sizeof(*clocks));
	size_t cpu_limit = 1;
	int error = 0;

	if (!clocks)
		return -ENOMEM;
	clocks->setup = setup;
	clocks->measure = measure;
	clocks->context = context;
	clocks->watch = watch;
	clocks->ticks = skeleton->bss->cpu_ticks;
	clocks->state = &skeleton->bss->clock_state;
	clocks->time_offset_ns = (uint64_t)proc_own_time_offsets().monotonic_ns;
	host_read_isolated_cpus(&clocks->isolated);
	describe_events(clocks);
	cpu_for_each(cpu, &setup->host->cpus)
		cpu_limit = (size_t)cpu + 1;
	clocks->cpus = calloc(cpu_limit, sizeof(*clocks->cpus));
	if (!clocks->cpus)
		return -ENOMEM;
	cpu_for_each(cpu, &setup->plan->cpus)
		if (!error && !has_targets(clocks))
			error = open_cpu(clocks, cpu, failure);
	if (!error)
		*ret = take_ptr(clocks);
	return error;
}

void clocks_destroy(struct clocks *clocks)
{
	if (!clocks)
		return;
	charge_user(clocks, 0);
	close_threads(clocks);
	event_set_deinit(&clocks->on_cpus, clocks->context);
	free(clocks->cpus);
	free(clocks);
}
