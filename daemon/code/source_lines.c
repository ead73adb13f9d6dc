#include "daemon/code/source_lines.h"

#include "common/clock.h"

#define PATIENCE_NS (60 * NS_PER_S)
#define SLOW_BATCH_NS (10 * NS_PER_MS)

struct line_request {
	uint64_t address;
	uint32_t location;
	uint32_t frame_count;
};

struct line_batch {
	struct job job;
	struct source_lines *lines;
	uint64_t number;
	uint64_t made_ns;
	uint64_t submitted_ns; /* on our own clock */
	struct code_file *file;
	bool abandoned;
	/* The job writes the requests' frame counts and the frames. */
	VECTOR(struct line_request) requests;
	VECTOR(struct line_frame) frames;
	LIST_ENTRY(line_batch) link;
};

void source_lines_init(struct source_lines *lines, struct jobs *jobs, struct publisher *publisher)
{
	*lines = (struct source_lines){ .jobs = jobs, .publisher = publisher };
}

static void batch_destroy(struct line_batch *batch)
{
	LIST_REMOVE(batch, link);
	code_file_release(batch->file);
	vector_deinit(&batch->requests);
	vector_deinit(&batch->frames);
	free(batch);
}

static void drop_unsent(struct line_batch *batch)
{
	map_remove(&batch->lines->unsent_by_file, (uintptr_t)batch->file);
	batch_destroy(batch);
}

void source_lines_deinit(struct source_lines *lines)
{
	for (struct line_batch *batch = LIST_FIRST(&lines->unsent), *next; batch; batch = next) {
		next = LIST_NEXT(batch, link);
		drop_unsent(batch);
	}
	map_deinit(&lines->unsent_by_file);
}

static void run_batch(struct job *job)
{
	struct line_batch *batch = container_of(job, struct line_batch, job);
	struct code_file *file = batch->file;

	if (code_file_index_is_stale(file))
		return;
	vector_for_each(request, &batch->requests) {
		if (vector_reserve(&batch->frames, batch->frames.count + SOURCE_MAX_FRAMES))
			return;

		int count = line_reader_find(&file->lines, file->index.binary,
					     &file->debug_finder.finder, request->address,
					     batch->frames.items + batch->frames.count);

		if (count < 0)
			return;
		request->frame_count = (uint32_t)count;
		batch->frames.count += request->frame_count;
	}
}

static uint32_t publish_text(struct line_batch *batch, uint32_t id)
{
	return catalog_add_text(&batch->lines->publisher->catalog,
				line_reader_text(&batch->file->lines, id));
}

/* For the function that holds the code, the symbol table's name stands if there is one. */
static uint32_t publish_symbol(struct line_batch *batch, const struct line_frame *frame,
			       uint32_t mapping, uint32_t table_symbol)
{
	struct catalog *catalog = &batch->lines->publisher->catalog;
	struct profd_symbol symbol = { .mapping = mapping, .unnamed = true };

	if (table_symbol)
		symbol = catalog_symbol(catalog, table_symbol);
	if (symbol.unnamed && frame->name) {
		symbol.unnamed = false;
		symbol.name = publish_text(batch, frame->name);
		if (frame->linkage_name != frame->name)
			symbol.linkage_name = publish_text(batch, frame->linkage_name);
	}
	symbol.file = publish_text(batch, frame->declared_file);
	symbol.line = frame->declared_line;
	symbol.directory = publish_text(batch, frame->directory);
	return symbol.name ? catalog_add_symbol(catalog, &symbol) : 0;
}

static void publish_lines(struct line_batch *batch, const struct line_request *request,
			  const struct line_frame *frames)
{
	struct publisher *publisher = batch->lines->publisher;
	struct profd_location location = catalog_location(&publisher->catalog, request->location);
	struct profd_source_line lines[SOURCE_MAX_FRAMES];
	uint32_t count = 0;

	for (size_t i = 0; i < request->frame_count; i++) {
		bool outermost = i + 1 == request->frame_count;
		uint32_t symbol = publish_symbol(batch, &frames[i], location.mapping,
						 outermost ? location.symbol : 0);

		if (symbol || outermost)
			lines[count++] =
				(struct profd_source_line){ symbol,
							    publish_text(batch, frames[i].file),
							    frames[i].line, frames[i].column };
		if (outermost)
			location.symbol = symbol;
	}
	location.lines = lines;
	location.line_count = count;
	location.final = true;
	publisher_revise(publisher, &location);
}

static void finish_batch(struct job *job)
{
	struct line_batch *batch = container_of(job, struct line_batch, job);
	size_t first = 0;

	for (size_t i = 0; !batch->abandoned && i < batch->requests.count; i++) {
		const struct line_request *request = &batch->requests.items[i];

		publish_lines(batch, request,
			      request->frame_count ? &batch->frames.items[first] : NULL);
		first += request->frame_count;
	}
	batch->lines->deadline_ns = 0;
	batch->file->had_slow_batch = clock_now_ns() > batch->submitted_ns + SLOW_BATCH_NS;
	line_reader_trim(&batch->file->lines);
	debug_finder_send_notices(&batch->file->debug_finder, batch->lines->publisher);
	batch_destroy(batch);
}

