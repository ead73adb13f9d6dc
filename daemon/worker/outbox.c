#include "daemon/worker/outbox.h"

#include <sys/socket.h>

#include "common/clock.h"

/*
 * A Unix socket takes a piece this small whole or not at all. So the stream always stops between
 * records, and the broker can end it properly if we die.
 */
#define PIECE_BYTES (16 * KIB)
#define SLOW_BYTES (2 * MIB)
#define STALLED_BYTES (4 * MIB)
#define MAX_HELD_BYTES (32 * MIB)

static void update_pressure(struct outbox *outbox)
{
	size_t queued = outbox_queued(outbox);

	if (queued >= STALLED_BYTES)
		outbox->sink.pressure = SINK_STALLED;
	else if (queued >= SLOW_BYTES || encoder_held_bytes(outbox->encoder) >= MAX_HELD_BYTES)
		outbox->sink.pressure = MAX(outbox->sink.pressure, SINK_SLOW);
	else if (queued < SLOW_BYTES / 2)
		outbox->sink.pressure = SINK_FLOWING;
}

static void discard_sent(struct outbox *outbox)
{
	size_t kept = 0;

	if (outbox->sent < outbox_queued(outbox))
		return;
	for (size_t i = outbox->next_cut; i < outbox->cuts.count; i++)
		outbox->cuts.items[kept++] = outbox->cuts.items[i] - outbox->sent;
	outbox->cuts.count = kept;
	outbox->next_cut = 0;
	buffer_drop_front(&outbox->bytes, outbox->sent);
	outbox->sent = 0;
}

static int send_pieces(struct outbox *outbox)
{
	outbox->blocked = false;
	while (outbox->next_cut < outbox->cuts.count && !outbox->blocked) {
		size_t end = outbox->cuts.items[outbox->next_cut];
		ssize_t size = send(outbox->fd, outbox->bytes.data + outbox->sent,
				    end - outbox->sent, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (size < 0 && errno != EAGAIN)
			return -errno;
		outbox->blocked = size < 0;
		if (size > 0) {
			outbox->sent += (size_t)size;
			outbox->next_cut += outbox->sent == end;
			outbox->last_sent_ns = clock_now_ns();
		}
	}
	discard_sent(outbox);
	update_pressure(outbox);
	return 0;
}

static size_t uncut_bytes(const struct outbox *outbox)
{
	return outbox->bytes.size -
	       (outbox->cuts.count ? outbox->cuts.items[outbox->cuts.count - 1] : 0);
}

static int put_event(struct event_sink *sink, const struct profd_event *event)
{
	struct outbox *outbox = container_of(sink, struct outbox, sink);
	int error = encoder_put(outbox->encoder, event);

	if (error || uncut_bytes(outbox) < PIECE_BYTES)
		return error;
	return vector_push(&outbox->cuts, outbox->bytes.size) ?: send_pieces(outbox);
}

int outbox_flush(struct outbox *outbox)
{
	int error = encoder_flush(outbox->encoder);

	if (!error && uncut_bytes(outbox))
		error = vector_push(&outbox->cuts, outbox->bytes.size);
	return error ?: send_pieces(outbox);
}

int outbox_init(struct outbox *outbox, int fd, enum encoding encoding)
{
	*outbox = (struct outbox){
		.sink = { .put = put_event, .needs_final_names = encoding >= ENCODING_QPERFSTREAM },
		.fd = fd,
		.last_sent_ns = clock_now_ns(),
	};
	return encoder_create(encoding, &outbox->bytes, &outbox->encoder);
}

void outbox_deinit(struct outbox *outbox)
{
	encoder_destroy(outbox->encoder);
	buffer_deinit(&outbox->bytes);
	vector_deinit(&outbox->cuts);
	close_guard(&outbox->fd);
}
