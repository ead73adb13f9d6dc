#include "daemon/broker/broker.h"

#include "common/log.h"
#include "daemon/broker/connection.h"
#include "daemon/broker/session.h"
#include "daemon/broker/watch.h"

/* Longer than a worker waits for a client that has stopped reading. */
#define PATIENCE_MS 15000
#define LAST_CHANCE_MS 2000

int broker_init(struct broker *broker, bool embedded)
{
	*broker = (struct broker){ .loop = event_base_new(), .embedded = embedded };
	LIST_INIT(&broker->connections);
	TAILQ_INIT(&broker->sessions);
	config_init(&broker->config);
	return broker->loop ? 0 : -ENOMEM;
}

void broker_deinit(struct broker *broker)
{
	watch_cancel(&broker->deadline);
	if (broker->loop)
		event_base_free(broker->loop);
}

/* A process that waits for a dead filesystem cannot be killed, and threads may be using our state.
 */
static void give_up(int fd, short what, void *context)
{
	log_message("leaving behind helpers that are blocked in the kernel");
	_exit(EXIT_FAILURE);
}

static void kill_sessions(int fd, short what, void *context)
{
	struct broker *broker = context;
	struct session *session;

	TAILQ_FOREACH(session, &broker->sessions, link)
		session_abort(session, "profd is shutting down");
	watch_delay(broker->loop, LAST_CHANCE_MS, give_up, broker, &broker->deadline);
}

void broker_stop(struct broker *broker)
{
	struct connection *connection;
	struct session *session;

	if (broker->stopping)
		return;
	broker->stopping = true;
	watch_delay(broker->loop, PATIENCE_MS, kill_sessions, broker, &broker->deadline);
	TAILQ_FOREACH(session, &broker->sessions, link)
		session_stop(session, PROFD_END_SHUTDOWN);
	LIST_FOREACH(connection, &broker->connections, link)
		connection_wake(connection);
	broker_check_finished(broker);
}

void broker_check_finished(struct broker *broker)
{
	if (!LIST_EMPTY(&broker->connections))
		return;
	if (broker->embedded)
		broker_stop(broker);
	if (broker->stopping && TAILQ_EMPTY(&broker->sessions))
		event_base_loopbreak(broker->loop);
}
