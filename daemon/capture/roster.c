#include "daemon/capture/roster.h"

#include <dirent.h>
#include <fcntl.h>

#include "common/buffer.h"
#include "daemon/capture/host.h"
#include "daemon/capture/outlet.h"

#define FLAGS_FIELD 9
#define START_TIME_FIELD 22
#define PF_EXITING 0x4

enum verdict {
	VERDICT_NONE,
	VERDICT_OUTSIDER,
	VERDICT_TOO_OLD,
	VERDICT_BARRED, /* a descendant that the caller may not read, unlike its children perhaps */
	VERDICT_DESCENDANT,
	VERDICT_ROOT,
};

struct task_status {
	pid_t id;
	pid_t parent;
	char state;
	char name[16];
	bool exiting;
	uint64_t start_ticks;
};

DEFINE_GUARD(DIR *, closedir)

/* By way of the task directory: a process's own files add up all of its threads. */
static int read_task_file(pid_t pid, pid_t tid, const char *name, char *text, size_t size)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", pid, tid, name);

	int error = read_text_at(AT_FDCWD, path, text, size);

	return !error || error == -EMFILE || error == -ENFILE ? error : -ESRCH;
}

/* @after_name is the parenthesis that ends the second field. */
static uint64_t stat_field(const char *after_name, int number)
{
	const char *field = after_name;

	for (int i = 2; field && i < number; i++)
		field = strchr(field + 1, ' ');
	return field ? strtoull(field, NULL, 10) : 0;
}

/* Waits for as long as the task is inside exec, so it is for the targets' family only. */
static int read_status(pid_t pid, pid_t tid, struct task_status *ret)
{
	char text[1024];
	int error = read_task_file(pid, tid, "stat", text, sizeof(text));
	const char *name = strchr(text, '('), *field = strrchr(text, ')');

	if (error || !name || !field || strlen(field) < 4)
		return error ?: -ESRCH;
	*ret = (struct task_status){ tid, (pid_t)strtol(field + 3, NULL, 10), field[2] };
	memcpy(ret->name, name + 1, MIN((size_t)(field - name - 1), sizeof(ret->name) - 1));
	ret->exiting = stat_field(field, FLAGS_FIELD) & PF_EXITING;
	ret->start_ticks = stat_field(field, START_TIME_FIELD);
	return 0;
}

/* Never waits for the task, but leaves out @exiting and @start_ticks. */
static int read_strangers_status(pid_t pid, pid_t tid, struct task_status *ret)
{
	static const char state_key[] = "\nState:\t", parent_key[] = "\nPPid:\t";
	char text[512];
	int error = read_task_file(pid, tid, "status", text, sizeof(text));
	const char *state = strstr(text, state_key), *parent = strstr(text, parent_key);

	if (error || !state || !parent)
		return error ?: -ESRCH;
	*ret = (struct task_status){ tid, (pid_t)strtol(parent + strlen(parent_key), NULL, 10),
				     state[strlen(state_key)] };

	/* Only newlines and backslashes are escaped. */
	const char *name = text + strlen("Name:\t");

	for (size_t i = 0; i < sizeof(ret->name) - 1 && *name != '\n'; i++, name++) {
		bool escaped = *name == '\\' && name[1] != '\n';

		name += escaped;
		ret->name[i] = (char)(escaped && *name == 'n' ? '\n' : *name);
	}
	return 0;
}

/* The next numbered entry, or 0. */
static pid_t next_id(DIR *directory)
{
	for (const struct dirent *entry; (entry = readdir(directory));)
		if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
			return (pid_t)strtol(entry->d_name, NULL, 10);
	return 0;
}

void roster_deinit(struct roster *roster)
{
	vector_deinit(&roster->processes);
	vector_deinit(&roster->threads);
	map_deinit(&roster->verdicts);
	map_deinit(&roster->listed);
}

static bool is_family(const struct roster *roster, pid_t pid)
{
	return map_get(&roster->verdicts, pid) >= VERDICT_BARRED;
}

