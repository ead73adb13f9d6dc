/*
 * The uprobes of one session: every probe, in every one of its processes. It places them as the
 * worker finds files and as processes are forked, and removes those that cost too much.
 *
 * A probe is registered with its file, so it also holds in a process that maps the file later. The
 * capture's thread makes all calls.
 */
#pragma once

#include "daemon/capture/programs/bpf_programs.h"

struct uprobes;

/* For a source's select_programs(): @program is to run on uprobes. */
void uprobes_select(struct programs *skeleton, struct bpf_program *program);

/* Borrows all. It tells the worker what to search for, so call it before announcing the @tasks. */
int uprobes_create(const struct plan *plan, const struct capture_spec *spec,
		   struct bpf_programs *bpf, struct task_list *tasks,
		   const struct worker_sender *sender, struct failure *failure,
		   struct uprobes **ret);

/* Returns when every probe is gone. */
void uprobes_destroy(struct uprobes *uprobes);

/* @request comes from the worker, which may lie. */
int uprobes_add_file(struct uprobes *uprobes, const struct probe_file *request);

/* Whether some probes of the files so far have yet to be placed. */
bool uprobes_are_pending(const struct uprobes *uprobes);

/* Readable while uprobes_work() has something to do. */
int uprobes_fd(const struct uprobes *uprobes);
void uprobes_work(struct uprobes *uprobes);

void uprobes_resume(struct uprobes *uprobes);

/* Tells the user of the calls that the capture lacks. */
void uprobes_report_end(struct uprobes *uprobes);

size_t uprobes_descriptors(const struct uprobes *uprobes);
