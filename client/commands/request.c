#include "client/commands/request.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/commands/commands.h"
#include "common/log.h"
#include "common/text.h"

int request_set(struct request *request, const char *name, json_t *value)
{
	if (json_object_set_new(request->params, name, value) < 0)
		return usage_error(request->command, "the value of '%s' is not valid UTF-8", name);
	return 0;
}

static int set_ms(struct request *request, const char *name, const char *option)
{
	uint64_t ms = 0;

	return usage_parse_ms(request->command, option, optarg, &ms)
		       ?: request_set(request, name, json_integer((json_int_t)ms));
}

static int set_frequency(struct request *request)
{
	uint64_t hz = 0;

	return usage_parse_hz(request->command, optarg, &hz)
		       ?: request_set(request, "frequency", json_integer((json_int_t)hz));
}

static int add_event(struct request *request)
{
	json_t *events = json_incref(json_object_get(request->params, "events")) ?: json_array();

	if (json_array_append_new(events, json_string(optarg)) < 0)
		json_decref(take_ptr(events));
	return request_set(request, "events", events);
}

static int set_named(struct request *request, const char *option, json_t *value)
{
	char name[32];

	snprintf(name, sizeof(name), "%s", option);
	for (char *dash; (dash = strchr(name, '-'));)
		*dash = '_';
	return request_set(request, name, value);
}

static int set_format(struct request *request)
{
	request->has_format = true;
	if (!encoding_from_name(optarg, &request->format))
		return 0;
	return usage_error(request->command,
			   "a stream is json, compact or qperfstream, not '%s' ('profctl export' "
			   "makes other formats from a recording)",
			   optarg);
}

static int set_text(const struct request *request, const char *option, const char **ret)
{
	*ret = optarg;
	return *optarg ? 0 : usage_error(request->command, "the value of %s is empty", option);
}

static int take_option(struct request *request, int option, const char *long_name)
{
	switch (option) {
	case REQUEST_FLAG:
		return set_named(request, long_name, json_true());
	case REQUEST_TEXT:
		return set_named(request, long_name, json_string(optarg));
	case REQUEST_SOCKET:
		return set_text(request, "--socket", &request->address.socket);
	case REQUEST_HOST:
		return set_text(request, "--host", &request->address.host);
	case REQUEST_FORMAT:
		return set_format(request);
	case REQUEST_JSON:
		request->json = true;
		return 0;
	case REQUEST_CPU:
		return request_set(request, "cpus", json_string(optarg));
	case REQUEST_NO_CLOCK:
		return request_set(request, "clock", json_false());
	case REQUEST_KEEP:
		return set_ms(request, "keep_ms", "--keep");
	case REQUEST_LAST:
		return set_ms(request, "last_ms", "--last");
	case 'a':
		return request_set(request, "system", json_true());
	case 'd':
		return set_ms(request, "duration_ms", "-d");
	case 'e':
		return add_event(request);
	case 'F':
		return set_frequency(request);
	case 'I':
		return set_ms(request, "interval_ms", "-I");
	case 'o':
		return set_text(request, "-o", &request->output);
	case 'p':
		return set_text(request, "-p", &request->target);
	default:
		return EXIT_USAGE;
	}
}

static int check_conflicts(const struct request *request)
{
	if (request_has(request, "user_only") && request_has(request, "kernel_only"))
		return usage_error(request->command, "choose one of --user-only and --kernel-only");
	if (request_has(request, "cgroup") && request_has(request, "unit"))
		return usage_error(request->command, "choose one of --cgroup and --unit");
	return 0;
}

int request_parse(struct request *request, const struct syntax *syntax, int argc, char **argv)
{
	int option, index = 0, status = 0;

	request->command = argv[0];
	request->params = json_object();
	while (!status && (option = usage_next_option(argc, argv, syntax->shorts, syntax->longs,
						      &index)) > 0) {
		if (option == 'h') {
			fputs(syntax->help, stdout);
			exit(EXIT_SUCCESS);
		}
		status = take_option(request, option, syntax->longs[index].name);
	}
	request->words = argv + optind;
	return status ?: check_conflicts(request);
}

void request_deinit(struct request *request)
{
	json_decref(request->params);
}

bool request_takes_stdout(const struct request *request)
{
	return request->output ? !strcmp(request->output, "-") : request->has_format;
}

int request_failed(const struct daemon *daemon)
{
	log_message("%s", daemon->error);
	return daemon->refusal == PROFD_ERROR_INVALID_PARAMS ? EXIT_USAGE : EXIT_FAILURE;
}

int request_connect(const struct request *request, struct daemon *daemon)
{
	return daemon_connect(daemon, &request->address) ? request_failed(daemon) : 0;
}

int request_find_targets(struct request *request, struct daemon *daemon, const char *const *words)
{
	json_auto_t *pids = json_array();

	for (; *words; words++)
		if (daemon_find_processes(daemon, *words, pids))
			return request_failed(daemon);
	return request_set(request, "pids", json_incref(pids));
}

int request_hold_command(struct request *request, struct held_command *command)
{
	if (request->address.host)
		return usage_error(request->command,
				   "a command runs on this machine, so --host cannot profile it: "
				   "use 'ssh HOST profctl %s ...'",
				   request->command);
	if (held_command_init(command, request->words, request_takes_stdout(request)))
		return EXIT_FAILURE;
	return request_set(request, "pids", json_pack("[i]", command->pid))
		       ?: request_set(request, "on_exec", json_true());
}

int request_send(const struct request *request, const char *method, json_t **ret)
{
	AUTO_DAEMON struct daemon daemon = { 0 };

	if (daemon_connect(&daemon, &request->address) ||
	    daemon_call(&daemon, method, request->params, ret))
		return request_failed(&daemon);
	return 0;
}

void request_put(struct buffer *out, const char *format, ...)
{
	char *text;
	va_list arguments;

	va_start(arguments, format);

	int size = vasprintf(&text, format, arguments);

	va_end(arguments);
	if (size < 0) {
		out->failed = true;
		return;
	}
	text_put_printable(out, text, (size_t)size);
	free(text);
}

int request_print(struct buffer *text)
{
	int error = buffer_status(text);

	if (!error && (fputs(buffer_string(text), stdout) < 0 || fflush(stdout)))
		error = -errno;
	if (!error || error == -EPIPE)
		return 0;
	log_errno(error, "cannot write to standard output");
	return EXIT_FAILURE;
}

int request_print_json(const json_t *value)
{
	AUTO_FREE char *json = json_dumps(value, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	AUTO_BUFFER struct buffer text = { .failed = !json };

	buffer_printf(&text, "%s\n", json ?: "");
	return request_print(&text);
}
