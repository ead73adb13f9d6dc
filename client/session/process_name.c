#include "client/session/process_name.h"

#include <limits.h>

#include "common/process_search.h"

#define SEPARATORS ", \t\r\n"

static int append_pid(json_t *pids, json_int_t pid)
{
	size_t index;
	json_t *known;

	json_array_foreach(pids, index, known)
		if (json_integer_value(known) == pid)
			return 0;
	return json_array_append_new(pids, json_integer(pid)) ? -ENOMEM : 0;
}

/* Our children are the private daemon and ssh. */
static pid_t skip_our_own(const void *context, const struct proc_status *process)
{
	return process->pid == getpid() || process->parent_pid == getpid() ? 0 : process->pid;
}

static int resolve_name(const char *name, json_t *pids, struct buffer *why)
{
	const struct process_filter filter = { .identify = skip_our_own, .is_for_person = true };
	pid_t pid;
	int error = process_search(name, &filter, why, &pid);

	return error ?: append_pid(pids, pid);
}

int process_name_resolve(const char *text, json_t *pids, struct buffer *why)
{
	if (text[strspn(text, "0123456789" SEPARATORS)] || !text[strspn(text, SEPARATORS)])
		return resolve_name(text, pids, why);

	for (text += strspn(text, SEPARATORS); *text; text += strspn(text, SEPARATORS)) {
		int digits = (int)strcspn(text, SEPARATORS);
		unsigned long long pid = strtoull(text, NULL, 10);

		if (!pid || pid > INT_MAX) {
			buffer_printf(why, "there is no process %.*s; 'ps -eo pid,comm' lists them",
				      digits, text);
			return -ESRCH;
		}
		if (append_pid(pids, (json_int_t)pid))
			return -ENOMEM;
		text += digits;
	}
	return 0;
}
