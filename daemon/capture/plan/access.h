/*
 * Decides whether a caller may have what a plan asks for, and by which way of capture. This is the
 * one place that holds the sources to their rights. It makes no system call.
 */
#pragma once

#include "daemon/capture/plan/plan.h"

/* Whether we alone keep the caller from what they may not see: the kernel checks nothing for us. */
static inline bool access_is_lent(const struct host *host, const struct capture_rights *rights)
{
	return host->privileged && !rights->any_process;
}

/* Refuses what the caller may not have. Otherwise @ret_try_bpf says whether to load BPF. */
int access_check(const struct plan *plan, const struct capture_spec *spec, const struct host *host,
		 struct failure *failure, bool *ret_try_bpf);

/*
 * For when BPF cannot be had because of @obstacle. Refuses the session, unless plain perf events
 * can safely stand in.
 */
int access_check_without_bpf(const struct plan *plan, const struct capture_spec *spec,
			     const struct host *host, const struct obstacle *obstacle,
			     struct failure *failure);

/* Whether samples that are taken inside the kernel may reach the worker. */
bool access_samples_kernel(const struct capture_spec *spec, const struct host *host, bool uses_bpf);

/* For when they may not: confines @measure to user space, or refuses it if that leaves nothing. */
int access_exclude_kernel(struct measure *measure, const struct capture_spec *spec,
			  const struct host *host, const struct worker_sender *sender,
			  struct failure *failure);
