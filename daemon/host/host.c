#include "daemon/host/host.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/cleanup.h"
#include "common/macros.h"

/* The kernel gives its first user namespace this inode number. */
#define INITIAL_USER_NAMESPACE 0xEFFFFFFDU
/* Long enough for every PMU to accept. */
#define TRIAL_PERIOD 1000000
#define DEFAULT_LOCK_KIB 516

int read_text_at(int directory_fd, const char *path, char *text, size_t size)
{
	AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	if (length < 0) {
		text[0] = '\0';
		return -errno;
	}
	text[length - (length && text[length - 1] == '\n')] = '\0';
	return 0;
}

static long read_number(const char *path, long fallback)
{
	char text[32];

	return read_text_at(AT_FDCWD, path, text, sizeof(text)) ? fallback : strtol(text, NULL, 10);
}

static int parse_cpu(const char **text)
{
	char *end;

	*text += strspn(*text, " ");
	if (!isdigit((unsigned char)**text))
		return -EINVAL;

	unsigned long cpu = strtoul(*text, &end, 10);

	*text = end + strspn(end, " ");
	return cpu < CPU_SETSIZE ? (int)cpu : -EINVAL;
}

int cpu_list_parse(const char *text, cpu_set_t *ret)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	for (;; text++) {
		int first = parse_cpu(&text), last = first;

		if (*text == '-') {
			text++;
			last = parse_cpu(&text);
		}
		if (first < 0 || last < first || (*text && *text != ','))
			return -EINVAL;
		for (int cpu = first; cpu <= last; cpu++)
			CPU_SET(cpu, &set);
		if (!*text)
			break;
	}
	*ret = set;
	return 0;
}

static int read_cpu_list(const char *path, cpu_set_t *ret)
{
	char text[4096];

	return read_text_at(AT_FDCWD, path, text, sizeof(text)) ?: cpu_list_parse(text, ret);
}

void host_read_isolated_cpus(cpu_set_t *ret)
{
	cpu_set_t tickless = { 0 };

	if (read_cpu_list("/sys/devices/system/cpu/isolated", ret))
		CPU_ZERO(ret);
	if (!read_cpu_list("/sys/devices/system/cpu/nohz_full", &tickless))
		CPU_OR(ret, ret, &tickless);
}

/* Capabilities inside a container's user namespace count for nothing with perf. */
static bool has_capability(int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct stat space;

	if (syscall(SYS_capget, &header, sets) ||
	    (!stat("/proc/self/ns/user", &space) && space.st_ino != INITIAL_USER_NAMESPACE))
		return false;
	return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static void read_lock_limits(struct host *host)
{
	long each_cpu_kib = read_number("/proc/sys/kernel/perf_event_mlock_kb", DEFAULT_LOCK_KIB);
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	host->user_lock_bytes = (uint64_t)each_cpu_kib * KIB * sysconf(_SC_NPROCESSORS_ONLN);
	host->process_lock_bytes =
		host->paranoid < 0 || has_capability(CAP_IPC_LOCK) ? UINT64_MAX : limit.rlim_cur;
}

/* Not by uname(), which gives a false release to a process that `setarch` has started. */
static struct kernel_version read_version(void)
{
	char release[128], build[128], signature[128];

	read_text_at(AT_FDCWD, "/proc/sys/kernel/osrelease", release, sizeof(release));
	read_text_at(AT_FDCWD, "/proc/sys/kernel/version", build, sizeof(build));
	read_text_at(AT_FDCWD, "/proc/version_signature", signature, sizeof(signature));
	return kernel_version_parse(release, build, signature);
}

enum lockdown lockdown_parse(const char *levels)
{
	if (strstr(levels, "[confidentiality]"))
		return LOCKDOWN_ON;
	if (strstr(levels, "[none]") || strstr(levels, "[integrity]"))
		return LOCKDOWN_OFF;
	return LOCKDOWN_UNKNOWN;
}

/* A cgroup's event needs a CPU, so this opens nothing, and passes with EINVAL. */
static int ask_perf_about(uint64_t sample_type)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = sample_type,
		.sample_regs_intr = 1,
		.exclude_kernel = true,
	};

	return perf_open(&attr, 0, -1, INT_MAX);
}

static enum lockdown read_lockdown(void)
{
	char levels[128];

