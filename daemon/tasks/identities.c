#include "daemon/tasks/identities.h"

#include <fnmatch.h>

#include "common/cgroup_names.h"
#include "common/clock.h"
#include "daemon/target/proc_files.h"

/* Apart from the processes found at attach, 200 may be read a second, and as many at once. */
#define READ_COST_NS (5 * NS_PER_MS)
#define ALLOWANCE_NS NS_PER_S
/* Each exec in a row that brings no news doubles what the next read at one costs, up to 640 ms. */
#define MAX_EXEC_DOUBLINGS 7
/* A running process is read again each time that its program is four times as old. */
#define READ_INTERVAL_PER_AGE 3
#define MIN_READ_INTERVAL_NS (100 * NS_PER_MS)
#define MAX_READ_INTERVAL_NS (5 * NS_PER_S)
/* A launcher may put a program in its place only after starting it, which is no move. */
#define PLACING_NS NS_PER_S
/* Now and then, two sets of cgroups have the same mark. */
#define SETTLED_NS (60 * NS_PER_S)
/* The reads of one process take turns, so that an older answer cannot replace a newer one. */
#define READ_QUEUE(pid) ((uint64_t)(pid) << 32)

struct shared_cgroup {
	size_t references;
	char *path;
	char *unit;
	char *container;
};

struct identity_read {
	struct job job;
	struct identities *identities;
	TAILQ_ENTRY(identity_read) link;
	uint32_t pid;
	uint16_t mark;     /* of the sample that asked for it, or 0 */
	bool was_found;    /* at attach, so no earlier holder of the pid is still to be handled */
	uint64_t asked_ns; /* these two are on the records' clock */
	uint64_t ended_ns;
	int error;
	struct buffer text; /* of OPENER_IDENTITY */
};

static struct shared_cgroup *cgroup_hold(struct shared_cgroup *cgroup)
{
	if (cgroup)
		cgroup->references++;
	return cgroup;
}

static void cgroup_release(struct shared_cgroup *cgroup)
{
	if (!cgroup || --cgroup->references)
		return;
	free(cgroup->path);
	free(cgroup->unit);
	free(cgroup->container);
	free(cgroup);
}

static struct shared_cgroup *cgroup_create(const struct cgroup_names *names)
{
	struct shared_cgroup *cgroup = malloc(sizeof(*cgroup));

	if (cgroup)
		*cgroup = (struct shared_cgroup){ .references = 1,
						  .path = strdup(names->path),
						  .unit = strdup(names->unit),
						  .container = strdup(names->container) };
	return cgroup;
}

static bool cgroup_has_path(const struct shared_cgroup *cgroup, const char *path)
{
	return cgroup && cgroup->path && !strcmp(cgroup->path, path);
}

static struct profd_event describe(const struct identities *identities,
				   const struct identity *identity)
{
	static const struct shared_cgroup unknown;
	const struct shared_cgroup *cgroup = identity->cgroup ?: &unknown;

	return (struct profd_event){
		.type = PROFD_EVENT_PROCESS,
		.process = { .time_ns = identities->publisher->now_ns,
			     .pid = identity->pid,
			     .executable = identity->executable,
			     .cgroup = cgroup->path,
			     .unit = cgroup->unit,
			     .container = cgroup->container },
	};
}

static bool is_known(const struct identity *identity)
{
	return identity->executable || identity->cgroup;
}

static void publish(struct identities *identities, const struct identity *identity, bool moved)
{
	struct profd_event event = describe(identities, identity);

	event.process.moved = moved;
	if (is_known(identity))
		publisher_put(identities->publisher, &event);
}

void identities_restate(const struct identities *identities, const struct identity *identity,
			struct subscriber *subscriber)
{
	struct profd_event event = describe(identities, identity);

	if (is_known(identity))
		subscriber_put(subscriber, &event);
}

/* /proc gives a chrooted program's path from our root, so a record's path for it is kept. */
static bool take_executable(struct identity *identity, const char *path)
{
	if (!*path ||
	    (identity->executable && !strcmp(basename(identity->executable), basename(path))))
		return false;
	free(identity->executable);
	identity->executable = strdup(path);
	return true;
}

static bool take_cgroup(struct identities *identities, struct identity *identity, char *text)
{
	struct identity *parent = map_get_pointer(&identities->by_pid, identity->parent_pid);
	struct cgroup_names names;

	cgroup_names_parse(text, &names);
	if (!*names.path)
		return false;
	if (parent && parent->cgroup && identity->parent_pid)
		parent->moves_children = !cgroup_has_path(parent->cgroup, names.path);
	/* Where it goes later says nothing of its parent. */
	identity->parent_pid = 0;
	if (cgroup_has_path(identity->cgroup, names.path))
		return false;
	identities->execs_without_news = 0;
	cgroup_release(identity->cgroup);
	identity->cgroup = cgroup_create(&names);
	return true;
}

