#include "daemon/broker/outlet.h"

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
static void work_off(struct outlet *outlet, bool sending)
{
	while (outlet->sent_bytes < outlet->backlog.size) {
		const uint8_t *at = outlet->backlog.data + outlet->sent_bytes;
		struct held held;

		memcpy(&held, at, sizeof(held));
		if (sending && packet_send(outlet->socket, at + sizeof(held), held.size, held.fd,
					   MSG_DONTWAIT) == -EAGAIN)
			return;
		close_guard(&held.fd);
		outlet->sent_bytes += sizeof(held) + held.size;
	}
	buffer_deinit(&outlet->backlog);
	*outlet = (struct outlet){ .socket = outlet->socket };
}

void outlet_deinit(struct outlet *outlet)
{
	work_off(outlet, false);
}

void outlet_flush(struct outlet *outlet)
{
	work_off(outlet, true);
}

int outlet_send(struct outlet *outlet, const struct worker_message *message, size_t size, int fd)
{
	outlet_flush(outlet);

	int error = outlet_has_backlog(outlet)
			    ? -EAGAIN
			    : packet_send(outlet->socket, message, size, fd, MSG_DONTWAIT);

	if (error != -EAGAIN)
		return error;
	if (outlet->backlog.size > MAX_BACKLOG_BYTES)
		return -ENOBUFS;
	if (!buffer_reserve(&outlet->backlog, sizeof(struct held) + size))
		return -ENOMEM;

	struct held held = { (uint32_t)size, fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0) };

	if (fd >= 0 && held.fd < 0)
		return -errno;
	buffer_put(&outlet->backlog, &held, sizeof(held));
	buffer_put(&outlet->backlog, message, size);
	return 0;
}
