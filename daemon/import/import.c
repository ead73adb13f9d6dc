#include "daemon/import/import.h"

#include <stdarg.h>

#include "daemon/import/attributes.h"
#include "daemon/import/byte_order.h"
#include "daemon/import/recorded_files.h"
#include "daemon/import/samples.h"
#include "daemon/import/time_order.h"
#include "daemon/import/waits.h"

#define CATALOG_BYTES (256 * MIB)
#define MISC_DROPPED_BY_FILTER (1 << 15)

struct import {
	const char *name;
	const struct search_places *places;
	struct event_sink *sink;
	struct failure *failure;

	struct perf_file file;
	struct file_origin origin;
	struct perf_decoder decoder;
	struct time_order order;
	struct samples samples;
	struct waits waits;
	struct recorded_kernel kernel;
	bool surveyed;     /* a first pass has gathered the waits, and the next two */
	uint64_t first_ns; /* of the records read so far */
	uint64_t last_ns;

	uint64_t damaged;
	uint64_t lost_in_records; /* as the kernel reported in the rings */
	uint64_t lost_in_totals;  /* as perf read at the end, which includes those */
	uint64_t lost_by_cpu;
	bool has_samples;
	bool lacks_kernel_names;
	bool left_stacks_unread;

	/* These begin when the first records are due, since they need the start time. */
	struct pipeline *pipeline;
	struct recorded_files search;
	struct subscriber subscriber;
};

static void import_deinit(struct import *import)
{
	pipeline_destroy(import->pipeline);
	recorded_kernel_deinit(&import->kernel);
	waits_deinit(&import->waits);
	samples_deinit(&import->samples);
	time_order_deinit(&import->order);
	perf_decoder_deinit(&import->decoder);
	perf_file_close(&import->file);
}

static int start_pipeline(struct import *import)
{
	const struct description *description = &import->file.description;
	uint64_t start_ns = import->first_ns;
	const struct profd_features features = {
		.version = PACKAGE_VERSION,
		.host = description_text(description, description->host),
		.kernel = description_text(description, description->kernel),
		.arch = description_arch(description),
		.capture = "import",
		.target = import->name,
		.cpu_count = description->cpu_count,
		.start_monotonic_ns = start_ns,
		.start_realtime_ns = description->realtime_offset_ns
					     ? start_ns + description->realtime_offset_ns
					     : 0,
	};

	file_origin_date(&import->origin, description, start_ns, import->last_ns);
	recorded_kernel_find_symbols(&import->kernel, import->places, import->file.directory_fd,
				     import->origin.is_running_release);
	recorded_files_init(&import->search, import->places, &import->origin, &import->kernel);
	import->search.target.machine = import->decoder.machine;
	import->search.target.has_other_clock = !description_uses_monotonic_clock(description);

	int error =
		pipeline_create(&import->search.target, start_ns, import->origin.start_realtime_ns,
				CATALOG_BYTES, &import->pipeline);

	if (error)
		return error;
	pipeline_subscribe(import->pipeline, &import->subscriber, import->sink, &features);
	return attributes_define(description, &import->decoder, import->pipeline);
}

static int put(struct import *import, const struct record *record)
{
	int error;

	while ((error = pipeline_put(import->pipeline, record)) == MUST_WAIT)
		pipeline_wait(import->pipeline);
	return error ?: import->subscriber.error;
}

static const struct perf_event_attr *recorded_attr(const struct import *import,
						   const struct perf_details *details)
{
	return &import->file.description.events
			.items[details->layout - import->decoder.layouts.items]
			.attr;
}

static bool is_wait(const struct import *import, const struct record *record,
		    const struct perf_details *details)
{
	size_t index = (size_t)(details->layout - import->decoder.layouts.items);

	return record->type == RECORD_SAMPLE &&
	       attributes_kind(&import->file.description, index) == PROFD_ATTRIBUTE_OFF_CPU;
}

static int decode(const struct import *import, const uint8_t *bytes, size_t size,
		  struct record *ret, struct perf_details *ret_details)
{
	int error = perf_decode_details(&import->decoder, bytes, size, ret, ret_details);

	if (!error && is_wait(import, ret, ret_details))
		error = waits_decode(&import->waits, ret_details, ret);
	return error;
}

