/* Two threads that burn CPU time below known callers, touch pages, write and sleep. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
#define PAGES 200
#define WRITES 25

#ifndef HOT
#define HOT burn
#endif

FRAME void HOT(long milliseconds);

void HOT(long milliseconds)
{
	struct timespec used;

	do {
		for (volatile int i = 0; i < 20000; i++)
			;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	} while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds);
}

static FRAME void *second_thread(void *milliseconds)
{
	HOT(*(long *)milliseconds);
	return NULL;
}

static FRAME void touch_pages(void)
{
	long size = sysconf(_SC_PAGESIZE);
	volatile char *pages = mmap(NULL, PAGES * size, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (long i = 0; i < PAGES; i++)
		pages[i * size] = 1;
}

static FRAME void write_and_sleep(void)
{
	for (int i = 0; i < WRITES; i++)
		if (write(-1, "", 0) < 0)
			usleep(100);
}

int main(int argc, char **argv)
{
	long milliseconds = argc > 1 ? strtol(argv[1], NULL, 10) : 60;
	pthread_t thread;

	pthread_create(&thread, NULL, second_thread, &milliseconds);
	touch_pages();
	write_and_sleep();
	HOT(milliseconds);
	return pthread_join(thread, NULL);
}