	if (!read_text_at(AT_FDCWD, "/sys/kernel/security/lockdown", levels, sizeof(levels)))
		return lockdown_parse(levels);

	/* Containers have no securityfs, but lockdown also makes perf refuse this field. */
	int answer = ask_perf_about(PERF_SAMPLE_REGS_INTR);

	if (answer == -EINVAL)
		return LOCKDOWN_OFF;
	return answer == -EPERM && ask_perf_about(0) == -EINVAL ? LOCKDOWN_ON : LOCKDOWN_UNKNOWN;
}

bool host_rules_out_bpf(const struct host *host, struct obstacle *ret)
{
	const struct kernel_version *version = &host->version;

	if (host->lockdown == LOCKDOWN_ON) {
		*ret = (struct obstacle){
			.cause = "lockdown=confidentiality keeps BPF from reading the kernel",
			.remedy = REMEDY_LOCKDOWN,
		};
		return true;
	}
	if (!kernel_version_can_deadlock(*version))
		return false;
	*ret = (struct obstacle){
		.cause = "some kernels freeze when BPF copies a stack, and this one's version is "
			 "hidden",
		.remedy = "let profd read /proc/sys/kernel",
	};
	if (version->major) {
		snprintf(ret->cause, sizeof(ret->cause),
			 "Linux %u.%u.%u can freeze when BPF copies a stack", version->major,
			 version->minor, version->patch);
		ret->remedy = "update to Linux 6.1.36, 6.3.10 or 6.4, or a later release of these";
	}
	return true;
}

int host_inspect(struct host *ret)
{
	*ret = (struct host){
		.privileged = has_capability(CAP_SYS_ADMIN) || has_capability(CAP_PERFMON),
		.version = read_version(),
		.lockdown = read_lockdown(),
		.paranoid = (int)read_number("/proc/sys/kernel/perf_event_paranoid", 2),
		.max_rate_hz = read_number("/proc/sys/kernel/perf_event_max_sample_rate", 100000),
	};
	read_lock_limits(ret);
	return read_cpu_list("/sys/devices/system/cpu/present", &ret->cpus);
}

/* The manual calls PERF_FLAG_FD_OUTPUT broken, but it is so only for an event without a CPU. */
static int open_as_given(const struct perf_event_attr *attr, pid_t tid, int cpu, int cgroup_fd,
			 int ring_fd)
{
	unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup_fd >= 0 ? PERF_FLAG_PID_CGROUP : 0) |
			      (ring_fd >= 0 ? PERF_FLAG_FD_OUTPUT | PERF_FLAG_FD_NO_GROUP : 0);
	long fd = syscall(SYS_perf_event_open, attr, cgroup_fd >= 0 ? cgroup_fd : tid, cpu, ring_fd,
			  flags);

	return fd < 0 ? -errno : (int)fd;
}

int perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int cgroup_fd)
{
	return perf_open_with_ring(attr, tid, cpu, cgroup_fd, -1);
}

int perf_open_with_ring(const struct perf_event_attr *attr, pid_t tid, int cpu, int cgroup_fd,
			int ring_fd)
{
	struct perf_event_attr full = *attr;

	full.size = sizeof(full);
	/* We have no stacks for a guest, and Apple's PMU refuses an event that includes one. */
	full.exclude_guest = event_is_hardware(attr->type);

	int fd = open_as_given(&full, tid, cpu, cgroup_fd, ring_fd);

	if (fd != -EINVAL || !full.exclude_guest)
		return fd;
	/* Some PMUs can leave out nothing, such as that which gives AMD's precise samples. */
	full.exclude_guest = false;
	return open_as_given(&full, tid, cpu, cgroup_fd, ring_fd);
}

int perf_try_on(const struct host *host, const struct event_code *code, int cpu, unsigned precision)
{
	struct perf_event_attr attr = {
		.type = code->type,
		.config = code->config,
		.config1 = code->config1,
		.config2 = code->config2,
		.sample_period = precision ? TRIAL_PERIOD : 0,
		.precise_ip = precision,
		.disabled = true,
		.exclude_kernel = !host_samples_kernel(host),
	};
	AUTO_CLOSE int fd = perf_open(&attr, 0, cpu, -1);

	return fd < 0 ? fd : 0;
}

int perf_try(const struct host *host, uint32_t type, uint64_t config)
{
	return perf_try_on(host, &(struct event_code){ .type = type, .config = config }, -1, 0);
}
