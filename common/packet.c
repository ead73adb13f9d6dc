#include "common/packet.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "common/cleanup.h"

union one_descriptor {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

int packet_send(int socket, const void *data, size_t size, int fd, int flags)
{
	union one_descriptor control = { .bytes = { 0 } };
	struct iovec part = { (void *)data, size };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

ssize_t packet_receive(int socket, void *data, size_t capacity, int flags, int *ret_fd)
{
	union one_descriptor control;
	struct iovec part = { data, capacity };
	/* CMSG_LEN, not CMSG_SPACE, whose padding would admit a second descriptor. */
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = ret_fd ? CMSG_LEN(sizeof(int)) : 0 };
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC));
	AUTO_CLOSE int fd = -1;

	if (size < 0)
		return -errno;
	if (message.msg_controllen >= CMSG_LEN(sizeof(fd)) &&
	    control.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof(fd));
	if (message.msg_flags & MSG_TRUNC)
		return -EMSGSIZE;
	if (ret_fd)
		*ret_fd = take_fd(&fd);
	return size;
}
