#include "daemon/pipeline/pipeline.h"

#include <malloc.h>
#include <poll.h>

#include "common/clock.h"
#include "daemon/code/file_locations.h"
#include "daemon/pipeline/call_names.h"
#include "daemon/pipeline/causes.h"
#include "daemon/pipeline/epochs.h"
#include "daemon/pipeline/heaps.h"
#include "daemon/pipeline/status.h"

#define PROGRESS_EVERY_NS (200 * NS_PER_MS)
/* A job costs more than the few lines that one round adds, so it serves several rounds. */
#define LINE_PATIENCE_PER_LATENCY 3
#define MAX_LINE_PATIENCE_NS (2 * NS_PER_S)
#define HASTY_PAUSE_MS 10
#define UPKEEP_EVERY_NS NS_PER_S
#define KEEP_ENDED_THREADS_NS (500 * NS_PER_MS)
#define IDLE_FILE_BYTES (32 * MIB)
#define TRIM_EVERY_NS (10 * NS_PER_S)

struct pipeline {
	struct target *target;
	struct jobs *jobs;
	struct publisher publisher;
	struct attribute_table attributes;
	struct code_files code_files;
	struct mapped_files mapped_files;
	struct source_lines lines;
	struct kernel_code kernel;
	struct runtime_host runtime_host;
	struct runtimes *runtimes;
	struct probes *probes; /* or NULL */
	struct process_maps maps;
	struct processes processes;
	struct off_cpu off_cpu;
	struct heaps heaps;
	struct call_names call_names;
	struct epochs epochs;

	uint64_t line_patience_ns;
	bool program_has_ended; /* since the last progress, so its file may soon be overwritten */
	uint64_t last_progress_ns;
	uint64_t last_upkeep_ns;
	uint64_t last_trim_ns;
	bool sideband_was_lost;
	bool listing_mappings;
	struct error_counts errors;
	struct stack_builder builder; /* last: it is large, and mostly untouched */
};

static uint64_t foreseen_exec_ns(struct runtime_host *host, uint32_t pid)
{
	struct pipeline *pipeline = container_of(host, struct pipeline, runtime_host);

	if (host->target->is_live)
		host->target->look_ahead(host->target);
	return lookahead_next_replacement_ns(&pipeline->maps.lookahead, pid);
}

static void connect_modules(struct pipeline *pipeline, size_t catalog_bytes)
{
	struct publisher *publisher = &pipeline->publisher;
	struct target *target = pipeline->target;
	struct jobs *jobs = pipeline->jobs;

	attribute_table_init(&pipeline->attributes, publisher);
	code_files_init(&pipeline->code_files, target, jobs, publisher,
			target->request_walker ? runtimes_inspector(pipeline->runtimes) : NULL);
	mapped_files_init(&pipeline->mapped_files, &pipeline->code_files, target, jobs);
	source_lines_init(&pipeline->lines, jobs, publisher);
	kernel_code_init(&pipeline->kernel, target, jobs, publisher);
	process_maps_init(&pipeline->maps, &pipeline->runtime_host, pipeline->runtimes);
	processes_init(&pipeline->processes, &pipeline->maps, target, jobs, publisher);
	stack_builder_init(&pipeline->builder,
			   (struct stack_builder_parts){ .publisher = publisher,
							 .maps = &pipeline->maps,
							 .files = &pipeline->code_files,
							 .lines = &pipeline->lines,
							 .kernel = &pipeline->kernel,
							 .runtimes = pipeline->runtimes });
	off_cpu_init(&pipeline->off_cpu, &pipeline->processes, &pipeline->builder, target, jobs,
		     publisher);
	heaps_init(&pipeline->heaps, publisher, &pipeline->builder);
	call_names_init(&pipeline->call_names, publisher);
	epochs_init(&pipeline->epochs,
		    (struct epochs_parts){ .publisher = publisher,
					   .attributes = &pipeline->attributes,
					   .processes = &pipeline->processes,
					   .off_cpu = &pipeline->off_cpu,
					   .lines = &pipeline->lines,
					   .runtimes = pipeline->runtimes },
		    catalog_bytes, target->is_live);
}

