#include "daemon/code/mapped_files.h"

#include <fnmatch.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/proc_text.h"
#include "daemon/code/overwrites.h"

#define FIRST_RETRY_DELAY_NS (100 * NS_PER_MS)
#define MAX_RETRY_DELAY_NS (5 * NS_PER_S)
/* In a storm of programs, libc is not worth a check for each. */
#define MIN_CHECK_INTERVAL_NS (10 * NS_PER_MS)

struct opening {
	struct job job;
	struct mapped_files *files;
	struct mapped_file *file; /* a reference, once the job is submitted */
	struct target *target;
	struct raw_mapping mapping;
	uint64_t key; /* in @files->latest */
	uint64_t mapped_realtime_ns;
	uint64_t seen_ns;
	uint64_t submitted_ns;       /* 0 while it is put off */
	struct code_file *candidate; /* a reference to what these numbers meant before, or NULL */
	uint64_t retry_ns;           /* after a time-out, when it may be submitted again; else 0 */
	uint64_t retry_delay_ns;

	/* While one mapping's file is being opened, other mappings of it wait for the result. */
	struct opening *leader;
	STAILQ_HEAD(, opening) followers; /* each holds its file */
	STAILQ_ENTRY(opening) link;

	/* The job writes these. */
	uint32_t root;
	bool is_unchanged; /* the candidate */
	bool is_candidate;
	struct opened_file opened;
	char *copy; /* of a fresh file's bytes, or NULL */

	char recorded_path[]; /* which may say that the file has been deleted */
};

void mapped_files_init(struct mapped_files *files, struct code_files *contents,
		       struct target *target, struct jobs *jobs)
{
	*files = (struct mapped_files){ .contents = contents, .target = target, .jobs = jobs };
}

void mapped_files_deinit(struct mapped_files *files)
{
	map_for_each(entry, &files->latest)
		mapped_file_release(entry->pointer);
	map_deinit(&files->latest);
	map_deinit(&files->roots);
}

uint32_t mapped_files_root(const struct mapped_files *files, uint32_t pid)
{
	uint64_t stored = map_get(&files->roots, pid);

	return stored ? (uint32_t)(stored - 1) : 0;
}

static int set_root(struct mapped_files *files, uint32_t pid, uint32_t root)
{
	return map_set(&files->roots, pid, (uint64_t)root + 1);
}

int mapped_files_inherit_root(struct mapped_files *files, uint32_t pid, uint32_t parent_pid)
{
	return set_root(files, pid, mapped_files_root(files, parent_pid));
}

void mapped_files_forget_root(struct mapped_files *files, uint32_t pid)
{
	map_remove(&files->roots, pid);
}

static uint64_t mapping_key(const struct raw_mapping *mapping)
{
	/* A 32-bit process has another vDSO. */
	bool low_vdso = !strcmp(mapping->path, VDSO_PATH) && mapping->end <= UINT32_MAX;
	const uint64_t words[] = { mapping->device,
				   mapping->inode,
				   mapping->generation,
				   low_vdso,
				   XXH3_64bits(mapping->build_id, strlen(mapping->build_id)),
				   XXH3_64bits(mapping->path, strlen(mapping->path)) };

	return XXH3_64bits(words, sizeof(words));
}

static bool is_open(const struct code_file *code)
{
	return code && code->opened.fd >= 0;
}

/* 0 if writes do not matter. Generated code in a memfd is written all the time. */
static uint64_t must_not_change_since_ns(const struct opening *opening)
{
	const char *path = opening->file->path;

	if (!opening->target->is_live || !strcmp(path, VDSO_PATH) ||
	    !fnmatch(MEMFD_PATTERN, path, 0))
		return 0;
	return opening->mapped_realtime_ns;
}

static bool was_overwritten(const struct opening *opening, const struct opened_file *opened)
{
	return may_be_overwritten_since(&opened->identity, must_not_change_since_ns(opening));
}

