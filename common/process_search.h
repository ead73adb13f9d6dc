/* Finds the process that a person means by a name. It reads /proc, which can block. */
#pragma once

#include "common/buffer.h"
#include "common/proc_text.h"

/* Gives the pid by which the asker knows a process, or 0 if it is not to be considered. */
struct process_filter {
	pid_t (*identify)(const void *context, const struct proc_status *process);
	const void *context;
	/* A refusal then quotes command lines, which can hold secrets, and gives profctl's remedy.
	 */
	bool is_for_person;
};

/*
 * The name may be the kernel's for the process, or that of its executable. A server and its forked
 * workers count as one: their ancestor. @ret is the pid that @filter gave. Fails with -ESRCH or
 * -ENOTUNIQ, and on any failure appends the cause and the remedy to @why.
 */
int process_search(const char *name, const struct process_filter *filter, struct buffer *why,
		   pid_t *ret);
