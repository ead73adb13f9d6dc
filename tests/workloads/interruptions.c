/*
 * Usage: interruptions KIB SECONDS [IDLE_THREADS]
 * After a line on stdin it spins on about KIB of stack, reading the clock. Each jump of the clock
 * is an interruption. It prints their median length in ns, and the share of time that they took.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STEP_NS 20
#define SHORTEST_NS 1000
/* Anything longer is another task's turn on the CPU. */
#define LONGEST_NS 400000

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noinline)) static void spin(double seconds)
{
	static long histogram[LONGEST_NS / STEP_NS];
	long last = now_ns(), until = last + (long)(seconds * 1e9), count = 0, taken = 0, step = 0;

	while (last < until) {
		long gap = now_ns() - last;

		last += gap;
		if (gap >= SHORTEST_NS && gap < LONGEST_NS) {
			histogram[gap / STEP_NS]++;
			count++;
			taken += gap;
		}
	}
	for (long seen = 0; (seen += histogram[step]) < count / 2;)
		step++;
	printf("%ld %f\n", step * STEP_NS, (double)taken / seconds / 1e9);
}

__attribute__((noinline)) static int descend(const char *floor, double seconds)
{
	char frame[224];

	memset(frame, 1, sizeof(frame));
	__asm__ volatile("" : : "r"(frame) : "memory");
	if ((unsigned long)frame > (unsigned long)floor)
		return descend(floor, seconds) + *(volatile char *)frame;
	spin(seconds);
	return 0;
}

static void *idle(void *unused)
{
	pause();
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc < 3)
		return 2;
	for (int i = argc > 3 ? atoi(argv[3]) : 0; i > 0; i--)
		if (pthread_create(&thread, NULL, idle, NULL))
			return 1;
	puts("ready");
	fflush(stdout);
	getchar();
	/* argv lies just above the first frame. */
	descend((char *)argv - 1024 * atol(argv[1]), strtod(argv[2], NULL));
	return 0;
}
