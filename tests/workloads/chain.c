/*
 * chain MODE MILLISECONDS: burns CPU time at the end of one known chain of calls,
 * outer > middle (inlined) > LEAF > spin (inlined). With -DLIBRARY, only that chain is built.
 *
 * MODE is how the chain is entered: plain, cold, signal, fiber, orphan (after the main thread has
 * exited), wait (after a line on stdin) or plugin (the same, in the library argv[3]).
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#ifndef LEAF
#define LEAF leaf
#endif
#define INLINED static inline __attribute__((always_inline))
#define CALLED __attribute__((noinline))

static volatile unsigned long sink;

INLINED void spin(void)
{
	for (int i = 0; i < 200000; i++) /* line: spin */
		sink += i;
}

static CALLED void LEAF(long milliseconds)
{
	clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < end)
		spin(); /* line: leaf */
}

INLINED void middle(long milliseconds)
{
	LEAF(milliseconds); /* line: middle */
	sink++;
}

CALLED void outer(long milliseconds)
{
	middle(milliseconds); /* line: outer */
	sink++;
}

#ifndef LIBRARY
static char spare_stack[1 << 17];
static long budget;

static CALLED __attribute__((cold)) void rarely(void)
{
	outer(budget);
	sink++;
}

/* gcc moves the unlikely branch to branchy.cold. */
CALLED void branchy(long milliseconds)
{
	if (milliseconds > 1) {
		rarely();
		sink += 2;
	}
	sink++;
}

static void handler(int number)
{
	outer(budget);
	sink++;
}

static CALLED void interrupted(void)
{
	sigaltstack(&(stack_t){ .ss_sp = spare_stack, .ss_size = sizeof(spare_stack) }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK },
		  NULL);
	raise(SIGUSR1);
	sink++;
}

#ifdef __GLIBC__
static void fiber(void)
{
	outer(budget);
	sink++;
}

static void run_fiber(void)
{
	static ucontext_t caller, callee;

	getcontext(&callee);
	callee.uc_stack = (stack_t){ .ss_sp = spare_stack, .ss_size = sizeof(spare_stack) };
	callee.uc_link = &caller;
	makecontext(&callee, fiber, 0);
	swapcontext(&caller, &callee);
}
#endif

static void await_line(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
}

static void *orphan(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	await_line();
	outer(budget);
	exit(0);
}

int main(int argc, char **argv)
{
	void (*entry)(long) = outer;
	const char *mode = argv[1];
	pthread_t thread;

	budget = atol(argv[2]);
#ifdef PLUGINS
	if (!strcmp(mode, "plugin"))
		entry = dlsym(dlopen(argv[3], RTLD_NOW), "outer");
#endif
	if (!strcmp(mode, "wait") || !strcmp(mode, "plugin"))
		await_line();

	if (!strcmp(mode, "cold")) {
		branchy(budget);
	} else if (!strcmp(mode, "signal")) {
		interrupted();
#ifdef __GLIBC__
	} else if (!strcmp(mode, "fiber")) {
		run_fiber();
#endif
	} else if (!strcmp(mode, "orphan")) {
		pthread_create(&thread, NULL, orphan, (void *)pthread_self());
		pthread_exit(NULL);
	} else {
		entry(budget); /* line: main */
	}
	sink++;
	return 0;
}
#endif