int pipeline_create(struct target *target, uint64_t start_ns, uint64_t start_realtime_ns,
		    size_t catalog_bytes, struct pipeline **ret)
{
	AUTO_FREE struct pipeline *pipeline = calloc(1, sizeof(*pipeline));

	if (!pipeline)
		return -ENOMEM;

	int error = jobs_create(target->is_live, &pipeline->jobs);

	if (error)
		return error;
	pipeline->target = target;
	pipeline->publisher.start_ns = start_ns;
	pipeline->runtime_host = (struct runtime_host){
		.target = target,
		.jobs = pipeline->jobs,
		.files = &pipeline->mapped_files,
		.publisher = &pipeline->publisher,
		.realtime_offset_ns = start_realtime_ns - start_ns,
		.foreseen_exec_ns = foreseen_exec_ns,
	};
	error = runtimes_create(&pipeline->runtime_host, &pipeline->runtimes);
	if (error) {
		jobs_destroy(pipeline->jobs);
		return error;
	}
	connect_modules(pipeline, catalog_bytes);
	*ret = take_ptr(pipeline);
	return 0;
}

void pipeline_destroy(struct pipeline *pipeline)
{
	if (!pipeline)
		return;
	while (pipeline_is_busy(pipeline))
		pipeline_wait(pipeline);
	jobs_destroy(pipeline->jobs);
	call_names_deinit(&pipeline->call_names);
	heaps_deinit(&pipeline->heaps);
	off_cpu_deinit(&pipeline->off_cpu);
	stack_builder_deinit(&pipeline->builder);
	processes_deinit(&pipeline->processes);
	process_maps_deinit(&pipeline->maps);
	probes_destroy(pipeline->probes);
	runtimes_destroy(pipeline->runtimes);
	kernel_code_deinit(&pipeline->kernel);
	source_lines_deinit(&pipeline->lines);
	mapped_files_deinit(&pipeline->mapped_files);
	code_files_deinit(&pipeline->code_files);
	attribute_table_deinit(&pipeline->attributes);
	publisher_deinit(&pipeline->publisher);
	free(pipeline);
}

bool pipeline_is_busy(const struct pipeline *pipeline)
{
	return !jobs_are_idle(pipeline->jobs);
}

int pipeline_fd(const struct pipeline *pipeline)
{
	return jobs_fd(pipeline->jobs);
}

void pipeline_collect(struct pipeline *pipeline)
{
	jobs_collect(pipeline->jobs);
	processes_continue(&pipeline->processes);
	runtimes_continue(pipeline->runtimes);
	if (pipeline->probes)
		probes_continue(pipeline->probes);
}

void pipeline_wait(struct pipeline *pipeline)
{
	struct pollfd done = { .fd = pipeline_fd(pipeline), .events = POLLIN };

	if (poll(&done, 1, PIPELINE_RETRY_MS) > 0)
		pipeline_collect(pipeline);
}

int pipeline_define_attribute(struct pipeline *pipeline, const struct profd_attributes *attributes)
{
	int error = attribute_table_define(&pipeline->attributes, attributes);

	if (!error)
		heaps_note_attribute(&pipeline->heaps, attributes);
	if (!error && !pipeline->target->has_measured_waits)
		off_cpu_note_attribute(
			&pipeline->off_cpu,
			&attribute_table_find(&pipeline->attributes, attributes->id)->definition);
	return error;
}

int pipeline_define_tracepoint(struct pipeline *pipeline, uint32_t id, const char *format,
			       size_t size)
{
	return attribute_table_define_tracepoint(&pipeline->attributes, id, format, size);
}

void pipeline_move_start(struct pipeline *pipeline, uint64_t start_ns)
{
	pipeline->publisher.start_ns = start_ns;
	off_cpu_restart_waits(&pipeline->off_cpu);
}

void pipeline_set_latency(struct pipeline *pipeline, uint64_t latency_ns)
{
	pipeline->line_patience_ns =
		MIN(LINE_PATIENCE_PER_LATENCY * latency_ns, MAX_LINE_PATIENCE_NS);
}

void pipeline_expect_kernel_frames(struct pipeline *pipeline)
{
	kernel_code_prepare(&pipeline->kernel);
}

static uint64_t since_start(const struct pipeline *pipeline, uint64_t time_ns)
{
	return time_ns - MIN(time_ns, pipeline->publisher.start_ns);
}

