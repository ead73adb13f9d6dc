#include "daemon/pipeline/off_cpu.h"

#include "common/clock.h"
#include "daemon/pipeline/causes.h"

#define MAX_COPIES_AT_ONCE 128
/* A shorter wait would be over before /proc could be read. */
#define COPY_AFTER_NS (20 * NS_PER_MS)
/* A thread that is woken on its way off its CPU leaves that within microseconds. */
#define MAX_EARLY_WAKING_NS (100 * NS_PER_US)
/* A smaller argument is a descriptor or the like. */
#define LOWEST_ADDRESS 0x10000

struct blocked_walk {
	uint64_t walker;
	size_t size;
	uint8_t entries[];
};

void off_cpu_init(struct off_cpu *off_cpu, struct processes *processes,
		  struct stack_builder *builder, struct target *target, struct jobs *jobs,
		  struct publisher *publisher)
{
	*off_cpu = (struct off_cpu){ .processes = processes,
				     .builder = builder,
				     .publisher = publisher };
	blocked_stacks_init(&off_cpu->copies, target, jobs);
}

static void forget_walks(struct off_cpu *off_cpu)
{
	map_for_each(entry, &off_cpu->walks)
		free(entry->pointer);
	map_deinit(&off_cpu->walks);
}

void off_cpu_deinit(struct off_cpu *off_cpu)
{
	forget_walks(off_cpu);
	blocked_stacks_deinit(&off_cpu->copies);
}

void off_cpu_note_attribute(struct off_cpu *off_cpu, const struct profd_attributes *attributes)
{
	if (attributes->flags & PROFD_FLAG_BLOCKED)
		off_cpu->blocked_attribute = attributes->id;
	else if (attributes->flags & PROFD_FLAG_WAIT)
		off_cpu->runnable_attribute = attributes->id;
}

void off_cpu_restart_waits(struct off_cpu *off_cpu)
{
	map_for_each(entry, &off_cpu->processes->by_tid) {
		struct thread *thread = entry->pointer;

		thread->wait.began_ns = thread->wait.since_ns = 0;
	}
}

void off_cpu_carry_stacks(struct off_cpu *off_cpu, const struct catalog *old)
{
	struct catalog *catalog = &off_cpu->publisher->catalog;
	AUTO(map_deinit) struct map moved = { 0 };

	map_for_each(entry, &off_cpu->processes->by_tid) {
		struct thread *thread = entry->pointer;
		struct thread_wait *wait = &thread->wait;

		wait->stack = catalog_copy_stack(catalog, old, wait->stack, &moved);
		wait->next_stack = catalog_copy_stack(catalog, old, wait->next_stack, &moved);
		wait->cause = catalog_copy_cause(catalog, old, wait->cause, &moved);
		thread->block.cause = catalog_copy_cause(catalog, old, thread->block.cause, &moved);
	}
}

static uint32_t stack_of_wait(struct off_cpu *off_cpu, struct thread_wait *wait)
{
	struct publisher *publisher = off_cpu->publisher;
	const uint32_t empty = wait->unseen_start ? PROFD_STACK_PARTIAL : PROFD_STACK_NOT_CAPTURED;

	if (!wait->stack && wait->next_stack_ns <= publisher->now_ns)
		wait->stack = wait->next_stack;
	return wait->stack ?: catalog_add_stack(&publisher->catalog, &empty, 0);
}

static void send_wait(struct off_cpu *off_cpu, struct thread *thread)
{
	struct publisher *publisher = off_cpu->publisher;
	struct thread_wait *wait = &thread->wait;
	uint32_t attribute = wait->state == THREAD_BLOCKED ? off_cpu->blocked_attribute
							   : off_cpu->runnable_attribute;

	if (wait->state == THREAD_RUNNING || publisher->now_ns <= wait->since_ns)
		return;

	const struct profd_event event = {
		PROFD_EVENT_SAMPLE,
		.sample = { publisher->now_ns, thread->process->pid, thread->tid, wait->cpu,
			    attribute, stack_of_wait(off_cpu, wait),
			    publisher->now_ns - wait->since_ns,
			    .cause = wait->state == THREAD_BLOCKED ? wait->cause : 0 },
	};

	if (attribute && !off_cpu->paused)
		publisher_put(publisher, &event);
	wait->since_ns = publisher->now_ns;
}

