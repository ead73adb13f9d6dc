#include "daemon/capture/plan/task_list.h"

#include <fcntl.h>
#include <stdio.h>

#include "common/buffer.h"
#include "common/proc_tasks.h"
#include "daemon/capture/plan/sender.h"

enum verdict {
	VERDICT_NONE,
	VERDICT_OUTSIDER,
	VERDICT_TOO_OLD,
	VERDICT_BARRED, /* a descendant that the caller may not read, unlike its children perhaps */
	VERDICT_DESCENDANT,
	VERDICT_ROOT,
};

/* A process that is not yet known to be of the targets' family. */
struct stranger {
	pid_t pid;
	pid_t parent_pid;
};

void task_list_init_system(struct task_list *tasks, int cgroup_fd)
{
	*tasks = (struct task_list){ .whole_system = true, .cgroup_fd = cgroup_fd };
}

void task_list_init_family(struct task_list *tasks, const struct capture_rights *rights,
			   uint64_t born_after_ticks)
{
	*tasks = (struct task_list){ .rights = rights,
				     .cgroup_fd = -1,
				     .born_after_ticks = born_after_ticks };
}

void task_list_deinit(struct task_list *tasks)
{
	vector_deinit(&tasks->processes);
	vector_deinit(&tasks->threads);
	map_deinit(&tasks->verdicts);
	map_deinit(&tasks->listed);
}

static bool is_family(const struct task_list *tasks, pid_t pid)
{
	enum verdict verdict = map_get(&tasks->verdicts, pid);

	return verdict == VERDICT_ROOT || verdict == VERDICT_DESCENDANT ||
	       verdict == VERDICT_BARRED;
}

static int add_process(struct task_list *tasks, pid_t pid, uint64_t start_ticks,
		       enum verdict verdict)
{
	if (is_family(tasks, pid))
		return 0;
	if (map_set(&tasks->verdicts, pid, verdict))
		return -ENOMEM;
	return vector_push(&tasks->processes,
			   (struct listed_process){ .pid = pid, .start_ticks = start_ticks });
}

int task_list_add_root(struct task_list *tasks, pid_t pid)
{
	struct proc_stat status;
	int error = proc_task_stat(pid, pid, &status);

	return error ?: add_process(tasks, pid, status.start_ticks, VERDICT_ROOT);
}

bool task_list_bar(struct task_list *tasks, pid_t pid)
{
	enum verdict verdict = map_get(&tasks->verdicts, pid);

	if (verdict == VERDICT_ROOT || map_set(&tasks->verdicts, pid, VERDICT_BARRED))
		return false;
	tasks->barred_count += verdict != VERDICT_BARRED;
	return true;
}

static int add_descendant(struct task_list *tasks, pid_t pid)
{
	const struct capture_rights *rights = tasks->rights;
	struct proc_stat status;
	int error = proc_task_stat(pid, pid, &status);

	if (error && error != -ESRCH)
		return error;
	/* Its children were listed with it as their parent. */
	if (error)
		return map_set(&tasks->verdicts, pid, VERDICT_BARRED);
	if (status.start_ticks < tasks->born_after_ticks)
		return map_set(&tasks->verdicts, pid, VERDICT_TOO_OLD);
	if (rights->any_process || rights->may_read(rights->context, pid))
		return add_process(tasks, pid, status.start_ticks, VERDICT_DESCENDANT);
	tasks->barred_count +=
		listed_process_lives(&(struct listed_process){ pid, status.start_ticks });
	return map_set(&tasks->verdicts, pid, VERDICT_BARRED);
}

/* Pids wrap around, so a child may be listed before its parent. */
static int adopt_descendants(struct task_list *tasks, const struct stranger *strangers,
			     size_t count)
{
	for (bool grew = true; grew;) {
		grew = false;
		for (const struct stranger *task = strangers; task < strangers + count; task++) {
			if (map_get(&tasks->verdicts, task->pid) != VERDICT_OUTSIDER ||
			    !is_family(tasks, task->parent_pid))
				continue;

			int error = add_descendant(tasks, task->pid);

			if (error)
				return error;
			grew = true;
		}
	}
	return 0;
}

