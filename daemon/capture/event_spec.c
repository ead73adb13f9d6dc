#include "daemon/capture/event_spec.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* All that perf knows, so that one which we lack is not taken for part of a name. */
#define PERF_MODIFIERS "ukhIGHpPSDWeb"

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && isspace((unsigned char)text[length - 1]))
		text[--length] = '\0';
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

static int parse_modifiers(struct event_spec *spec, const char *letters, struct failure *failure)
{
	if (letters[strspn(letters, "uk")])
		return failure_set(failure, PROFD_ERROR_UNSUPPORTED,
				   "event '%s' has the modifier '%s'; only u and k are supported",
				   spec->text, letters);
	spec->user |= strchr(letters, 'u') != NULL;
	spec->kernel |= strchr(letters, 'k') != NULL;
	return 0;
}

static int parse_rate(struct event_spec *spec, const char *key, const char *value,
		      struct failure *failure)
{
	bool is_period = !strcmp(key, "period");
	char *end;
	uint64_t number = strtoull(value, &end, strncmp(value, "0x", 2) ? 10 : 16);

	if (!isdigit((unsigned char)*value) || *end || number > INT64_MAX)
		return failure_set(failure, PROFD_ERROR_BAD_RATE,
				   "the %s of event '%s' must be a whole number below 2^63", key,
				   spec->text);
	if (!number)
		return failure_set(failure,
				   is_period ? PROFD_ERROR_ZERO_PERIOD : PROFD_ERROR_BAD_RATE,
				   "the %s of event '%s' is zero; give 1 or more", key, spec->text);
	if (spec->period || spec->frequency_hz)
		return failure_set(failure, PROFD_ERROR_BAD_RATE,
				   "event '%s' has two rates; give one period or one freq",
				   spec->text);
	*(is_period ? &spec->period : &spec->frequency_hz) = number;
	return 0;
}

static int parse_terms(struct event_spec *spec, char *terms, struct failure *failure)
{
	int error = 0;

	while (terms && !error) {
		char *rest = strsep(&terms, ",");
		const char *key = trim(strsep(&rest, "="));
		const char *value = rest ? trim(rest) : "";

		if (!strcmp(key, "period") || !strcmp(key, "freq"))
			error = parse_rate(spec, key, value, failure);
		else if (!strcmp(key, "name") && *value)
			snprintf(spec->label, sizeof(spec->label), "%s", value);
		else if (*key || rest)
			error = failure_set(failure, PROFD_ERROR_INVALID_PARAMS,
					    "event '%s' has the term '%s'; use period=N, freq=N or "
					    "name=TEXT, and rNNN for a raw event",
					    spec->text, key);
	}
	return error;
}

static int parse_event(struct event_spec *spec, char *text, struct failure *failure)
{
	char *name = trim(strsep(&text, "/"));
	char *terms = strsep(&text, "/");
	char *colon = strrchr(name, ':');
	int error = 0;

	if (terms && !text)
		return failure_set(failure, PROFD_ERROR_INVALID_PARAMS,
				   "event '%s' lacks its closing slash; write '%s/'", spec->text,
				   spec->text);
	if (colon && colon[1] && !colon[1 + strspn(colon + 1, PERF_MODIFIERS)]) {
		*colon = '\0';
		error = parse_modifiers(spec, colon + 1, failure);
	}
	if (!error && terms)
		error = parse_modifiers(spec, text + (*text == ':'), failure)
				?: parse_terms(spec, terms, failure);
	if (error)
		return error;
	if (!*name)
		return failure_set(failure, PROFD_ERROR_INVALID_PARAMS,
				   "an event has no name; `profctl list` shows those on offer");
	snprintf(spec->event, sizeof(spec->event), "%s", name);
	if (!*spec->label)
		snprintf(spec->label, sizeof(spec->label), "%.120s%s%s%s", name,
			 spec->user || spec->kernel ? ":" : "", spec->user ? "u" : "",
			 spec->kernel ? "k" : "");
	return 0;
}

/* A comma between slashes separates terms, not events. */
static size_t event_length(const char *list)
{
	bool in_terms = false;
	size_t length = 0;

	for (; list[length] && (in_terms || list[length] != ','); length++)
		in_terms ^= list[length] == '/';
	return length;
}

int event_specs_parse(struct event_specs *specs, const char *list, struct failure *failure)
{
	if (strpbrk(list, "{}"))
		return failure_set(
			failure, PROFD_ERROR_UNSUPPORTED,
			"a group of events cannot follow new threads; leave out the braces");
	for (;; list++) {
		size_t length = event_length(list);
		char copy[EVENT_TEXT_BYTES] = "";
		struct event_spec spec = { 0 };

		if (length >= sizeof(copy))
			return failure_set(failure, PROFD_ERROR_LIMIT,
					   "event '%.40s...' is longer than %zu bytes", list,
					   sizeof(copy) - 1);
		if (specs->count == MAX_EVENTS)
			return failure_set(failure, PROFD_ERROR_LIMIT,
					   "a session takes at most %d events", MAX_EVENTS);
		memcpy(copy, list, length);
		snprintf(spec.text, sizeof(spec.text), "%s", trim(copy));

		int error = parse_event(&spec, copy, failure);

		if (error)
			return error;
		specs->items[specs->count++] = spec;
		list += length;
		if (!*list)
			return 0;
	}
}