static int add_process(struct roster *roster, pid_t pid, uint64_t start_ticks, enum verdict verdict)
{
	if (is_family(roster, pid))
		return 0;
	return map_set(&roster->verdicts, pid, verdict)
		       ?: vector_push(&roster->processes,
				      (struct roster_process){ pid, start_ticks });
}

int roster_add_root(struct roster *roster, pid_t pid)
{
	struct task_status status;

	return read_status(pid, pid, &status)
		       ?: add_process(roster, pid, status.start_ticks, VERDICT_ROOT);
}

bool roster_bar(struct roster *roster, pid_t pid)
{
	enum verdict verdict = map_get(&roster->verdicts, pid);

	if (verdict == VERDICT_ROOT || map_set(&roster->verdicts, pid, VERDICT_BARRED))
		return false;
	roster->barred_count += verdict != VERDICT_BARRED;
	return true;
}

static int add_descendant(struct roster *roster, pid_t pid)
{
	const struct capture_rights *rights = roster->rights;
	struct task_status status;
	int error = read_status(pid, pid, &status);

	if (error && error != -ESRCH)
		return error;
	/* Its children were listed with it as their parent. */
	if (error)
		return map_set(&roster->verdicts, pid, VERDICT_BARRED);
	if (status.start_ticks < roster->born_after_ticks)
		return map_set(&roster->verdicts, pid, VERDICT_TOO_OLD);
	if (rights->any_process || rights->may_read(rights->context, pid))
		return add_process(roster, pid, status.start_ticks, VERDICT_DESCENDANT);
	roster->barred_count +=
		roster_process_lives(&(struct roster_process){ pid, status.start_ticks });
	return map_set(&roster->verdicts, pid, VERDICT_BARRED);
}

/* Pids wrap around, so a child may be listed before its parent. */
static int adopt_descendants(struct roster *roster, const struct task_status *strangers,
			     size_t count)
{
	for (bool grew = true; grew;) {
		grew = false;
		for (const struct task_status *task = strangers; task < strangers + count; task++) {
			if (map_get(&roster->verdicts, task->id) != VERDICT_OUTSIDER ||
			    !is_family(roster, task->parent))
				continue;

			int error = add_descendant(roster, task->id);

			if (error)
				return error;
			grew = true;
		}
	}
	return 0;
}

static int scan_processes(struct roster *roster)
{
	AUTO(closedir_guard) DIR *proc = opendir("/proc");
	AUTO(vector_guard) VECTOR(struct task_status) strangers = { 0 };
	int error = proc ? 0 : -errno;
	/* Whoever attaches to their own shell does not mean us and our workers. */
	pid_t own_pid = getpid();

	for (pid_t pid; proc && !error && (pid = next_id(proc));) {
		struct task_status status;

		if (roster->whole_system)
			error = add_process(roster, pid, 0, VERDICT_DESCENDANT);
		else if (!map_get(&roster->verdicts, pid) && pid != own_pid)
			error = read_strangers_status(pid, pid, &status)
					?: map_set(&roster->verdicts, pid, VERDICT_OUTSIDER)
					?: vector_push(&strangers, status);
		if (error == -ESRCH)
			error = 0;
	}
	return error ?: adopt_descendants(roster, strangers.items, strangers.count);
}

int roster_adopt(struct roster *roster, roster_filter *belongs, const void *context)
{
	AUTO(closedir_guard) DIR *proc = opendir("/proc");
	int error = proc ? 0 : -errno;

	for (pid_t pid; proc && !error && (pid = next_id(proc));)
		if (!is_family(roster, pid) && belongs(context, pid))
			error = add_descendant(roster, pid);
	return error;
}

