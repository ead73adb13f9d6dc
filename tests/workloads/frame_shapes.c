/* Runs once through each kind of frame that compilers and C libraries make, to be stepped. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

static volatile int three = 3;

static FRAME int leaf(int value)
{
	KEEP(value);
	return value + 1;
}

static FRAME int many_registers(int depth)
{
	int a = leaf(1), b = leaf(a), c = leaf(b), d = leaf(c), e = leaf(d), f = leaf(e);

	if (depth)
		f += many_registers(depth - 1);
	return a * b + c * d + leaf(e) * f + depth;
}

static FRAME int variable_size(int size)
{
	char *bytes = alloca((size_t)size * 40);

	KEEP(bytes);
	return many_registers(0) + 1;
}

static FRAME int over_aligned(void)
{
	_Alignas(64) char bytes[64];

	KEEP(bytes);
	return variable_size(three) + 1;
}

static FRAME int large(void)
{
	char bytes[5000];

	KEEP(bytes);
	return leaf(0) + 1;
}

static int compare(const void *left, const void *right)
{
	return leaf(*(const int *)left) - leaf(*(const int *)right);
}

static FRAME void use_library(void)
{
	int numbers[] = { 4, 1, 3, 2 };
	struct timespec now;
	char text[32];

	qsort(numbers, 4, sizeof(*numbers), compare);
	KEEP(snprintf(text, sizeof(text), "%d %s", numbers[0], "four"));
	clock_gettime(CLOCK_MONOTONIC, &now);
}

static void on_signal(int number)
{
	KEEP(many_registers(0));
}

#ifdef __aarch64__
/* The emulator has no vDSO, so this stands in for the kernel's trampoline. */
__asm__(".text; nop; return_from_signal: mov x8, #139; svc #0");
void return_from_signal(void);

static void catch_signal(void)
{
	const unsigned long has_restorer = 0x04000000;
	const unsigned long action[] = { (unsigned long)on_signal, has_restorer,
					 (unsigned long)return_from_signal, 0 };

	syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 8);
}

static void start_tasks(void)
{
}
#else
static void catch_signal(void)
{
	signal(SIGUSR1, on_signal);
}

static void *in_thread(void *unused)
{
	KEEP(over_aligned());
	return NULL;
}

static FRAME void start_tasks(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
	if (vfork() == 0) /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
		_exit(0);
}
#endif

static FRAME __attribute__((noreturn)) void never_return(void)
{
	KEEP(large());
	exit(0);
}

int main(void)
{
	KEEP(many_registers(three) + over_aligned());
	use_library();
	catch_signal();
	kill(getpid(), SIGUSR1);
	start_tasks();
	never_return();
}