static bool has_fresh_candidate(const struct opening *opening)
{
	return is_freshly_written(&opening->candidate->opened.identity,
				  must_not_change_since_ns(opening));
}

/* The file may just have been deleted, or have been renamed while its check was put off. */
static bool falls_back_on_candidate(const struct opening *opening, int fd)
{
	return is_open(opening->candidate) &&
	       (fd < 0 ||
		(!has_fresh_candidate(opening) && was_overwritten(opening, &opening->opened))) &&
	       code_file_is_intact(opening->candidate);
}

static void run_opening(struct job *job)
{
	struct opening *opening = container_of(job, struct opening, job);
	const struct raw_mapping *mapping = &opening->mapping;
	const struct target_request request = {
		.what = OPENER_MAPPED_FILE,
		.pid = mapping->pid,
		.root = opening->root,
		.start = mapping->start,
		.end = mapping->end,
		.inode = mapping->inode,
		.generation = mapping->generation,
		.mapped_realtime_ns = opening->mapped_realtime_ns,
		.path = opening->recorded_path,
		.build_id = mapping->build_id,
	};

	opening->is_unchanged =
		is_open(opening->candidate) && code_file_is_unchanged(opening->candidate);
	opening->is_candidate = opening->is_unchanged;
	if (opening->is_candidate)
		return;

	AUTO_CLOSE int fd = opening->target->open(opening->target, &request, &opening->root);

	if (fd >= 0 && fstat(fd, &opening->opened.identity)) {
		opening->opened.fd = -errno;
		return;
	}
	opening->is_candidate = falls_back_on_candidate(opening, fd);
	if (opening->is_candidate)
		return;
	opening->opened.fd = take_fd(&fd);
	opening->opened.has_status_in_memory = has_status_in_memory(&opening->opened);
	/* A runtime maps its generated code from all over a memfd. */
	if (opening->opened.fd >= 0 && fnmatch(MEMFD_PATTERN, mapping->path, 0))
		opening->opened.member = archive_find_member(opening->opened.fd, mapping->offset);
	opening->copy = copy_if_fresh(&opening->opened, must_not_change_since_ns(opening));
}

static struct code_file *unreadable(const struct opening *opening, int error)
{
	return code_files_add(opening->files->contents, &opening->mapping,
			      &(struct opened_file){ .fd = error }, 0);
}

/* The many processes that map one unreadable file share their locations in it, too. */
static bool failed_as_before(const struct opening *opening)
{
	return opening->opened.fd < 0 && opening->candidate &&
	       opening->candidate->opened.fd == opening->opened.fd;
}

static struct code_file *file_opened_by(const struct opening *opening)
{
	if (opening->is_candidate || failed_as_before(opening))
		return code_file_hold(opening->candidate);
	return code_files_add(opening->files->contents, &opening->mapping, &opening->opened,
			      opening->root);
}

static void opening_destroy(struct opening *opening)
{
	if (!opening)
		return;
	code_file_release(opening->candidate);
	free(opening->copy);
	free(opening);
}

/* Keeps the opening for a later sample, while the unreadable @file->code stands in. */
static void plan_retry(struct mapped_file *file)
{
	struct opening *opening = file->opening;
	uint64_t now_ns = clock_now_ns();

	/* The retry may be hours away, and must not accept a file that was written meanwhile. */
	if (!opening->mapped_realtime_ns)
		opening->mapped_realtime_ns =
			clock_read_ns(CLOCK_REALTIME) - (now_ns - opening->seen_ns);
	code_file_release(opening->candidate);
	opening->candidate = code_file_hold(file->code);
	opening->submitted_ns = 0;
	opening->retry_delay_ns =
		MIN(2 * opening->retry_delay_ns ?: FIRST_RETRY_DELAY_NS, MAX_RETRY_DELAY_NS);
	opening->retry_ns = now_ns + opening->retry_delay_ns;
	STAILQ_INIT(&opening->followers);
}