void off_cpu_count_run(struct off_cpu *off_cpu, struct thread *thread)
{
	struct thread_wait *wait = &thread->wait;
	uint64_t now_ns = off_cpu->publisher->now_ns;

	if (!off_cpu->blocked_attribute || off_cpu->paused || thread->ended ||
	    wait->state != THREAD_RUNNING || now_ns <= wait->since_ns)
		return;
	off_cpu->run_ns += wait->is_watched ? now_ns - wait->since_ns : 0;
	wait->since_ns = now_ns;
}

uint64_t off_cpu_count_all_runs(struct off_cpu *off_cpu)
{
	map_for_each(entry, &off_cpu->processes->by_tid)
		off_cpu_count_run(off_cpu, entry->pointer);
	return off_cpu->run_ns;
}

void off_cpu_begin(struct off_cpu *off_cpu, struct thread *thread, enum thread_state state,
		   uint64_t time_ns)
{
	if (off_cpu->blocked_attribute)
		thread->wait = (struct thread_wait){ .state = state,
						     .began_ns = time_ns,
						     .since_ns = time_ns,
						     .is_watched = true,
						     .unseen_start = state == THREAD_BLOCKED };
}

void off_cpu_see_running(struct off_cpu *off_cpu, struct thread *thread)
{
	/* A thread that was only presumed to be waiting may have been running all along. */
	if (thread->wait.seen_switch)
		send_wait(off_cpu, thread);
	off_cpu_begin(off_cpu, thread, THREAD_RUNNING, off_cpu->publisher->now_ns);
}

static void send_switch(struct off_cpu *off_cpu, const struct record *record)
{
	struct publisher *publisher = off_cpu->publisher;
	const struct profd_event event = {
		PROFD_EVENT_CONTEXT_SWITCH,
		.context_switch = { publisher->now_ns, record->pid, record->tid, record->cpu,
				    record->type == RECORD_SWITCH_OUT, record->sample.preempted },
	};

	publisher_put(publisher, &event);
}

static void switch_out(struct thread_wait *wait, const struct record *record, uint32_t stack,
		       uint64_t now_ns)
{
	bool is_woken =
		wait->state == THREAD_RUNNING && now_ns - wait->cause_ns < MAX_EARLY_WAKING_NS;

	/* Without BPF, the stack came just before, as a sample. */
	if (!stack && wait->state == THREAD_RUNNING)
		stack = wait->next_stack;
	*wait = (struct thread_wait){
		.state = record->sample.preempted ? THREAD_RUNNABLE : THREAD_BLOCKED,
		.began_ns = now_ns,
		.since_ns = now_ns,
		.cpu = record->cpu,
		.stack = stack,
		.seen_switch = true,
		.cause = is_woken ? wait->cause : 0,
	};
}

/* Gives the thread's wait the stack that was copied for it. May give MUST_WAIT. */
static int take_copy(struct off_cpu *off_cpu, struct thread *thread)
{
	struct blocked_stack *copy = blocked_stacks_find(&off_cpu->copies, thread->tid);
	struct thread_wait *wait = &thread->wait;

	if (!copy->finished && !job_is_overdue(&copy->job))
		return MUST_WAIT;
	if (copy->finished && copy->sample.has_snapshot) {
		uint32_t unused;
		int error = stack_builder_build(off_cpu->builder, &thread->process->memory,
						thread->tid, &copy->sample, false, &unused);

		if (error)
			return error;
		wait->next_stack = stack_builder_end_with(off_cpu->builder, PROFD_STACK_PARTIAL);
	}
	/* /proc shows the present: this is the same wait only if it lasts until then. */
	wait->next_stack_ns =
		copy->finished ? copy->time_ns - off_cpu->publisher->start_ns : UINT64_MAX;
	wait->awaits_copy = false;
	blocked_stacks_drop(&off_cpu->copies, thread->tid);
	return 0;
}

static void forget_walk(struct off_cpu *off_cpu, uint32_t tid)
{
	free(map_get_pointer(&off_cpu->walks, tid));
	map_remove(&off_cpu->walks, tid);
}

