/* Reaches a process in /proc, with the kernel judging whether the calling thread may. */
#pragma once

#include <sys/types.h>

/* Applies PTRACE_MODE_READ to the task of @directory: 0, -EACCES, or -ESRCH once it has exited. */
int procfs_check_access(int directory);

/*
 * The directory of @pid or, if its leader has exited, of a live thread. Fails like
 * procfs_check_access(). The descriptor never comes to mean another process.
 */
int procfs_open_process(pid_t pid);
