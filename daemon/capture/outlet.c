#include "daemon/capture/outlet.h"

#include <string.h>

#define PAYLOAD_OFFSET offsetof(struct worker_message, number)

int outlet_send(const struct capture_outlet *outlet, enum worker_message_type type,
		const void *payload, size_t size, int fd)
{
	struct worker_message message;

	/* Padding must not carry the broker's stack to a worker. */
	memset(&message, 0, PAYLOAD_OFFSET);
	message.type = type;
	memcpy((char *)&message + PAYLOAD_OFFSET, payload, size);
	return outlet->send(outlet->context, &message, PAYLOAD_OFFSET + size, fd);
}

int outlet_send_text(const struct capture_outlet *outlet, enum worker_message_type type,
		     uint32_t tag, const char *text)
{
	size_t left = strlen(text);
	int error;

	do {
		struct worker_text piece;

		memset(&piece, 0, sizeof(piece));
		piece.tag = tag;
		piece.size = MIN(left, sizeof(piece.bytes));
		piece.more = left > piece.size;
		memcpy(piece.bytes, text, piece.size);
		text += piece.size;
		left -= piece.size;
		error = OUTLET_SEND(outlet, type, text, &piece);
	} while (left && !error);
	return error;
}

int outlet_send_ring(const struct capture_outlet *outlet, enum worker_ring_kind kind,
		     size_t data_bytes, int fd)
{
	struct worker_ring ring;

	memset(&ring, 0, sizeof(ring));
	ring.kind = kind;
	ring.data_bytes = data_bytes;
	return outlet_send(outlet, WORKER_RING, &ring, sizeof(ring), fd);
}

int outlet_notice(const struct capture_outlet *outlet, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return outlet_send_text(outlet, WORKER_NOTICE, PROFD_ERROR_CAPTURE_REDUCED, text);
}
