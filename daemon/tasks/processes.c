#include "daemon/tasks/processes.h"

#include <stdio.h>

#include "common/clock.h"

/* Longer than records wait for their turn, so that a reported exit comes first. */
#define CHECK_AFTER_NS (2 * NS_PER_S)
#define MAX_CHECKS_AT_ONCE 256
/* A runtime reports no renaming, so it is asked again, at intervals that double. */
#define FIRST_NAME_PAUSE_NS NS_PER_S
/* A thread that has no name may still be starting. */
#define FIRST_NAMELESS_PAUSE_NS (16 * NS_PER_MS)
#define LONGEST_NAME_PAUSE_NS (64 * NS_PER_S)

void processes_init(struct processes *processes, struct process_maps *maps, struct target *target,
		    struct jobs *jobs, struct publisher *publisher)
{
	*processes = (struct processes){
		.maps = maps, .target = target, .jobs = jobs, .publisher = publisher
	};
	TAILQ_INIT(&processes->ended);
	identities_init(&processes->identities, target, jobs, publisher);
}

static void thread_destroy(struct thread *thread)
{
	map_deinit(&thread->accepted_events);
	free(thread->runtime_name.text);
	free(thread);
}

static void remove_thread(struct processes *processes, struct thread *thread)
{
	struct process *process = thread->process;

	if (thread->ended)
		TAILQ_REMOVE(&processes->ended, thread, in_ended);
	LIST_REMOVE(thread, in_process);
	map_remove(&processes->by_tid, thread->tid);
	thread_destroy(thread);
	if (!LIST_EMPTY(&process->threads))
		return;
	process_maps_exit(processes->maps, &process->memory);
	identities_remove(&processes->identities, &process->identity);
	map_remove(&processes->by_pid, process->pid);
	free(process);
}

void processes_deinit(struct processes *processes)
{
	identities_deinit(&processes->identities);
	map_for_each(entry, &processes->by_tid)
		thread_destroy(entry->pointer);
	map_for_each(entry, &processes->by_pid) {
		struct process *process = entry->pointer;

		process_memory_deinit(&process->memory);
		free(process);
	}
	map_deinit(&processes->by_tid);
	map_deinit(&processes->by_pid);
	status_query_release(processes->newcomer);
	status_query_release(processes->check);
}

static struct profd_event thread_event(struct processes *processes, enum profd_event_type type,
				       const struct thread *thread)
{
	struct publisher *publisher = processes->publisher;
	struct profd_event event = {
		type,
		.thread = { publisher->now_ns, thread->process->pid, thread->tid },
	};

	if (type == PROFD_EVENT_THREAD_START)
		event.thread.parent_pid = thread->process->parent_pid;
	if (type == PROFD_EVENT_COMMAND)
		event.thread.name = catalog_add_text(&publisher->catalog, thread_best_name(thread));
	return event;
}

static void set_name(struct processes *processes, struct thread *thread, const char *name,
		     bool exec)
{
	snprintf(thread->name, sizeof(thread->name), "%s", name);
	free(take_ptr(thread->runtime_name.text));

	struct profd_event event = thread_event(processes, PROFD_EVENT_COMMAND, thread);

	event.thread.exec = exec;
	publisher_put(processes->publisher, &event);
}

int processes_ask_name(struct processes *processes, struct thread *thread,
		       const struct raw_sample *sample)
{
	struct runtime_name *known = &thread->runtime_name;
	uint64_t now_ns = processes->publisher->now_ns;
	const char *name;

	/* The first thread's name is also that of the process. */
	if (now_ns < known->due_ns || thread->tid == thread->process->pid || thread->ended)
		return 0;

	const struct runtime_thread seen = { thread->tid, thread->name, sample->walker,
					     sample->walk };
	int result = runtimes_name_thread(processes->maps->runtimes,
					  &thread->process->memory.for_runtimes, &seen, &name);

	if (result || !name)
		return result;
	known->pause_ns =
		MAX(2 * known->pause_ns, name[0] ? FIRST_NAME_PAUSE_NS : FIRST_NAMELESS_PAUSE_NS);
	known->pause_ns = MIN(known->pause_ns, LONGEST_NAME_PAUSE_NS);
	known->due_ns = now_ns + known->pause_ns;
	if (!name[0] || !strcmp(name, known->text ?: thread->name))
		return 0;
	free(known->text);
	known->text = strdup(name);

	const struct profd_event event = thread_event(processes, PROFD_EVENT_COMMAND, thread);

	publisher_put(processes->publisher, &event);
	return known->text ? 0 : -ENOMEM;
}

