/* Holds each user to the configured limits. What they use is counted afresh, so it cannot leak. */
#pragma once

#include "daemon/broker/broker.h"
#include "daemon/broker/policy.h"

struct session;

/* Returns -ECANCELED. @setting is the limit's name in the configuration. */
int quota_refuse(struct failure *failure, const char *setting, uint64_t limit, const char *remedy);

/* These check the totals, which must already include the new connection or session. */
int quota_check_connection(const struct broker *broker, const struct caller *caller,
			   struct failure *failure);
int quota_check_sessions(const struct broker *broker, const struct rights *rights,
			 struct failure *failure);

/*
 * Tells the session's capture how much is left. Captures open more events as they run, each on its
 * own thread, so a user's sessions share one count of them until the last is released.
 */
int quota_limit_capture(struct session *session);
void quota_release(struct session *session);
