#include "common/process_search.h"

#include <fcntl.h>
#include <stdio.h>

#include "common/map.h"
#include "common/proc_tasks.h"
#include "common/vector.h"

#define COMM_MAX 15
#define MAX_LISTED 6

struct search {
	const char *name;
	const struct process_filter *filter;
	struct map parents; /* of every process that has one */
	struct map named;   /* the asker's pid for each process of that name */
};

static void search_deinit(struct search *search)
{
	map_deinit(&search->parents);
	map_deinit(&search->named);
}

/* The start of the command line, as a string; empty if the process has gone. */
static size_t read_command_line(pid_t pid, char *text, size_t capacity)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : read(fd, text, capacity - 1);

	text[MAX(size, 0)] = '\0';
	return (size_t)MAX(size, 0);
}

static bool path_has_name(const char *path, const char *name)
{
	return !strcmp(path, name) || !strcmp(basename(path), name);
}

static bool executable_has_name(pid_t pid, const char *name)
{
	char path[PATH_MAX];

	return !proc_task_executable(pid, path) && path_has_name(path, name);
}

static bool command_line_has_name(pid_t pid, const char *name)
{
	char words[4096];
	size_t size = read_command_line(pid, words, sizeof(words));

	for (const char *word = words; word < words + size; word += strlen(word) + 1)
		if (path_has_name(word, name))
			return true;
	return false;
}

/* A process whose first thread has exited shows as a zombie too, but has another thread. */
static bool is_dead(const struct proc_status *process)
{
	char path[32];

	if (process->state != 'Z')
		return false;
	snprintf(path, sizeof(path), "/proc/%d/task", process->pid);

	AUTO(closedir_guard) DIR *threads = opendir(path);

	return !threads || !proc_next_id(threads) || !proc_next_id(threads);
}

/* The asker's pid for @process if it has the name, or else 0. */
static pid_t match(const struct search *search, const struct proc_status *process)
{
	const char *name = search->name;
	bool is_certain = !strcmp(process->name, name) || executable_has_name(process->pid, name);
	/* The kernel cuts names short, so a long one must also be a word of the command line. */
	bool may_be_cut =
		strlen(process->name) == COMM_MAX && !strncmp(process->name, name, COMM_MAX);

	if ((!is_certain && !may_be_cut) || is_dead(process))
		return 0;

	pid_t theirs = search->filter->identify(search->filter->context, process);

	return theirs && (is_certain || command_line_has_name(process->pid, name)) ? theirs : 0;
}

static int visit(struct search *search, pid_t pid)
{
	struct proc_status process;
	int error = proc_task_status(pid, pid, &process);

	if (error)
		return error == -ESRCH ? 0 : error;
	if (process.parent_pid)
		error = map_set(&search->parents, pid, process.parent_pid);

	pid_t theirs = error ? 0 : match(search, &process);

	return theirs ? map_set(&search->named, pid, theirs) : error;
}

static int visit_all(struct search *search)
{
	AUTO(closedir_guard) DIR *proc = opendir("/proc");
	int error = 0;

	if (!proc)
		return -errno;
	for (pid_t pid; !error && (pid = proc_next_id(proc));)
		error = visit(search, pid);
	return error;
}

static bool has_named_ancestor(const struct search *search, uint64_t pid)
{
	/* Bounded, since pids reused during the scan could make a circle. */
	for (size_t i = 0; i < search->parents.count && (pid = map_get(&search->parents, pid)); i++)
		if (map_get(&search->named, pid))
			return true;
	return false;
}

static int compare_pids(const void *a, const void *b)
{
	return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

static pid_t their_pid(const struct search *search, pid_t pid)
{
	return (pid_t)map_get(&search->named, pid);
}

static void put_command_line(pid_t pid, struct buffer *out)
{
	char words[56];
	size_t size = read_command_line(pid, words, sizeof(words));

	while (size && (!words[size - 1] || words[size - 1] == ' '))
		size--;
	for (size_t at = 0; at < size; at++)
		words[at] = words[at] ?: ' ';
	buffer_printf(out, " (%.*s)", (int)size, words);
}

static void explain_several(const struct search *search, const pid_t *pids, size_t count,
			    struct buffer *why)
{
	buffer_printf(why, "'%s' fits %zu processes:", search->name, count);
	for (size_t i = 0; i < MIN(count, MAX_LISTED); i++) {
		buffer_printf(why, "%s %d", i ? "," : "", their_pid(search, pids[i]));
		if (search->filter->is_for_person)
			put_command_line(pids[i], why);
	}
	if (count > MAX_LISTED)
		buffer_put_text(why, ", ...");
	if (search->filter->is_for_person)
		buffer_printf(why, "; give one pid instead, or several as %d,%d",
			      their_pid(search, pids[0]), their_pid(search, pids[1]));
	else
		buffer_put_text(why, "; give \"pids\" instead");
}

int process_search(const char *name, const struct process_filter *filter, struct buffer *why,
		   pid_t *ret)
{
	AUTO(search_deinit) struct search search = { .name = name, .filter = filter };
	AUTO(vector_guard) VECTOR(pid_t) roots = { 0 };
	int error = visit_all(&search);

	map_for_each(entry, &search.named)
		if (!error && !has_named_ancestor(&search, entry->key))
			error = vector_push(&roots, (pid_t)entry->key);
	if (error) {
		buffer_printf(why, "cannot list the processes in /proc: %s", strerror(-error));
		return error;
	}
	if (!roots.count) {
		buffer_printf(why, "no process is named '%s'; 'ps -eo pid,comm' lists them", name);
		return -ESRCH;
	}
	if (roots.count > 1) {
		vector_sort(&roots, compare_pids);
		explain_several(&search, roots.items, roots.count, why);
		return -ENOTUNIQ;
	}
	*ret = their_pid(&search, roots.items[0]);
	return 0;
}
