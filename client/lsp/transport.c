#include "client/lsp/transport.h"

#include <stdio.h>

#include "common/text.h"

#define MAX_HEADER_BYTES (4 * KIB)
#define MAX_MESSAGE_BYTES (256 * MIB)
#define CHUNK_BYTES (64 * KIB)

int transport_read(struct buffer *input)
{
	uint8_t *room = buffer_reserve(input, CHUNK_BYTES);

	if (!room)
		return -ENOMEM;

	ssize_t size = TEMP_FAILURE_RETRY(read(STDIN_FILENO, room, CHUNK_BYTES));

	if (size < 0)
		return -errno;
	input->size += (size_t)size;
	return size > 0;
}

int transport_next(struct buffer *input, json_t **ret)
{
	static const char label[] = "Content-Length:";
	const char *text = buffer_string(input);
	const char *blank = memmem(text, MIN(input->size, MAX_HEADER_BYTES), "\r\n\r\n", 4);

	if (!blank)
		return input->size < MAX_HEADER_BYTES ? 0 : -EBADMSG;

	const char *field = strcasestr(text, label);
	size_t header_size = (size_t)(blank - text) + 4;
	size_t size = field && field < blank ? strtoul(field + strlen(label), NULL, 10) : SIZE_MAX;

	if (size > MAX_MESSAGE_BYTES)
		return -EBADMSG;
	if (input->size < header_size + size)
		return 0;
	*ret = json_loadb(text + header_size, size, JSON_ALLOW_NUL, NULL);
	buffer_drop_front(input, header_size + size);
	return 1;
}

/* Takes over @message. */
static int send_message(json_t *message)
{
	json_object_set_new(message, "jsonrpc", json_string("2.0"));

	AUTO_FREE char *text = json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(6));

	json_decref(message);
	if (!text)
		return -ENOMEM;
	printf("Content-Length: %zu\r\n\r\n%s", strlen(text), text);
	return fflush(stdout) ? -errno : 0;
}

int transport_answer(json_t *id, json_t *result)
{
	return send_message(json_pack("{sO so?}", "id", id, "result", result));
}

int transport_refuse(json_t *id, int code, const char *message)
{
	return send_message(json_pack("{sO? s{si so}}", "id", id, "error", "code", code, "message",
				      transport_text(message)));
}

int transport_notify(const char *method, json_t *params)
{
	return send_message(json_pack("{ss so}", "method", method, "params", params));
}

int transport_ask(const char *method, uint64_t id)
{
	return send_message(json_pack("{sI ss}", "id", (json_int_t)id, "method", method));
}

json_t *transport_text(const char *text)
{
	AUTO_BUFFER struct buffer printable = { 0 };

	text_put_printable(&printable, text, strlen(text));
	return json_string(buffer_string(&printable));
}
