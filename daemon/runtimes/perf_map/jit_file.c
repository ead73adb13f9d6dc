#include "daemon/runtimes/perf_map/jit_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "daemon/target/proc_files.h"

#define UNKNOWN_UID UINT32_MAX
/* File times and a process's start time each advance by ticks. */
#define LIVE_SLACK_NS (20 * NS_PER_MS)
/* An imported file often tells the time of day only roughly. */
#define IMPORT_SLACK_NS (2 * NS_PER_S)
#define CLOCK_STEP_NS (2 * NS_PER_S)
/* Later than any uptime, and earlier than any time of day. */
#define MAX_UPTIME_NS (UINT64_C(1) << 60)

void jit_file_init(struct jit_file *file, uint32_t pid)
{
	*file = (struct jit_file){ .map_fd = -1, .own_pid = pid, .uid = UNKNOWN_UID };
}

void jit_file_deinit(struct jit_file *file)
{
	close_guard(&file->map_fd);
	jit_symbols_destroy(file->symbols);
}

static void learn_process(struct jit_file *file, struct target *target,
			  const struct jit_file_facts *facts)
{
	struct proc_status status;

	file->knows_process = true;
	if (!proc_read_status(target, facts->pid, facts->pid, &status)) {
		file->own_pid = status.own_pid;
		file->uid = status.uid;
	}
	/* With nothing better, the process is at least no older than the machine's boot. */
	file->began_realtime_ns = facts->began_ns + facts->realtime_offset_ns;
	if (!facts->began_ns)
		proc_read_start_time(target, facts->pid, &file->began_realtime_ns);
}

static uint64_t statx_ns(struct statx_timestamp time)
{
	return (uint64_t)MAX(time.tv_sec, 0) * NS_PER_S + time.tv_nsec;
}

static uint64_t slack_ns(const struct target *target)
{
	return target->is_live ? LIVE_SLACK_NS : IMPORT_SLACK_NS;
}

/* Whether what the map holds so far is the work of an earlier process, or may be a program's. */
static bool is_stale(const struct jit_file *file, const struct target *target,
		     const struct jit_file_facts *facts, const struct statx *status)
{
	uint64_t oldest_ns = file->began_realtime_ns;

	/* The new program may have added to its predecessor's lines, and nothing marks where. */
	if (facts->has_predecessor &&
	    (!(status->stx_mask & STATX_BTIME) || statx_ns(status->stx_btime) < oldest_ns))
		return true;
	if (facts->is_snapshot)
		oldest_ns = MAX(oldest_ns, facts->oldest_snapshot_ns + facts->realtime_offset_ns);
	return statx_ns(status->stx_mtime) + slack_ns(target) < oldest_ns;
}

/* Some runtimes add to the map of an earlier holder of their pid, and nothing marks where. */
static bool is_left_over(const struct jit_file *file, const struct target *target,
			 const struct jit_file_facts *facts, const struct statx *status)
{
	/* A start that was not seen is worked out from a clock that may have been set since. */
	uint64_t doubt_ns = facts->began_ns ? slack_ns(target) : CLOCK_STEP_NS;

	return !facts->empties_map && status->stx_size && status->stx_mask & STATX_BTIME &&
	       statx_ns(status->stx_btime) + doubt_ns < file->began_realtime_ns;
}

/* /tmp is shared, and outlives processes: the file may be a stranger's, or an earlier pid's. */
static void open_map(struct jit_file *file, struct target *target,
		     const struct jit_file_facts *facts)
{
	char path[64];
	const struct target_request request = {
		.what = OPENER_TARGET_FILE, .pid = facts->pid, .root = facts->root, .path = path
	};
	uint32_t root = facts->root;
	struct jit_symbols *symbols;
	struct statx status;

	snprintf(path, sizeof(path), "/tmp/perf-%u.map", file->own_pid);

	AUTO_CLOSE int fd = target->open(target, &request, &root);

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status))
		return;
	if (file->uid != UNKNOWN_UID && status.stx_uid != file->uid && status.stx_uid != 0)
		return;
	if (jit_symbols_create(JIT_PERF_MAP, fd, &symbols))
		return;
	jit_file_deinit(file);
	file->symbols = symbols;
	file->map_fd = take_fd(&fd);

	bool stale = is_stale(file, target, facts, &status);

	file->was_left_over = !stale && is_left_over(file, target, facts, &status);
	if (stale || file->was_left_over)
		jit_symbols_skip(file->symbols, status.stx_size, statx_ns(status.stx_mtime));
}

static void open_dump(struct jit_file *file, struct target *target,
		      const struct jit_file_facts *facts)
{
	struct jit_symbols *symbols;

	if (jit_symbols_create(JIT_DUMP, facts->dump_fd, &symbols))
		return;
	jit_file_deinit(file);
	file->map_fd = -1;
	file->symbols = symbols;
	file->format = JIT_DUMP;
	file->was_left_over = false;
	file->clock.earliest_ns = target->has_other_clock ? UINT64_MAX : facts->began_ns;
	if (target->is_live)
		proc_read_clock_offset(target, facts->pid, &file->clock.offset_ns);
}

/* A map that is stale or a snapshot holds nothing that a new file of its name would lack. */
static bool may_have_successor(const struct jit_file *file, const struct jit_file_facts *facts)
{
	struct stat status;

	return file->format == JIT_PERF_MAP &&
	       (facts->is_snapshot || jit_symbols_is_skipped(file->symbols)) &&
	       !fstat(file->map_fd, &status) && !status.st_nlink;
}

/* A perf map has no times, so one that has changed since an exec may hold the next program's. */
static bool was_taken_over(const struct jit_file *file, const struct jit_file_facts *facts)
{
	struct stat status;

	if (file->format != JIT_PERF_MAP || facts->exec_ns == UINT64_MAX)
		return false;
	return fstat(file->map_fd, &status) || timespec_ns(status.st_mtim) + LIVE_SLACK_NS >
						       facts->exec_ns + facts->realtime_offset_ns;
}

bool jit_file_read(struct jit_file *file, struct target *target, const struct jit_file_facts *facts)
{
	if (!file->knows_process)
		learn_process(file, target, facts);
	if (facts->dump_fd >= 0 && file->format != JIT_DUMP)
		open_dump(file, target, facts);
	if (!file->symbols || may_have_successor(file, facts))
		open_map(file, target, facts);
	if (!file->symbols || was_taken_over(file, facts))
		return false;
	/* The runtime goes on writing while we read. */
	file->clock.latest_ns = target->is_live ? clock_now_ns() + NS_PER_S : MAX_UPTIME_NS;
	jit_symbols_set_clock(file->symbols, file->clock);
	if (facts->is_snapshot && file->format == JIT_PERF_MAP)
		jit_symbols_expect_snapshots(file->symbols);
	return jit_symbols_refresh(file->symbols, target->is_live ? clock_now_ns() : 0) > 0;
}
