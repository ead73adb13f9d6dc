/* Asking the running kernel gives the names that reading all of kallsyms does. */
#include <fcntl.h>

#include "daemon/capture/programs/bpf_programs.h"
#include "daemon/symbols/kernel_symbols.h"
#include "tests/unit/unit.h"

#define STEP_BYTES 499
#define SPAN_BYTES (8 * MIB)

static struct kernel_symbols *open_kernel(int namer_fd)
{
	AUTO_CLOSE int kallsyms = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
	struct kernel_symbols *symbols;

	assert_int_equal(kernel_symbols_create(kallsyms, -1, namer_fd, &symbols), 0);
	return symbols;
}

static uint64_t first_function(void)
{
	FILE *kallsyms = fopen("/proc/kallsyms", "re");
	char line[1024] = "";

	assert_non_null(kallsyms);
	while (fgets(line, sizeof(line), kallsyms) && !strstr(line, " T "))
		continue;
	fclose(kallsyms);
	return strtoull(line, NULL, 16);
}

static size_t compare(struct kernel_symbols *table, struct kernel_symbols *asked, uint64_t start)
{
	size_t named = 0;

	for (uint64_t address = start; address < start + SPAN_BYTES; address += STEP_BYTES) {
		struct kernel_function listed, told;

		/* The table takes the padding before a function for the end of the last one. */
		if (!kernel_symbols_find(table, address, &listed) ||
		    !kernel_symbols_find(asked, address, &told))
			continue;
		assert_int_equal(told.function.address, listed.function.address);
		assert_string_equal(told.function.name, listed.function.name);
		assert_string_equal(told.module, listed.module);
		assert_int_equal(told.module_address, listed.module_address);
		named++;
	}
	return named;
}

static void test_both_ways_agree(void **state)
{
	AUTO_FREE struct plan *plan = calloc(1, sizeof(*plan));
	const struct capture_spec spec = { .cgroup_fd = -1, .rights.kernel = true };
	const struct bpf_ring_sizes rings = { .count = 1, .each_bytes = (size_t)getpagesize() };
	struct bpf_programs *bpf;

	if (geteuid())
		skip();
	assert_int_equal(bpf_programs_create(plan, &spec, rings, &bpf), 0);

	struct kernel_symbols *table = open_kernel(-1);
	struct kernel_symbols *asked = open_kernel(bpf_programs_namer_fd(bpf));
	struct kernel_function found;

	assert_true(compare(table, asked, first_function()) > SPAN_BYTES / STEP_BYTES * 3 / 4);
	assert_false(kernel_symbols_find(asked, 0x1000, &found));

	/* The rest of kallsyms was never read, so the names go with the program. */
	uint64_t middle = first_function() + SPAN_BYTES / 2;

	bpf_programs_destroy(bpf);
	assert_false(kernel_symbols_find(asked, middle, &found));
	kernel_symbols_destroy(table);
	kernel_symbols_destroy(asked);
}

UNIT_MAIN(cmocka_unit_test(test_both_ways_agree))
