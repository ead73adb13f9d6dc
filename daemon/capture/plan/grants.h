/*
 * Tells the session's opener which processes it may serve (daemon/wire/opener_grants.h). A call may
 * wait briefly for the opener to read. An opener that has died is no error here.
 */
#pragma once

#include "daemon/capture/plan/task_list.h"
#include "daemon/wire/opener_grants.h"

/* Borrows @fd, which may be -1. */
int grant_send(int opener_fd, enum grant_type type, uint32_t count, int fd);

/* Grants what the session covers now: the whole system, a cgroup, or the processes of @tasks. */
int grant_tasks(int opener_fd, const struct task_list *tasks);

/*
 * Adds to @tasks the members that the opener has seen being forked. Once such a process is
 * orphaned, /proc no longer shows whose it is.
 */
int grants_adopt_members(int opener_fd, struct task_list *tasks);