static int keep_walk(struct off_cpu *off_cpu, uint32_t tid, const struct raw_sample *sample)
{
	size_t size = cursor_left(&sample->walk);
	struct blocked_walk *walk = malloc(sizeof(*walk) + size);

	forget_walk(off_cpu, tid);
	if (!walk || map_set_pointer(&off_cpu->walks, tid, walk)) {
		free(walk);
		return -ENOMEM;
	}
	*walk = (struct blocked_walk){ .walker = sample->walker, .size = size };
	memcpy(walk->entries, sample->walk.at, size);
	return 0;
}

static int build_stack(struct off_cpu *off_cpu, struct thread *thread, const struct record *record,
		       uint32_t *ret_stack)
{
	struct process_memory *memory = &thread->process->memory;
	const struct blocked_walk *walk = record->type == RECORD_BLOCKED
						  ? map_get_pointer(&off_cpu->walks, thread->tid)
						  : NULL;

	if (!walk)
		return stack_builder_build(off_cpu->builder, memory, record->tid, &record->sample,
					   true, ret_stack);

	struct raw_sample joined = record->sample;

	joined.walker = walk->walker;
	joined.walk = cursor_over(walk->entries, walk->size);
	return stack_builder_build(off_cpu->builder, memory, record->tid, &joined, true, ret_stack);
}

static uint64_t first_argument(const struct raw_sample *sample)
{
	const struct snapshot *snapshot = &sample->snapshot;

	return sample->has_snapshot
		       ? snapshot->registers[snapshot_argument_register(snapshot->machine)]
		       : 0;
}

int off_cpu_put(struct off_cpu *off_cpu, struct thread *thread, const struct record *record)
{
	const struct raw_sample *sample = &record->sample;
	uint64_t now_ns = off_cpu->publisher->now_ns;
	struct thread_wait *wait = &thread->wait;
	uint32_t stack = 0;

	if (record->type == RECORD_BLOCKED && !sample->has_snapshot && cursor_left(&sample->walk))
		return keep_walk(off_cpu, thread->tid, sample);

	int error = wait->awaits_copy ? take_copy(off_cpu, thread) : 0;

	if (!error && (sample->has_snapshot || cursor_left(&sample->kernel_frames) ||
		       cursor_left(&sample->user_frames)))
		error = build_stack(off_cpu, thread, record, &stack);
	if (error)
		return error;
	/* It has been used, or the thread has moved on. */
	if (off_cpu->walks.count)
		forget_walk(off_cpu, thread->tid);

	if (record->type == RECORD_BLOCKED ||
	    (record->type == RECORD_SWITCH_OUT && !sample->preempted))
		thread->block = (struct thread_block){ first_argument(sample), now_ns };

	switch (record->type) {
	case RECORD_SWITCH_OUT:
		off_cpu_count_run(off_cpu, thread);
		if (wait->seen_switch)
			off_cpu_see_running(off_cpu, thread);
		switch_out(wait, record, stack, now_ns);
		send_switch(off_cpu, record);
		break;
	case RECORD_WAKEUP:
		if (wait->state == THREAD_BLOCKED) {
			send_wait(off_cpu, thread);
			wait->state = THREAD_RUNNABLE;
		}
		break;
	case RECORD_SWITCH_IN:
		send_wait(off_cpu, thread);
		*wait = (struct thread_wait){ THREAD_RUNNING, .since_ns = now_ns,
					      .is_watched = true };
		send_switch(off_cpu, record);
		break;
	case RECORD_BLOCKED:
		if (wait->state == THREAD_RUNNING)
			off_cpu_begin(off_cpu, thread, THREAD_BLOCKED, now_ns);
		wait->since_ns = MIN(wait->since_ns, now_ns);
		/* A second report adds a runtime's frames. */
		wait->stack = stack ?: wait->stack;
		break;
	default:
		*wait = (struct thread_wait){ .state = THREAD_RUNNING, .next_stack = stack };
		break;
	}
	return 0;
}

/*
 * A lock's holder wakes only one of its waiters, which then wakes the next, and so on. Those merely
 * pass the lock on, if for most of the wait they had been waiting for it themselves.
 */
static bool passes_lock_on(const struct thread *waker, const struct thread *woken,
			   const struct record *record, uint64_t now_ns)
{
	const struct thread_block *own = &waker->block, *next = &woken->block;

	return own->cause && waker->process == woken->process && own->address >= LOWEST_ADDRESS &&
	       own->address == next->address && own->address == first_argument(&record->sample) &&
	       woken->wait.state == THREAD_BLOCKED && own->released_ns > next->began_ns &&
	       own->released_ns - next->began_ns > now_ns - own->released_ns;
}

