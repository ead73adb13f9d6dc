/* What each request does. */
#pragma once

#include "daemon/broker/connection.h"

/* Serves the open request of @connection. On success it is answered, now or later. */
int methods_call(struct connection *connection, struct failure *failure);
