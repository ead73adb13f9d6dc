/* Burns the given milliseconds of CPU time in mix(), inlined in digest(), inlined in churn(). */
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline __attribute__((always_inline)) uint64_t mix(uint64_t value)
{
	return (value ^ value >> 29) * 0x9e3779b97f4a7c15;
}

static inline __attribute__((always_inline)) uint64_t digest(uint64_t value)
{
	return mix(mix(value) + 1);
}

static __attribute__((noinline)) uint64_t churn(uint64_t value)
{
	for (int i = 0; i < 1000000; i++)
		value = digest(value);
	return value;
}

int main(int argc, char **argv)
{
	clock_t limit = strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000);
	volatile uint64_t value = 1;

	while (clock() < limit)
		value = churn(value);
	return 0;
}
