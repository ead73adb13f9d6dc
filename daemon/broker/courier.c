#include "daemon/broker/courier.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/packet.h"

#define MAX_BACKLOG_BYTES (16 * MIB)

/* Precedes each message of the backlog. */
struct held {
	uint32_t size;
	int fd;
};

/* A message that fails for any reason but a full socket is dropped: the worker has gone. */
static void work_off(struct courier *courier, bool sending)
{
	while (courier->sent_bytes < courier->backlog.size) {
		const uint8_t *at = courier->backlog.data + courier->sent_bytes;
		struct held held;

		memcpy(&held, at, sizeof(held));
		if (sending && packet_send(courier->socket, at + sizeof(held), held.size, held.fd,
					   MSG_DONTWAIT) == -EAGAIN)
			return;
		close_guard(&held.fd);
		courier->sent_bytes += sizeof(held) + held.size;
	}
	buffer_deinit(&courier->backlog);
	*courier = (struct courier){ .socket = courier->socket };
}

void courier_deinit(struct courier *courier)
{
	work_off(courier, false);
}

void courier_flush(struct courier *courier)
{
	work_off(courier, true);
}

bool courier_has_delivered(const struct courier *courier)
{
	int unread_bytes;

	return !courier_has_backlog(courier) && !ioctl(courier->socket, SIOCOUTQ, &unread_bytes) &&
	       !unread_bytes;
}

int courier_send(struct courier *courier, const struct worker_message *message, size_t size, int fd)
{
	courier_flush(courier);

	int error = courier_has_backlog(courier)
			    ? -EAGAIN
			    : packet_send(courier->socket, message, size, fd, MSG_DONTWAIT);

	if (error != -EAGAIN)
		return error;
	if (courier->backlog.size > MAX_BACKLOG_BYTES)
		return -ENOBUFS;
	if (!buffer_reserve(&courier->backlog, sizeof(struct held) + size))
		return -ENOMEM;

	struct held held = { (uint32_t)size, fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0) };

	if (fd >= 0 && held.fd < 0)
		return -errno;
	buffer_put(&courier->backlog, &held, sizeof(held));
	buffer_put(&courier->backlog, message, size);
	return 0;
}
