#include "daemon/runtimes/perf_map/jit_code.h"

#include <fnmatch.h>

#include "common/clock.h"
#include "daemon/runtimes/perf_map/code_watch.h"
#include "daemon/runtimes/perf_map/generators.h"
#include "daemon/runtimes/perf_map/jit_file.h"

/* Runtimes buffer their output, so a name may follow its code by this much. */
#define NAME_DELAY_NS (10 * NS_PER_S)
/* Enough stacks to judge whether a runtime keeps frame pointers. */
#define ENOUGH_STACKS 20
/* In a snapshot from longer before the session, too much code has changed places. */
#define MAX_SNAPSHOT_AGE_NS (60 * NS_PER_S)
#define MAX_WATCH_READ_BYTES (256 * MIB)
#define MAX_ANCESTORS 7
#define MAX_DISINHERITED_RANGES 256

/* An address that was sampled, while one function held it. */
struct jit_address {
	uint64_t address;
	uint64_t serial; /* 0 while it has no name */
	uint64_t first_ns;
	uint64_t last_ns;
	uint32_t location;
	bool waiting; /* for a name, or for the next snapshot to confirm the one that it has */
};

/* All that a job uses. Nothing else may touch it while that job is unfinished. */
struct jit_reading {
	struct job job;
	struct target *target;
	struct jit_file_facts facts;
	VECTOR(uint64_t) to_watch;
	struct jit_file file;
	struct code_watch watch;
	bool changed;
	uint64_t time_ns;
};

struct inherited_range {
	uint64_t start;
	uint64_t end;
};

struct jit_code {
	struct runtime_host *host;
	const struct runtime_process *process; /* NULL once it has ended */
	LIST_ENTRY(jit_code) link;
	size_t references;
	const struct generator *generator; /* NULL until its code has been sampled */
	struct jit_file_facts facts;
	struct mapped_file *dump; /* a reference */

	struct jit_code *parent; /* a reference */
	unsigned ancestors;
	VECTOR(struct inherited_range) disinherited;

	struct jit_reading reading;
	bool is_reading;
	uint64_t read_at_ns; /* on the source's clock, as are all times here; 0 before the first */
	uint64_t ended_ns;
	/* As the latest reading left them. */
	bool has_file;
	bool has_dump;
	bool has_left_over_map;
	uint32_t own_pid;
	bool snapshot_is_older; /* than our first look, so its code may have moved unseen */
	bool reported_unreadable;
	uint64_t writing_since_ns;

	uint64_t epoch;
	VECTOR(struct jit_address) addresses;
	struct map by_address; /* to the index of the latest, plus 1 */
	size_t watched;        /* of the addresses, so many have been given to a job */
	size_t waiting;
	uint64_t stacks;
	uint64_t broken_stacks;
};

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

static void check_epoch(struct jit_code *jit)
{
	if (!epoch_has_turned(&jit->epoch, jit->host->publisher))
		return;
	jit->waiting = jit->watched = jit->addresses.count = 0;
	map_clear(&jit->by_address);
}

static bool is_jvm(const struct jit_code *jit)
{
	return jit->generator && jit->generator->is_jvm;
}

static bool uses_snapshots(const struct jit_code *jit)
{
	return is_jvm(jit) && !jit->dump && jit->host->target->is_live;
}

/* Finding names. */

static bool is_inherited(const struct jit_code *jit, uint64_t address)
{
	vector_for_each(range, &jit->disinherited)
		if (address >= range->start && address < range->end)
			return false;
	return jit->parent && !uses_snapshots(jit);
}

/* Serial numbers from different ancestors' files never coincide. */
static bool find_function(const struct jit_code *jit, uint64_t address, uint64_t time_ns,
			  struct jit_function *ret)
{
	for (; !jit->is_reading; jit = jit->parent) {
		struct jit_symbols *symbols = jit->reading.file.symbols;

		if (symbols && jit_symbols_find(symbols, address, time_ns, ret)) {
			ret->serial = ret->serial * (MAX_ANCESTORS + 1) + jit->ancestors;
			return true;
		}
		if (!is_inherited(jit, address))
			break;
		time_ns = jit->facts.began_ns;
	}
	return false;
}

