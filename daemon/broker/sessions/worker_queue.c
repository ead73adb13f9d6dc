#include "daemon/broker/sessions/worker_queue.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "common/packet.h"

#define MAX_BACKLOG_BYTES (16 * MIB)

/* Precedes each message of the backlog. */
struct held {
	uint32_t size;
	int fd;
};

/* A message that fails for any reason but a full socket is dropped: the worker has gone. */
static void empty_backlog(struct worker_queue *queue, bool sending)
{
	while (queue->sent_bytes < queue->backlog.size) {
		const uint8_t *at = queue->backlog.data + queue->sent_bytes;
		struct held held;

		memcpy(&held, at, sizeof(held));
		if (sending && packet_send(queue->socket, at + sizeof(held), held.size, held.fd,
					   MSG_DONTWAIT) == -EAGAIN)
			return;
		close_guard(&held.fd);
		queue->sent_bytes += sizeof(held) + held.size;
	}
	buffer_deinit(&queue->backlog);
	*queue = (struct worker_queue){ .socket = queue->socket };
}

void worker_queue_deinit(struct worker_queue *queue)
{
	empty_backlog(queue, false);
}

void worker_queue_flush(struct worker_queue *queue)
{
	empty_backlog(queue, true);
}

int worker_queue_send(struct worker_queue *queue, const struct worker_message *message, size_t size,
		      int fd)
{
	worker_queue_flush(queue);

	int error = worker_queue_has_backlog(queue)
			    ? -EAGAIN
			    : packet_send(queue->socket, message, size, fd, MSG_DONTWAIT);

	if (error != -EAGAIN)
		return error;
	if (queue->backlog.size > MAX_BACKLOG_BYTES)
		return -ENOBUFS;
	if (!buffer_reserve(&queue->backlog, sizeof(struct held) + size))
		return -ENOMEM;

	struct held held = { (uint32_t)size, fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0) };

	if (fd >= 0 && held.fd < 0)
		return -errno;
	buffer_put(&queue->backlog, &held, sizeof(held));
	buffer_put(&queue->backlog, message, size);
	return 0;
}
