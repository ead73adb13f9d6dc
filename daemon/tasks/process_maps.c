#include "daemon/tasks/process_maps.h"

#include <fnmatch.h>

#include "common/clock.h"
#include "common/proc_text.h"
#include "daemon/target/proc_files.h"

/* Unmapping is never reported, so regions pile up until /proc is read again. */
#define SPARE_REGIONS 1024
/* Linkers align segments to huge pages at most, so addresses outrun offsets by about this much. */
#define MAX_SEGMENT_GAP (4 * MIB)

typedef VECTOR(struct raw_mapping) mapping_vector;

struct maps_reading {
	struct job job;
	struct process_maps *maps;
	struct process_memory *memory; /* NULL once the process has gone */
	uint64_t losses;               /* as it began */
	bool outdated;                 /* it was overdue, and a record has been applied meanwhile */
	bool overdue;

	/* The job uses only these. */
	struct target *target;
	uint32_t pid;
	int error;
	struct buffer text;
};

void process_maps_init(struct process_maps *maps, struct runtime_host *host,
		       struct runtimes *runtimes)
{
	*maps = (struct process_maps){ .host = host, .runtimes = runtimes };
}

void process_maps_deinit(struct process_maps *maps)
{
	lookahead_deinit(&maps->lookahead);
}

void process_memory_init(struct process_memory *memory, uint32_t pid)
{
	*memory = (struct process_memory){ .for_runtimes = { .pid = pid, .space = &memory->space },
					   .stale = true };
}

void process_memory_deinit(struct process_memory *memory)
{
	if (memory->reading)
		memory->reading->memory = NULL;
	address_space_deinit(&memory->space);
}

static uint64_t now_ns(const struct process_maps *maps)
{
	return maps->host->publisher->now_ns;
}

static bool is_anonymous(const char *path)
{
	/* Erlang and .NET generate code in the last two, which only root could open to find out. */
	static const char *const prefixes[] = { "//",    "/anon_hugepage", "/dev/zero",
						"/SYSV", "/memfd:vmem",    "/memfd:doublemapper" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(path, prefixes[i], strlen(prefixes[i])))
			return true;
	return path[0] != '/' && strcmp(path, VDSO_PATH) != 0;
}

/* Whether code could have been copied there. A file on hugetlbfs is deleted once it is mapped. */
static bool may_hold_a_copy(const char *path)
{
	return is_anonymous(path) || !fnmatch(MEMFD_PATTERN, path, 0) ||
	       proc_path_length(path) < strlen(path);
}

/* *@ret is a reference, or NULL for anonymous memory. @time_ns is 0 for a mapping from /proc. */
static int open_file(struct process_maps *maps, const struct raw_mapping *mapping, uint64_t time_ns,
		     struct mapped_file **ret)
{
	*ret = NULL;
	if (!is_anonymous(mapping->path)) {
		*ret = mapped_files_open(maps->host->files, mapping,
					 time_ns ? time_ns + maps->host->realtime_offset_ns : 0);
		if (!*ret)
			return -ENOMEM;
	}
	if (*ret && maps->probes &&
	    probes_see_file(maps->probes, *ret, mapping->pid,
			    mapped_files_root(maps->host->files, mapping->pid)))
		return -ENOMEM;
	return runtimes_see_file(
		maps->runtimes,
		(struct runtime_sighting){ .file = *ret,
					   .pid = mapping->pid,
					   .address = mapping->start,
					   .offset = mapping->offset,
					   .mapped_bytes = mapping->end - mapping->start,
					   .found_at_attach = !time_ns });
}

static bool replaces_all(const struct record *record)
{
	return (record->type == RECORD_COMMAND && record->task.exec) ||
	       (record->type == RECORD_FORK && record->task.pid != record->task.parent_pid);
}

int process_maps_foresee(struct process_maps *maps, const struct record *record)
{
	if (record->type == RECORD_MAPPING) {
		const struct raw_mapping *mapping = &record->mapping;
		struct mapped_file *file;
		int error = open_file(maps, mapping, record->time_ns, &file);

		if (error)
			return error;
		return lookahead_add(&maps->lookahead, mapping->pid,
				     (struct pending_change){ record->time_ns, mapping->start,
							      mapping->end, mapping->offset,
							      file });
	}
	if (!replaces_all(record))
		return 0;

	const struct raw_task *task = &record->task;

	if (record->type == RECORD_FORK &&
	    mapped_files_inherit_root(maps->host->files, task->pid, task->parent_pid))
		return -ENOMEM;
	return lookahead_add(
		&maps->lookahead, task->pid,
		(struct pending_change){ .time_ns = record->time_ns, .end = UINT64_MAX });
}