static void announce(struct processes *processes, const struct thread *thread, bool existing)
{
	struct profd_event event = thread_event(processes, PROFD_EVENT_THREAD_START, thread);

	event.thread.existing = existing;
	publisher_put(processes->publisher, &event);
}

void processes_restate(struct processes *processes, struct subscriber *subscriber)
{
	map_for_each(entry, &processes->by_tid) {
		const struct thread *thread = entry->pointer;
		struct profd_event start =
			thread_event(processes, PROFD_EVENT_THREAD_START, thread);
		struct profd_event name = thread_event(processes, PROFD_EVENT_COMMAND, thread);

		if (thread->ended)
			continue;
		start.thread.existing = true;
		subscriber_put(subscriber, &start);
		subscriber_put(subscriber, &name);
	}
	map_for_each(entry, &processes->by_pid) {
		const struct process *process = entry->pointer;

		if (process_is_alive(process))
			identities_restate(&processes->identities, &process->identity, subscriber);
	}
}

static void end_thread(struct processes *processes, struct thread *thread)
{
	if (thread->ended)
		return;

	struct profd_event event = thread_event(processes, PROFD_EVENT_THREAD_END, thread);

	publisher_put(processes->publisher, &event);
	thread->ended = true;
	thread->ended_ns = processes->publisher->now_ns;
	TAILQ_INSERT_TAIL(&processes->ended, thread, in_ended);
}

/* A false exit comes within exec, before the new program's first mapping. */
void processes_exit(struct processes *processes, struct thread *thread)
{
	struct process *process = thread->process;

	thread->exit_was_false = !thread->ended && !thread->unannounced &&
				 process->memory.in_exec && !process->memory.space.regions.count;
	if (thread->exit_was_false)
		identities_miss_program(&process->identity);
	end_thread(processes, thread);
}

/* The kernel reports a false exit at a privileged exec, and a true one when a thread takes over. */
static void revive(struct processes *processes, struct thread *thread)
{
	if (!thread->ended)
		return;
	thread->ended = thread->exit_was_false = false;
	TAILQ_REMOVE(&processes->ended, thread, in_ended);
	map_clear(&thread->accepted_events);
	announce(processes, thread, true);
}

static void doubt(struct processes *processes, struct thread *thread)
{
	thread->check_ns = thread->check_ns ?: processes->publisher->now_ns + CHECK_AFTER_NS;
}

void processes_see_ended(struct processes *processes, struct thread *thread,
			 const struct raw_sample *sample)
{
	struct process_memory *memory = &thread->process->memory;

	if (sample->has_snapshot && (thread->exit_was_false || !sample->in_kernel)) {
		revive(processes, thread);
		doubt(processes, thread);
		thread->unannounced = memory->stale = memory->unreported = true;
		return;
	}
	/* Freeing a large process takes a while. */
	thread->ended_ns = processes->publisher->now_ns;
	TAILQ_REMOVE(&processes->ended, thread, in_ended);
	TAILQ_INSERT_TAIL(&processes->ended, thread, in_ended);
}

void processes_doubt_threads(struct processes *processes)
{
	identities_doubt(&processes->identities);
	map_for_each(entry, &processes->by_tid)
		doubt(processes, entry->pointer);
}

void processes_check_doubts(struct processes *processes)
{
	struct thread_status threads[MAX_CHECKS_AT_ONCE];
	size_t count = 0;

	if (!processes->target->is_live || processes->check)
		return;
	map_for_each(entry, &processes->by_tid) {
		struct thread *thread = entry->pointer;

		if (thread->ended || !thread->tid || !thread->check_ns ||
		    thread->check_ns > processes->publisher->now_ns)
			continue;
		thread->being_checked = true;
		threads[count++] =
			(struct thread_status){ .pid = thread->process->pid, .tid = thread->tid };
		if (count == MAX_CHECKS_AT_ONCE)
			break;
	}
	if (count)
		processes->check =
			status_query_start(processes->target, processes->jobs, threads, count);
}

static void take_check(struct processes *processes, const struct thread_status *status)
{
	struct thread *thread = processes_find(processes, status->tid);
	int error = status->error;

	/* Its id may have gone to another thread meanwhile. */
	if (!thread || !thread->being_checked)
		return;
	thread->being_checked = false;
	thread->check_ns = 0;
	if (error == -ENOENT || error == -ESRCH || error == -EACCES || error == -EPERM)
		end_thread(processes, thread);
	else if (error || thread->unannounced)
		doubt(processes, thread);
}

