#include "daemon/broker/quota.h"

#include <inttypes.h>

#include "daemon/broker/connection.h"
#include "daemon/broker/session.h"

int quota_refuse(struct failure *failure, const char *setting, uint64_t limit, const char *remedy)
{
	return failure_set(failure, PROFD_ERROR_LIMIT,
			   "that exceeds the limit %s = %" PRIu64 "; %s, or raise it in profd.conf",
			   setting, limit, remedy);
}

/* One user may have thousands of subordinate uids, so all who are not known count as one. */
static bool share_a_limit(const struct caller *a, const struct caller *b)
{
	return caller_is_known(a) == caller_is_known(b) &&
	       (!caller_is_known(a) || a->uid == b->uid);
}

int quota_check_connection(const struct broker *broker, const struct caller *caller,
			   struct failure *failure)
{
	uint64_t limit = broker->config.limits.connections;
	const struct connection *connection;
	uint64_t count = 0;

	if (!policy_rights(&broker->config, caller, broker->embedded).limited)
		return 0;
	LIST_FOREACH(connection, &broker->connections, link)
		count += share_a_limit(&connection->caller, caller);
	return count > limit ? quota_refuse(failure, "connections", limit, "close one of yours")
			     : 0;
}

static struct limits add_up_sessions(const struct broker *broker, uid_t uid)
{
	const struct session *session;
	struct limits used = { 0 };

	TAILQ_FOREACH(session, &broker->sessions, link) {
		if (session->rights.uid != uid)
			continue;
		used.sessions++;
		used.descriptors += session->usage.descriptors + session->targets.processes.count;
		used.locked_memory += session->usage.locked_bytes;
		used.sampling_rate += session->usage.rate_hz + session->promised_hz;
	}
	return used;
}

int quota_check_sessions(const struct broker *broker, const struct rights *rights,
			 struct failure *failure)
{
	static const char stop_one[] = "stop a session (see \"profctl session list\")";
	const struct limits *limits = &broker->config.limits;
	struct limits used = add_up_sessions(broker, rights->uid);

	if (!rights->limited)
		return 0;
	if (used.sessions > limits->sessions)
		return quota_refuse(failure, "sessions", limits->sessions, stop_one);
	if (used.descriptors > limits->descriptors)
		return quota_refuse(failure, "descriptors", limits->descriptors, stop_one);
	if (used.locked_memory > limits->locked_memory)
		return quota_refuse(failure, "locked_memory", limits->locked_memory, stop_one);
	if (used.sampling_rate > limits->sampling_rate)
		return quota_refuse(failure, "sampling_rate", limits->sampling_rate,
				    "lower the rates of your sessions");
	return 0;
}

/* From another session of the same user, or NULL. */
static atomic_size_t *find_user_descriptors(const struct session *session)
{
	const struct session *other;

	TAILQ_FOREACH(other, &session->broker->sessions, link)
		if (other != session && other->rights.uid == session->rights.uid &&
		    other->user_descriptors)
			return other->user_descriptors;
	return NULL;
}

int quota_limit_capture(struct session *session)
{
	struct capture_rights *capture = &session->plan.spec.rights;
	const struct limits *limits = &session->broker->config.limits;
	struct limits used = add_up_sessions(session->broker, session->rights.uid);

	if (!session->rights.limited)
		return 0;
	session->user_descriptors =
		find_user_descriptors(session) ?: calloc(1, sizeof(atomic_size_t));
	capture->user_descriptors = session->user_descriptors;
	capture->max_descriptors = limits->descriptors;
	capture->max_locked_bytes =
		limits->locked_memory - MIN(used.locked_memory, limits->locked_memory);
	return session->user_descriptors ? 0 : -ENOMEM;
}

void quota_release(struct session *session)
{
	if (!find_user_descriptors(session))
		free(session->user_descriptors);
}