void process_maps_pass(struct process_maps *maps, const struct record *record)
{
	if (record->type == RECORD_MAPPING)
		mapped_file_release(lookahead_take(&maps->lookahead, record->mapping.pid,
						   record->time_ns, record->mapping.start));
	else if (replaces_all(record))
		lookahead_take(&maps->lookahead, record->task.pid, record->time_ns, 0);
}

/* Takes over the reference to @file. /proc also lists memory that is not new to the runtimes. */
static int map_file(struct process_maps *maps, struct process_memory *memory,
		    const struct raw_mapping *mapping, struct mapped_file *file, bool is_new,
		    uint64_t certain_from_ns)
{
	int error = address_space_map(&memory->space, mapping->start, mapping->end, mapping->offset,
				      file);

	mapped_file_release(file);
	if (error)
		return error;

	struct region *region = address_space_find(&memory->space, mapping->start);

	region->certain_from_ns = certain_from_ns;
	region->is_shared = !region->file && mapping->inode;
	return is_new ? runtimes_map(maps->runtimes, &memory->for_runtimes, region) : 0;
}

static bool holds_same_code(const struct region *region, const struct raw_mapping *mapping)
{
	if (!region->file)
		return is_anonymous(mapping->path);
	return !is_anonymous(mapping->path) && region->file->inode == mapping->inode &&
	       region->offset - region->code.start == mapping->offset - mapping->start;
}

/*
 * /proc tells what has held an address since the end of a loss. If that is what held it before, it
 * is taken to have stayed, unless files are known to come and go there.
 */
static uint64_t certain_from(const struct process_maps *maps, const struct region *known,
			     const struct raw_mapping *mapping)
{
	if (!known || !holds_same_code(known, mapping))
		return maps->loss_end_ns;
	if (known->certain_from_ns != REGION_IN_DOUBT)
		return known->certain_from_ns;
	return known->reused ? maps->loss_end_ns : 0;
}

static int adopt_mapping(struct process_maps *maps, struct process_memory *memory,
			 const struct raw_mapping *mapping)
{
	struct region *known = address_space_find(&memory->space, mapping->start);
	uint64_t certain_from_ns = certain_from(maps, known, mapping);
	struct mapped_file *file;

	if (lookahead_overlaps(&maps->lookahead, mapping->pid, mapping->start, mapping->end))
		return 0;
	/* Keep the file that was opened back then: it may since have been deleted. */
	if (known && known->file && mapped_file_may_be_read(known->file) &&
	    holds_same_code(known, mapping) && known->code.start == mapping->start &&
	    known->code.end == mapping->end) {
		known->unmapped = false;
		known->certain_from_ns = certain_from_ns;
		return 0;
	}

	int error = open_file(maps, mapping, 0, &file);

	return error ?: map_file(maps, memory, mapping, file, file || !known, certain_from_ns);
}

/* Tells the @copies before @data, which a file maps and cannot run, that it follows them. */
static int note_following_data(struct process_maps *maps, struct process_memory *memory,
			       const mapping_vector *copies, const struct raw_mapping *data)
{
	struct raw_mapping file = *data;

	/* There is no code at its offset, for which an archive could be searched. */
	file.offset = 0;
	vector_for_each(copy, copies) {
		struct region *region = address_space_find(&memory->space, copy->start);

		if (data->start - copy->start > data->offset + MAX_SEGMENT_GAP ||
		    copy->inode == data->inode || !region || region->bound || region->data.file ||
		    lookahead_overlaps(&maps->lookahead, copy->pid, copy->start, copy->end))
			continue;
		region->data =
			(struct following_data){ mapped_files_open(maps->host->files, &file, 0),
						 data->start, data->offset };
		if (!region->data.file)
			return -ENOMEM;
	}
	return 0;
}