int pipeline_add_task(struct pipeline *pipeline, const struct raw_task *task, bool running,
		      uint64_t time_ns)
{
	const struct thread *known = processes_find(&pipeline->processes, task->tid);
	bool is_same = known && known->process->pid == task->pid && pipeline->target->is_live;
	/* After a false exit, a record may have brought it back already, and begun a wait. */
	bool is_watched = is_same && !known->ended && known->unannounced;

	/* It has exited since it was listed. */
	if (is_same && known->ended && !known->exit_was_false)
		return 0;

	struct thread *thread = processes_add_existing(&pipeline->processes, task);

	if (thread && !is_watched)
		off_cpu_begin(&pipeline->off_cpu, thread, running ? THREAD_RUNNING : THREAD_BLOCKED,
			      since_start(pipeline, time_ns));
	return thread ? 0 : -ENOMEM;
}

int pipeline_read_maps(struct pipeline *pipeline)
{
	return MIN(processes_refresh_maps(&pipeline->processes), 0);
}

void pipeline_expect_program(struct pipeline *pipeline, const char *name)
{
	runtimes_expect_program(pipeline->runtimes, name);
}

bool pipeline_seeks_runtimes(struct pipeline *pipeline)
{
	return processes_refresh_maps(&pipeline->processes) == MUST_WAIT ||
	       runtimes_are_starting(pipeline->runtimes);
}

struct probes *pipeline_probes(struct pipeline *pipeline)
{
	if (!pipeline->probes && !probes_create(pipeline->target, pipeline->jobs,
						&pipeline->publisher, &pipeline->probes))
		pipeline->call_names.probes = pipeline->maps.probes = pipeline->probes;
	return pipeline->probes;
}

uint32_t pipeline_longest_pause_ms(struct pipeline *pipeline, uint32_t with_runtime_ms)
{
	if (runtimes_are_in_haste(pipeline->runtimes))
		return HASTY_PAUSE_MS;
	return runtimes_are_in_use(pipeline->runtimes) ? with_runtime_ms : UINT32_MAX;
}

int pipeline_foresee(struct pipeline *pipeline, const struct record *record)
{
	if (record->type == RECORD_COMMAND && record->task.exec)
		identities_foresee_exec(&pipeline->processes.identities, record->task.pid);
	return process_maps_foresee(&pipeline->maps, record);
}

/* Outer frames seldom need anything new. */
void pipeline_read_ahead(struct pipeline *pipeline, const struct record *record)
{
	if (record->type != RECORD_SAMPLE || !record->sample.has_snapshot)
		return;

	uint64_t pc = record->sample.snapshot.pc;
	const struct pending_change *change =
		lookahead_find(&pipeline->maps.lookahead, record->pid, record->time_ns, pc);

	if (change) {
		if (change->file)
			file_locations_read_ahead(&pipeline->lines, change->file,
						  pc - change->start + change->offset);
		return;
	}

	const struct thread *thread = processes_find(&pipeline->processes, record->tid);
	const struct region *region =
		thread && !thread->ended ? address_space_find(&thread->process->memory.space, pc)
					 : NULL;

	if (region && region->file && pipeline->publisher.now_ns >= region->certain_from_ns)
		file_locations_read_ahead(&pipeline->lines, region->file,
					  pc - region->code.start + region->offset);
}

uint64_t pipeline_files_indexed(const struct pipeline *pipeline)
{
	return pipeline->code_files.indexed;
}

void pipeline_put_counter(struct pipeline *pipeline, struct profd_counter counter)
{
	attribute_table_put_counter(&pipeline->attributes, counter);
}

void pipeline_put_notice(struct pipeline *pipeline, enum profd_error_code code, const char *message)
{
	publisher_notice(&pipeline->publisher, code, "%s", message);
}

void pipeline_put_loss(struct pipeline *pipeline, enum profd_lost_cause cause, uint64_t count)
{
	const struct profd_event event = {
		PROFD_EVENT_LOST,
		.lost = { pipeline->publisher.now_ns, pipeline->last_progress_ns, cause, count },
	};

	if (!count)
		return;
	pipeline->errors.lost[cause] += count;
	publisher_put(&pipeline->publisher, &event);
	if (cause == PROFD_LOST_SIDEBAND)
		pipeline->sideband_was_lost = true;
}

