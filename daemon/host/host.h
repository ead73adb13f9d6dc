/* What this machine and our own privileges allow, and the calls that ask it. */
#pragma once

#include <limits.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "daemon/host/kernel_version.h"

/* Why something cannot be had here, and what to do about it. */
struct obstacle {
	char cause[192];
	const char *remedy;
};

/* Whether the kernel runs with lockdown=confidentiality. The level "integrity" costs us nothing. */
enum lockdown {
	LOCKDOWN_UNKNOWN,
	LOCKDOWN_OFF,
	LOCKDOWN_ON,
};

struct host {
	struct kernel_version version;
	enum lockdown lockdown;
	bool privileged; /* perf_event_paranoid does not bind us */
	int paranoid;
	uint64_t max_rate_hz;
	/* What perf's rings may lock. The kernel takes from the user's allowance first. */
	uint64_t user_lock_bytes;
	uint64_t process_lock_bytes; /* UINT64_MAX if nothing limits us */
	cpu_set_t cpus;              /* present, though perhaps offline */
};

int host_inspect(struct host *ret);

/* Whether it is known, without trying, that the BPF programs cannot or must not be loaded. */
bool host_rules_out_bpf(const struct host *host, struct obstacle *ret);

/* From the text of /sys/kernel/security/lockdown. */
enum lockdown lockdown_parse(const char *levels);

#define REMEDY_LOCKDOWN "boot with lockdown=integrity instead"

static inline bool host_samples_kernel(const struct host *host)
{
	return host->privileged || host->paranoid <= 1;
}

/* What perf_event_open() calls an event. */
struct event_code {
	uint32_t type;
	uint64_t config;
	uint64_t config1;
	uint64_t config2;
};

static inline bool event_is_hardware(uint32_t type)
{
	return type != PERF_TYPE_SOFTWARE && type != PERF_TYPE_TRACEPOINT;
}

/* Returns the descriptor. With a @cgroup_fd, @tid is ignored. */
int perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int cgroup_fd);

/* The same for an event that writes to the ring of @ring_fd, which is on @cpu too, or is -1. */
int perf_open_with_ring(const struct perf_event_attr *attr, pid_t tid, int cpu, int cgroup_fd,
			int ring_fd);

/* Whether the kernel would count this event for us on any CPU: 0 or the error. */
int perf_try(const struct host *host, uint32_t type, uint64_t config);

/* The same for one @cpu. With a @precision, it asks whether the kernel would sample it so. */
int perf_try_on(const struct host *host, const struct event_code *code, int cpu,
		unsigned precision);

/* Reads a small file of /proc or /sys as a string, without its last newline. */
int read_text_at(int directory_fd, const char *path, char *text, size_t size);

/* The CPUs that isolcpus= or nohz_full= keeps free of interruptions. */
void host_read_isolated_cpus(cpu_set_t *ret);

/* As in "0,2-3". */
int cpu_list_parse(const char *text, cpu_set_t *ret);

#define cpu_for_each(cpu, set) \
	for (int cpu = cpu_next(set, 0); (cpu) >= 0; (cpu) = cpu_next(set, (cpu) + 1))

/* A word at a time, since the broker does this several times whenever it wakes. */
static inline int cpu_next(const cpu_set_t *set, int first)
{
	const int word_bits = sizeof(unsigned long) * CHAR_BIT;

	for (int cpu = first; cpu < CPU_SETSIZE; cpu += word_bits - cpu % word_bits) {
		unsigned long word;

		memcpy(&word, (const char *)set + cpu / word_bits * sizeof(word), sizeof(word));
		if (word >> cpu % word_bits)
			return cpu + __builtin_ctzl(word >> cpu % word_bits);
	}
	return -1;
}
