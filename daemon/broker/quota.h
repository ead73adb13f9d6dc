/* Holds each user to the configured limits. What they use is counted afresh, so it cannot leak. */
#pragma once

#include "daemon/broker/broker.h"
#include "daemon/broker/policy.h"

/* Returns -ECANCELED. @setting is the limit's name in the configuration. */
int quota_refuse(struct failure *failure, const char *setting, uint64_t limit, const char *remedy);

/* These check the totals, which must already include the new connection or session. */
int quota_check_connection(const struct broker *broker, const struct caller *caller,
			   struct failure *failure);
int quota_check_sessions(const struct broker *broker, const struct rights *rights,
			 struct failure *failure);

/* Tells capture how much is left. */
void quota_limit_capture(const struct broker *broker, const struct rights *rights,
			 struct capture_rights *capture);
