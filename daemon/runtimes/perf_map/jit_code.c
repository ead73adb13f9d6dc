#include "daemon/runtimes/perf_map/jit_code.h"

#include <fnmatch.h>

#include "common/clock.h"
#include "daemon/runtimes/perf_map/jit_addresses.h"
#include "daemon/runtimes/perf_map/jit_hints.h"

/* Runtimes buffer their output, so a name may follow its code by this much. */
#define NAME_DELAY_NS (10 * NS_PER_S)
/* In a snapshot from longer before the session, too much code has changed places. */
#define MAX_SNAPSHOT_AGE_NS (60 * NS_PER_S)
#define MAX_WATCH_READ_BYTES (256 * MIB)
#define MAX_DISINHERITED_RANGES 256

struct jit_code *jit_code_create(struct runtime_host *host, const struct runtime_process *process,
				 struct jit_code_list *list)
{
	struct jit_code *jit = malloc(sizeof(*jit));
	uint64_t start_ns = host->publisher->start_ns;

	if (!jit)
		return NULL;
	*jit = (struct jit_code){
		.host = host,
		.process = process,
		.references = 1,
		.facts = { .pid = process->pid,
			   .realtime_offset_ns = host->realtime_offset_ns,
			   .began_ns = process->began_ns,
			   .exec_ns = UINT64_MAX,
			   .oldest_snapshot_ns = start_ns - MIN(start_ns, MAX_SNAPSHOT_AGE_NS),
			   .dump_fd = -1 },
		.reading.target = host->target,
		.own_pid = process->pid,
	};
	jit_file_init(&jit->reading.file, process->pid);
	LIST_INSERT_HEAD(list, jit, link);
	return jit;
}

static void jit_code_destroy(struct jit_code *jit)
{
	LIST_REMOVE(jit, link);
	jit_file_deinit(&jit->reading.file);
	code_watch_deinit(&jit->reading.watch);
	vector_deinit(&jit->reading.to_watch);
	mapped_file_release(jit->dump);
	vector_deinit(&jit->disinherited);
	vector_deinit(&jit->addresses);
	map_deinit(&jit->by_address);
	free(jit);
}

void jit_code_release(struct jit_code *jit)
{
	while (jit && !--jit->references) {
		struct jit_code *parent = jit->parent;

		jobs_close(jit->host->jobs, take_fd(&jit->reading.file.map_fd));
		jit_code_destroy(jit);
		jit = parent;
	}
}

void jit_code_destroy_all(struct jit_code_list *list)
{
	for (struct jit_code *jit = LIST_FIRST(list), *next; jit; jit = next) {
		next = LIST_NEXT(jit, link);
		jit_code_destroy(jit);
	}
}

/* Reading the file. */

/* A name that has not come well after the runtime last began to write will never come. */
static void give_up_on_old_addresses(struct jit_code *jit, bool grew)
{
	uint64_t now_ns = runtime_host_now_ns(jit->host);
	uint64_t horizon_ns = now_ns - MIN(now_ns, NAME_DELAY_NS);

	if (grew && !jit->writing_since_ns)
		jit->writing_since_ns = now_ns;
	if (!jit->writing_since_ns || jit->writing_since_ns > horizon_ns)
		return;
	jit_addresses_settle_older_than(jit, jit->writing_since_ns -
						     MIN(jit->writing_since_ns, NAME_DELAY_NS));
	jit_symbols_forget(jit->reading.file.symbols, horizon_ns - MIN(horizon_ns, NAME_DELAY_NS));
	jit->writing_since_ns = 0;
}

static void use_reading(struct jit_code *jit)
{
	const struct jit_reading *reading = &jit->reading;
	bool is_first = !jit->read_at_ns;

	/* A jitdump's serial numbers are not the perf map's. */
	if (reading->file.format == JIT_DUMP && !jit->has_dump)
		map_clear(&jit->by_address);
	jit->has_left_over_map = reading->file.was_left_over;
	jit->has_dump = reading->file.format == JIT_DUMP;
	jit->has_file = reading->file.symbols && !jit_symbols_is_skipped(reading->file.symbols);
	jit->own_pid = reading->file.own_pid;
	jit->read_at_ns = reading->time_ns;
	if (reading->changed)
		jit->snapshot_is_older = reading->facts.is_snapshot && is_first;
	if (reading->changed || (jit->parent && !reading->facts.is_snapshot))
		jit_addresses_name_waiting(jit);
	if (!reading->file.symbols)
		return;
	jit_hints_report_unreadable(jit);
	give_up_on_old_addresses(jit, reading->changed);
}