/*
 * Spares a read for each of the kernel's threads, of which a large machine has thousands. Whatever
 * the list leaves out is read as usual. @pid has no parent, so it can never join the family.
 */
static int rule_out_children(struct task_list *tasks, pid_t pid)
{
	AUTO_BUFFER struct buffer children = { 0 };
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/children", pid, pid);
	if (proc_read_at(AT_FDCWD, path, &children))
		return 0;

	char *next = (char *)children.data;

	for (pid_t child; (child = (pid_t)strtol(next, &next, 10));)
		if (!map_get(&tasks->verdicts, child) &&
		    map_set(&tasks->verdicts, child, VERDICT_OUTSIDER))
			return -ENOMEM;
	return 0;
}

static int scan_processes(struct task_list *tasks)
{
	AUTO(closedir_guard) DIR *proc = opendir("/proc");
	AUTO(vector_guard) VECTOR(struct stranger) strangers = { 0 };
	int error = proc ? 0 : -errno;
	/* Whoever attaches to their own shell does not mean us and our workers. */
	pid_t own_pid = getpid();

	for (pid_t pid; proc && !error && (pid = proc_next_id(proc));) {
		struct proc_status status;

		if (tasks->whole_system) {
			error = add_process(tasks, pid, 0, VERDICT_DESCENDANT);
			continue;
		}
		if (map_get(&tasks->verdicts, pid) || pid == own_pid)
			continue;
		error = proc_task_status(pid, pid, &status);
		if (!error)
			error = map_set(&tasks->verdicts, pid, VERDICT_OUTSIDER);
		if (!error)
			error = vector_push(
				&strangers,
				(struct stranger){ .pid = pid, .parent_pid = status.parent_pid });
		if (!error && !status.parent_pid)
			error = rule_out_children(tasks, pid);
		if (error == -ESRCH)
			error = 0;
	}
	return error ?: adopt_descendants(tasks, strangers.items, strangers.count);
}

int task_list_adopt(struct task_list *tasks, process_filter *belongs, const void *context)
{
	AUTO(closedir_guard) DIR *proc = opendir("/proc");
	int error = proc ? 0 : -errno;

	for (pid_t pid; proc && !error && (pid = proc_next_id(proc));)
		if (!is_family(tasks, pid) && belongs(context, pid))
			error = add_descendant(tasks, pid);
	return error;
}

