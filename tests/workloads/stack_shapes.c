/*
 * Usage: stack_shapes SHAPE main|thread|waiting. Burns CPU time in spin() on a stack of that shape.
 * A waiting thread exists before it prints "ready", and starts when a line comes on stdin.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define FUNCTION __attribute__((noinline, used))
#define KIB 1024
/* After a call, so that it is not a jump. */
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static long thread_time_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FUNCTION static void spin(long microseconds)
{
	for (long end = thread_time_us() + microseconds; thread_time_us() < end;)
		for (int i = 0; i < 20000; i++)
			KEEP(i);
}

FUNCTION static void recurse(int depth)
{
	char frame[240];

	memset(frame, depth, sizeof(frame));
	KEEP(frame);
	if (depth > 1)
		recurse(depth - 1);
	else
		spin(200000);
	KEEP(frame);
}

FUNCTION static void deep(void)
{
	recurse(1000);
	KEEP(0);
}

FUNCTION static void unwritten(void)
{
	char buffer[200 * KIB];

	KEEP(buffer);
	spin(200000);
	KEEP(buffer);
}

FUNCTION static void on_signal(int number)
{
	spin(200000);
	KEEP(number);
}

FUNCTION static void handler(void)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_ONSTACK };

	sigaction(SIGUSR1, &action, NULL);
	raise(SIGUSR1);
	KEEP(0);
}

FUNCTION static void alternate(void)
{
	stack_t stack = { .ss_sp = malloc(64 * KIB), .ss_size = 64 * KIB };

	sigaltstack(&stack, NULL);
	handler();
	KEEP(0);
}

FUNCTION static void in_fiber(void)
{
	recurse(100);
	KEEP(0);
}

/* Its stack is a small part of the heap. */
FUNCTION static void fiber(void)
{
	ucontext_t caller, context;

	getcontext(&context);
	context.uc_stack = (stack_t){ .ss_sp = malloc(64 * KIB), .ss_size = 64 * KIB };
	context.uc_link = &caller;
	for (int i = 0; i < 40; i++)
		KEEP(malloc(64 * KIB));
	makecontext(&context, in_fiber, 0);
	swapcontext(&caller, &context);
}

FUNCTION static void *brief_thread(void *unused)
{
	spin(200);
	return unused;
}

/* Prints the CPU time of its threads, in nanoseconds. */
FUNCTION static void brief(void)
{
	struct timespec all;

	for (int i = 0; i < 2500; i++) {
		pthread_t thread;

		pthread_create(&thread, NULL, brief_thread, NULL);
		pthread_join(thread, NULL);
	}
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
	printf("%ld\n", all.tv_sec * 1000000000 + all.tv_nsec - thread_time_us() * 1000);
}

FUNCTION static void *run(void *shape)
{
	static const struct {
		const char *name;
		void (*function)(void);
	} shapes[] = {
		{ "deep", deep },           { "unwritten", unwritten }, { "handler", handler },
		{ "alternate", alternate }, { "fiber", fiber },         { "brief", brief },
	};

	for (size_t i = 0; i < sizeof(shapes) / sizeof(shapes[0]); i++)
		if (!strcmp(shape, shapes[i].name))
			shapes[i].function();
	return NULL;
}

static void *wait_and_run(void *shape)
{
	puts("ready");
	fflush(stdout);
	getchar();
	return run(shape);
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc != 3)
		return 2;
	if (!strcmp(argv[2], "main"))
		return run(argv[1]) != NULL;
	pthread_create(&thread, NULL, strcmp(argv[2], "waiting") ? run : wait_and_run, argv[1]);
	return pthread_join(thread, NULL);
}
