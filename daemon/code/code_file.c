#include "daemon/code/code_file.h"

#include <fnmatch.h>
#include <xxhash.h>

#include "common/clock.h"

#define MAX_IDLE_FILES 256
/* New addresses tend to lie near earlier ones, and each fetch costs two wake-ups. */
#define KEPT_BLOCK_BYTES (3 * MIB / 2)
#define MAX_COPIED_BYTES (16 * MIB)
/* By then, the samples from the time of the copy have been handled. */
#define COPY_LIFETIME_NS (5 * NS_PER_S)

/* Closing the descriptors may block. */
static void close_file(struct code_file *file)
{
	if (file->index.inspection)
		file->index.release_inspection(file->index.inspection);
	line_reader_deinit(&file->lines);
	unwind_rules_destroy(file->index.rules);
	binary_destroy(file->index.binary);
	close_guard(&file->opened.fd);
	block_cache_deinit(&file->blocks);
	debug_finder_deinit(&file->debug_finder);
	epoch_map_deinit(&file->locations);
	epoch_map_deinit(&file->symbols);
	epoch_map_deinit(&file->mappings);
	free(file->copy);
	free(file->path);
}

void code_files_init(struct code_files *files, struct target *target, struct jobs *jobs,
		     struct publisher *publisher, struct binary_inspector *inspector)
{
	*files = (struct code_files){
		.target = target, .jobs = jobs, .publisher = publisher, .inspector = inspector
	};
}

void code_files_deinit(struct code_files *files)
{
	vector_for_each(file, &files->all) {
		close_file(*file);
		free(*file);
	}
	vector_deinit(&files->all);
	map_deinit(&files->by_identity);
}

static uint64_t identity_key(const struct opened_file *opened)
{
	const struct stat *status = &opened->identity;
	const uint64_t words[] = { status->st_dev, status->st_ino, (uint64_t)status->st_size,
				   timespec_ns(status->st_ctim), opened->member.offset };

	return XXH3_64bits(words, sizeof(words));
}

static enum code_file_state state_after(int error)
{
	if (error == -ENOEXEC)
		return CODE_FILE_NOT_ELF;
	return error ? CODE_FILE_UNREADABLE : CODE_FILE_READY;
}

static void explain_slowness(struct code_file *file)
{
	publisher_notice(file->files->publisher, PROFD_ERROR_BAD_FILE,
			 "%s is slow to read; meanwhile its code has no names", file->path);
}

static void note_put_off(struct block_listener *listener, bool worth_waiting)
{
	struct code_file *file = container_of(listener, struct code_file, block_listener);

	if (worth_waiting) {
		file->files->must_wait = true;
	} else if (!file->lacked_blocks) {
		file->lacked_blocks = true;
		explain_slowness(file);
	}
}

static struct code_file *add_file(struct code_files *files, const struct raw_mapping *mapping,
				  const struct opened_file *opened, uint32_t root)
{
	AUTO_FREE char *path = strdup(mapping->path);
	AUTO_FREE struct code_file *file = malloc(sizeof(*file));

	if (!path || !file || vector_push(&files->all, file))
		return NULL;
	*file = (struct code_file){
		.files = files,
		.path = take_ptr(path),
		.opened = *opened,
		.block_listener.put_off = note_put_off,
		.state = opened->fd < 0 ? state_after(opened->fd) : CODE_FILE_OPEN,
		.index.error = MIN(opened->fd, 0),
	};
	memcpy(file->recorded_build_id, mapping->build_id, sizeof(mapping->build_id));
	debug_finder_init(&file->debug_finder, files->target, mapping->pid, root);
	block_cache_init(&file->blocks, files->jobs, opened->identity.st_dev,
			 &file->block_listener);
	return take_ptr(file);
}

struct code_file *code_files_add(struct code_files *files, const struct raw_mapping *mapping,
				 const struct opened_file *opened, uint32_t root)
{
	if (opened->fd < 0)
		return code_file_hold(add_file(files, mapping, opened, root));

	uint64_t key = identity_key(opened);
	struct code_file *known = map_get_pointer(&files->by_identity, key);
	struct code_file *file = known ?: add_file(files, mapping, opened, root);

	if (known || !file)
		jobs_close(files->jobs, opened->fd);
	if (!file || map_set_pointer(&files->by_identity, key, file))
		return NULL;
	return code_file_hold(file);
}

struct code_file *code_file_hold(struct code_file *file)
{
	if (file)
		file->references++;
	return file;
}

void code_file_release(struct code_file *file)
{
	if (file && !--file->references)
		file->idle_since = ++file->files->releases;
}

static void run_closing(struct job *job)
{
	close_file(container_of(job, struct code_file, job));
}

static void finish_closing(struct job *job)
{
	free(container_of(job, struct code_file, job));
}

static void forget_file(struct code_files *files, struct code_file *file)
{
	uint64_t key = identity_key(&file->opened);

	if (map_get_pointer(&files->by_identity, key) == file)
		map_remove(&files->by_identity, key);
	file->job = (struct job){ .run = run_closing,
				  .finish = finish_closing,
				  .device = file->opened.identity.st_dev };
	jobs_submit(files->jobs, &file->job);
}

static int compare_by_last_use(const void *a, const void *b)
{
	const struct code_file *left = *(struct code_file *const *)a;
	const struct code_file *right = *(struct code_file *const *)b;

	return COMPARE(right->idle_since, left->idle_since);
}

static size_t memory_bytes(const struct code_file *file)
{
	return (file->index.binary ? binary_memory_bytes(file->index.binary) : 0) +
	       (file->index.rules ? unwind_rules_memory_bytes(file->index.rules) : 0) +
	       line_reader_memory_bytes(&file->lines) +
	       (file->locations.map.capacity + file->symbols.map.capacity) *
		       sizeof(struct map_entry);
}