static void complete(struct mapped_file *file)
{
	code_file_release(file->code);
	file->code = file_opened_by(file->opening);
	if (file->code && file->code->opened.fd == -ETIMEDOUT && file->opening->target->is_live) {
		plan_retry(file);
		return;
	}
	if (file->code && was_overwritten(file->opening, &file->code->opened)) {
		file->rewritten = file->code;
		file->code = unreadable(file->opening, -ESTALE);
	} else if (file->code && file->opening->copy) {
		code_file_keep_copy(file->code, take_ptr(file->opening->copy));
	}
	opening_destroy(take_ptr(file->opening));
}

static void submit(struct opening *opening);
static void check_unless_put_off(struct mapped_file *file);
static struct code_file *candidate_from(const struct mapped_file *latest,
					const struct raw_mapping *mapping);

/* Each of them is now like a mapping that is seen after @opened. */
static void release_followers(struct opening *first, const struct mapped_file *opened)
{
	for (struct opening *follower = first, *next; follower; follower = next) {
		/* The check may destroy @follower. */
		struct mapped_file *file = follower->file;

		next = STAILQ_NEXT(follower, link);
		follower->leader = NULL;
		code_file_release(follower->candidate);
		follower->candidate = code_file_hold(candidate_from(opened, &follower->mapping));
		if (is_open(follower->candidate))
			check_unless_put_off(file);
		else
			submit(follower);
		mapped_file_release(file);
	}
}

static void finish_opening(struct job *job)
{
	struct opening *opening = container_of(job, struct opening, job);
	struct mapped_files *files = opening->files;
	struct mapped_file *file = opening->file;
	uint32_t pid = opening->mapping.pid;

	/* The process has gone, but meanwhile the opening of another file has found its root. */
	if (!opening->is_candidate && opening->opened.fd < 0 && !opening->root &&
	    mapped_files_root(files, pid)) {
		submit(opening);
		return;
	}
	if (opening->root && map_get(&files->roots, pid))
		set_root(files, pid, opening->root);
	if (opening->is_unchanged)
		opening->candidate->unchanged_ns =
			MAX(opening->candidate->unchanged_ns, opening->submitted_ns);
	else if (is_open(opening->candidate))
		opening->candidate->has_changed = true;

	struct opening *followers = STAILQ_FIRST(&opening->followers);

	complete(file);
	release_followers(followers, file);
	mapped_file_release(file);
}

static void submit(struct opening *opening)
{
	/* An import searches for one file at a time. */
	uint64_t queue = opening->target->is_live ? mapping_key(&opening->mapping) : 1;

	if (!opening->submitted_ns)
		mapped_file_hold(opening->file);
	opening->submitted_ns = clock_now_ns();
	if (opening->candidate)
		opening->candidate->checked_ns = opening->submitted_ns;
	/* By the time of a retry the process may have gone, and left the mapping to a fork. */
	opening->root = mapped_files_root(opening->files, opening->mapping.pid) ?: opening->root;
	opening->job = (struct job){ .run = run_opening,
				     .finish = finish_opening,
				     .queue = queue,
				     .device = opening->mapping.device };
	jobs_submit(opening->files->jobs, &opening->job);
}

static bool is_same_member(const struct opened_file *opened, const struct raw_mapping *mapping)
{
	return !opened->member.offset || archive_member_holds(opened->member, mapping->offset);
}

/*
 * While a file is held open its inode number cannot be reused, so the numbers in a mapping name it.
 * But on btrfs and overlayfs, where the descriptor shows another device, several files share them.
 */
static struct code_file *candidate_from(const struct mapped_file *latest,
					const struct raw_mapping *mapping)
{
	if (!latest)
		return NULL;

	struct code_file *code = latest->opening ? latest->opening->candidate : latest->code;

	if (is_open(code) &&
	    (code->has_changed || code->opened.identity.st_dev != mapping->device ||
	     !is_same_member(&code->opened, mapping)))
		return NULL;
	return code;
}

static struct mapped_file *create_file(const char *recorded_path, uint64_t inode)
{
	size_t length = proc_path_length(recorded_path);
	struct mapped_file *file = calloc(1, sizeof(*file) + length + 1);

