/* Capture's messages to the worker. */
#pragma once

#include "daemon/capture/capture.h"

/* Sends @payload as the @member of a message. */
#define OUTLET_SEND(outlet, type, member, payload) \
	outlet_send(outlet, type, payload,         \
		    WORKER_MESSAGE_SIZE(member) - offsetof(struct worker_message, member), -1)

int outlet_send(const struct capture_outlet *outlet, enum worker_message_type type,
		const void *payload, size_t size, int fd);
int outlet_send_text(const struct capture_outlet *outlet, enum worker_message_type type,
		     uint32_t tag, const char *text);
int outlet_send_ring(const struct capture_outlet *outlet, enum worker_ring_kind kind,
		     size_t data_bytes, int fd);

/* Tells the user that the capture holds less than they asked for. */
int outlet_notice(const struct capture_outlet *outlet, const char *format, ...) PRINTF_LIKE(2);
