#include "daemon/capture/programs/bpf_programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>

#include "daemon/capture/plan/event_source.h"
#include "daemon/capture/plan/grants.h"
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/programs/walkers.h"
#include "daemon/host/kernel_types.h"

#define MAX_SCANS 8

_Static_assert(sizeof(cpu_set_t) * 8 == SESSION_MAX_CPUS, "the set is copied as it is");

struct bpf_programs {
	const struct plan *plan;
	struct programs *skeleton;
	struct bpf_rings rings;
	struct walkers *walkers;
	VECTOR(int) links;
	struct ring_buffer *alerts;
	struct ring_buffer *detached;
	detached_visitor *visit;
	void *visit_context;
};

DEFINE_GUARD(struct bpf_programs *, bpf_programs_destroy)
DEFINE_GUARD(struct bpf_link *, bpf_link__destroy)

static void select_programs(struct programs *skeleton, const struct plan *plan)
{
	struct bpf_program *program;

	bpf_object__for_each_program(program, skeleton->obj)
		bpf_program__set_autoload(program, false);
	select_program(skeleton->progs.admit_threads);
	select_program(skeleton->progs.follow_fork);
	select_program(skeleton->progs.follow_exec);
	plan_for_each(measure, plan)
		if (measure->source->select_programs)
			measure->source->select_programs(skeleton, measure);
	for (struct bpf_map *map = NULL; (map = bpf_object__next_map(skeleton->obj, map));)
		if (!strncmp(bpf_map__name(map), "probe_", strlen("probe_")))
			bpf_map__set_autocreate(
				map, bpf_program__autoload(skeleton->progs.report_birth));
}

static void describe_session(struct session_settings *settings, const struct plan *plan,
			     const struct capture_spec *spec)
{
	memcpy(settings->cpus, &plan->cpus, sizeof(settings->cpus));
	arc4random_buf(&settings->secret, sizeof(settings->secret));
	settings->secret |= 1;
	settings->uid = spec->rights.uid;
	settings->gid = spec->rights.gid;
	settings->whole_system = !spec->target_count;
	settings->by_cgroup = spec->cgroup_fd >= 0;
	settings->by_cpu = spec->cpus;
	settings->any_process = spec->rights.any_process;
	settings->contained = spec->rights.contained;
	settings->kernel_frames = spec->rights.kernel && !spec->user_only;
}

static int pass_on_detached(void *context, void *process, size_t size)
{
	struct bpf_programs *bpf = context;

	return bpf->visit(bpf->visit_context, process);
}

static int ignore_alert(void *context, void *data, size_t size)
{
	return 0;
}

int bpf_programs_create(const struct plan *plan, const struct capture_spec *spec,
			struct bpf_ring_sizes ring_sizes, struct bpf_programs **ret)
{
	AUTO(bpf_programs_destroy_guard) struct bpf_programs *bpf = calloc(1, sizeof(*bpf));

	if (!bpf)
		return -ENOMEM;
	/* A failure is reported in our own words. The verifier's are for developers. */
	if (!getenv("PROFD_DEBUG_BPF"))
		libbpf_set_print(NULL);

	AUTO_CLOSE int types = memfd_create("kernel types", MFD_CLOEXEC);
	char types_path[32];
	LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = types_path);

	if (types < 0)
		return -errno;
	snprintf(types_path, sizeof(types_path), "/proc/self/fd/%d", types);
	kernel_types_prepare();
	bpf->skeleton = programs__open_opts(&options);
	if (!bpf->skeleton)
		return -errno;

	struct programs *programs = bpf->skeleton;

	bpf->plan = plan;
	describe_session(&programs->rodata->settings, plan, spec);
	select_programs(programs, plan);
	if (programs->rodata->settings.kernel_frames)
		select_program(programs->progs.name_address);

	int error = bpf_rings_init(&bpf->rings, ring_sizes, programs);

	if (!error)
		error = kernel_types_supply(programs->obj, types,
					    &programs->rodata->perf_registers);
	if (!error)
		error = programs__load(programs);
	if (!error)
		error = bpf_rings_list(&bpf->rings, programs);
	if (!error && spec->cgroup_fd >= 0)
		error = bpf_map_update_elem(bpf_map__fd(programs->maps.cgroups), &(int){ 0 },
					    &spec->cgroup_fd, BPF_ANY);
	if (!error)
		error = walkers_create(programs, take_fd(&types), &bpf->walkers);
	if (error)
		return error;
	bpf->detached =
		ring_buffer__new(bpf_map__fd(programs->maps.detached), pass_on_detached, bpf, NULL);
	if (!bpf->detached)
		return -errno;
	bpf->alerts =
		ring_buffer__new(bpf_map__fd(programs->maps.alerts), ignore_alert, NULL, NULL);
	if (!bpf->alerts)
		return -errno;
	*ret = take_ptr(bpf);
	return 0;
}