static void run_reading(struct job *job)
{
	struct jit_reading *reading = container_of(job, struct jit_reading, job);
	AUTO(memory_reader_deinit) struct memory_reader memory;

	memory_reader_init(&memory, reading->target, reading->facts.pid, MAX_WATCH_READ_BYTES);
	/* An imported process is over, and its file is read once. */
	reading->time_ns =
		reading->target->is_live ? MAX(reading->time_ns, clock_now_ns()) : UINT64_MAX;
	reading->changed = jit_file_read(&reading->file, reading->target, &reading->facts);
	vector_for_each(address, &reading->to_watch)
		code_watch_add(&reading->watch, &memory, *address);
	if (reading->changed)
		code_watch_compare(&reading->watch, &memory);
}

static void wind_up(struct jit_code *jit);

static void finish_reading(struct job *job)
{
	struct jit_code *jit = container_of(job, struct jit_code, reading.job);

	jit->is_reading = false;
	jit_addresses_check_epoch(jit);
	use_reading(jit);
	if (!jit->process)
		wind_up(jit);
	jit_code_release(jit);
}

static void choose_addresses_to_watch(struct jit_code *jit)
{
	struct jit_reading *reading = &jit->reading;

	jit_addresses_check_epoch(jit);
	if (!jit->watched)
		code_watch_deinit(&reading->watch);
	reading->to_watch.count = 0;
	for (; uses_snapshots(jit) && jit->watched < jit->addresses.count; jit->watched++)
		if (vector_push(&reading->to_watch, jit->addresses.items[jit->watched].address))
			return;
}

static void start_reading(struct jit_code *jit)
{
	struct runtime_host *host = jit->host;
	struct jit_file_facts *facts = &jit->facts;

	if (jit->process) {
		const struct generator *generator =
			jit->generator ?: find_generator(jit->process->space);

		facts->empties_map = generator->files[0];
		facts->root = mapped_files_root(host->files, facts->pid);
		facts->exec_ns = host->foreseen_exec_ns(host, facts->pid);
	}
	facts->is_snapshot = uses_snapshots(jit);
	facts->dump_fd = jit->dump ? mapped_file_fd(jit->dump) : -1;
	choose_addresses_to_watch(jit);
	jit->reading.facts = *facts;
	jit->reading.time_ns = runtime_host_now_ns(host);
	/* A /tmp that hangs takes only some of the threads, and a map that hangs only its own. */
	jit->reading.job = (struct job){
		.run = run_reading,
		.finish = finish_reading,
		.device =
			jit->dump ? mapped_file_device(jit->dump) : JOB_DEVICE_IN_ROOT(facts->root),
	};
	jit->is_reading = true;
	jit->references++;
	jobs_submit(host->jobs, &jit->reading.job);
}

/* MUST_WAIT until the file has been read as it stood at @time_ns, or that is taking too long. */
static int catch_up(struct jit_code *jit, uint64_t time_ns)
{
	if (!jit->is_reading && jit->read_at_ns < time_ns) {
		if (jit->dump && mapped_file_await_open(jit->dump))
			return MUST_WAIT;
		start_reading(jit);
	}
	return jit->is_reading && !job_is_overdue(&jit->reading.job) ? MUST_WAIT : 0;
}

/* A file that grows is read up to each sample. Otherwise names can follow, after a first look. */
static int catch_up_for_sample(struct jit_code *jit)
{
	bool grows = (jit->has_file || jit->dump) && !uses_snapshots(jit);
	uint64_t time_ns = jit->process ? runtime_host_now_ns(jit->host) : jit->ended_ns;

	return catch_up(jit, grows ? MAX(time_ns, 1) : 1);
}

/* What happens to the process. */