/* Whether the cgroup that we know was read for this very process, and was where it worked. */
static bool has_found_its_place(const struct identities *identities,
				const struct identity *identity)
{
	return identity->cgroup && !identity->parent_pid &&
	       (!identity->program_since_ns ||
		identity->program_since_ns + PLACING_NS <= identities->publisher->now_ns);
}

static void apply_read(struct identities *identities, struct identity_read *read)
{
	struct identity *identity = map_get_pointer(&identities->by_pid, read->pid);
	char *executable = (char *)read->text.data;
	char *end = read->error ? NULL : memchr(executable, 0, read->text.size);

	if (!identity || !end)
		return;

	bool was_placed = has_found_its_place(identities, identity);
	bool changed = take_cgroup(identities, identity, end + 1);
	bool moved = was_placed && changed;
	bool is_current =
		identity->program_since_ns + identities->publisher->start_ns <= read->asked_ns;

	if ((is_current || !identity->program_since_ns) && !identity->awaits_program)
		changed |= take_executable(identity, executable);
	if (changed)
		publish(identities, identity, moved);
	/* /proc may have shown a later place than the sample's, so news needs a second read. */
	identity->settled_mark = is_current && !changed && identity->executable ? read->mark : 0;
	identity->settled_until_ns = identities->publisher->now_ns + SETTLED_NS;
}

static void read_destroy(struct identity_read *read)
{
	buffer_deinit(&read->text);
	free(read);
}

static void run_read(struct job *job)
{
	struct identity_read *read = container_of(job, struct identity_read, job);

	read->error =
		proc_read(read->identities->target, OPENER_IDENTITY, read->pid, 0, &read->text);
	read->ended_ns = clock_now_ns();
}

static void finish_read(struct job *job)
{
	struct identity_read *read = container_of(job, struct identity_read, job);
	struct identities *identities = read->identities;

	TAILQ_REMOVE(&identities->running, read, link);
	if (!read->was_found && !read->error) {
		TAILQ_INSERT_TAIL(&identities->early, read, link);
		return;
	}
	apply_read(identities, read);
	read_destroy(read);
}

static void start_read(struct identities *identities, uint32_t pid, uint16_t mark, bool was_found)
{
	struct identity_read *read = pid ? malloc(sizeof(*read)) : NULL;

	if (!read)
		return;
	*read = (struct identity_read){
		.job = { .run = run_read,
			 .finish = finish_read,
			 .queue = READ_QUEUE(pid),
			 .device = JOB_DEVICE_PROC,
			 .can_wait = was_found },
		.identities = identities,
		.pid = pid,
		.mark = mark,
		.was_found = was_found,
		.asked_ns = clock_now_ns(),
	};
	TAILQ_INSERT_TAIL(&identities->running, read, link);
	jobs_submit(identities->jobs, &read->job);
}

/* It reads only while more than @reserve_ns of the allowance is left. */
static bool try_read(struct identities *identities, uint32_t pid, uint16_t mark, uint64_t cost_ns,
		     uint64_t reserve_ns)
{
	uint64_t now_ns = clock_now_ns();

	if (identities->spent_until_ns + reserve_ns >= now_ns + ALLOWANCE_NS)
		return false;
	identities->spent_until_ns = MAX(identities->spent_until_ns, now_ns) + cost_ns;
	start_read(identities, pid, mark, false);
	return true;
}

/* /proc shows the present, so what was read there holds only once the pipeline has got that far. */
static void apply_reads_until(struct identities *identities, uint64_t time_ns)
{
	for (struct identity_read *read = TAILQ_FIRST(&identities->early), *next;
	     read && read->ended_ns <= time_ns; read = next) {
		next = TAILQ_NEXT(read, link);
		TAILQ_REMOVE(&identities->early, read, link);
		apply_read(identities, read);
		read_destroy(read);
	}
}

void identities_advance(struct identities *identities)
{
	apply_reads_until(identities,
			  identities->publisher->start_ns + identities->publisher->now_ns);
}

int identities_finish(struct identities *identities)
{
	struct identity_read *read;

	TAILQ_FOREACH(read, &identities->running, link)
		if (!job_is_overdue(&read->job))
			return MUST_WAIT;
	apply_reads_until(identities, UINT64_MAX);
	return 0;
}

void identities_init(struct identities *identities, struct target *target, struct jobs *jobs,
		     struct publisher *publisher)
{
	*identities = (struct identities){ .target = target, .jobs = jobs, .publisher = publisher };
	TAILQ_INIT(&identities->running);
	TAILQ_INIT(&identities->early);
}

