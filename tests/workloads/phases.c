/* Hashes until SIGUSR1, and then divides. Tests find lines by the comments at their ends. */
#include <signal.h>
#include <stdint.h>

static volatile sig_atomic_t phase;
static volatile uint64_t sink;

static inline uint64_t scramble(uint64_t x)
{
	return x * 6364136223846793005U % (sink | 1) * 31 % (sink | 3); /* inlined */
}

/* Volatile counters keep a loop's own instructions from landing among the slow ones. */
__attribute__((noinline)) static void hash_keys(void) /* declared */
{
	for (volatile uint64_t key = 0; key < 100000; key++)
		sink = scramble(key) + 1000; /* first */
}

__attribute__((noinline)) static void share_out(void)
{
	for (volatile uint64_t people = 1; people < 100000; people++)
		sink = sink / people + UINT64_MAX / people / people; /* second */
}

static void next_phase(int signal_number)
{
	phase = 1;
}

int main(void)
{
	signal(SIGUSR1, next_phase);
	for (;;) {
		if (phase)
			share_out();
		else
			hash_keys(); /* caller */
	}
}