static void translate_kernel_frames(struct import *import, struct held_record *held,
				    struct cursor frames)
{
	import->lacks_kernel_names |= cursor_left(&frames) && import->kernel.kallsyms_fd < 0;
	while (cursor_left(&frames) >= sizeof(uint64_t)) {
		uint8_t *slot = held->bytes + (frames.at - held->bytes);
		uint64_t address = recorded_kernel_translate(&import->kernel, cursor_u64(&frames));

		memcpy(slot, &address, sizeof(address));
	}
}

static int put_sample(struct import *import, struct held_record *held, struct record *record,
		      struct perf_details *details)
{
	const struct raw_sample *sample = &record->sample;
	int result = samples_complete(&import->samples, details, record);

	import->has_samples = true;
	if (result)
		return result;
	if (recorded_attr(import, details)->sample_type & PERF_SAMPLE_STACK_USER)
		import->left_stacks_unread |=
			!(details->layout->attr.sample_type & PERF_SAMPLE_STACK_USER) ||
			(sample->has_snapshot && sample->snapshot.machine == MACHINE_32_BIT);
	translate_kernel_frames(import, held, sample->kernel_frames);
	if (!sample_reads_counters(details))
		return put(import, record);
	while (!result && (result = samples_next_counter(&import->samples, &import->decoder,
							 details, record)) > 0)
		result = put(import, record);
	return result;
}

static int put_total(struct import *import, const struct record *total, uint64_t time_ns)
{
	struct record record = *total;

	record.time_ns = time_ns;
	return put(import, &record);
}

static int put_exit(struct import *import, const struct record *record)
{
	const struct raw_task *task = &record->task;
	const struct record *total;
	int error = 0;

	while (!error && (total = waits_take_of_thread(&import->waits, task->pid, task->tid)))
		error = put_total(import, total, record->time_ns);
	return error ?: put(import, record);
}

static int put_task(struct import *import, const struct record *record)
{
	/* perf describes the tasks that it found running as if they had just been made. */
	bool was_found = !record->time_ns && !import->has_samples;

	if (waits_note_process(&import->waits, record->task.pid))
		return -ENOMEM;
	if (was_found && record->type == RECORD_FORK)
		return 0;
	if (was_found && !record->task.exec)
		return pipeline_add_task(import->pipeline, &record->task, true, 0);
	return put(import, record);
}

static int put_held(struct import *import, struct held_record *held)
{
	struct perf_details details;
	struct record record;
	int error = decode(import, held->bytes, held->size, &record, &details);

	if (error)
		return error;
	record.time_ns = held->time_ns;
	switch (record.type) {
	case RECORD_IGNORED:
		samples_remove_chain(&import->samples, record.tid, held->bytes);
		return 0;
	case RECORD_SAMPLE:
		return put_sample(import, held, &record, &details);
	case RECORD_FORK:
	case RECORD_COMMAND:
		return put_task(import, &record);
	case RECORD_EXIT:
		return put_exit(import, &record);
	case RECORD_MAPPING:
		if (!record.mapping.build_id[0])
			snprintf(record.mapping.build_id, sizeof(record.mapping.build_id), "%s",
				 description_build_id(&import->file.description,
						      record.mapping.path));
		return put(import, &record);
	default:
		return put(import, &record);
	}
}

static int release(struct import *import, size_t count)
{
	int error = count && !import->pipeline ? start_pipeline(import) : 0;

	for (size_t i = 0; i < count && !error; i++) {
		error = put_held(import, &import->order.held.items[i]);
		pipeline_advance(import->pipeline, import->order.held.items[i].time_ns);
	}
	if (count && !error)
		pipeline_collect(import->pipeline);
	time_order_drop(&import->order, count);
	return error;
}

static int end_round(struct import *import)
{
	/* The start time is known once a record that has a time is due. */
	bool has_start = import->order.round_latest_ns;
	size_t due = time_order_end_round(&import->order), ready = 0;

	for (; has_start && ready < due; ready++) {
		uint64_t key = import->order.held.items[ready].awaited_key;

		if (key && !map_get(&import->samples.deferred_chains, key))
			break;
	}

	int error = release(import, ready);

	if (has_start && ready < due)
		time_order_slow_down(&import->order);
	return error;
}

static void note_time(struct import *import, const struct record *record, bool is_wait)
{
	if (!record->time_ns || record->time_ns >= WAIT_TOTALS_TIME_NS)
		return;

	uint64_t began_ns = record->time_ns;

	if (is_wait)
		began_ns -= MIN(record->sample.weight, began_ns - 1);
	if (!import->pipeline && (!import->first_ns || began_ns < import->first_ns))
		import->first_ns = began_ns;
	import->last_ns = MAX(import->last_ns, record->time_ns);
}