static void identity_deinit(struct identity *identity)
{
	free(identity->executable);
	cgroup_release(identity->cgroup);
	*identity = (struct identity){ 0 };
}

void identities_deinit(struct identities *identities)
{
	map_for_each(entry, &identities->by_pid)
		identity_deinit(entry->pointer);
	map_deinit(&identities->by_pid);
	/* With no process left, this only frees them. */
	apply_reads_until(identities, UINT64_MAX);
}

/* systemd puts each of its children into a unit of its own. */
static bool is_service_manager(const struct identity *identity)
{
	const char *path = identity->cgroup ? identity->cgroup->path : NULL;

	return path && !strcmp(basename(path), "init.scope");
}

static void inherit(struct identities *identities, struct identity *identity)
{
	const struct identity *parent = map_get_pointer(&identities->by_pid, identity->parent_pid);

	if (!parent)
		return;
	if (parent->executable)
		identity->executable = strdup(parent->executable);
	if (!parent->moves_children && !is_service_manager(parent)) {
		identity->cgroup = cgroup_hold(parent->cgroup);
		identity->settled_mark = parent->settled_mark;
		identity->settled_until_ns = parent->settled_until_ns;
	}
	publish(identities, identity, false);
}

void identities_add(struct identities *identities, struct identity *identity, uint32_t pid,
		    uint32_t parent_pid)
{
	bool is_live = identities->target->is_live;
	uint64_t now_ns = identities->publisher->now_ns;

	/* What was read before this moment belongs to the parent, or to an earlier process. */
	identities_advance(identities);
	if (map_set_pointer(&identities->by_pid, pid, identity))
		return;
	identity->pid = pid;
	identity->parent_pid = parent_pid;
	identity->next_read_ns = is_live ? now_ns + MIN_READ_INTERVAL_NS : UINT64_MAX;
	if (!parent_pid || parent_pid == pid) {
		identity->parent_pid = 0;
		if (is_live)
			start_read(identities, pid, 0, true);
		identity->awaits_program = !is_live;
		return;
	}
	identity->program_since_ns = MAX(now_ns, 1);
	inherit(identities, identity);
	if (is_live && !identity->cgroup)
		identity->next_read_ns = now_ns;
}

void identities_remove(struct identities *identities, struct identity *identity)
{
	if (map_get_pointer(&identities->by_pid, identity->pid) == identity)
		map_remove(&identities->by_pid, identity->pid);
	identity_deinit(identity);
}

void identities_foresee_exec(struct identities *identities, uint32_t pid)
{
	uint64_t cost_ns = READ_COST_NS << MIN(identities->execs_without_news, MAX_EXEC_DOUBLINGS);

	/* A storm of execs must leave something for the processes that take samples. */
	if (identities->target->is_live && try_read(identities, pid, 0, cost_ns, ALLOWANCE_NS / 2))
		identities->execs_without_news++;
}

void identities_exec(struct identities *identities, struct identity *identity)
{
	identities_advance(identities);
	free(take_ptr(identity->executable));
	identity->program_since_ns = MAX(identities->publisher->now_ns, 1);
	identity->awaits_program = true;
}

void identities_map_file(struct identities *identities, struct identity *identity, const char *path)
{
	if (!identity->awaits_program || path[0] != '/' || path[1] == '/')
		return;
	/* perf lists what a running process has mapped by address, and a library may come first. */
	if (!identity->program_since_ns &&
	    (!fnmatch("*.so", path, 0) || !fnmatch("*.so[. ]*", basename(path), 0)))
		return;
	identity->executable = strndup(path, proc_path_length(path));
	identity->awaits_program = false;
	publish(identities, identity, false);
}

void identities_doubt(struct identities *identities)
{
	map_for_each(entry, &identities->by_pid) {
		struct identity *identity = entry->pointer;

		identity->settled_mark = 0;
	}
}

void identities_read_again(struct identities *identities, struct identity *identity, uint16_t mark)
{
	uint64_t now_ns = identities->publisher->now_ns;
	uint64_t age_ns = now_ns - identity->program_since_ns;
	uint64_t interval_ns = MIN_READ_INTERVAL_NS;

	/* If the record of its program's mapping has not come by now, it was lost. */
	if (age_ns >= MIN_READ_INTERVAL_NS)
		identity->awaits_program = false;

	bool is_settled = mark && mark == identity->settled_mark && identity->executable &&
			  now_ns < identity->settled_until_ns;

	if (!is_settled && try_read(identities, identity->pid, mark, READ_COST_NS, 0))
		interval_ns =
			MAX(interval_ns, MIN(READ_INTERVAL_PER_AGE * age_ns, MAX_READ_INTERVAL_NS));
	identity->next_read_ns = now_ns + interval_ns;
}
