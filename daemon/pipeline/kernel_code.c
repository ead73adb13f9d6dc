#include "daemon/pipeline/kernel_code.h"

#include <stdio.h>

#include "daemon/pipeline/source_lines.h"

void kernel_code_deinit(struct kernel_code *kernel)
{
	kernel_symbols_destroy(kernel->symbols);
	map_deinit(&kernel->locations);
	map_deinit(&kernel->tracing_locations);
}

static void run_load(struct job *job)
{
	struct kernel_code *kernel = container_of(job, struct kernel_code, job);
	struct target *target = kernel->files->target;
	AUTO_CLOSE int symbols_fd = target_open_proc(target, OPENER_KERNEL_SYMBOLS, 0, 0);
	AUTO_CLOSE int modules_fd = target_open_proc(target, OPENER_KERNEL_MODULES, 0, 0);

	if (symbols_fd >= 0)
		kernel_symbols_create(symbols_fd, MAX(modules_fd, -1),
				      target->kernel_namer_fd ?: -1, &kernel->symbols);
}

static void finish_load(struct job *job)
{
	container_of(job, struct kernel_code, job)->loaded = true;
}

int kernel_code_prepare(struct kernel_code *kernel)
{
	if (!kernel->started) {
		kernel->started = true;
		kernel->job = (struct job){ .run = run_load, .finish = finish_load };
		background_submit(kernel->files->background, &kernel->job, true);
	}
	return kernel->loaded ? 0 : -EAGAIN;
}

/* Offsets count from the module's start, so that a recording does not give the layout away. */
static uint32_t add_location(struct catalog *catalog, const struct kernel_function *found,
			     uint64_t address)
{
	char path[128];

	snprintf(path, sizeof(path), "[%s]", found->module);

	const struct profd_mapping mapping = { .kind = PROFD_MAPPING_KERNEL,
					       .path = catalog_add_text(catalog, path) };
	const struct profd_symbol symbol = {
		.mapping = catalog_add_mapping(catalog, &mapping),
		.offset = found->function.address - found->module_address,
		.size = found->function.size,
	};
	const struct profd_location location = {
		.mapping = symbol.mapping,
		.offset = address - found->module_address,
		.symbol = add_demangled_symbol(catalog, found->function.name, symbol),
		.final = true,
	};

	return catalog_put_location(catalog, &location);
}

static uint32_t remember(struct kernel_code *kernel, uint64_t address, uint32_t location)
{
	if (location && map_set(&kernel->locations, address, location))
		kernel->files->publisher->catalog.error = -ENOMEM;
	return location;
}

static bool is_tracing(const char *name)
{
	static const char *const prefixes[] = { "bpf_trace_run", "__bpf_trace_", "__traceiter_",
						"trace_call_bpf", "perf_trace_" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

uint32_t kernel_code_locate(struct kernel_code *kernel, uint64_t address)
{
	static const struct kernel_function anywhere = { { .name = "[kernel]" }, "kernel" };
	struct publisher *publisher = kernel->files->publisher;
	struct kernel_function found;

	if (kernel->epoch != publisher->epoch) {
		map_deinit(&kernel->locations);
		map_deinit(&kernel->tracing_locations);
		kernel->epoch = publisher->epoch;
	}

	uint32_t location = (uint32_t)map_get(&kernel->locations, address);
	bool named = !location && address && kernel->symbols &&
		     kernel_symbols_find(kernel->symbols, address, &found);

	if (location)
		return location;
	if (named)
		location = add_location(&publisher->catalog, &found, address);
	else
		location = (uint32_t)map_get(&kernel->locations, 0)
				   ?: remember(kernel, 0,
					       add_location(&publisher->catalog, &anywhere, 0));
	/* BPF programs have no names. */
	if (!named || is_tracing(found.function.name))
		map_set(&kernel->tracing_locations, location, true);
	return remember(kernel, address, location);
}

bool kernel_code_is_tracing(const struct kernel_code *kernel, uint32_t location)
{
	return map_get(&kernel->tracing_locations, location);
}