static void trim_blocks(struct code_file *file, size_t *room_bytes)
{
	if (!file->lacked_blocks) {
		block_cache_trim(&file->blocks, room_bytes);
	} else if (!block_cache_is_fetching(&file->blocks)) {
		/* The blocks have come, and can name what the samples left nameless. */
		file->lacked_blocks = false;
		epoch_map_deinit(&file->locations);
	}
}

void code_file_keep_copy(struct code_file *file, char *copy)
{
	size_t size = (size_t)file->opened.identity.st_size;

	if (file->state != CODE_FILE_OPEN || file->copy ||
	    file->files->copied_bytes + size > MAX_COPIED_BYTES) {
		free(copy);
		return;
	}
	file->copy = copy;
	file->copied_ns = clock_now_ns();
	file->files->copied_bytes += size;
}

static char *take_copy(struct code_file *file)
{
	if (file->copy)
		file->files->copied_bytes -= (size_t)file->opened.identity.st_size;
	return take_ptr(file->copy);
}

static void trim_copy(struct code_file *file)
{
	if (file->copy &&
	    (!file->references || clock_now_ns() >= file->copied_ns + COPY_LIFETIME_NS))
		free(take_copy(file));
}

void code_files_trim(struct code_files *files, size_t budget_bytes)
{
	size_t kept = 0, idle = 0, bytes = 0, room_for_blocks = KEPT_BLOCK_BYTES;

	vector_sort(&files->all, compare_by_last_use);
	vector_for_each(entry, &files->all) {
		struct code_file *file = *entry;
		bool in_use = file->references || block_cache_is_fetching(&file->blocks);

		trim_blocks(file, &room_for_blocks);
		trim_copy(file);
		if (!in_use) {
			idle++;
			bytes += memory_bytes(file);
		}
		if (in_use || (idle <= MAX_IDLE_FILES && bytes <= budget_bytes))
			files->all.items[kept++] = file;
		else
			forget_file(files, file);
	}
	files->all.count = kept;
}

bool code_file_is_intact(const struct code_file *file)
{
	const struct stat *identity = &file->opened.identity;
	struct stat status;

	/* Not ctime, which also changes when the file is deleted or renamed. */
	return !fstat(file->opened.fd, &status) && status.st_size == identity->st_size &&
	       timespec_ns(status.st_mtim) == timespec_ns(identity->st_mtim);
}

bool code_file_index_is_stale(const struct code_file *file)
{
	return !file->is_copied && !code_file_is_intact(file);
}

bool code_file_is_unchanged(const struct code_file *file)
{
	struct opened_file now = file->opened;

	return !fstat(now.fd, &now.identity) && identity_key(&now) == identity_key(&file->opened);
}

static int create_binary(struct code_file *file, struct binary **ret)
{
	struct finder *finder = &file->debug_finder.finder;
	struct elf_file *elf;

	if (!file->is_copied)
		return binary_create_member(file->opened.fd, file->opened.member, file->path,
					    finder, ret);
	return elf_file_adopt_image(take_ptr(file->index.image),
				    (size_t)file->opened.identity.st_size, &elf)
		       ?: binary_adopt(elf, file->path, finder, ret);
}

static int make_index(struct code_file *file)
{
	struct binary_inspector *inspector = file->files->inspector;
	struct file_index *index = &file->index;
	int error = create_binary(file, &index->binary);

	if (error)
		return error;
	error = unwind_rules_create(index->binary, &index->rules);
	if (error)
		return error;
	if (inspector) {
		index->inspection = inspector->inspect(inspector, index->binary);
		index->release_inspection = inspector->release;
	}
	/* An import has no rings to keep up with. */
	if (file->files->target->is_live)
		binary_defer_reads(index->binary, &file->blocks.reader);
	return 0;
}

static void run_index(struct job *job)
{
	struct code_file *file = container_of(job, struct code_file, job);

	file->index.error = make_index(file);
	/* A memfd that keeps being written holds generated code. */
	if (code_file_index_is_stale(file))
		file->index.error = fnmatch(MEMFD_PATTERN, file->path, 0) ? -ESTALE : -ENOEXEC;
}

static void finish_index(struct job *job)
{
	struct code_file *file = container_of(job, struct code_file, job);

	file->state = state_after(file->index.error);
	file->explained = false;
	file->files->indexed++;
	/* Samples that gave up waiting have left nameless locations behind. */
	epoch_map_deinit(&file->locations);
	debug_finder_send_notices(&file->debug_finder, file->files->publisher);
	code_file_release(file);
}

static void start_index(struct code_file *file)
{
	file->state = CODE_FILE_INDEXING;
	file->is_copied = file->copy;
	file->index.image = take_copy(file);
	file->job = (struct job){ .run = run_index,
				  .finish = finish_index,
				  .device = file->opened.identity.st_dev };
	jobs_submit(file->files->jobs, &code_file_hold(file)->job);
}

static const char *describe_error(int error)
{
	if (error == -ESTALE)
		return "it is not the file that ran";
	return error == -ETIMEDOUT ? "its file system does not answer" : strerror(-error);
}

int code_file_prepare(struct code_file *file)
{
	if (file->state == CODE_FILE_OPEN)
		start_index(file);
	if (file->explained)
		return 0;
	if (file->state == CODE_FILE_INDEXING) {
		if (!job_is_overdue(&file->job))
			return MUST_WAIT;
		explain_slowness(file);
	} else if (file->state == CODE_FILE_UNREADABLE) {
		publisher_notice(file->files->publisher, PROFD_ERROR_BAD_FILE,
				 "no names for %s: %s", file->path,
				 describe_error(file->index.error));
	}
	file->explained = true;
	return 0;
}