static int adopt_lines(struct process_maps *maps, struct process_memory *memory, char *text)
{
	AUTO(vector_guard) mapping_vector copies = { 0 };
	uint64_t last_inode = 0;
	int error = 0;

	for (struct proc_mapping line; !error && proc_next_mapping(&text, &line);) {
		struct raw_mapping mapping = { .pid = memory->for_runtimes.pid,
					       .start = line.start,
					       .end = line.end,
					       .offset = line.offset,
					       .device = line.device,
					       .inode = line.inode,
					       .path = line.path };

		if (line.executable) {
			error = adopt_mapping(maps, memory, &mapping);
			if (!error && may_hold_a_copy(line.path))
				error = vector_push(&copies, mapping);
		} else if (!is_anonymous(line.path)) {
			/* Otherwise a file begins here, and has no code before it. */
			if (line.offset || line.inode == last_inode)
				error = note_following_data(maps, memory, &copies, &mapping);
			copies.count = 0;
			last_inode = line.inode;
		}
	}
	return error;
}

static int adopt_all(struct process_maps *maps, struct process_memory *memory, char *text)
{
	struct target *target = maps->host->target;

	target->look_ahead(target);
	maps->all_in_doubt = false;
	/* What is marked now must outlast the samples that are still queued. */
	if (now_ns(maps) >= memory->next_reading_ns) {
		address_space_age(&memory->space);
	} else {
		vector_for_each(region, &memory->space.regions)
			region->unmapped = true;
	}

	int error = adopt_lines(maps, memory, text);

	memory->regions_at_reading = 0;
	vector_for_each(region, &memory->space.regions)
		memory->regions_at_reading += !region->unmapped;
	return error;
}

static void run_reading(struct job *job)
{
	struct maps_reading *reading = container_of(job, struct maps_reading, job);

	reading->error = proc_read(reading->target, OPENER_MAPS, reading->pid, 0, &reading->text);
}

/* A process that has gone keeps what it had. */
static void take_reading(struct process_maps *maps, struct process_memory *memory,
			 struct maps_reading *reading)
{
	struct publisher *publisher = maps->host->publisher;

	memory->reading = NULL;
	if (reading->outdated || reading->losses != maps->losses) {
		memory->stale = true;
		return;
	}
	if (!reading->error && reading->text.size &&
	    adopt_all(maps, memory, (char *)reading->text.data))
		publisher->catalog.error = -ENOMEM;
	memory->next_reading_ns =
		MAX(clock_now_ns() - publisher->start_ns, now_ns(maps) + 1) + NS_PER_S;
}

static void finish_reading(struct job *job)
{
	AUTO_FREE struct maps_reading *reading = container_of(job, struct maps_reading, job);

	if (reading->memory)
		take_reading(reading->maps, reading->memory, reading);
	buffer_deinit(&reading->text);
}

static int start_reading(struct process_maps *maps, struct process_memory *memory)
{
	if (memory->reading)
		return 0;
	memory->stale = false;
	if (!maps->host->target->is_live)
		return 0;
	memory->reading = malloc(sizeof(*memory->reading));
	if (!memory->reading)
		return -ENOMEM;
	*memory->reading = (struct maps_reading){
		.job = { .run = run_reading,
			 .finish = finish_reading,
			 .device = JOB_DEVICE_MEMORY },
		.maps = maps,
		.memory = memory,
		.losses = maps->losses,
		.target = maps->host->target,
		.pid = memory->for_runtimes.pid,
	};
	jobs_submit(maps->host->jobs, &memory->reading->job);
	return 0;
}

int process_maps_await(struct process_maps *maps, struct process_memory *memory)
{
	struct maps_reading *reading = memory->reading;

	if (!reading || reading->overdue)
		return 0;
	if (!job_is_overdue(&reading->job))
		return MUST_WAIT;
	reading->overdue = true;
	publisher_notice(maps->host->publisher, PROFD_ERROR_BAD_FILE,
			 "the mappings of process %u are slow to read; meanwhile its code may have "
			 "no names",
			 reading->pid);
	return 0;
}

int process_maps_refresh(struct process_maps *maps, struct process_memory *memory)
{
	int error = memory->stale ? start_reading(maps, memory) : 0;

	return error ?: process_maps_await(maps, memory);
}

int process_maps_recheck(struct process_maps *maps, struct process_memory *memory)
{
	/* Without records, /proc is worth reading for any sample newer than the last reading. */
	uint64_t haste_ns = memory->unreported ? NS_PER_S : 0;

	if (memory->reading || now_ns(maps) + haste_ns < memory->next_reading_ns)
		return 0;
	memory->stale = true;
	return process_maps_refresh(maps, memory);
}

