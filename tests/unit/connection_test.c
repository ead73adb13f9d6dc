/* The daemon is played by the other end of a socket pair, which has its answers ready. */
#include <poll.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "proto/profd.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>

#define HELLO "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"protocol\":1}}\n"

struct pair {
	int daemon;
	struct profd_connection *connection;
};

static void pair_deinit(struct pair *pair)
{
	close_guard(&pair->daemon);
	profd_disconnect(pair->connection);
}

static int pair_init(struct pair *pair, const char *answers, bool hang_up)
{
	int fds[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
	*pair = (struct pair){ .daemon = fds[0] };
	assert_int_equal(write(pair->daemon, answers, strlen(answers)), strlen(answers));
	if (hang_up)
		close_guard(&pair->daemon);
	return profd_connect_fd(fds[1], &pair->connection);
}

static void a_stream_right_behind_its_answer_wakes_poll(void **state)
{
	AUTO(pair_deinit) struct pair pair;
	AUTO_FREE char *result = NULL;
	const struct profd_event *event;

	assert_int_equal(pair_init(&pair,
				   HELLO "{\"id\":2,\"result\":{\"session\":5}}\n"
					 "\x01\x06profd\x01\x24\x03\x02\x03\x04",
				   false),
			 0);
	assert_int_equal(profd_call(pair.connection, "start", "{\n\"pids\":[1]}", &result), 0);
	assert_string_equal(result, "{\"session\":5}");

	struct pollfd watch = { profd_connection_fd(pair.connection), POLLIN };

	assert_int_equal(poll(&watch, 1, 0), 1);
	assert_int_equal(profd_next_event(pair.connection, &event), 1);
	assert_int_equal(event->progress.total, 4);
	assert_int_equal(profd_next_event(pair.connection, &event), -EAGAIN);
	close_guard(&pair.daemon);
	assert_int_equal(profd_next_event(pair.connection, &event), 0);
}

static void being_turned_away_keeps_the_reason(void **state)
{
	AUTO(pair_deinit) struct pair pair;

	assert_int_equal(pair_init(&pair,
				   "{\"id\":null,\"error\":{\"code\":14,\"message\":\"full\"}}\n",
				   true),
			 0);
	assert_int_equal(profd_call(pair.connection, "sessions", NULL, NULL), -EREMOTE);
	assert_int_equal(profd_refusal(pair.connection)->code, PROFD_ERROR_LIMIT);
	assert_string_equal(profd_refusal(pair.connection)->message, "full");
}

static void a_peer_that_is_not_our_daemon_fails_the_handshake(void **state)
{
	struct pair pair;

	assert_int_equal(pair_init(&pair, "", true), -ECONNRESET);
	assert_int_equal(pair_init(&pair, "SSH-2.0\r\n", true), -EBADMSG);
	assert_int_equal(pair_init(&pair, "{\"id\":9,\"result\":{}}\n", true), -EBADMSG);
	assert_int_equal(pair_init(&pair, "{\"error\":{\"code\":1,\"message\":\"\"}}\n", true),
			 -EPROTONOSUPPORT);
}

static void parameters_must_be_an_object(void **state)
{
	AUTO(pair_deinit) struct pair pair;

	assert_int_equal(pair_init(&pair, HELLO, false), 0);
	assert_int_equal(profd_call(pair.connection, "start", "{", NULL), -EINVAL);
	assert_int_equal(profd_call(pair.connection, "start", "[]", NULL), -EINVAL);
}

UNIT_MAIN(cmocka_unit_test(a_stream_right_behind_its_answer_wakes_poll),
	  cmocka_unit_test(being_turned_away_keeps_the_reason),
	  cmocka_unit_test(a_peer_that_is_not_our_daemon_fails_the_handshake),
	  cmocka_unit_test(parameters_must_be_an_object))