	if (!file)
		return NULL;
	file->references = 1;
	file->inode = inode;
	memcpy(file->path, recorded_path, length);
	return file;
}

/* The opening whose job @file waits for, or NULL. */
static struct opening *awaited_opening(const struct mapped_file *file)
{
	struct opening *opening = file ? file->opening : NULL;

	return opening && !opening->submitted_ns ? opening->leader : opening;
}

static struct mapped_file *create_unopened(struct mapped_files *files,
					   const struct raw_mapping *mapping,
					   uint64_t mapped_realtime_ns)
{
	size_t recorded_bytes = strlen(mapping->path) + 1;
	AUTO_FREE struct mapped_file *file = create_file(mapping->path, mapping->inode);
	AUTO_FREE struct opening *owned = calloc(1, sizeof(*owned) + recorded_bytes);

	if (!file || !owned ||
	    set_root(files, mapping->pid, mapped_files_root(files, mapping->pid)))
		return NULL;

	struct opening *opening = take_ptr(owned);

	memcpy(opening->recorded_path, mapping->path, recorded_bytes);
	file->opening = opening;
	opening->files = files;
	opening->file = file;
	opening->seen_ns = clock_now_ns();
	opening->target = files->target;
	opening->key = mapping_key(mapping);
	opening->mapping = *mapping;
	opening->mapping.path = file->path;
	opening->mapped_realtime_ns = mapped_realtime_ns;
	STAILQ_INIT(&opening->followers);
	return take_ptr(file);
}

static void start_opening(struct opening *opening, const struct mapped_file *latest)
{
	opening->candidate = code_file_hold(candidate_from(latest, &opening->mapping));
	if (is_open(opening->candidate))
		return;
	opening->leader = awaited_opening(latest);
	if (opening->leader) {
		mapped_file_hold(opening->file);
		STAILQ_INSERT_TAIL(&opening->leader->followers, opening, link);
	} else {
		submit(opening);
	}
}

static int give_up(struct mapped_file *file)
{
	if (!file->code)
		file->code = unreadable(file->opening, -ETIMEDOUT);
	return file->code ? 0 : -ENOMEM;
}

/* Leaves @file, another mapping of what @hung is trying to open, without names for now. */
static struct mapped_file *unanswered(struct mapped_file *file, struct mapped_file *hung)
{
	if (give_up(hung)) {
		mapped_file_release(file);
		return NULL;
	}
	file->code = code_file_hold(hung->code);
	file->opening->root = mapped_files_root(file->opening->files, file->opening->mapping.pid);
	plan_retry(file);
	return file;
}

static void make_latest(struct mapped_file *file)
{
	struct map *latest = &file->opening->files->latest;
	struct mapped_file *previous = map_get_pointer(latest, file->opening->key);

	if (map_set_pointer(latest, file->opening->key, file))
		return;
	mapped_file_hold(file);
	mapped_file_release(previous);
}

/* One check serves all the mappings that were seen before it began. */
static void check_candidate(struct mapped_file *file)
{
	struct opening *opening = file->opening;
	struct code_file *candidate = opening->candidate;

	opening->is_candidate =
		candidate->unchanged_ns > opening->seen_ns ||
		(candidate->opened.has_status_in_memory && code_file_is_unchanged(candidate));
	if (opening->is_candidate)
		complete(file);
	else
		submit(opening);
}

/* A check in a job costs two wake-ups, so it usually waits until a sample needs the file. */
static void check_unless_put_off(struct mapped_file *file)
{
	const struct opening *opening = file->opening;
	struct code_file *candidate = opening->candidate;

	if (!is_open(candidate))
		return;

	bool is_cheap = candidate->opened.has_status_in_memory &&
			candidate->checked_ns + MIN_CHECK_INTERVAL_NS <= opening->seen_ns;

	if (is_cheap)
		candidate->checked_ns = opening->seen_ns;
	if (is_cheap || has_fresh_candidate(opening))
		check_candidate(file);
}