void pipeline_doubt_mappings(struct pipeline *pipeline, uint64_t end_ns)
{
	processes_doubt_mappings(&pipeline->processes, since_start(pipeline, end_ns));
}

/* A thread that inherited an event and was also given its own reports everything twice. */
static bool is_duplicate(struct thread *thread, const struct record *record)
{
	if (!record->group)
		return false;

	uint64_t key = (uint64_t)record->group << 32 | record->cpu;
	uint64_t accepted = map_get(&thread->accepted_events, key);

	if (!accepted && record->event_id)
		map_set(&thread->accepted_events, key, record->event_id);
	return accepted && accepted != record->event_id;
}

static int put_sample(struct pipeline *pipeline, struct thread *thread, const struct record *record)
{
	const struct raw_sample *raw = &record->sample;
	const struct attribute *attribute =
		attribute_table_find(&pipeline->attributes, raw->attribute);
	struct publisher *publisher = &pipeline->publisher;

	if (!attribute) {
		pipeline_put_loss(pipeline, PROFD_LOST_DAMAGED, 1);
		return 0;
	}
	if (raw->attribute == pipeline->heaps.allocated)
		return heaps_put(&pipeline->heaps, thread, record);

	uint32_t flags = attribute->definition.flags;

	if (flags & PROFD_FLAG_BLOCKED && !pipeline->target->has_measured_waits)
		return off_cpu_put(&pipeline->off_cpu, thread, record);

	struct profd_event event = {
		PROFD_EVENT_SAMPLE,
		.sample = { publisher->now_ns, record->pid, record->tid, record->cpu,
			    raw->attribute, .weight = raw->weight, .number = raw->number,
			    .result = raw->result },
	};
	int error = stack_builder_build(&pipeline->builder, &thread->process->memory, thread->tid,
					raw, !(flags & PROFD_FLAG_PERIODIC), &event.sample.stack);

	if (error)
		return error;
	if (flags & PROFD_FLAG_LABEL)
		event.sample.label =
			call_names_label(&pipeline->call_names, attribute->definition.kind, raw);
	if (attribute->definition.kind == PROFD_ATTRIBUTE_SYSCALL)
		event.sample.cause = cause_of_file(&publisher->catalog, raw->name);
	if (attribute->tracepoint) {
		event.type = PROFD_EVENT_TRACEPOINT;
		event.tracepoint.value_count =
			tracepoint_format(attribute->tracepoint)->field_count;
		event.tracepoint.values = tracepoint_decode(attribute->tracepoint, raw->tracepoint);
	}
	if (flags & PROFD_FLAG_CPU_TIME && thread->wait.state != THREAD_RUNNING)
		off_cpu_see_running(&pipeline->off_cpu, thread);
	pipeline->errors.stack_ends[catalog_stack(&publisher->catalog, event.sample.stack).end]++;
	publisher_put(publisher, &event);
	return 0;
}

static int put_fork(struct pipeline *pipeline, const struct raw_task *task)
{
	int error = processes_fork(&pipeline->processes, task);

	if (!error)
		off_cpu_begin(&pipeline->off_cpu, processes_find(&pipeline->processes, task->tid),
			      THREAD_RUNNABLE, pipeline->publisher.now_ns);
	return error;
}

static int put_command(struct pipeline *pipeline, const struct raw_task *task)
{
	int error = processes_rename(&pipeline->processes, task);

	return error || !task->exec ? error
				    : heaps_note_exec(&pipeline->heaps, task->pid, task->name);
}

static int put_task_change(struct pipeline *pipeline, const struct record *record)
{
	if (record->type == RECORD_FORK)
		return put_fork(pipeline, &record->task);
	if (record->type == RECORD_COMMAND)
		return put_command(pipeline, &record->task);

	struct thread *thread = processes_find(&pipeline->processes, record->task.tid);

	if (!thread)
		return 0;
	off_cpu_count_run(&pipeline->off_cpu, thread);
	processes_exit(&pipeline->processes, thread);
	pipeline->program_has_ended |= !process_is_alive(thread->process);
	if (pipeline->heaps.retained && !process_is_alive(thread->process))
		heaps_note_exit(&pipeline->heaps, thread->process->pid);
	return 0;
}