void bpf_programs_destroy(struct bpf_programs *bpf)
{
	if (!bpf)
		return;
	vector_for_each(link, &bpf->links)
		close(*link);
	vector_deinit(&bpf->links);
	ring_buffer__free(bpf->alerts);
	ring_buffer__free(bpf->detached);
	walkers_destroy(bpf->walkers);
	bpf_rings_deinit(&bpf->rings);
	programs__destroy(bpf->skeleton);
	free(bpf);
}

int bpf_programs_keep_link(struct bpf_programs *bpf, int link)
{
	if (link < 0)
		return link;
	if (!vector_push(&bpf->links, link))
		return 0;
	close(link);
	return -ENOMEM;
}

int bpf_programs_attach_tracer(struct bpf_programs *bpf, const struct bpf_program *program,
			       const char *tracepoint)
{
	return bpf_programs_keep_link(
		bpf, bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(program)));
}

int bpf_programs_attach_pair(struct bpf_programs *bpf, const struct bpf_program *entry,
			     const struct bpf_program *exit, const char *prefix)
{
	char entry_name[64], exit_name[64];

	snprintf(entry_name, sizeof(entry_name), "%s_entry", prefix ?: "");
	snprintf(exit_name, sizeof(exit_name), "%s_exit", prefix ?: "");

	int error = bpf_programs_attach_tracer(bpf, entry, prefix ? entry_name : NULL);

	return error ?: bpf_programs_attach_tracer(bpf, exit, prefix ? exit_name : NULL);
}

int bpf_programs_read_iterator(const struct bpf_program *program, struct buffer *output)
{
	AUTO(bpf_link__destroy_guard)
	struct bpf_link *link = bpf_program__attach_iter(program, NULL);

	if (!link)
		return -errno;

	AUTO_CLOSE int iterator = bpf_iter_create(bpf_link__fd(link));
	int error = iterator < 0 ? iterator : -EAGAIN;

	while (error == -EAGAIN)
		error = buffer_read_fd(output, iterator, SIZE_MAX);
	return error;
}

int bpf_programs_iterate(const struct bpf_program *program)
{
	AUTO_BUFFER struct buffer nothing = { 0 };

	return bpf_programs_read_iterator(program, &nothing);
}

int bpf_programs_attach(struct bpf_programs *bpf, const struct host *host, struct failure *failure)
{
	const struct programs *skeleton = bpf->skeleton;
	/* The first pass learns our pid namespace, which following a fork needs. */
	int error = bpf_programs_iterate(skeleton->progs.admit_threads);

	if (!error)
		error = bpf_programs_attach_tracer(bpf, skeleton->progs.follow_exec, NULL);
	if (!error)
		error = bpf_programs_attach_tracer(bpf, skeleton->progs.follow_fork, NULL);
	plan_for_each(measure, bpf->plan)
		if (!error && measure->source->attach_programs)
			error = measure->source->attach_programs(bpf, measure, host, failure);
	return error;
}

int bpf_programs_time_members(struct bpf_programs *bpf)
{
	const struct bpf_program *timer = bpf->skeleton->progs.follow_cpu_time;

	return bpf_program__autoload(timer) ? bpf_programs_attach_tracer(bpf, timer, NULL) : 0;
}

static int seed(struct bpf_programs *bpf, const struct capture_spec *spec, pid_t pid)
{
	int members = bpf_map__fd(bpf->skeleton->maps.members), pidfd = -1;
	struct member member = { .waits_for_exec = spec->on_exec };

	for (size_t i = 0; i < spec->target_count; i++)
		if (spec->targets[i].pid == pid)
			pidfd = spec->targets[i].pidfd;

	AUTO_CLOSE int opened = pidfd < 0 ? pidfd_open(pid, 0) : -1;

	if (pidfd < 0 && opened < 0)
		return errno == EMFILE || errno == ENFILE ? -errno : 0;
	pidfd = MAX(pidfd, opened);

	/* A process that is a member already keeps what is known about it. */
	if (!bpf_map_lookup_elem(members, &pidfd, &member) && spec->cgroup_fd < 0)
		return 0;
	member.seeded = true;

	int error = bpf_map_update_elem(members, &pidfd, &member, BPF_ANY);

	return error == -ENOENT ? 0 : error;
}

int bpf_programs_admit(struct bpf_programs *bpf, const struct capture_spec *spec,
		       struct task_list *tasks)
{
	bool needs_seeds = spec->target_count || spec->cgroup_fd >= 0;
	size_t seeded = 0;

