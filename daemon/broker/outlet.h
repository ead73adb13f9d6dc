/* Sends messages to a worker in order, and never waits for it. Belongs to one thread. */
#pragma once

#include "common/buffer.h"
#include "daemon/worker/messages.h"

/* Zero-initialise all but @socket, which it borrows. */
struct outlet {
	int socket;
	struct buffer backlog;
	size_t sent_bytes; /* of the backlog */
};

void outlet_deinit(struct outlet *outlet);

/* Borrows @fd, which may be -1. -ENOBUFS once the worker is far behind. */
int outlet_send(struct outlet *outlet, const struct worker_message *message, size_t size, int fd);

/* Call when the socket has room, as long as there is a backlog. */
void outlet_flush(struct outlet *outlet);

static inline bool outlet_has_backlog(const struct outlet *outlet)
{
	return outlet->backlog.size;
}