void processes_continue(struct processes *processes)
{
	if (!processes->check || !processes->check->finished)
		return;
	for (size_t i = 0; i < processes->check->count; i++)
		take_check(processes, &processes->check->threads[i]);
	status_query_release(take_ptr(processes->check));
}

bool process_is_alive(const struct process *process)
{
	const struct thread *thread;

	LIST_FOREACH(thread, &process->threads, in_process)
		if (!thread->ended)
			return true;
	return false;
}

void processes_doubt_mappings(struct processes *processes, uint64_t end_ns)
{
	if (!process_maps_note_loss(processes->maps, end_ns))
		return;
	map_for_each(entry, &processes->by_pid)
		process_memory_doubt(&((struct process *)entry->pointer)->memory);
}

void processes_mark_maps_stale(struct processes *processes)
{
	map_for_each(entry, &processes->by_pid) {
		struct process *process = entry->pointer;

		process->memory.stale |= process_is_alive(process);
	}
}

int processes_refresh_maps(struct processes *processes)
{
	bool must_wait = false;

	map_for_each(entry, &processes->by_pid) {
		struct process *process = entry->pointer;
		int result = process_maps_refresh(processes->maps, &process->memory);

		if (result < 0)
			return result;
		must_wait |= result == MUST_WAIT;
	}
	return must_wait ? MUST_WAIT : 0;
}

void processes_reap(struct processes *processes, uint64_t time_ns)
{
	for (struct thread *thread = TAILQ_FIRST(&processes->ended), *next;
	     thread && thread->ended_ns < time_ns; thread = next) {
		next = TAILQ_NEXT(thread, in_ended);
		remove_thread(processes, thread);
	}
}

/* Ends and frees the threads of @process but @spared; without one, the process goes too. */
static void remove_threads(struct processes *processes, struct process *process,
			   const struct thread *spared)
{
	for (struct thread *thread = LIST_FIRST(&process->threads), *next; thread; thread = next) {
		next = LIST_NEXT(thread, in_process);
		if (thread != spared) {
			end_thread(processes, thread);
			remove_thread(processes, thread);
		}
	}
}

static struct process *find_or_add_process(struct processes *processes, const struct raw_task *task)
{
	struct process *process = map_get_pointer(&processes->by_pid, task->pid);

	if (process)
		return process;
	process = calloc(1, sizeof(*process));
	if (!process || map_set_pointer(&processes->by_pid, task->pid, process)) {
		free(process);
		return NULL;
	}
	process->pid = task->pid;
	process_memory_init(&process->memory, task->pid);
	process->parent_pid = task->parent_pid;
	return process;
}

/* Whatever had this id before has gone, even if its exit was lost. */
static struct thread *add_thread(struct processes *processes, const struct raw_task *task,
				 bool existing)
{
	struct thread *previous = map_get_pointer(&processes->by_tid, task->tid);

	if (previous) {
		end_thread(processes, previous);
		remove_thread(processes, previous);
	}

	struct process *process = find_or_add_process(processes, task);
	struct thread *thread = process ? calloc(1, sizeof(*thread)) : NULL;

	if (!thread || map_set_pointer(&processes->by_tid, task->tid, thread)) {
		free(thread);
		return NULL;
	}
	thread->tid = task->tid;
	thread->process = process;

	bool is_first = LIST_EMPTY(&process->threads);

	LIST_INSERT_HEAD(&process->threads, thread, in_process);
	announce(processes, thread, existing);
	set_name(processes, thread, task->name, false);
	if (is_first)
		identities_add(&processes->identities, &process->identity, task->pid,
			       existing ? 0 : task->parent_pid);
	return thread;
}

static struct thread *find_thread(const struct processes *processes, uint32_t pid, uint32_t tid)
{
	struct thread *thread = map_get_pointer(&processes->by_tid, tid);

	return thread && thread->process->pid == pid ? thread : NULL;
}

/* After 0, @newcomer is about this thread if /proc has answered, and NULL otherwise. */
static int ask_about_newcomer(struct processes *processes, uint32_t pid, uint32_t tid)
{
	struct status_query *query = processes->newcomer;

	if (query && (query->threads->pid != pid || query->threads->tid != tid))
		status_query_release(take_ptr(processes->newcomer));
	if (!pid || !processes->target->is_live)
		return 0;
	if (!processes->newcomer)
		processes->newcomer =
			status_query_start(processes->target, processes->jobs,
					   &(struct thread_status){ .pid = pid, .tid = tid }, 1);
	query = processes->newcomer;
	if (!query)
		return -ENOMEM;
	if (!query->finished && !job_is_overdue(&query->job))
		return MUST_WAIT;
	if (!query->finished || query->threads->error)
		status_query_release(take_ptr(processes->newcomer));
	return 0;
}

