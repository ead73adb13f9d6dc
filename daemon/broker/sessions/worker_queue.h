/* Sends messages to a worker in order, and never waits for it. Belongs to one thread. */
#pragma once

#include "common/buffer.h"
#include "daemon/wire/worker_messages.h"

struct worker_queue {
	int socket; /* borrowed */
	struct buffer backlog;
	size_t sent_bytes; /* of the backlog */
};

void worker_queue_deinit(struct worker_queue *queue);

/* Borrows @fd, which may be -1. -ENOBUFS once the worker is far behind. */
int worker_queue_send(struct worker_queue *queue, const struct worker_message *message, size_t size,
		      int fd);

/* Call when the socket has room, as long as there is a backlog. */
void worker_queue_flush(struct worker_queue *queue);

static inline bool worker_queue_has_backlog(const struct worker_queue *queue)
{
	return queue->backlog.size;
}
