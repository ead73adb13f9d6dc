#include "daemon/runtimes/perf_map/generators.h"

#include <fnmatch.h>

#include "common/macros.h"

/* The last stands for any other. All the rest empty a map that they find. */
static const struct generator generators[] = {
	{ .files = { "*/libjvm.so" }, .is_jvm = true },
	{ .files = { "*/node", "*/libnode.so*" },
	  .hint = "JavaScript functions have no names: start Node.js with --perf-basic-prof",
	  .is_read_live = true },
	{ .files = { "*/beam.smp", "*/beam.*.smp" },
	  .hint = "Erlang functions have no names or callers: start the VM with +JPperf true",
	  .roots = { "*erts_beamasm:normal_exit/*", "*global::process_main" } },
	{ .files = { "*/libcoreclr.so" },
	  .hint = ".NET methods have no names: start the program with DOTNET_PerfMapEnabled=1" },
	{ .files = { "*/luajit*", "*/libluajit*" },
	  .hint = "LuaJIT's traces have no names: it writes a perf map only if it was built with "
		  "-DLUAJIT_USE_PERFTOOLS" },
	{ .files = { NULL } },
};

static bool maps_file(const struct address_space *space, const char *pattern)
{
	vector_for_each(region, &space->regions)
		if (region->file && !fnmatch(pattern, region->file->path, 0))
			return true;
	return false;
}

const struct generator *find_generator(const struct address_space *space)
{
	const struct generator *generator = generators;

	for (; generator->files[0]; generator++)
		for (size_t i = 0; i < ARRAY_SIZE(generator->files) && generator->files[i]; i++)
			if (maps_file(space, generator->files[i]))
				return generator;
	return generator;
}
