/* Capture's messages to the worker. */
#pragma once

#include "daemon/capture/plan/spec.h"

/* Sends @payload as the @member of a message. */
#define SEND_MESSAGE(sender, type, member, payload) \
	send_message(sender, type, payload,         \
		     WORKER_MESSAGE_SIZE(member) - offsetof(struct worker_message, member), -1)

int send_message(const struct worker_sender *sender, enum worker_message_type type,
		 const void *payload, size_t size, int fd);
int send_text(const struct worker_sender *sender, enum worker_message_type type, uint32_t tag,
	      const char *text);
int send_ring(const struct worker_sender *sender, enum worker_ring_kind kind, size_t data_bytes,
	      int fd);
int send_counter(const struct worker_sender *sender, uint32_t attribute, uint64_t value,
		 uint64_t enabled_ns, uint64_t running_ns);

/* Tells the user that the capture holds less than they asked for. */
int send_notice(const struct worker_sender *sender, const char *format, ...) PRINTF_LIKE(2);
