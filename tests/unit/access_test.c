/* Who gets which kind of event, and by which way of capture, on made-up hosts. */
#include "daemon/capture/plan/access.h"

#include "daemon/capture/sources/source.h"
#include "daemon/host/tracefs.h"
#include "tests/unit/unit.h"

static const struct capture_rights root = { .kernel = true, .any_process = true };
static const struct capture_rights trusted = { .kernel = true };
static const struct capture_rights ordinary = { 0 };

static const struct host healthy = {
	.version = { .major = 6, .minor = 12 },
	.lockdown = LOCKDOWN_OFF,
	.privileged = true,
	.paranoid = 2,
};

/* Returns "bpf", "perf" or the refusal. */
static const char *outcome(const struct event_source *source, struct capture_spec spec,
			   const struct host *host)
{
	static struct plan plan = { .count = 1 };
	static struct failure failure;
	struct obstacle obstacle;
	bool try_bpf;

	plan.measures[0].source = source;
	if (access_check(&plan, &spec, host, &failure, &try_bpf))
		return failure.message;
	if (!try_bpf)
		return "perf";
	if (!host_rules_out_bpf(host, &obstacle))
		return "bpf";
	if (access_check_without_bpf(&plan, &spec, host, &obstacle, &failure))
		return failure.message;
	return "perf";
}

#define assert_outcome(words, source, host, ...)                                               \
	do {                                                                                   \
		const char *got = outcome(source, (struct capture_spec){ __VA_ARGS__ }, host); \
		if (strncmp(got, words, strlen(words)) != 0)                                   \
			fail_msg("expected '%s', got '%s'", words, got);                       \
	} while (0)

static void test_a_source_that_states_nothing_gets_the_strictest_rules(void **state)
{
	const struct event_source bare = { .activity = "it" };
	struct host unprivileged = healthy;

	unprivileged.privileged = false;
	assert_outcome("bpf", &bare, &healthy, .rights = trusted);
	assert_outcome("it shows what the kernel does", &bare, &healthy, .rights = ordinary);
	assert_outcome("it needs BPF; do not", &bare, &healthy, .rights = root,
		       .way = CAPTURE_PERF);
	assert_outcome("it needs samples", &bare, &healthy, .rights = root, .count_only = true);
	assert_outcome("it needs BPF, which needs privileges", &bare, &unprivileged,
		       .rights = trusted);
}

static void test_a_kernel_that_can_freeze_gets_no_bpf(void **state)
{
	struct host host = healthy;

	host.version = (struct kernel_version){ .major = 6, .minor = 1, .patch = 27 };
	assert_outcome("perf", &clock_source, &host, .rights = root);
	assert_outcome("perf", &tracepoint_source, &host, .rights = root);
	assert_outcome("perf", &off_cpu_source, &host, .rights = ordinary);
	assert_outcome("this session needs BPF, but Linux 6.1.27 can freeze", &clock_source, &host,
		       .rights = root, .way = CAPTURE_BPF);
	assert_outcome("timing system calls needs BPF, but Linux 6.1.27", &syscalls_source, &host,
		       .rights = root);
	assert_outcome("sampling tracepoints without being root needs BPF, but Linux 6.1.27",
		       &tracepoint_source, &host, .rights = trusted);

	host.paranoid = 3;
	assert_outcome("perf", &clock_source, &host, .rights = root);
	assert_outcome("perf", &counter_source, &host, .rights = ordinary, .count_only = true);
	assert_outcome("sampling with privileges that are not yours needs BPF, but Linux 6.1.27",
		       &clock_source, &host, .rights = ordinary);
}

static void test_lockdown_is_named(void **state)
{
	struct host host = healthy;
	struct failure failure;

	assert_int_equal(lockdown_parse("[none] integrity confidentiality"), LOCKDOWN_OFF);
	assert_int_equal(lockdown_parse("none [integrity] confidentiality"), LOCKDOWN_OFF);
	assert_int_equal(lockdown_parse("none integrity confidentiality [more]"), LOCKDOWN_UNKNOWN);
	host.lockdown = lockdown_parse("none integrity [confidentiality]");
	assert_outcome("perf", &clock_source, &host, .rights = root);
	assert_outcome("timing interrupts needs BPF, but lockdown", &irqs_source, &host,
		       .rights = root);
	assert_int_equal(tracefs_open(&host, true, &failure), -ECANCELED);
	assert_non_null(strstr(failure.message, "lockdown=confidentiality"));
}

UNIT_MAIN(cmocka_unit_test(test_a_source_that_states_nothing_gets_the_strictest_rules),
	  cmocka_unit_test(test_a_kernel_that_can_freeze_gets_no_bpf),
	  cmocka_unit_test(test_lockdown_is_named))
