#include "daemon/host/libpfm.h"

#include <dlfcn.h>
#include <pthread.h>

#include "common/log.h"

#define FIND(name) ((typeof(pfm_##name) *)dlsym(library, "pfm_" #name))

static struct libpfm functions;

static void load(void)
{
	void *library = dlopen("libpfm.so.4", RTLD_NOW);

	if (!library) {
		log_message("the CPU's own events have no names: %s", dlerror());
		return;
	}
	FIND(initialize)();
	functions = (struct libpfm){
		.get_pmu_info = FIND(get_pmu_info),
		.get_event_info = FIND(get_event_info),
		.get_event_attr_info = FIND(get_event_attr_info),
		.get_event_next = FIND(get_event_next),
		.get_os_event_encoding = FIND(get_os_event_encoding),
	};
}

const struct libpfm *libpfm(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return functions.get_pmu_info ? &functions : NULL;
}