static int describe_waker(struct off_cpu *off_cpu, struct thread *waker,
			  const struct record *record, uint32_t *ret_cause)
{
	struct catalog *catalog = &off_cpu->publisher->catalog;
	struct profd_cause cause = { .kind = PROFD_CAUSE_THREAD,
				     .pid = record->pid,
				     .tid = record->tid };
	int error = stack_builder_build(off_cpu->builder, &waker->process->memory, waker->tid,
					&record->sample, true, &cause.stack);

	if (error)
		return error;
	cause.name = catalog_add_text(catalog, thread_best_name(waker));
	*ret_cause = catalog_add_cause(catalog, &cause);
	return 0;
}

int off_cpu_put_waking(struct off_cpu *off_cpu, struct thread *waker, const struct record *record)
{
	struct thread *woken = processes_find(off_cpu->processes, (uint32_t)record->sample.weight);
	uint64_t now_ns = off_cpu->publisher->now_ns, released_ns = now_ns;
	uint32_t cause = 0;

	if (!woken)
		return 0;
	if (!waker) {
		cause = cause_of_waker(&off_cpu->publisher->catalog, record->sample.waker);
	} else if (passes_lock_on(waker, woken, record, now_ns)) {
		cause = waker->block.cause;
		released_ns = waker->block.released_ns;
	} else {
		int error = describe_waker(off_cpu, waker, record, &cause);

		if (error)
			return error;
	}
	woken->wait.cause = cause;
	woken->wait.cause_ns = now_ns;
	/* A timeout releases no lock. */
	woken->block.cause = waker ? cause : 0;
	woken->block.released_ns = released_ns;
	return 0;
}

void off_cpu_flush(struct off_cpu *off_cpu, uint64_t min_ns)
{
	if (!off_cpu->blocked_attribute)
		return;
	map_for_each(entry, &off_cpu->processes->by_tid) {
		struct thread *thread = entry->pointer;

		if (!thread->ended && thread->wait.since_ns + min_ns <= off_cpu->publisher->now_ns)
			send_wait(off_cpu, thread);
	}
}

static void take_finished_copies(struct off_cpu *off_cpu)
{
	uint32_t tids[MAX_COPIES_AT_ONCE];
	size_t count = 0;

	map_for_each(entry, &off_cpu->copies.by_tid)
		tids[count++] = (uint32_t)entry->key;
	for (size_t i = 0; i < count; i++) {
		struct thread *thread = processes_find(off_cpu->processes, tids[i]);

		if (thread && thread->wait.awaits_copy)
			take_copy(off_cpu, thread);
		else
			blocked_stacks_drop(&off_cpu->copies, tids[i]);
	}
}

static bool needs_copy(const struct thread *thread, uint64_t now_ns)
{
	const struct thread_wait *wait = &thread->wait;

	return !thread->ended && wait->state == THREAD_BLOCKED && !wait->stack &&
	       !wait->awaits_copy && !wait->next_stack_ns &&
	       wait->began_ns + COPY_AFTER_NS <= now_ns;
}

void off_cpu_copy_stacks(struct off_cpu *off_cpu)
{
	if (!off_cpu->blocked_attribute || off_cpu->paused)
		return;
	take_finished_copies(off_cpu);
	map_for_each(entry, &off_cpu->processes->by_tid) {
		struct thread *thread = entry->pointer;

		if (off_cpu->copies.by_tid.count == MAX_COPIES_AT_ONCE)
			return;
		if (needs_copy(thread, off_cpu->publisher->now_ns))
			thread->wait.awaits_copy = !blocked_stacks_request(
				&off_cpu->copies, thread->process->pid, thread->tid);
	}
}

void off_cpu_pause(struct off_cpu *off_cpu)
{
	off_cpu_flush(off_cpu, 0);
	off_cpu_count_all_runs(off_cpu);
	off_cpu->paused = true;
	forget_walks(off_cpu);
}

void off_cpu_resume(struct off_cpu *off_cpu, uint64_t time_ns)
{
	off_cpu->paused = false;
	/* Any thread may have run meanwhile. One that is running now will soon show it. */
	map_for_each(entry, &off_cpu->processes->by_tid)
		off_cpu_begin(off_cpu, entry->pointer, THREAD_BLOCKED, time_ns);
}