	/* From its seeding on, the kernel follows a process's forks. A scan finds earlier ones. */
	for (int scan = 0; needs_seeds && scan < MAX_SCANS; scan++) {
		int result = 0;

		while (!result && seeded < tasks->processes.count)
			result = seed(bpf, spec, tasks->processes.items[seeded++].pid);
		result = result ?: task_list_scan(tasks);
		if (result < 0)
			return result;
		if (seeded == tasks->processes.count)
			break;
	}
	return bpf_programs_iterate(bpf->skeleton->progs.admit_threads);
}

int bpf_programs_members_fd(const struct bpf_programs *bpf)
{
	_Static_assert(sizeof(struct member) <= GRANT_MAX_VALUE_BYTES, "the opener looks them up");
	return bpf_map__fd(bpf->skeleton->maps.members);
}

bool bpf_programs_follow(const struct bpf_programs *bpf, pid_t pid)
{
	AUTO_CLOSE int pidfd = pidfd_open(pid, 0);
	struct member member;

	return pidfd >= 0 && !bpf_map_lookup_elem(bpf_programs_members_fd(bpf), &pidfd, &member);
}

int bpf_programs_run(struct bpf_programs *bpf, bool running)
{
	int error = 0;

	plan_for_each(measure, bpf->plan)
		if (!running && !error && measure->source->report_unfinished)
			error = measure->source->report_unfinished(bpf->skeleton);
	__atomic_store_n(&bpf->skeleton->bss->state.running, running, __ATOMIC_SEQ_CST);
	if (running)
		error = walkers_report_blocked(bpf->walkers);
	plan_for_each(measure, bpf->plan)
		if (running && !error && measure->source->report_present)
			error = measure->source->report_present(bpf->skeleton);
	return error;
}

int bpf_programs_try_walkers(struct bpf_programs *bpf)
{
	return walkers_try(bpf->walkers);
}

int bpf_programs_assign_walker(struct bpf_programs *bpf, const struct walker_request *request)
{
	return walkers_assign(bpf->walkers, request);
}

const struct programs *bpf_programs_skeleton(const struct bpf_programs *bpf)
{
	return bpf->skeleton;
}

struct bpf_rings *bpf_programs_rings(struct bpf_programs *bpf)
{
	return &bpf->rings;
}

int bpf_programs_namer_fd(const struct bpf_programs *bpf)
{
	const struct bpf_program *namer = bpf->skeleton->progs.name_address;

	return bpf_program__autoload(namer) ? bpf_program__fd(namer) : -1;
}

size_t bpf_programs_descriptors(const struct bpf_programs *bpf)
{
	const struct bpf_object_skeleton *skeleton = bpf->skeleton->skeleton;
	struct bpf_program *program;
	size_t count = bpf->links.count + skeleton->map_cnt + 2; /* BTF and epoll */

	bpf_object__for_each_program(program, bpf->skeleton->obj)
		count += bpf_program__autoload(program);
	return count + bpf->rings.count + walkers_descriptors(bpf->walkers);
}

uint64_t bpf_programs_lost_tasks(const struct bpf_programs *bpf)
{
	return __atomic_load_n(&bpf->skeleton->bss->state.lost_tasks, __ATOMIC_RELAXED);
}

uint64_t bpf_programs_skipped_runs(const struct bpf_programs *bpf)
{
	struct bpf_program *program;
	uint64_t count = 0;

	bpf_object__for_each_program(program, bpf->skeleton->obj) {
		struct bpf_prog_info info = { 0 };
		uint32_t size = sizeof(info);

		/* The programs that we run ourselves are never skipped. */
		if (bpf_program__autoload(program) &&
		    bpf_program__type(program) != BPF_PROG_TYPE_SYSCALL &&
		    bpf_program__expected_attach_type(program) != BPF_TRACE_ITER &&
		    !bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size))
			count += info.recursion_misses;
	}
	return count;
}

int bpf_programs_take_detached(struct bpf_programs *bpf, detached_visitor *visit, void *context)
{
	bpf->visit = visit;
	bpf->visit_context = context;

	int taken = ring_buffer__consume(bpf->detached);

	return MIN(taken, 0);
}

bool bpf_programs_take_alerts(struct bpf_programs *bpf)
{
	return ring_buffer__consume(bpf->alerts) > 0;
}

int bpf_programs_alert_fd(const struct bpf_programs *bpf)
{
	return bpf_map__fd(bpf->skeleton->maps.alerts);
}

void bpf_programs_alert_at_exec(struct bpf_programs *bpf)
{
	__atomic_store_n(&bpf->skeleton->bss->state.alerts_at_exec, true, __ATOMIC_SEQ_CST);
}

int bpf_programs_detached_fd(const struct bpf_programs *bpf)
{
	return bpf_map__fd(bpf->skeleton->maps.detached);
}