void jit_code_use_dump(struct jit_code *jit, struct mapped_file *file)
{
	if (jit->dump)
		return;
	jit->dump = mapped_file_hold(file);
	jit->read_at_ns = 0;
}

void jit_code_inherit(struct jit_code *jit, struct jit_code *parent)
{
	if (jit->parent || parent->ancestors == JIT_MAX_ANCESTORS)
		return;
	jit->parent = parent;
	jit->ancestors = parent->ancestors + 1;
	parent->references++;
	parent->facts.root = mapped_files_root(jit->host->files, parent->facts.pid);
}

void jit_code_disinherit(struct jit_code *jit, uint64_t start, uint64_t end)
{
	if (!jit->parent)
		return;
	if (jit->disinherited.count == MAX_DISINHERITED_RANGES ||
	    vector_push(&jit->disinherited, (struct inherited_range){ start, end })) {
		jit_code_release(take_ptr(jit->parent));
		vector_deinit(&jit->disinherited);
	}
}

void jit_code_skip_predecessor(struct jit_code *jit)
{
	jit->facts.has_predecessor = true;
	/* The sooner we look, the fewer of the new program's lines are passed over with the old. */
	if (jit->host->target->is_live)
		start_reading(jit);
}

int jit_code_locate(struct jit_code *jit, uint64_t address, uint32_t *ret_location)
{
	if (!jit->generator)
		jit->generator = find_generator(jit->process->space);
	for (struct jit_code *owner = jit; owner;
	     owner = jit_address_is_inherited(owner, address) ? owner->parent : NULL)
		if (catch_up_for_sample(owner))
			return MUST_WAIT;
	*ret_location = jit_addresses_locate(jit, address);
	return 0;
}

int jit_code_locate_root(struct jit_code *jit, uint64_t address, uint32_t *ret_location)
{
	struct jit_function found;

	*ret_location = 0;
	if (!jit->generator)
		jit->generator = find_generator(jit->process->space);

	const char *const *roots = jit->generator->roots;

	if (!roots[0])
		return 0;
	if (catch_up_for_sample(jit))
		return MUST_WAIT;
	if (!jit_address_find_function(jit, address, runtime_host_now_ns(jit->host), &found))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(jit->generator->roots) && roots[i]; i++)
		if (!fnmatch(roots[i], found.function.name, 0))
			return jit_code_locate(jit, address, ret_location);
	return 0;
}

void jit_code_count_stack(struct jit_code *jit, bool whole)
{
	jit->stacks++;
	jit->broken_stacks += !whole;
}

void jit_code_maintain(struct jit_code *jit)
{
	jit_addresses_check_epoch(jit);
	if (jit->waiting)
		catch_up(jit, runtime_host_now_ns(jit->host));
	jit_hints_give(jit, false);
}

/* For a process that has ended. If it must read once more, that reading calls this again. */
static void wind_up(struct jit_code *jit)
{
	if (jit->waiting)
		catch_up(jit, jit->ended_ns);
	if (jit->is_reading)
		return;
	jit_addresses_settle_older_than(jit, UINT64_MAX);
	jit_hints_give(jit, true);
}

void jit_code_end(struct jit_code *jit, bool by_exec)
{
	jit->facts.root = mapped_files_root(jit->host->files, jit->facts.pid);
	jit->ended_ns = runtime_host_now_ns(jit->host);
	if (by_exec)
		jit->facts.exec_ns = jit->ended_ns;
	jit->process = NULL;
	jit_addresses_check_epoch(jit);
	wind_up(jit);
}

int jit_code_settle_all(struct jit_code_list *list, bool session_ends)
{
	struct jit_code *jit;
	int result = 0;

	LIST_FOREACH(jit, list, link) {
		jit_addresses_check_epoch(jit);
		if (jit->waiting && catch_up(jit, runtime_host_now_ns(jit->host)))
			result = MUST_WAIT;
	}
	if (result)
		return result;
	LIST_FOREACH(jit, list, link) {
		if (jit->snapshot_is_older && !session_ends)
			jit_addresses_withdraw_unconfirmed(jit);
		jit_addresses_settle_older_than(jit, UINT64_MAX);
		jit_hints_give(jit, true);
	}
	return 0;
}