/* perf writes its totals without a time. One with a time is of samples that the CPU dropped. */
static void note_lost_samples(struct import *import, const struct stored_record *stored,
			      const struct record *record)
{
	struct cursor body = stored_record_body(stored);
	uint64_t count = cursor_u64(&body);

	if (stored->header.misc & MISC_DROPPED_BY_FILTER)
		return;
	if (record->time_ns)
		import->lost_by_cpu += count;
	else
		import->lost_in_totals += count;
}

static int hold(struct import *import, const struct stored_record *stored,
		const struct record *record, uint64_t awaited_key)
{
	/* A total that no first pass has gathered can only come last. */
	uint64_t time_ns =
		record->time_ns < WAIT_TOTALS_TIME_NS ? record->time_ns : import->last_ns;
	struct held_record *held = time_order_add(&import->order, time_ns,
						  cursor_over(stored->bytes, stored->header.size));

	if (!held)
		return -ENOMEM;
	held->awaited_key = awaited_key;
	if (stored->header.type == RECORD_TYPE_DEFERRED_CHAIN &&
	    samples_add_chain(&import->samples, record->tid, held->bytes))
		return -ENOMEM;
	perf_file_note_time(&import->file, time_ns);
	return release(import, time_order_limit(&import->order));
}

static bool is_kernel_mapping(const struct perf_event_header *header)
{
	return (header->type == PERF_RECORD_MMAP || header->type == PERF_RECORD_MMAP2) &&
	       (header->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

static int take(struct import *import, const struct stored_record *stored)
{
	uint32_t type = stored->header.type;
	struct perf_details details;
	struct record record;

	if (type == RECORD_TYPE_FINISHED_ROUND)
		return end_round(import);
	if (decode(import, stored->bytes, stored->header.size, &record, &details)) {
		import->damaged += type == PERF_RECORD_SAMPLE;
		return 0;
	}
	if (is_kernel_mapping(&stored->header) && !import->pipeline)
		return recorded_kernel_add(&import->kernel, &record.mapping,
					   &import->file.description);
	if (type == PERF_RECORD_LOST_SAMPLES)
		note_lost_samples(import, stored, &record);
	if (type == PERF_RECORD_LOST)
		import->lost_in_records += record.loss.count;
	if (record.type == RECORD_IGNORED && type != RECORD_TYPE_DEFERRED_CHAIN)
		return 0;

	bool waited = is_wait(import, &record, &details);

	if (waited && import->surveyed && record.time_ns >= WAIT_TOTALS_TIME_NS)
		return 0;
	note_time(import, &record, waited);
	return hold(import, stored, &record,
		    samples_chain_key(record.tid, details.deferred_cookie));
}

static int survey_record(struct import *import, const struct stored_record *stored)
{
	struct perf_details details;
	struct record record;

	if (stored->header.type == RECORD_TYPE_FINISHED_ROUND ||
	    decode(import, stored->bytes, stored->header.size, &record, &details) ||
	    record.type == RECORD_IGNORED)
		return 0;

	bool waited = is_wait(import, &record, &details);

	note_time(import, &record, waited);
	return waited ? waits_gather(&import->waits, &record) : 0;
}

typedef int record_visitor(struct import *import, const struct stored_record *stored);

/* @stored is the first record of @file, and @found is what perf_file_next() said of it. */
static int visit_records(struct import *import, struct perf_file *file, int found,
			 struct stored_record *stored, record_visitor *visit)
{
	for (; found > 0; found = perf_file_next(file, stored)) {
		if (file->description.swapped)
			swap_record(&import->decoder, stored->bytes, stored->header.size);

		int error = visit(import, stored);

		if (error)
			return error;
	}
	return found;
}

static bool needs_survey(const struct import *import)
{
	const struct description *description = &import->file.description;

	if (!import->origin.is_seekable)
		return false;
	for (size_t i = 0; i < description->events.count; i++)
		if (attributes_kind(description, i) == PROFD_ATTRIBUTE_OFF_CPU)
			return true;
	return file_origin_needs_length(&import->origin, description);
}

static int survey(struct import *import)
{
	AUTO(perf_file_close) struct perf_file again;
	struct stored_record stored;
	int error = perf_file_open_again(&again, &import->file);

	if (error)
		return error;
	error = visit_records(import, &again, perf_file_next(&again, &stored), &stored,
			      survey_record);
	import->surveyed = true;

	/* A process that only waited leaves no record of when perf began. */
	uint64_t waited_ns = import->waits.longest_sum_ns;

	if (waited_ns) {
		import->last_ns = MAX(import->last_ns, waited_ns + 1);
		import->first_ns = MIN(import->first_ns ?: UINT64_MAX, import->last_ns - waited_ns);
	}
	return error;
}

static int read_records(struct import *import)
{
	const struct description *description = &import->file.description;
	struct stored_record stored;
	int found = perf_file_next(&import->file, &stored);
	int error = MIN(found, 0) ?: description_check(description, import->failure);

	if (!error)
		error = attributes_add_layouts(description, &import->decoder);
	file_origin_init(&import->origin, &import->file);
	if (!error && needs_survey(import))
		error = survey(import);
	if (!error)
		error = visit_records(import, &import->file, found, &stored, take);

	/* The pipe form may go on describing itself after its first record. */
	return error ?: description_check(description, import->failure);
}

static PRINTF_LIKE(3) void notify(struct import *import, enum profd_error_code code,
				  const char *format, ...)
{
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	pipeline_put_notice(import->pipeline, code, message);
}

static void put_notices(struct import *import)
{
	const struct description *description = &import->file.description;
	const struct recorded_files *search = &import->search;

	pipeline_put_loss(import->pipeline, PROFD_LOST_DAMAGED, import->damaged);
	pipeline_put_loss(import->pipeline, PROFD_LOST_RING_FULL,
			  import->lost_by_cpu + import->lost_in_totals -
				  MIN(import->lost_in_totals, import->lost_in_records));
	if (import->file.early_end)
		notify(import, PROFD_ERROR_TRUNCATED,
		       "this is what the perf.data file holds, but %s", import->file.early_end);
	if (search->took_on_trust)
		notify(import, PROFD_ERROR_BAD_FILE,
		       "perf recorded no build ids, so binaries under --sysroot and --debug-dir "
		       "were taken on trust; record with --buildid-mmap to have them checked");
	if (search->pid_of_foreign_map)
		notify(import, PROFD_ERROR_BAD_FILE,
		       "ignored /tmp/perf-%u.map, which belongs to another user; if it is that of "
		       "the recorded process, make it yours with chown",
		       search->pid_of_foreign_map);
	if (import->lacks_kernel_names)
		notify(import, PROFD_ERROR_BAD_FILE,
		       "no names for the recorded kernel; give a copy of its /proc/kallsyms, made "
		       "as root, with --kallsyms");
	if (import->left_stacks_unread)
		notify(import, PROFD_ERROR_CAPTURE_REDUCED,
		       "profd unwinds only 64-bit x86 and arm64 code, so other samples have just "
		       "their address and the kernel's frames; record with -g to get their "
		       "callers");
	if (description->swapped && import->has_samples)
		notify(import, PROFD_ERROR_CAPTURE_REDUCED,
		       "profd reads neither the binaries nor the tracepoints' fields of a "
		       "big-endian "
		       "machine, so only the kernel's functions have names");
	if (import->waits.totals.count)
		notify(import, PROFD_ERROR_CAPTURE_REDUCED,
		       "perf added up the waits of each thread and stack, so their sums are right, "
		       "but each sum counts as one wait, at the end of its thread");
}

static int finish(struct import *import)
{
	int error = import->pipeline ? 0 : start_pipeline(import);

	if (!error)
		error = release(import, time_order_end_input(&import->order));
	for (const struct record *total; !error && (total = waits_take_any(&import->waits));)
		error = put_total(import, total, import->last_ns);
	if (error)
		return error;
	/* The search for files must have ended before its findings are told. */
	while (pipeline_is_busy(import->pipeline))
		pipeline_wait(import->pipeline);
	put_notices(import);
	while ((error = pipeline_finish(import->pipeline)) == MUST_WAIT)
		pipeline_wait(import->pipeline);
	return error;
}

int import_perf_data(int fd, const char *name, const struct search_places *places,
		     struct event_sink *sink, struct failure *failure)
{
	AUTO(import_deinit)
	struct import import = { .name = name, .places = places, .sink = sink, .failure = failure };

	recorded_kernel_init(&import.kernel);

	int error = perf_file_open(&import.file, fd, failure);

	if (!error)
		error = read_records(&import);
	if (!error)
		error = finish(&import);
	if (import.pipeline)
		pipeline_unsubscribe(import.pipeline, &import.subscriber,
				     error ? PROFD_END_FAILED : PROFD_END_OF_INPUT);
	return error ?: import.subscriber.error;
}
