#include "daemon/capture/plan/sender.h"

#include <string.h>

#define PAYLOAD_OFFSET offsetof(struct worker_message, number)

int send_message(const struct worker_sender *sender, enum worker_message_type type,
		 const void *payload, size_t size, int fd)
{
	struct worker_message message;

	/* Padding must not carry the broker's stack to a worker. */
	memset(&message, 0, PAYLOAD_OFFSET);
	message.type = type;
	memcpy((char *)&message + PAYLOAD_OFFSET, payload, size);
	return sender->send(sender->context, &message, PAYLOAD_OFFSET + size, fd);
}

int send_text(const struct worker_sender *sender, enum worker_message_type type, uint32_t tag,
	      const char *text)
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
		error = SEND_MESSAGE(sender, type, text, &piece);
	} while (left && !error);
	return error;
}

int send_ring(const struct worker_sender *sender, enum worker_ring_kind kind, size_t data_bytes,
	      int fd)
{
	struct worker_ring ring;

	memset(&ring, 0, sizeof(ring));
	ring.kind = kind;
	ring.data_bytes = data_bytes;
	return send_message(sender, WORKER_RING, &ring, sizeof(ring), fd);
}

int send_counter(const struct worker_sender *sender, uint32_t attribute, uint64_t value,
		 uint64_t enabled_ns, uint64_t running_ns)
{
	struct worker_counter counter;

	memset(&counter, 0, sizeof(counter));
	counter.attribute = attribute;
	counter.value = value;
	counter.enabled_ns = enabled_ns;
	counter.running_ns = running_ns;
	return SEND_MESSAGE(sender, WORKER_COUNTER, counter, &counter);
}

int send_notice(const struct worker_sender *sender, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return send_text(sender, WORKER_NOTICE, PROFD_ERROR_CAPTURE_REDUCED, text);
}
