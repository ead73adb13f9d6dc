/* Spins in first_phase() until SIGUSR1, and then in second_phase(). */
#include <signal.h>

static volatile sig_atomic_t phase;

static void next_phase(int number)
{
	phase++;
}

static __attribute__((noinline)) void first_phase(void)
{
	while (phase == 0)
		continue;
}

static __attribute__((noinline)) void second_phase(void)
{
	while (phase == 1)
		continue;
}

int main(void)
{
	signal(SIGUSR1, next_phase);
	first_phase();
	second_phase();
	return 0;
}