/* Groups come and go meanwhile, so one that cannot be read is passed over. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree of groups, and one descriptor a level
static int scan_cgroup(struct task_list *tasks, int parent_fd, const char *name)
{
	AUTO(closedir_guard) DIR *directory = opendir_at(parent_fd, name);
	AUTO_BUFFER struct buffer pids = { 0 };
	int error = 0;

	if (!directory)
		return 0;

	AUTO_CLOSE int list = openat(dirfd(directory), "cgroup.procs", O_RDONLY | O_CLOEXEC);

	buffer_read_fd(&pids, list, 64 * MIB);
	for (const char *line = buffer_string(&pids); *line && !error;) {
		pid_t pid = (pid_t)strtol(line, NULL, 10);

		error = pid ? add_process(tasks, pid, 0, VERDICT_DESCENDANT) : 0;
		line += strcspn(line, "\n");
		line += *line == '\n';
	}
	for (const struct dirent *entry; !error && (entry = readdir(directory));)
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			error = scan_cgroup(tasks, dirfd(directory), entry->d_name);
	return error;
}

static int scan_threads(struct task_list *tasks, pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", pid);

	AUTO(closedir_guard) DIR *threads = opendir(path);

	if (!threads)
		return errno == EMFILE || errno == ENFILE ? -errno : 0;
	for (pid_t tid; (tid = proc_next_id(threads));) {
		if (map_get(&tasks->listed, tid))
			continue;
		if (map_set(&tasks->listed, tid, true) ||
		    vector_push(&tasks->threads, (struct listed_thread){ .pid = pid, .tid = tid }))
			return -ENOMEM;
	}
	return 0;
}

int task_list_scan(struct task_list *tasks)
{
	size_t known = tasks->threads.count;
	int error = tasks->cgroup_fd >= 0 ? scan_cgroup(tasks, tasks->cgroup_fd, ".")
					  : scan_processes(tasks);

	for (size_t i = 0; !error && i < tasks->processes.count; i++)
		error = scan_threads(tasks, tasks->processes.items[i].pid);
	return error ?: (int)(tasks->threads.count - known);
}

static bool is_same_process(const struct listed_process *process, struct proc_stat *status)
{
	return !proc_task_stat(process->pid, process->pid, status) &&
	       status->start_ticks == process->start_ticks;
}

bool listed_leader_lives(const struct listed_process *process)
{
	struct proc_stat status;

	return is_same_process(process, &status) && !status.exiting;
}

bool listed_process_lives(const struct listed_process *process)
{
	AUTO(task_list_deinit) struct task_list alone = { 0 };
	struct proc_stat status;

	if (!is_same_process(process, &status))
		return false;
	if (!status.exiting)
		return true;
	scan_threads(&alone, process->pid);
	vector_for_each(thread, &alone.threads)
		if (!proc_task_stat(thread->pid, thread->tid, &status) && !status.exiting)
			return true;
	return false;
}

int task_list_forget_ended(struct task_list *tasks)
{
	size_t kept = 0;
	int error = 0;

	tasks->threads.count = 0;
	map_clear(&tasks->listed);
	map_clear(&tasks->verdicts);
	vector_for_each(process, &tasks->processes) {
		struct proc_stat status;

		if (error || tasks->whole_system || !is_same_process(process, &status))
			continue;
		error = map_set(&tasks->verdicts, process->pid, VERDICT_DESCENDANT);
		tasks->processes.items[kept++] = *process;
	}
	tasks->processes.count = kept;
	return error;
}

/*
 * "stat" costs half as much as "status", but waits for a task that is inside exec. Only a first
 * thread stays there, since exec ends the others. A stranger is not worth even the risk of a race.
 */
static int read_thread(const struct task_list *tasks, int process,
		       const struct listed_thread *thread, struct proc_stat *ret)
{
	if (!tasks->whole_system && thread->tid != thread->pid)
		return proc_task_stat_at(process, thread->tid, ret);

	struct proc_status status;
	int error = proc_task_status_at(process, thread->tid, &status);

	if (error)
		return error;
	*ret = (struct proc_stat){ .state = status.state, .parent_pid = status.parent_pid };
	memcpy(ret->name, status.name, sizeof(ret->name));
	return 0;
}

int task_list_announce(const struct task_list *tasks, const struct worker_sender *sender,
		       bool all_running)
{
	struct worker_tasks batch;
	AUTO_CLOSE int process = -1;
	int error = 0;

	memset(&batch, 0, sizeof(batch));
	for (size_t i = 0; !error && i < tasks->threads.count; i++) {
		const struct listed_thread *thread = &tasks->threads.items[i];
		struct proc_stat status;

		if (!i || thread->pid != thread[-1].pid) {
			close_guard(&process);
			process = proc_open_process(thread->pid);
		}
		if (process >= 0 && map_get(&tasks->verdicts, thread->pid) != VERDICT_BARRED &&
		    !read_thread(tasks, process, thread, &status) && status.state != 'Z') {
			struct worker_task *task = &batch.tasks[batch.count++];

			task->pid = thread->pid;
			task->tid = thread->tid;
			task->parent_pid = status.parent_pid;
			task->running = all_running || status.state == 'R';
			memcpy(task->name, status.name, sizeof(task->name) - 1);
		}
		if (batch.count == WORKER_BATCH || (batch.count && i + 1 == tasks->threads.count)) {
			error = SEND_MESSAGE(sender, WORKER_TASKS, tasks, &batch);
			batch.count = 0;
		}
	}
	return error;
}