/* Groups come and go meanwhile, so one that cannot be read is passed over. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree of groups, and one descriptor a level
static int scan_cgroup(struct roster *roster, int parent_fd, const char *name)
{
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(closedir_guard) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	AUTO_BUFFER struct buffer pids = { 0 };
	int error = 0;

	if (!directory) {
		close_guard(&fd);
		return 0;
	}

	AUTO_CLOSE int list = openat(fd, "cgroup.procs", O_RDONLY | O_CLOEXEC);

	buffer_read_fd(&pids, list, 64 * MIB);
	for (const char *line = buffer_string(&pids); *line && !error;) {
		pid_t pid = (pid_t)strtol(line, NULL, 10);

		error = pid ? add_process(roster, pid, 0, VERDICT_DESCENDANT) : 0;
		line += strcspn(line, "\n");
		line += *line == '\n';
	}
	for (const struct dirent *entry; !error && (entry = readdir(directory));)
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			error = scan_cgroup(roster, fd, entry->d_name);
	return error;
}

static int scan_threads(struct roster *roster, pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", pid);

	AUTO(closedir_guard) DIR *tasks = opendir(path);
	int error = 0;

	if (!tasks)
		return errno == EMFILE || errno == ENFILE ? -errno : 0;
	for (pid_t tid; !error && (tid = next_id(tasks));)
		if (!map_get(&roster->listed, tid))
			error = map_set(&roster->listed, tid, true)
					?: vector_push(&roster->threads,
						       (struct roster_thread){ pid, tid });
	return error;
}

int roster_scan(struct roster *roster)
{
	size_t known = roster->threads.count;
	int error = roster->cgroup_fd >= 0 ? scan_cgroup(roster, roster->cgroup_fd, ".")
					   : scan_processes(roster);

	for (size_t i = 0; !error && i < roster->processes.count; i++)
		error = scan_threads(roster, roster->processes.items[i].pid);
	return error ?: (int)(roster->threads.count - known);
}

static bool is_same_process(const struct roster_process *process, struct task_status *status)
{
	return !read_status(process->pid, process->pid, status) &&
	       status->start_ticks == process->start_ticks;
}

bool roster_leader_lives(const struct roster_process *process)
{
	struct task_status status;

	return is_same_process(process, &status) && !status.exiting;
}

bool roster_process_lives(const struct roster_process *process)
{
	AUTO(roster_deinit) struct roster alone = { 0 };
	struct task_status status;

	if (!is_same_process(process, &status))
		return false;
	if (!status.exiting)
		return true;
	scan_threads(&alone, process->pid);
	vector_for_each(thread, &alone.threads)
		if (!read_status(thread->pid, thread->tid, &status) && !status.exiting)
			return true;
	return false;
}

int roster_forget_ended(struct roster *roster)
{
	size_t kept = 0;
	int error = 0;

	roster->threads.count = 0;
	map_clear(&roster->listed);
	map_clear(&roster->verdicts);
	vector_for_each(process, &roster->processes) {
		struct task_status status;

		if (error || roster->whole_system || !is_same_process(process, &status))
			continue;
		error = map_set(&roster->verdicts, process->pid, VERDICT_DESCENDANT);
		roster->processes.items[kept++] = *process;
	}
	roster->processes.count = kept;
	return error;
}

int roster_announce(const struct roster *roster, const struct capture_outlet *outlet,
		    bool all_running)
{
	struct worker_tasks batch;
	int error = 0;

	memset(&batch, 0, sizeof(batch));
	for (size_t i = 0; !error && i < roster->threads.count; i++) {
		const struct roster_thread *thread = &roster->threads.items[i];
		struct task_status status;

		if (map_get(&roster->verdicts, thread->pid) != VERDICT_BARRED &&
		    !(roster->whole_system ? read_strangers_status
					   : read_status)(thread->pid, thread->tid, &status) &&
		    status.state != 'Z') {
			struct worker_task *task = &batch.tasks[batch.count++];

			task->pid = thread->pid;
			task->tid = thread->tid;
			task->parent_pid = status.parent;
			task->running = all_running || status.state == 'R';
			memcpy(task->name, status.name, sizeof(task->name));
		}
		if (batch.count == WORKER_BATCH ||
		    (batch.count && i + 1 == roster->threads.count)) {
			error = OUTLET_SEND(outlet, WORKER_TASKS, tasks, &batch);
			batch.count = 0;
		}
	}
	return error;
}
