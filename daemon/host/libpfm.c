#include "daemon/host/libpfm.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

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
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	if (!functions.get_pmu_info)
		load();

	bool is_loaded = functions.get_pmu_info;

	pthread_mutex_unlock(&lock);
	return is_loaded ? &functions : NULL;
}
