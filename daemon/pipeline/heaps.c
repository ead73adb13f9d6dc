#include "daemon/pipeline/heaps.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/heap_mappings.h"
#include "daemon/runtimes/runtimes.h"

#define MAX_HELD_BLOCKS (1U << 20)
/* A program that is younger may still be loading its libraries. */
#define LOADING_NS (2 * NS_PER_S)

struct heap {
	struct map blocks;              /* to a struct held_block, by key */
	struct heap_mappings *mappings; /* only with probes: the sampler follows its own */
	uint64_t last_unmapped;
	bool awaits_sampler;
	uint64_t exec_ns;
	char program[THREAD_NAME_BYTES];
};

void heaps_init(struct heaps *heaps, struct publisher *publisher, struct stack_builder *builder)
{
	*heaps = (struct heaps){ .publisher = publisher, .builder = builder };
}

static void heap_destroy(struct heaps *heaps, struct heap *heap)
{
	map_for_each(entry, &heap->blocks)
		free(entry->pointer);
	heaps->block_count -= heap->blocks.count;
	map_deinit(&heap->blocks);
	free(heap->mappings);
	free(heap);
}

void heaps_deinit(struct heaps *heaps)
{
	map_for_each(entry, &heaps->by_pid)
		heap_destroy(heaps, entry->pointer);
	map_deinit(&heaps->by_pid);
}

static void see_file(void *context, const struct mapped_file *file)
{
	struct heaps *heaps = context;
	const char *notice = runtimes_heap_notice(file, !heaps->expects_sampler);

	if (notice)
		publisher_notice(heaps->publisher, PROFD_ERROR_RUNTIME_HINT, "%s", notice);
}

void heaps_note_attribute(struct heaps *heaps, const struct profd_attributes *attributes)
{
	if (!(attributes->flags & PROFD_FLAG_RETAINED))
		return;
	heaps->retained = attributes->id;
	heaps->allocated = attributes->id - 1;
	heaps->expects_sampler = attributes->perf_type == PERF_TYPE_BREAKPOINT;
	stack_builder_watch_files(heaps->builder, see_file, heaps);
}

/* NULL without memory. */
static struct heap *heap_of(struct heaps *heaps, uint32_t pid)
{
	struct heap *heap = map_get_pointer(&heaps->by_pid, pid);

	if (heap)
		return heap;
	heap = calloc(1, sizeof(*heap));
	if (heap && map_set_pointer(&heaps->by_pid, pid, heap))
		free(take_ptr(heap));
	return heap;
}

static void put_free(struct heaps *heaps, const struct held_block *block)
{
	const struct profd_event event = {
		PROFD_EVENT_FREE,
		.freed = { .time_ns = heaps->publisher->now_ns, .block = block->number },
	};

	publisher_put(heaps->publisher, &event);
}

static void free_block(struct heaps *heaps, struct heap *heap, uint64_t key)
{
	AUTO_FREE struct held_block *block = map_get_pointer(&heap->blocks, key);

	if (!block)
		return;
	put_free(heaps, block);
	map_remove(&heap->blocks, key);
	heaps->block_count--;
}

static int hold_block(struct heaps *heaps, struct heap *heap, uint64_t key,
		      struct profd_event *event)
{
	free_block(heaps, heap, key);
	if (!key || heaps->block_count == MAX_HELD_BLOCKS) {
		publisher_notice(heaps->publisher, PROFD_ERROR_CAPTURE_REDUCED,
				 "too many sampled blocks are held at once, so 'retained' lacks "
				 "some; give a longer --memory-interval");
		return 0;
	}

	AUTO_FREE struct held_block *block = malloc(sizeof(*block));

	if (!block || map_set_pointer(&heap->blocks, key, block))
		return -ENOMEM;
	*take_ptr(block) = (struct held_block){ .number = ++heaps->last_block,
						.stack_epoch = heaps->publisher->epoch,
						.stack = event->sample.stack };
	heaps->block_count++;
	event->sample.attributes = heaps->retained;
	event->sample.result = (int64_t)heaps->last_block;
	publisher_put(heaps->publisher, event);
	return 0;
}

/* The work on one report. */
struct change {
	struct heaps *heaps;
	struct heap *heap;
	struct profd_sample sample; /* with the report's own stack */
	int error;
};

static void put_allocation(struct change *change, struct heap_report report)
{
	struct profd_event event = { PROFD_EVENT_SAMPLE, .sample = change->sample };

	event.sample.weight = report.weight;
	publisher_put(change->heaps->publisher, &event);
	if (report.operation != HEAP_ALLOCATED_IN_RUNTIME)
		change->error = hold_block(change->heaps, change->heap, report.key, &event);
}

/* It keeps the stack of the whole, unless the ids have changed since. */
static void put_remainder(struct change *change, struct heap_report report)
{
	const struct held_block *origin = map_get_pointer(&change->heap->blocks, report.origin);
	struct profd_event event = { PROFD_EVENT_SAMPLE, .sample = change->sample };

	if (!origin || change->error)
		return;
	event.sample.weight = report.weight;
	if (origin->stack_epoch == change->heaps->publisher->epoch)
		event.sample.stack = origin->stack;
	change->error = hold_block(change->heaps, change->heap, report.key, &event);
}

static void take_cut(void *context, struct heap_report report)
{
	struct change *change = context;

	if (report.operation == HEAP_REMAINS)
		put_remainder(change, report);
	else
		free_block(change->heaps, change->heap, report.key);
}