/* A record changes @memory. During a loss, another that was lost may have followed it. */
static uint64_t note_change(struct process_maps *maps, struct process_memory *memory)
{
	if (memory->reading)
		memory->reading->outdated = true;
	if (now_ns(maps) >= maps->loss_end_ns) {
		maps->all_in_doubt = false;
		return 0;
	}
	memory->stale = true;
	return REGION_IN_DOUBT;
}

/* Whether @mapping may be a copy of the code that it replaces. It may also follow a dlclose(). */
static bool may_move_code(const struct process_memory *memory, const struct raw_mapping *mapping)
{
	const struct region *known = address_space_find(&memory->space, mapping->start);

	if (!known || !may_hold_a_copy(mapping->path))
		return false;
	return known->replaced_file || known->data.file ||
	       (known->file && known->file->inode != mapping->inode &&
		fnmatch(MEMFD_PATTERN, known->file->path, 0));
}

/* A program is never unloaded, so this needs no /proc, which a short-lived process soon lacks. */
static bool moves_program(const struct process_memory *memory, const struct raw_mapping *mapping)
{
	const struct region *known = address_space_find(&memory->space, mapping->start);

	return mapping->start >= memory->program_start && mapping->end <= memory->program_end &&
	       may_move_code(memory, mapping) && (known->bound || !known->replaced_file);
}

int process_maps_apply(struct process_maps *maps, struct process_memory *memory,
		       const struct record *record)
{
	const struct raw_mapping *mapping = &record->mapping;
	struct mapped_file *file =
		lookahead_take(&maps->lookahead, mapping->pid, record->time_ns, mapping->start);
	int error = file ? 0 : open_file(maps, mapping, record->time_ns, &file);

	if (error)
		return error;
	if (moves_program(memory, mapping)) {
		mapped_file_release(file);
		return 0;
	}
	/* The kernel maps the program first. */
	if (memory->in_exec && !memory->space.regions.count) {
		memory->program_start = mapping->start;
		memory->program_end = mapping->end;
	}

	bool may_be_copy = may_move_code(memory, mapping);

	error = map_file(maps, memory, mapping, file, true, note_change(maps, memory));
	if (!error && may_be_copy) {
		address_space_find(&memory->space, mapping->start)->replaced_file = true;
		memory->stale = true;
	}
	if (!error && memory->space.regions.count > 2 * memory->regions_at_reading + SPARE_REGIONS)
		error = process_maps_recheck(maps, memory);
	/* The record has been applied, so it is the next one that waits for a reading. */
	return MIN(error, 0);
}

int process_maps_exec(struct process_maps *maps, struct process_memory *memory)
{
	memory->for_runtimes.began_ns = runtime_host_now_ns(maps->host);

	int error = runtimes_exec(maps->runtimes, &memory->for_runtimes);

	address_space_deinit(&memory->space);
	memory->regions_at_reading = 0;
	memory->program_start = memory->program_end = 0;
	memory->stale = false;
	memory->in_exec = true;
	note_change(maps, memory);
	return error;
}

int process_maps_fork(struct process_maps *maps, const struct process_memory *parent,
		      struct process_memory *child)
{
	child->for_runtimes.began_ns = runtime_host_now_ns(maps->host);
	if (!parent)
		return 0;
	child->stale = parent->stale || parent->reading;
	child->regions_at_reading = parent->regions_at_reading;
	child->program_start = parent->program_start;
	child->program_end = parent->program_end;
	if (address_space_copy(&child->space, &parent->space))
		return -ENOMEM;
	if (note_change(maps, child) == REGION_IN_DOUBT)
		process_memory_doubt(child);
	return runtimes_fork(maps->runtimes, &parent->for_runtimes, &child->for_runtimes);
}

void process_maps_exit(struct process_maps *maps, struct process_memory *memory)
{
	uint32_t pid = memory->for_runtimes.pid;

	runtimes_exit(maps->runtimes, &memory->for_runtimes);
	process_memory_deinit(memory);
	if (!lookahead_overlaps(&maps->lookahead, pid, 0, UINT64_MAX))
		mapped_files_forget_root(maps->host->files, pid);
}

bool process_maps_note_loss(struct process_maps *maps, uint64_t end_ns)
{
	bool was_in_doubt = maps->all_in_doubt;

	maps->losses++;
	maps->loss_end_ns = MAX(maps->loss_end_ns, end_ns);
	maps->all_in_doubt = true;
	return !was_in_doubt;
}

void process_memory_doubt(struct process_memory *memory)
{
	memory->stale = true;
	address_space_doubt(&memory->space);
}