static int put_sideband(struct pipeline *pipeline, const struct record *record)
{
	struct processes *processes = &pipeline->processes;
	struct thread *reporter = processes_find(processes, record->tid);

	if (reporter && is_duplicate(reporter, record)) {
		process_maps_pass(&pipeline->maps, record);
		return 0;
	}
	if (record->type == RECORD_MAPPING)
		return processes_map(processes, record);
	if (processes_await_maps(processes, record))
		return MUST_WAIT;
	process_maps_pass(&pipeline->maps, record);
	return put_task_change(pipeline, record);
}

static int put_timed(struct pipeline *pipeline, const struct record *record)
{
	struct thread *thread;

	/* An exiting task loses its ids before its last switch. */
	if (record->type != RECORD_SAMPLE && (int32_t)record->tid <= 0)
		return 0;

	/* Once for a whole burst of losses. */
	if (pipeline->sideband_was_lost)
		processes_doubt_threads(&pipeline->processes);
	pipeline->sideband_was_lost = false;

	int error = epochs_make_room(&pipeline->epochs);

	if (error)
		return error;
	if (record->type == RECORD_WAKING && cursor_left(&record->sample.waker))
		return off_cpu_put_waking(&pipeline->off_cpu, NULL, record);
	error = processes_thread(&pipeline->processes, record->pid, record->tid, &thread);
	if (error || is_duplicate(thread, record))
		return error;
	if (thread->ended)
		processes_see_ended(&pipeline->processes, thread, &record->sample);
	else
		identities_see_running(&pipeline->processes.identities, &thread->process->identity,
				       record->sample.cgroups_mark);
	error = processes_ask_name(&pipeline->processes, thread, &record->sample);
	if (error)
		return error;
	if (record->type == RECORD_SAMPLE)
		return put_sample(pipeline, thread, record);
	if (record->type == RECORD_WAKING)
		return off_cpu_put_waking(&pipeline->off_cpu, thread, record);
	return thread->ended ? 0 : off_cpu_put(&pipeline->off_cpu, thread, record);
}

static int put_record(struct pipeline *pipeline, const struct record *record)
{
	switch (record->type) {
	case RECORD_IGNORED:
		return 0;
	case RECORD_LOST:
		pipeline_put_loss(pipeline, record->loss.cause, record->loss.count);
		return 0;
	case RECORD_DESCRIPTION:
		return runtimes_take_description(pipeline->runtimes, record->sample.walker,
						 record->sample.walk);
	case RECORD_MAPPING:
	case RECORD_COMMAND:
	case RECORD_FORK:
	case RECORD_EXIT:
		return put_sideband(pipeline, record);
	default:
		return put_timed(pipeline, record);
	}
}

int pipeline_put(struct pipeline *pipeline, const struct record *record)
{
	bool late = !publisher_advance(&pipeline->publisher, record->time_ns);
	int error = put_record(pipeline, record);

	pipeline->errors.late_records += late && !error;
	return pipeline->publisher.catalog.error ?: error;
}

void pipeline_subscribe(struct pipeline *pipeline, struct subscriber *subscriber,
			struct event_sink *sink, const struct profd_features *features)
{
	publisher_subscribe(&pipeline->publisher, subscriber, sink, features);
	epochs_greet(&pipeline->epochs, subscriber);
}

void pipeline_unsubscribe(struct pipeline *pipeline, struct subscriber *subscriber,
			  enum profd_end_reason reason)
{
	/* A little more will fit, and it must have the last totals. */
	if (subscriber->missed_events) {
		subscriber->sink->pressure = SINK_SLOW;
		epochs_catch_up(&pipeline->epochs, subscriber);
	}
	publisher_unsubscribe(&pipeline->publisher, subscriber, reason);
}

bool pipeline_has_lines(struct pipeline *pipeline, uint64_t mark)
{
	return !source_lines_await(&pipeline->lines, mark);
}

int pipeline_reset(struct pipeline *pipeline)
{
	int error = epochs_reset(&pipeline->epochs);

	if (!error)
		pipeline->errors = (struct error_counts){ 0 };
	return error;
}

