/* Lists of events and of CPUs, as they come from any local user. */
/* Sources: daemon/host/event_[ns]*.c daemon/host/core_pmus.c daemon/host/host.c daemon/host/kernel_version.c daemon/host/libpfm.c */
#include <assert.h>
#include <string.h>

#include "common/cleanup.h"
#include "daemon/host/core_pmus.h"
#include "daemon/host/event_spec.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_event(const struct event_spec *event)
{
	struct event_specs again = { .count = 0 };
	static const struct core_pmus pmus = { .directory = PMU_DIRECTORY,
					       .count = 1,
					       .items[0].name = "cpu" };
	struct event_variant variant;
	struct event_code codes[MAX_CORE_KINDS];
	struct failure failure;

	assert(*event->event && *event->label && !(event->period && event->frequency_hz));
	assert(!event_specs_parse(&again, event->text, &failure) && again.count == 1);
	assert(!strcmp(again.items[0].label, event->label));
	if (strchr(event->event, '/'))
		core_pmus_encode(&pmus, event->event, &failure, &variant);
	else if (!event_names_find_generic(event->event, codes))
		event_names_find_native(event->event, codes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = strndup((const char *)data, size);
	struct event_specs specs = { .count = 0 };
	struct failure failure = { 0 };
	cpu_set_t cpus;

	if (event_specs_parse(&specs, text, &failure))
		assert(failure.code && *failure.message);
	for (size_t i = 0; i < specs.count; i++)
		check_event(&specs.items[i]);
	if (!cpu_list_parse(text, &cpus))
		assert(CPU_COUNT(&cpus));
	return 0;
}