/* Fills in @location, and @line if the runtime gave one. */
static void describe(struct jit_code *jit, const struct jit_function *found,
		     struct profd_location *location, struct profd_source_line *line)
{
	struct catalog *catalog = &jit->host->publisher->catalog;
	const struct profd_symbol symbol = {
		.mapping = location->mapping,
		.name = catalog_add_text(catalog, found->function.name),
		.offset = found->function.address,
		.size = found->function.size,
	};

	location->symbol = catalog_add_symbol(catalog, &symbol);
	*line = (struct profd_source_line){ location->symbol,
					    catalog_add_text(catalog, found->file), found->line };
	location->lines = line;
	location->line_count = found->file != NULL;
}

/* Gives the address its final name, or with no @found takes away any that it had. */
static void conclude(struct jit_code *jit, struct jit_address *entry,
		     const struct jit_function *found)
{
	struct publisher *publisher = jit->host->publisher;
	struct profd_location location = catalog_location(&publisher->catalog, entry->location);
	struct profd_source_line line;

	location.symbol = 0;
	location.final = true;
	if (found)
		describe(jit, found, &location, &line);
	publisher_revise(publisher, &location);
	entry->serial = found ? found->serial : 0;
	entry->waiting = false;
	jit->waiting--;
}

static void conclude_as_it_stands(struct jit_code *jit, struct jit_address *entry)
{
	publisher_settle(jit->host->publisher, entry->location);
	entry->waiting = false;
	jit->waiting--;
}

/* Only if one function held the address all the while that it was sampled. */
static void name_late(struct jit_code *jit, struct jit_address *entry)
{
	struct jit_function first, last;

	if (find_function(jit, entry->address, entry->first_ns, &first) &&
	    find_function(jit, entry->address, entry->last_ns, &last) &&
	    first.serial == last.serial)
		conclude(jit, entry, &last);
}

static bool has_name(struct jit_code *jit, const struct jit_address *entry,
		     const struct jit_function *function)
{
	struct profd_location location =
		catalog_location(&jit->host->publisher->catalog, entry->location);
	uint32_t symbol = location.symbol;
	struct profd_source_line line;

	describe(jit, function, &location, &line);
	return location.symbol == symbol;
}

/*
 * A new snapshot names an earlier sample if the snapshot before it agrees, or if the code is still
 * what was sampled. Once the process has gone, it is enough that nothing speaks against it.
 */
static void apply_snapshot(struct jit_code *jit, struct jit_address *entry)
{
	enum code_verdict verdict = code_watch_verdict(&jit->reading.watch, entry->address);
	struct jit_function found;

	if (!find_function(jit, entry->address, UINT64_MAX - 1, &found)) {
		if (entry->serial)
			conclude_as_it_stands(jit, entry);
		return;
	}
	if (verdict == CODE_UNCHANGED ||
	    (entry->serial ? has_name(jit, entry, &found) : verdict == CODE_UNKNOWN))
		conclude(jit, entry, &found);
	else
		conclude(jit, entry, NULL);
}

static void settle_older_than(struct jit_code *jit, uint64_t time_ns)
{
	for (size_t i = 0; jit->waiting && i < jit->addresses.count; i++) {
		struct jit_address *entry = &jit->addresses.items[i];

		if (entry->waiting && entry->first_ns < time_ns)
			conclude_as_it_stands(jit, entry);
	}
}

/* Reading the file. */

static void report_unreadable(struct jit_code *jit)
{
	int error = jit_symbols_error(jit->reading.file.symbols);
	const char *problem = "cannot be read";

	if (!error || jit->reported_unreadable)
		return;
	jit->reported_unreadable = true;
	if (error == -EBADMSG)
		problem = "is damaged";
	if (error == -EFBIG)
		problem = "lists too many functions";
	publisher_notice(jit->host->publisher, PROFD_ERROR_BAD_FILE,
			 "the %s of process %u %s, so some generated code has no names",
			 jit->has_dump ? "jitdump file" : "perf map", jit->facts.pid, problem);
}