static int add_unannounced(struct processes *processes, uint32_t pid, uint32_t tid,
			   struct thread **ret)
{
	const struct thread *leader = find_thread(processes, pid, pid);
	struct raw_task task = { .pid = pid, .tid = tid, .name = pid ? "[unknown]" : "[idle]" };
	int error = ask_about_newcomer(processes, pid, tid);

	if (error)
		return error;
	if (processes->newcomer) {
		task.name = processes->newcomer->threads->name;
		task.parent_pid = processes->newcomer->threads->parent_pid;
	} else if (leader) {
		task.name = leader->name;
	}

	struct thread *thread = add_thread(processes, &task, true);

	status_query_release(take_ptr(processes->newcomer));
	if (!thread)
		return -ENOMEM;
	thread->unannounced = true;
	doubt(processes, thread);
	*ret = thread;
	return 0;
}

int processes_thread(struct processes *processes, uint32_t pid, uint32_t tid, struct thread **ret)
{
	struct thread *thread = find_thread(processes, pid, tid);

	if (!thread)
		return add_unannounced(processes, pid, tid, ret);
	*ret = thread;
	return 0;
}

int processes_map(struct processes *processes, const struct record *record)
{
	uint32_t pid = record->mapping.pid;
	struct process *process = map_get_pointer(&processes->by_pid, pid);

	if (!process) {
		struct thread *leader;
		int error = processes_thread(processes, pid, pid, &leader);

		if (error)
			return error;
		process = leader->process;
	}
	if (process_maps_await(processes->maps, &process->memory))
		return MUST_WAIT;
	identities_map_file(&processes->identities, &process->identity, record->mapping.path);
	return process_maps_apply(processes->maps, &process->memory, record);
}

int processes_await_maps(struct processes *processes, const struct record *record)
{
	const struct raw_task *task = &record->task;
	struct process *process = NULL;

	if (record->type == RECORD_FORK && task->pid != task->parent_pid)
		process = map_get_pointer(&processes->by_pid, task->parent_pid);
	else if (record->type == RECORD_COMMAND && task->exec)
		process = map_get_pointer(&processes->by_pid, task->pid);
	return process ? process_maps_await(processes->maps, &process->memory) : 0;
}

struct thread *processes_add_existing(struct processes *processes, const struct raw_task *task)
{
	struct thread *thread = find_thread(processes, task->pid, task->tid);

	if (!thread)
		return add_thread(processes, task, true);
	revive(processes, thread);
	set_name(processes, thread, task->name, false);
	identities_see_running(&processes->identities, &thread->process->identity, 0);
	thread->runtime_name.due_ns = 0;
	thread->process->memory.unreported = false;
	thread->process->memory.stale = true;
	return thread;
}

int processes_fork(struct processes *processes, const struct raw_task *task)
{
	bool new_process = task->pid != task->parent_pid;
	struct process *previous = map_get_pointer(&processes->by_pid, task->pid);

	if (new_process && previous)
		remove_threads(processes, previous, NULL);

	const struct thread *creator = find_thread(processes, task->parent_pid, task->parent_tid);
	char name[THREAD_NAME_BYTES] = "[unknown]";
	struct raw_task named = *task;

	if (creator)
		memcpy(name, creator->name, sizeof(name));
	named.name = name;

	struct thread *thread = add_thread(processes, &named, false);

	if (!thread)
		return -ENOMEM;

	const struct process *parent = map_get_pointer(&processes->by_pid, task->parent_pid);

	if (!new_process)
		return 0;
	return process_maps_fork(processes->maps, parent ? &parent->memory : NULL,
				 &thread->process->memory);
}

int processes_rename(struct processes *processes, const struct raw_task *task)
{
	struct thread *thread = find_thread(processes, task->pid, task->tid);
	bool is_new = !thread;

	if (is_new)
		thread = add_thread(processes, task, true);
	if (!thread)
		return -ENOMEM;
	if (task->exec) {
		revive(processes, thread);
		thread->unannounced = false;
		remove_threads(processes, thread->process, thread);
		identities_exec(&processes->identities, &thread->process->identity);
		if (process_maps_exec(processes->maps, &thread->process->memory))
			return -ENOMEM;
	}
	if (!task->exec && is_new)
		return 0;
	set_name(processes, thread, task->name, task->exec);
	/* A thread that keeps changing its name would have another by the time that was read. */
	thread->runtime_name.due_ns = thread->runtime_name.was_renamed ? UINT64_MAX : 0;
	thread->runtime_name.was_renamed = true;
	return 0;
}