static void send_progress(struct pipeline *pipeline)
{
	struct publisher *publisher = &pipeline->publisher;
	struct subscriber *subscriber;

	LIST_FOREACH(subscriber, &publisher->subscribers, link)
		if (subscriber->missed_events && subscriber->sink->pressure == SINK_FLOWING)
			epochs_catch_up(&pipeline->epochs, subscriber);
	pipeline->last_progress_ns = publisher->now_ns;
	publisher_put(publisher, &(struct profd_event){ PROFD_EVENT_PROGRESS,
							.progress = { publisher->now_ns } });
}

void pipeline_advance(struct pipeline *pipeline, uint64_t time_ns)
{
	publisher_advance(&pipeline->publisher, time_ns);

	uint64_t now_ns = pipeline->publisher.now_ns;

	if (pipeline->target->is_live)
		off_cpu_copy_stacks(&pipeline->off_cpu);
	identities_advance(&pipeline->processes.identities);
	if (now_ns < pipeline->last_progress_ns + PROGRESS_EVERY_NS)
		return;
	source_lines_submit(&pipeline->lines,
			    pipeline->program_has_ended ? 0 : pipeline->line_patience_ns);
	pipeline->program_has_ended = false;
	processes_reap(&pipeline->processes, now_ns - MIN(now_ns, KEEP_ENDED_THREADS_NS));
	off_cpu_flush(&pipeline->off_cpu, NS_PER_S);
	if (now_ns >= pipeline->last_upkeep_ns + UPKEEP_EVERY_NS) {
		pipeline->last_upkeep_ns = now_ns;
		processes_check_doubts(&pipeline->processes);
		runtimes_maintain(pipeline->runtimes);
		mapped_files_trim(&pipeline->mapped_files);
		code_files_trim(&pipeline->code_files,
				MIN(IDLE_FILE_BYTES, 2 * pipeline->epochs.usual_catalog_bytes));
	}
	/* Closed files and replays leave holes that the heap would keep. */
	if (now_ns >= pipeline->last_trim_ns + TRIM_EVERY_NS && pipeline->target->is_live) {
		pipeline->last_trim_ns = now_ns;
		malloc_trim(0);
	}
	send_progress(pipeline);
}

uint64_t pipeline_flush(struct pipeline *pipeline)
{
	off_cpu_flush(&pipeline->off_cpu, 0);
	send_progress(pipeline);
	return pipeline->lines.batches_made;
}

int pipeline_finish(struct pipeline *pipeline)
{
	if (source_lines_await(&pipeline->lines, UINT64_MAX) ||
	    runtimes_settle(pipeline->runtimes, true) ||
	    identities_finish(&pipeline->processes.identities))
		return MUST_WAIT;
	heaps_finish(&pipeline->heaps);
	pipeline_flush(pipeline);
	return pipeline->publisher.catalog.error;
}

void pipeline_pause(struct pipeline *pipeline)
{
	off_cpu_pause(&pipeline->off_cpu);
	publisher_pause(&pipeline->publisher);
}

void pipeline_resume(struct pipeline *pipeline, uint64_t time_ns)
{
	publisher_resume(&pipeline->publisher, time_ns);
	off_cpu_resume(&pipeline->off_cpu, since_start(pipeline, time_ns));
}

void pipeline_set_cpu_time(struct pipeline *pipeline, uint64_t total_ns)
{
	publisher_put_cpu_time(&pipeline->publisher, total_ns);
}

uint64_t pipeline_time_on_cpus_ns(struct pipeline *pipeline)
{
	return off_cpu_count_all_runs(&pipeline->off_cpu);
}

uint64_t pipeline_time_ns(const struct pipeline *pipeline)
{
	return pipeline->publisher.now_ns;
}

int pipeline_list_mappings(struct pipeline *pipeline, json_t **ret)
{
	/* Only /proc knows what has been unmapped. */
	if (!pipeline->listing_mappings)
		processes_mark_maps_stale(&pipeline->processes);

	int error = processes_refresh_maps(&pipeline->processes);

	pipeline->listing_mappings = error == MUST_WAIT;
	if (!error)
		*ret = status_of_mappings(&pipeline->processes);
	return error;
}

json_t *pipeline_list_errors(const struct pipeline *pipeline)
{
	return status_of_errors(pipeline->errors, &pipeline->publisher);
}
