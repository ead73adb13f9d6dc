/* The daemon's state. All of it belongs to the thread of the event loop. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "daemon/broker/configuration.h"

struct broker {
	struct event_base *loop;
	struct config config;
	bool embedded;
	bool stopping;
	LIST_HEAD(, connection) connections;
	TAILQ_HEAD(, session) sessions; /* oldest first */
	uint32_t last_session;
	struct event *deadline;
};

int broker_init(struct broker *broker, bool embedded);
void broker_deinit(struct broker *broker);

/* Ends every session and connection, and then the loop. */
void broker_stop(struct broker *broker);

/* Call when a connection or a session has gone. */
void broker_check_finished(struct broker *broker);
