/*
 * Passes the worker the forks, exits, names and mappings of a session's processes, out of rings
 * that get those of the whole machine and that the worker never sees. That takes one event for each
 * CPU, where inherited events take one for each thread on each CPU, which every fork must copy.
 *
 * Only a record's header and ids are read. Each message says up to what time the worker has all
 * records, and it handles no later sample until it has heard more.
 */
#pragma once

#include "daemon/capture/perf/event_set.h"

struct relay;

/* Borrows its arguments for its whole life. */
int relay_create(const struct rings *rings, const struct perf_context *context, struct relay **ret);
void relay_destroy(struct relay *relay);

/*
 * Follows the processes of @tasks and those that they will fork, and with @only no others. The
 * events must have been running, and relay_pass_on() not been called, since @tasks was scanned.
 */
int relay_follow(struct relay *relay, const struct task_list *tasks, bool only);

/* Call when relay_alert_fd() is readable, and at relay_due_ns(). */
int relay_pass_on(struct relay *relay);
int relay_alert_fd(const struct relay *relay);
uint64_t relay_due_ns(const struct relay *relay);

/* Has relay_alert_fd() stand for @fd too. */
int relay_add_alert(struct relay *relay, int fd);

/*
 * A lost record may have told of a privileged exec, or of a pid that a stranger now has. So after a
 * loss it follows nobody, until relay_follow() is called with @only.
 */
void relay_lose_track(struct relay *relay);
bool relay_has_lost_track(const struct relay *relay);

/* Brings the next few rounds forward, since something is about to happen or waits for them. */
void relay_hurry(struct relay *relay);

/* From now on, rounds come often enough for a subscriber that wants samples within @latency_ns. */
void relay_keep_pace(struct relay *relay, uint64_t latency_ns);

/* Passes on what there is, and tells the worker to wait for no more. */
int relay_finish(struct relay *relay);