static void put_mapping(struct change *change, struct heap_report report)
{
	struct heap *heap = change->heap;
	uint64_t size = roundup(report.weight, (uint64_t)getpagesize());
	const struct heap_mapping mapping = { .start = report.key,
					      .end = report.key + size,
					      .weight = size };

	/* The kernel refuses such a range. */
	if (mapping.end <= mapping.start || mapping.start % (uint64_t)getpagesize())
		return;
	if (!heap->mappings)
		heap->mappings = calloc(1, sizeof(*heap->mappings));
	if (!heap->mappings) {
		change->error = -ENOMEM;
		return;
	}

	bool was_known =
		heap_mappings_cut(heap->mappings, mapping.start, mapping.end, take_cut, change);

	if (report.operation == HEAP_UNMAPPED && was_known)
		heap->last_unmapped = mapping.start;
	/* Only if it was known before an mremap() is it known to have no file. */
	if (report.operation == HEAP_UNMAPPED || change->error ||
	    (report.origin && report.origin != heap->last_unmapped))
		return;
	report.key = heap_mappings_add(heap->mappings, mapping) ? mapping.start : 0;
	report.weight = size;
	put_allocation(change, report);
}

static struct heap_report report_of(const struct raw_sample *sample)
{
	const uint64_t *registers = sample->snapshot.registers;

	if (sample->heap.operation || !sample->has_snapshot)
		return sample->heap;
	return (struct heap_report){
		.operation = registers[HEAP_REGISTER(0)],
		.key = registers[HEAP_REGISTER(1)],
		.weight = registers[HEAP_REGISTER(2)],
		.origin = registers[HEAP_REGISTER(3)],
	};
}

static int apply(struct change *change, struct heap_report report, const char *program)
{
	switch (report.operation) {
	case HEAP_ALLOCATED:
	case HEAP_ALLOCATED_IN_RUNTIME:
		put_allocation(change, report);
		break;
	case HEAP_REMAINS:
	case HEAP_FREED:
		take_cut(change, report);
		break;
	case HEAP_MAPPED:
	case HEAP_UNMAPPED:
		if (!change->heaps->expects_sampler)
			put_mapping(change, report);
		break;
	case HEAP_STARTED:
		if (report.weight == HEAP_HAS_OWN_MALLOC)
			publisher_notice(change->heaps->publisher, PROFD_ERROR_CAPTURE_REDUCED,
					 "%s has an allocator linked into it, so only its mappings "
					 "are seen; 'profctl attach --memory' sees its blocks",
					 program);
		break;
	default:
		break;
	}
	return change->error;
}

int heaps_put(struct heaps *heaps, struct thread *thread, const struct record *record)
{
	struct heap_report report = report_of(&record->sample);
	struct change change = {
		.heaps = heaps,
		.heap = heap_of(heaps, record->pid),
		.sample = { .time_ns = heaps->publisher->now_ns,
			    .pid = record->pid,
			    .tid = record->tid,
			    .cpu = record->cpu,
			    .attributes = heaps->allocated },
	};

	if (!change.heap)
		return -ENOMEM;
	change.heap->awaits_sampler = false;
	if (report.operation != HEAP_FREED && report.operation != HEAP_STARTED) {
		struct raw_sample raw = record->sample;

		raw.in_sampler = heaps->expects_sampler;

		int error = stack_builder_build(heaps->builder, &thread->process->memory,
						thread->tid, &raw, true, &change.sample.stack);

		if (error)
			return error;
	}
	return apply(&change, report, thread->name);
}

static void tell_if_uncovered(struct heaps *heaps, const struct heap *heap)
{
	if (heap->awaits_sampler)
		publisher_notice(heaps->publisher, PROFD_ERROR_CAPTURE_REDUCED,
				 "the memory of %s is not seen, since the sampler did not start in "
				 "it: it is static or setuid, uses musl or a sanitizer, or was "
				 "started without LD_PRELOAD",
				 heap->program);
}

int heaps_note_exec(struct heaps *heaps, uint32_t pid, const char *program)
{
	if (!heaps->retained)
		return 0;

	struct heap *heap = map_get_pointer(&heaps->by_pid, pid);

	if (heap) {
		map_for_each(entry, &heap->blocks)
			put_free(heaps, entry->pointer);
		map_remove(&heaps->by_pid, pid);
		heap_destroy(heaps, heap);
	}
	heap = heap_of(heaps, pid);
	if (!heap)
		return -ENOMEM;
	heap->awaits_sampler = heaps->expects_sampler;
	heap->exec_ns = heaps->publisher->now_ns;
	snprintf(heap->program, sizeof(heap->program), "%s", program);
	return 0;
}

void heaps_note_exit(struct heaps *heaps, uint32_t pid)
{
	struct heap *heap = map_get_pointer(&heaps->by_pid, pid);

	if (!heap)
		return;
	tell_if_uncovered(heaps, heap);
	map_remove(&heaps->by_pid, pid);
	heap_destroy(heaps, heap);
}

void heaps_finish(struct heaps *heaps)
{
	map_for_each(entry, &heaps->by_pid) {
		const struct heap *heap = entry->pointer;

		if (heap->exec_ns + LOADING_NS < heaps->publisher->now_ns)
			tell_if_uncovered(heaps, heap);
	}
}
