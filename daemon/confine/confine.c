#include "daemon/confine/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/cleanup.h"
#include "common/macros.h"
#include "daemon/confine/privileges.h"
#include "daemon/wire/worker_messages.h"

#define FIRST_FREE_FD (WORKER_OPENER_FD + 1)

/* Allows a call whose @argument, under @mask, equals @value. */
struct condition {
	int call;
	unsigned argument;
	uint64_t mask;
	uint64_t value;
};

static int allow_if(scmp_filter_ctx filter, struct condition condition)
{
	return seccomp_rule_add(
		filter, SCMP_ACT_ALLOW, condition.call, 1,
		SCMP_CMP(condition.argument, SCMP_CMP_MASKED_EQ, condition.mask, condition.value));
}

static int allow_harmless_calls(scmp_filter_ctx filter)
{
	/* clang-format off */
	static const int calls[] = {
		SCMP_SYS(read), SCMP_SYS(readv), SCMP_SYS(pread64), SCMP_SYS(preadv),
		SCMP_SYS(lseek), SCMP_SYS(fstat), SCMP_SYS(fstatfs), SCMP_SYS(fadvise64),
		SCMP_SYS(dup), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(sendto),
		SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(shutdown),
		SCMP_SYS(getsockopt), SCMP_SYS(setsockopt),
		SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl),
		SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait), SCMP_SYS(epoll_pwait2),
		SCMP_SYS(eventfd2), SCMP_SYS(timerfd_create), SCMP_SYS(timerfd_settime),
		SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise),
		SCMP_SYS(futex), SCMP_SYS(set_robust_list), SCMP_SYS(rseq), SCMP_SYS(sched_yield),
		SCMP_SYS(sched_getaffinity), SCMP_SYS(exit), SCMP_SYS(exit_group),
		SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
		SCMP_SYS(sigaltstack), SCMP_SYS(restart_syscall),
		SCMP_SYS(clock_gettime), SCMP_SYS(clock_getres), SCMP_SYS(gettimeofday),
		SCMP_SYS(clock_nanosleep), SCMP_SYS(nanosleep),
		SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getuid), SCMP_SYS(geteuid),
		SCMP_SYS(uname), SCMP_SYS(sysinfo), SCMP_SYS(getrandom), SCMP_SYS(getrusage),
	};
	/* clang-format on */
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(calls) && !error; i++)
		error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
	return error;
}

static int allow_narrowed_calls(scmp_filter_ctx filter)
{
	const struct condition conditions[] = {
		{ SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD },
		{ SCMP_SYS(mprotect), 2, PROT_EXEC, 0 },
		{ SCMP_SYS(newfstatat), 3, AT_EMPTY_PATH, AT_EMPTY_PATH },
		{ SCMP_SYS(statx), 2, AT_EMPTY_PATH, AT_EMPTY_PATH },
		{ SCMP_SYS(tgkill), 0, UINT32_MAX, (uint64_t)getpid() },
		{ SCMP_SYS(prlimit64), 0, UINT32_MAX, 0 },
		{ SCMP_SYS(prctl), 0, UINT32_MAX, PR_SET_NAME },
		/* The only program that a worker is given names kernel addresses. */
		{ SCMP_SYS(bpf), 0, UINT32_MAX, BPF_PROG_TEST_RUN },
		{ SCMP_SYS(ioctl), 1, UINT32_MAX, SIOCOUTQ },
		{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC },
		{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFD },
		{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD },
		{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL },
		{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL },
	};
	/* Memory that is both shared and anonymous would escape the limit on memory. */
	static const uint64_t mappings[] = { MAP_SHARED, MAP_ANONYMOUS };
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(conditions) && !error; i++)
		error = allow_if(filter, conditions[i]);
	for (size_t i = 0; i < ARRAY_SIZE(mappings) && !error; i++)
		error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 2,
					 SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0),
					 SCMP_A3(SCMP_CMP_MASKED_EQ, mappings[i], 0));
	/* A filter cannot see the flags of clone3(). ENOSYS makes libc use clone(). */
	return error ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
}

/* The channels cannot be closed, so a client's socket never gets a number that sendmsg() takes. */
static int allow_channels(scmp_filter_ctx filter)
{
	int error = 0;

	_Static_assert(FIRST_FREE_FD <= 8, "numbers from 8 up may be closed");
	for (uint64_t fd = WORKER_BROKER_FD; fd < 8 && !error; fd++) {
		int call = fd < FIRST_FREE_FD ? SCMP_SYS(sendmsg) : SCMP_SYS(close);

		error = allow_if(filter, (struct condition){ call, 0, UINT32_MAX, fd });
	}
	/* Bit by bit, since "greater than" would look at upper bits that the kernel ignores. */
	for (uint64_t bit = 8; bit <= INT32_MAX && !error; bit <<= 1)
		error = allow_if(filter, (struct condition){ SCMP_SYS(close), 0, bit, bit });
	return error;
}

DEFINE_GUARD(scmp_filter_ctx, seccomp_release)

static int load_filter(void)
{
	AUTO(seccomp_release_guard) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));

	if (!filter)
		return -ENOMEM;

	int error = allow_harmless_calls(filter);

	if (!error)
		error = allow_narrowed_calls(filter);
	if (!error)
		error = allow_channels(filter);
	return error ?: seccomp_load(filter);
}

int confine_worker(void)
{
	/* Until now, one spare capability has kept the user from tracing us. */
	if (CONFINE_HAS_FILTER && prctl(PR_SET_DUMPABLE, 0) < 0)
		return -errno;

	int error = privileges_set((struct privileges){ 0 });

	return error || !CONFINE_HAS_FILTER ? error : load_filter();
}
