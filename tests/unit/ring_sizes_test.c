#include "daemon/capture/plan/ring_sizes.h"

#include <unistd.h>

#include "daemon/wire/bpf_maps.h"
#include "tests/unit/unit.h"

/* With the kernel's default allowance for each user. */
static struct host ordinary_host(size_t cpu_count, uint64_t process_lock_bytes)
{
	struct host host = { .user_lock_bytes = cpu_count * 516 * KIB,
			     .process_lock_bytes = process_lock_bytes };

	for (size_t cpu = 0; cpu < cpu_count; cpu++)
		CPU_SET(cpu, &host.cpus);
	return host;
}

static struct plan *plan_at(uint64_t frequency_hz)
{
	struct plan *plan = calloc(1, sizeof(*plan));

	assert_non_null(plan);
	plan->count = 1;
	plan->measures[0].attribute.frequency_hz = frequency_hz;
	return plan;
}

static void bpf_rings_multiply_with_the_rate_of_records(void **state)
{
	static const struct {
		size_t frequency_hz, busy_cpus, count, total_mib;
	} rows[] = {
		{ 999, 2, 1, 4 },         { 20000, 2, 1, 16 }, { 20000, 4, 4, 32 },
		{ 999, 64, 8, 32 },       { 19, 256, 1, 4 },   { 999, 256, 32, 128 },
		{ 20000, 1024, 32, 128 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE struct plan *plan = plan_at(rows[i].frequency_hz);
		struct host host = ordinary_host(rows[i].busy_cpus, UINT64_MAX);
		struct bpf_ring_sizes sizes =
			wanted_bpf_rings(plan, &host, rows[i].busy_cpus, SIZE_MAX);

		assert_int_equal(sizes.count, rows[i].count);
		assert_int_equal(sizes.count * sizes.each_bytes, rows[i].total_mib * MIB);
		assert_true(sizes.count <= SESSION_MAX_RINGS);
	}
}

static uint64_t locked_by(const struct host *host, size_t ring_bytes)
{
	return CPU_COUNT(&host->cpus) * (ring_bytes + getpagesize());
}

/* Charges a session as the kernel does, and gives its ring for samples, or 0 if none fits. */
static size_t begin_session(const struct plan *plan, const struct host *host, uint64_t *user_left)
{
	uint64_t others = locked_by(host, wanted_sideband_ring_bytes(host)) +
			  locked_by(host, wanted_fork_ring_bytes(host));

	for (size_t bytes = wanted_sample_ring_bytes(plan, host); bytes >= MIN_SAMPLE_RING_BYTES;
	     bytes /= 2) {
		uint64_t all = others + locked_by(host, bytes);

		if (all <= *user_left + host->process_lock_bytes) {
			*user_left -= MIN(all, *user_left);
			return bytes;
		}
	}
	return 0;
}

static void three_sessions_of_an_ordinary_user_fit_on_any_machine(void **state)
{
	AUTO_FREE struct plan *plan = plan_at(999);

	for (size_t cpu_count = 1; cpu_count <= SESSION_MAX_CPUS; cpu_count++)
		for (uint64_t own_bytes = 64 * KIB; own_bytes <= 64 * MIB; own_bytes *= 2) {
			struct host host = ordinary_host(cpu_count, own_bytes);
			uint64_t user_left = host.user_lock_bytes;

			for (int session = 1; session <= 3; session++)
				if (!begin_session(plan, &host, &user_left))
					fail_msg("no room for session %d on %zu CPUs, with %zu KiB",
						 session, cpu_count, (size_t)(own_bytes / KIB));
		}
}

static void a_copy_that_shrinks_is_explained(void **state)
{
	static const struct {
		size_t frequency_hz, cpu_count, copy_kib;
	} rows[] = {
		{ 999, 2, 32 },  { 999, 16, 32 }, { 999, 64, 16 },
		{ 499, 64, 32 }, { 999, 256, 8 }, { 499, 256, 16 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE struct plan *plan = plan_at(rows[i].frequency_hz);
		struct host host = ordinary_host(rows[i].cpu_count, 8 * MIB);
		size_t ring_bytes = wanted_sample_ring_bytes(plan, &host);
		char text[256] = "";

		assert_int_equal(stack_copy_bytes(plan, &host, ring_bytes), rows[i].copy_kib * KIB);
		assert_int_equal(explain_short_copy(plan, &host, ring_bytes, text, sizeof(text)),
				 rows[i].copy_kib < 32);
		assert_int_equal(strstr(text, "locked memory") != NULL, rows[i].copy_kib < 32);
	}
}

static void a_default_period_grows_before_the_copy_shrinks(void **state)
{
	static const struct {
		size_t cpu_count, longer_period, period, copy_kib;
	} rows[] = {
		{ 2, 503, 101, 32 },
		{ 4, 503, 503, 32 },
		{ 8, 503, 503, 32 },
		{ 8, 0, 101, 8 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE struct plan *plan = plan_at(999);
		struct host host = ordinary_host(rows[i].cpu_count, 8 * MIB);
		struct measure *faults = &plan->measures[plan->count++];

		faults->attribute.perf_type = PERF_TYPE_SOFTWARE;
		faults->attribute.perf_config = PERF_COUNT_SW_PAGE_FAULTS;
		faults->attribute.period = 101;
		faults->longer_period = rows[i].longer_period;

		size_t ring_bytes = wanted_sample_ring_bytes(plan, &host);

		lengthen_default_periods(plan, &host, ring_bytes);
		assert_int_equal(faults->attribute.period, rows[i].period);
		assert_int_equal(stack_copy_bytes(plan, &host, ring_bytes), rows[i].copy_kib * KIB);
	}
}

UNIT_MAIN(cmocka_unit_test(bpf_rings_multiply_with_the_rate_of_records),
	  cmocka_unit_test(three_sessions_of_an_ordinary_user_fit_on_any_machine),
	  cmocka_unit_test(a_default_period_grows_before_the_copy_shrinks),
	  cmocka_unit_test(a_copy_that_shrinks_is_explained))