struct mapped_file *mapped_files_open(struct mapped_files *files, const struct raw_mapping *mapping,
				      uint64_t mapped_realtime_ns)
{
	struct mapped_file *latest = map_get_pointer(&files->latest, mapping_key(mapping));

	/* Imported files and the vDSO cannot change, so one opening serves all their mappings. */
	if (latest && (!files->target->is_live || !mapping->inode))
		return mapped_file_hold(latest);

	struct mapped_file *file = create_unopened(files, mapping, mapped_realtime_ns);

	if (!file)
		return NULL;
	/* Jobs must not pile up behind a hung one, which may turn out to open another file. */
	if (awaited_opening(latest) && job_is_hung(&awaited_opening(latest)->job))
		return unanswered(file, latest);
	start_opening(file->opening, latest);
	make_latest(file);
	check_unless_put_off(file);
	return file;
}

void mapped_files_trim(struct mapped_files *files)
{
	AUTO(vector_guard) VECTOR(uint64_t) unused = { 0 };

	map_for_each(entry, &files->latest) {
		const struct mapped_file *file = entry->pointer;

		if (file->references == 1 && vector_push(&unused, entry->key))
			break;
	}
	vector_for_each(key, &unused) {
		mapped_file_release(map_get_pointer(&files->latest, *key));
		map_remove(&files->latest, *key);
	}
}

struct mapped_file *mapped_file_hold(struct mapped_file *file)
{
	if (file)
		file->references++;
	return file;
}

void mapped_file_release(struct mapped_file *file)
{
	if (!file || --file->references)
		return;
	opening_destroy(file->opening);
	code_file_release(file->code);
	code_file_release(file->rewritten);
	free(file);
}

/* No sample waits for a retry, and the mappings of one file take turns. */
static void retry_if_due(struct opening *opening)
{
	if (clock_now_ns() < opening->retry_ns)
		return;
	if (awaited_opening(map_get_pointer(&opening->files->latest, opening->key)))
		return;
	opening->retry_ns = 0;
	submit(opening);
	make_latest(opening->file);
}

int mapped_file_await_open(struct mapped_file *file)
{
	if (file->opening && file->opening->retry_ns)
		retry_if_due(file->opening);
	else if (file->opening && !awaited_opening(file))
		check_candidate(file);
	if (file->code)
		return 0;
	if (!file->opening)
		return -ENOMEM;
	return job_is_overdue(&awaited_opening(file)->job) ? give_up(file) : MUST_WAIT;
}

int mapped_file_prepare(struct mapped_file *file)
{
	return mapped_file_await_open(file) ?: code_file_prepare(file->code);
}

struct code_file *mapped_file_anticipate(struct mapped_file *file)
{
	const struct opening *opening = file->code ? NULL : file->opening;

	/* A check that began after this mapping was seen will serve it too. */
	if (!opening ||
	    (!awaited_opening(file) && opening->candidate->checked_ns <= opening->seen_ns))
		mapped_file_prepare(file);
	return file->code || !file->opening ? file->code : file->opening->candidate;
}

int mapped_file_fd(const struct mapped_file *file)
{
	const struct code_file *code = file->rewritten ?: file->code;

	return code ? code->opened.fd : -1;
}

uint64_t mapped_file_device(const struct mapped_file *file)
{
	const struct code_file *code = file->rewritten ?: file->code;

	return code ? code->opened.identity.st_dev : 0;
}

bool mapped_file_may_be_read(const struct mapped_file *file)
{
	return file->opening || is_open(file->code);
}

static const struct file_index *ready_index(const struct mapped_file *file)
{
	static const struct file_index none;

	return file->code && file->code->state == CODE_FILE_READY ? &file->code->index : &none;
}

struct binary *mapped_file_binary(const struct mapped_file *file)
{
	return ready_index(file)->binary;
}

void *mapped_file_inspection(const struct mapped_file *file)
{
	return ready_index(file)->inspection;
}