static struct line_batch *add_batch(struct source_lines *lines, struct code_file *file)
{
	AUTO_FREE struct line_batch *batch = malloc(sizeof(*batch));

	if (!batch || map_set_pointer(&lines->unsent_by_file, (uintptr_t)file, batch))
		return NULL;
	*batch = (struct line_batch){ .job = { .run = run_batch,
					       .finish = finish_batch,
					       .device = file->opened.identity.st_dev,
					       .can_wait = true },
				      .lines = lines,
				      .number = lines->batches_made++,
				      .made_ns = lines->publisher->now_ns,
				      .file = code_file_hold(file) };
	file->first_batch_ns = file->first_batch_ns ?: MAX(batch->made_ns, 1);
	LIST_INSERT_HEAD(&lines->unsent, batch, link);
	return take_ptr(batch);
}

int source_lines_request(struct source_lines *lines, struct code_file *file, uint32_t location,
			 uint64_t address)
{
	struct line_batch *batch =
		map_get_pointer(&lines->unsent_by_file, (uintptr_t)file) ?: add_batch(lines, file);

	if (!batch)
		return -ENOMEM;
	return vector_push(&batch->requests,
			   (struct line_request){ .address = address, .location = location });
}

static int compare_requests(const void *a, const void *b)
{
	const struct line_request *left = a, *right = b;

	return COMPARE(left->address, right->address);
}

/* A file has one line reader, so its batches run one after another. */
static struct line_batch *running_batch(const struct source_lines *lines,
					const struct code_file *file)
{
	struct line_batch *batch;

	LIST_FOREACH(batch, &lines->running, link)
		if (batch->file == file)
			break;
	return batch;
}

/*
 * A file that has only just come into use may be overwritten as soon, so it waits for less. Where
 * lines are slow, waiting would save little, and leave the more to be read when the session ends.
 */
static bool is_ripe(const struct line_batch *batch, uint64_t patience_ns)
{
	uint64_t used_ns = batch->made_ns - MIN(batch->made_ns, batch->file->first_batch_ns);

	return batch->file->had_slow_batch ||
	       batch->lines->publisher->now_ns >= batch->made_ns + MIN(patience_ns, used_ns / 2);
}

void source_lines_submit(struct source_lines *lines, uint64_t patience_ns)
{
	for (struct line_batch *batch = LIST_FIRST(&lines->unsent), *next; batch; batch = next) {
		next = LIST_NEXT(batch, link);
		if (!is_ripe(batch, patience_ns) || running_batch(lines, batch->file))
			continue;
		/* Neighbours share a unit, and their revisions encode smaller. */
		vector_sort(&batch->requests, compare_requests);
		map_remove(&lines->unsent_by_file, (uintptr_t)batch->file);
		LIST_REMOVE(batch, link);
		LIST_INSERT_HEAD(&lines->running, batch, link);
		batch->submitted_ns = clock_now_ns();
		jobs_submit(lines->jobs, &batch->job);
	}
}

static bool is_pending(const struct source_lines *lines, uint64_t batch_count)
{
	const struct line_batch *batch;

	LIST_FOREACH(batch, &lines->running, link)
		if (!batch->abandoned && batch->number < batch_count)
			return true;
	LIST_FOREACH(batch, &lines->unsent, link)
		if (batch->number < batch_count)
			return true;
	return false;
}

static void abandon_batch(struct line_batch *batch)
{
	struct publisher *publisher = batch->lines->publisher;

	if (batch->abandoned)
		return;
	batch->abandoned = true;
	vector_for_each(request, &batch->requests)
		publisher_settle(publisher, request->location);
	publisher_notice(publisher, PROFD_ERROR_BAD_FILE,
			 "the debug data of %s took too long to read, so some lines are missing; "
			 "'profctl symbolize' adds them",
			 batch->file->path);
}

static void abandon_unsent(struct line_batch *batch)
{
	abandon_batch(batch);
	drop_unsent(batch);
}

static void abandon_hung(struct source_lines *lines)
{
	struct line_batch *batch;

	LIST_FOREACH(batch, &lines->running, link) {
		struct line_batch *unsent =
			map_get_pointer(&lines->unsent_by_file, (uintptr_t)batch->file);

		if (!job_is_hung(&batch->job))
			continue;
		abandon_batch(batch);
		if (unsent)
			abandon_unsent(unsent);
	}
}

void source_lines_abandon(struct source_lines *lines)
{
	struct line_batch *batch, *next;

	LIST_FOREACH(batch, &lines->running, link)
		abandon_batch(batch);
	for (batch = LIST_FIRST(&lines->unsent); batch; batch = next) {
		next = LIST_NEXT(batch, link);
		abandon_unsent(batch);
	}
}

int source_lines_await(struct source_lines *lines, uint64_t batch_count)
{
	source_lines_submit(lines, 0);
	abandon_hung(lines);
	if (is_pending(lines, batch_count)) {
		if (!lines->deadline_ns)
			lines->deadline_ns = clock_now_ns() + PATIENCE_NS;
		if (clock_now_ns() < lines->deadline_ns)
			return MUST_WAIT;
		source_lines_abandon(lines);
	}
	lines->deadline_ns = 0;
	return 0;
}
