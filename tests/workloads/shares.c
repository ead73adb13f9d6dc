/* Usage: shares SECONDS [THREADS]. Each thread splits that much CPU time 50 : 30 : 20. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#define BURNER(name, share)                                              \
	__attribute__((noinline)) static void name(double round_seconds) \
	{                                                                \
		double until = cpu_seconds() + (share)*round_seconds;    \
                                                                         \
		while (cpu_seconds() < until)                            \
			for (volatile int i = 0; i < 20000; i++)         \
				;                                        \
	}

BURNER(burn_half, 0.5)
BURNER(burn_three_tenths, 0.3)
BURNER(burn_fifth, 0.2)

static void *work(void *seconds)
{
	const double round_seconds = 0.05;

	for (int round = 0; round < *(double *)seconds / round_seconds - 0.01; round++) {
		burn_half(round_seconds);
		burn_three_tenths(round_seconds);
		burn_fifth(round_seconds);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	double seconds = argc > 1 ? strtod(argv[1], NULL) : 1;
	int others = argc > 2 ? atoi(argv[2]) - 1 : 0;
	pthread_t threads[64];

	for (int i = 0; i < others; i++)
		if (i == 64 || pthread_create(&threads[i], NULL, work, &seconds))
			return 1;
	work(&seconds);
	for (int i = 0; i < others; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
