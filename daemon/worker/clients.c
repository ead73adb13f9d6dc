#include "daemon/worker/clients.h"

#include <sys/epoll.h>

#include "common/clock.h"
#include "common/packet.h"

#define UNWATCHED_LATENCY_MS 1000
#define MAX_REPLAYS 2
/* A client that has its End queued, and reads nothing for this long, is given up. */
#define PATIENCE_NS (10 * NS_PER_S)

static void end_client(struct clients *clients, struct client *client, enum profd_end_reason reason)
{
	if (!client->subscribed)
		return;
	pipeline_unsubscribe(clients->pipeline, &client->subscriber, reason);
	client->subscribed = false;
	client->outbox.last_sent_ns = clock_now_ns();
}

static void client_destroy(struct clients *clients, struct client *client)
{
	end_client(clients, client, PROFD_END_UNSUBSCRIBED);
	/* The broker holds the socket too, so closing it would not remove it. */
	epoll_ctl(clients->epoll_fd, EPOLL_CTL_DEL, client->outbox.fd, NULL);
	replay_destroy(client->replay);
	outbox_deinit(&client->outbox);
	free(client);
}

void clients_deinit(struct clients *clients)
{
	vector_for_each(client, &clients->all)
		client_destroy(clients, *client);
	vector_deinit(&clients->all);
}

static int watch(struct clients *clients, struct client *client, int operation)
{
	struct epoll_event event = { .events = client->awaits_room ? EPOLLOUT : 0,
				     .data.u64 = client->subscription };

	return epoll_ctl(clients->epoll_fd, operation, client->outbox.fd, &event) ? -errno : 0;
}

/* A replay copies the window, so there is room for few. A refusal harms only its client. */
static int start_replay(struct clients *clients, struct client *client, struct recorder *recorder,
			uint64_t last_ns, uint64_t end_ns)
{
	struct event_sink *sink = &client->outbox.sink;
	const struct profd_event refusal[] = {
		{ PROFD_EVENT_FEATURES, .features = *clients->features },
		{ PROFD_EVENT_ERROR,
		  .error = { PROFD_ERROR_LIMIT, true,
			     "the session has no memory for another copy of its window; "
			     "try again once the other saves have finished" } },
		{ PROFD_EVENT_END, .end.reason = PROFD_END_FAILED },
	};
	size_t replays = 0;
	int error = 0;

	vector_for_each(other, &clients->all)
		replays += (*other)->replay != NULL;
	if (replays < MAX_REPLAYS &&
	    !replay_create(recorder, last_ns, end_ns, sink, &client->replay))
		return 0;
	for (size_t i = 0; !error && i < ARRAY_SIZE(refusal); i++)
		error = sink->put(sink, &refusal[i]);
	return error;
}

int clients_add(struct clients *clients, const struct worker_subscribe *request, int fd,
		struct recorder *recorder, uint64_t end_ns)
{
	struct client *client = calloc(1, sizeof(*client));

	if (!client || vector_push(&clients->all, client)) {
		free(client);
		close(fd);
		return -ENOMEM;
	}
	client->subscription = request->subscription;
	client->latency_ms = request->latency_ms;

	int error = outbox_init(&client->outbox, fd, request->encoding)
			    ?: watch(clients, client, EPOLL_CTL_ADD);

	if (error)
		return error;
	if (recorder)
		return start_replay(clients, client, recorder, request->last_ns, end_ns);
	pipeline_subscribe(clients->pipeline, &client->subscriber, &client->outbox.sink,
			   clients->features);
	client->subscribed = true;
	return 0;
}

void clients_close(struct clients *clients, uint32_t subscription)
{
	vector_for_each(client, &clients->all)
		(*client)->subscriber.is_closing |= (*client)->subscription == subscription;
}

void clients_end(struct clients *clients, uint32_t subscription, enum profd_end_reason reason)
{
	vector_for_each(client, &clients->all)
		if (!subscription || (*client)->subscription == subscription)
			end_client(clients, *client, reason);
}

void clients_fail(struct clients *clients, const char *message)
{
	const struct profd_event event = { PROFD_EVENT_ERROR,
					   .error = { PROFD_ERROR_INTERNAL, true, message } };

	vector_for_each(client, &clients->all)
		if ((*client)->subscribed)
			subscriber_put(&(*client)->subscriber, &event);
	clients_end(clients, 0, PROFD_END_FAILED);
}

void clients_note_hang_up(struct clients *clients, uint32_t subscription)
{
	vector_for_each(client, &clients->all)
		(*client)->hung_up |= (*client)->subscription == subscription;
}

/* A bounded stretch at a time, so that the rings are drained in between. */
static int continue_replay(struct client *client)
{
	const int max_steps = 20000;
	int result = 1;

	for (int i = 0; i < max_steps && result > 0 && !client->outbox.blocked; i++)
		result = replay_step(client->replay);
	if (result <= 0)
		replay_destroy(take_ptr(client->replay));
	return MIN(result, 0);
}

/* Returns whether there is more to do for it. */
static bool flush_client(struct clients *clients, struct client *client)
{
	struct outbox *outbox = &client->outbox;

	if (client->hung_up || client->subscriber.error ||
	    (client->replay && continue_replay(client)) || outbox_flush(outbox))
		return false;
	if (client->awaits_room != (outbox->blocked || client->replay)) {
		client->awaits_room = !client->awaits_room;
		watch(clients, client, EPOLL_CTL_MOD);
	}
	if (client->subscribed)
		return true;
	return client->awaits_room &&
	       (!outbox->blocked || clock_now_ns() < outbox->last_sent_ns + PATIENCE_NS);
}

void clients_flush(struct clients *clients)
{
	for (size_t i = clients->all.count; i--;) {
		struct client *client = clients->all.items[i];

		if (flush_client(clients, client))
			continue;

		struct worker_message message;

		message.type = WORKER_SUBSCRIBER_GONE;
		message.number = client->subscription;
		client_destroy(clients, client);
		vector_remove(&clients->all, i);
		packet_send(clients->broker_fd, &message, WORKER_MESSAGE_SIZE(number), -1, 0);
	}
}

uint32_t clients_latency_ms(const struct clients *clients)
{
	uint32_t latency_ms = clients->all.count ? UINT32_MAX : UNWATCHED_LATENCY_MS;

	vector_for_each(client, &clients->all)
		latency_ms = MIN(latency_ms, (*client)->latency_ms);
	return MAX(latency_ms, 1);
}