/* A name that has not come well after the runtime last began to write will never come. */
static void give_up_on_old_addresses(struct jit_code *jit, bool grew)
{
	uint64_t now_ns = runtime_host_now_ns(jit->host);
	uint64_t horizon_ns = now_ns - MIN(now_ns, NAME_DELAY_NS);

	if (grew && !jit->writing_since_ns)
		jit->writing_since_ns = now_ns;
	if (!jit->writing_since_ns || jit->writing_since_ns > horizon_ns)
		return;
	settle_older_than(jit, jit->writing_since_ns - MIN(jit->writing_since_ns, NAME_DELAY_NS));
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

	bool has_news = reading->changed || (jit->parent && !reading->facts.is_snapshot);

	for (size_t i = 0; has_news && jit->waiting && i < jit->addresses.count; i++) {
		struct jit_address *entry = &jit->addresses.items[i];

		if (entry->waiting && reading->facts.is_snapshot)
			apply_snapshot(jit, entry);
		else if (entry->waiting)
			name_late(jit, entry);
	}
	if (!reading->file.symbols)
		return;
	report_unreadable(jit);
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
	check_epoch(jit);
	use_reading(jit);
	if (!jit->process)
		wind_up(jit);
	jit_code_release(jit);
}

static void choose_addresses_to_watch(struct jit_code *jit)
{
	struct jit_reading *reading = &jit->reading;

	check_epoch(jit);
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
	if (jit->parent || parent->ancestors == MAX_ANCESTORS)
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

static uint32_t add_address(struct jit_code *jit, uint64_t address,
			    const struct jit_function *found)
{
	struct catalog *catalog = &jit->host->publisher->catalog;
	const struct profd_mapping mapping = { .kind = PROFD_MAPPING_JIT,
					       .path = catalog_add_text(catalog, "[jit]") };
	struct profd_location location = { .mapping = catalog_add_mapping(catalog, &mapping),
					   .offset = address,
					   .final = found && !uses_snapshots(jit) };
	struct profd_source_line line;

	if (found)
		describe(jit, found, &location, &line);

	const struct jit_address entry = {
		.address = address,
		.serial = found ? found->serial : 0,
		.first_ns = runtime_host_now_ns(jit->host),
		.last_ns = runtime_host_now_ns(jit->host),
		.location = catalog_put_location(catalog, &location),
		.waiting = !location.final,
	};

	if (!entry.location || vector_push(&jit->addresses, entry) ||
	    map_set(&jit->by_address, address, jit->addresses.count))
		catalog->error = -ENOMEM;
	jit->waiting += entry.waiting;
	return entry.location;
}

int jit_code_locate(struct jit_code *jit, uint64_t address, uint32_t *ret_location)
{
	uint64_t time_ns = runtime_host_now_ns(jit->host);
	struct jit_function found = { 0 };

	if (!jit->generator)
		jit->generator = find_generator(jit->process->space);
	for (struct jit_code *owner = jit; owner;
	     owner = is_inherited(owner, address) ? owner->parent : NULL)
		if (catch_up_for_sample(owner))
			return MUST_WAIT;
	check_epoch(jit);

	bool named = find_function(jit, address, time_ns, &found);
	size_t index = map_get(&jit->by_address, address);

	if (index) {
		struct jit_address *entry = &jit->addresses.items[index - 1];

		if (named && !uses_snapshots(jit) ? entry->serial == found.serial
						  : entry->waiting) {
			entry->last_ns = time_ns;
			*ret_location = entry->location;
			return 0;
		}
	}
	*ret_location = add_address(jit, address, named ? &found : NULL);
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
	if (!find_function(jit, address, runtime_host_now_ns(jit->host), &found))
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

static bool has_nameless_address(const struct jit_code *jit)
{
	vector_for_each(entry, &jit->addresses)
		if (!entry->serial)
			return true;
	return false;
}

static void give_hints(struct jit_code *jit, bool last_chance)
{
	struct publisher *publisher = jit->host->publisher;
	bool nameless = jit->read_at_ns && !jit->has_file && jit->addresses.count &&
			!(jit->parent && jit->parent->has_file);
	bool broken = jit->stacks >= ENOUGH_STACKS && 4 * jit->broken_stacks > jit->stacks;
	/* A JVM forks only on its way to another program. */
	bool is_java = is_jvm(jit) && !jit->ancestors;

	if (is_java && broken)
		publisher_notice(publisher, PROFD_ERROR_RUNTIME_HINT,
				 "Java stacks are cut short: start the JVM with "
				 "-XX:+PreserveFramePointer");
	/* Until then the map may yet be written, and still names every sample. */
	if (is_java && nameless && last_chance)
		publisher_notice(publisher, PROFD_ERROR_RUNTIME_HINT,
				 "Java methods have no names: run 'jcmd %u Compiler.perfmap' "
				 "as the capture starts, and again before it ends",
				 jit->own_pid);
	if (nameless && jit->generator && jit->generator->hint &&
	    !(jit->generator->is_read_live && jit->host->target->is_live))
		publisher_notice(publisher, PROFD_ERROR_RUNTIME_HINT, "%s", jit->generator->hint);
	if (jit->has_left_over_map && has_nameless_address(jit))
		publisher_notice(
			publisher, PROFD_ERROR_RUNTIME_HINT,
			"some generated code has no names: /tmp/perf-%u.map is older than "
			"its process, so the lines that it had may be another's; delete it "
			"before the program starts",
			jit->own_pid);
	if (jit->is_reading && jit->addresses.count && job_is_hung(&jit->reading.job))
		publisher_notice(publisher, PROFD_ERROR_BAD_FILE,
				 "reading a perf map or jitdump file hangs; meanwhile its "
				 "generated code has no names");
}

void jit_code_maintain(struct jit_code *jit)
{
	check_epoch(jit);
	if (jit->waiting)
		catch_up(jit, runtime_host_now_ns(jit->host));
	give_hints(jit, false);
}

/* For a process that has ended. If it must read once more, that reading calls this again. */
static void wind_up(struct jit_code *jit)
{
	if (jit->waiting)
		catch_up(jit, jit->ended_ns);
	if (jit->is_reading)
		return;
	settle_older_than(jit, UINT64_MAX);
	give_hints(jit, true);
}

void jit_code_end(struct jit_code *jit, bool by_exec)
{
	jit->facts.root = mapped_files_root(jit->host->files, jit->facts.pid);
	jit->ended_ns = runtime_host_now_ns(jit->host);
	if (by_exec)
		jit->facts.exec_ns = jit->ended_ns;
	jit->process = NULL;
	check_epoch(jit);
	wind_up(jit);
}

/* After this epoch, a second snapshot could no longer correct them. */
static void withdraw_unconfirmed_names(struct jit_code *jit)
{
	vector_for_each(entry, &jit->addresses) {
		if (!entry->waiting || !entry->serial)
			continue;
		conclude(jit, entry, NULL);
		publisher_notice(jit->host->publisher, PROFD_ERROR_RUNTIME_HINT,
				 "earlier Java samples have no names, as no map confirmed them in "
				 "time: run 'jcmd %u Compiler.perfmap' during the capture",
				 jit->own_pid);
	}
}

int jit_code_settle_all(struct jit_code_list *list, bool session_ends)
{
	struct jit_code *jit;
	int result = 0;

	LIST_FOREACH(jit, list, link) {
		check_epoch(jit);
		if (jit->waiting && catch_up(jit, runtime_host_now_ns(jit->host)))
			result = MUST_WAIT;
	}
	if (result)
		return result;
	LIST_FOREACH(jit, list, link) {
		if (jit->snapshot_is_older && !session_ends)
			withdraw_unconfirmed_names(jit);
		settle_older_than(jit, UINT64_MAX);
		give_hints(jit, true);
	}
	return 0;
}
