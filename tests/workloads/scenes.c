/*
 * Usage: scenes MILLISECONDS SCENE...
 * Spends that much time in each scene, whose call chain is known. The scene "counted" runs a
 * fixed number of instructions instead. It prints whether return addresses are signed.
 */
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
/* After a call, so that it is not a jump. */
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define DEPTH 30

static long budget_ms;
static volatile sig_atomic_t handled;

/* Runs @statement, in batches of @batch, until the budget is spent. */
#define REPEAT(batch, statement)                                                          \
	for (clock_t end = clock() + budget_ms * (CLOCKS_PER_SEC / 1000); clock() < end;) \
		for (int turn = 0; turn < (batch); turn++)                                \
	statement

static FRAME void leaf(void)
{
	for (int i = 0; i < 50; i++)
		KEEP(i);
}

/* So short that many samples fall in its prologue and epilogue. */
static FRAME void brief(void)
{
	leaf();
	KEEP(0);
}

static FRAME void burn(void)
{
	REPEAT(2000, brief());
}

static FRAME void descend(int depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		burn();
	KEEP(depth);
}

static FRAME void recursion(void)
{
	descend(DEPTH);
	KEEP(0);
}

static void handler(int number)
{
	burn();
	handled = 1;
}

/* The signal arrives in a leaf, whose caller is only in the link register on arm64. */
static FRAME void await_signal(void)
{
	while (!handled)
		continue;
}

static FRAME void interrupt(int flags)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL);
	handled = 0;
	ualarm(10000, 0);
	await_signal();
	KEEP(0);
}

static FRAME void on_same_stack(void)
{
	interrupt(0);
	KEEP(0);
}

static FRAME void on_other_stack(void)
{
	static char stack[1 << 16];

	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
	interrupt(SA_ONSTACK);
	KEEP(0);
}

static FRAME void through_vdso(void)
{
	struct timespec now;

	REPEAT(2000, clock_gettime(CLOCK_MONOTONIC_COARSE, &now));
}

static FRAME void through_plt(void)
{
	REPEAT(20000, KEEP(labs(turn)));
}

static FRAME void in_kernel(void)
{
	REPEAT(100, syscall(SYS_getppid));
}

static void *thread_main(void *unused)
{
	burn();
	return NULL;
}

static FRAME void in_thread(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, thread_main, NULL);
	pthread_join(thread, NULL);
	KEEP(0);
}

static FRAME void asleep(void)
{
	for (int i = 0; i < 10; i++)
		usleep(budget_ms * 100);
	KEEP(0);
}

static void stopped(void)
{
	raise(SIGSTOP);
}

/* Two instructions a turn. */
static FRAME void count_down(long turns)
{
#ifdef __aarch64__
	__asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}

static FRAME void one_part(void)
{
	count_down(budget_ms * 500000);
	KEEP(1);
}

static FRAME void three_parts(void)
{
	count_down(budget_ms * 1500000);
	KEEP(3);
}

/* Four million instructions for each millisecond of the budget. */
static FRAME void counted(void)
{
	one_part();
	three_parts();
	KEEP(0);
}

/* The compiler's builtin would strip the signature, so this reads the frame record. */
static FRAME void report_signing(void)
{
	const volatile uintptr_t *record = __builtin_frame_address(0);

	puts(record[1] >> 48 ? "signed" : "unsigned");
	fflush(stdout);
}

int main(int argc, char **argv)
{
#define SCENE(function)             \
	{                           \
#function, function \
	}
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = { SCENE(recursion),    SCENE(on_same_stack), SCENE(on_other_stack),
		       SCENE(through_vdso), SCENE(through_plt),   SCENE(in_kernel),
		       SCENE(in_thread),    SCENE(asleep),        SCENE(counted),
		       SCENE(stopped) };

	if (argc < 3)
		return 2;
	budget_ms = atol(argv[1]);
	/* One signature in 128 is zero, so two are shown. */
	report_signing();
	report_signing();
	for (int i = 2; i < argc; i++)
		for (size_t j = 0; j < sizeof(scenes) / sizeof(*scenes); j++)
			if (!strcmp(argv[i], scenes[j].name))
				scenes[j].play();
	return 0;
}
