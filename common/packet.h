/* One message, with at most one descriptor, over a SOCK_SEQPACKET socket. */
#pragma once

#include <sys/types.h>

/* Borrows @fd, which may be -1. @flags are those of send(). Never raises SIGPIPE. */
int packet_send(int socket, const void *data, size_t size, int fd, int flags);

/*
 * Returns the message's size, 0 once the peer has gone, or a negative errno. The caller owns
 * *@ret_fd, which is -1 if none came; with @ret_fd NULL, a descriptor is discarded.
 */
ssize_t packet_receive(int socket, void *data, size_t capacity, int flags, int *ret_fd);
