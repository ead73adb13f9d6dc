/*
 * generated MILLISECONDS: runs three "compiled" functions in turn at one address, and lists each
 * in a perf map. The thread bears the name of the one that is running.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

extern const char __start_template[], __stop_template[];

__attribute__((section("template"), used)) static void count_down(volatile long *counter)
{
	while (--*counter)
		continue;
}

int main(int argc, char **argv)
{
	static const char *const names[] = { "first", "second", "third" };
	size_t size = (size_t)(__stop_template - __start_template);
	char *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

	FILE *map = fopen(path, "w");

	for (int i = 0; i < 3; i++) {
		clock_t end = clock() + atol(argv[1]) * (CLOCKS_PER_SEC / 1000);

		memcpy(code, __start_template, size);
		__builtin___clear_cache(code, code + size);
		fprintf(map, "%lx %zx %s\n", (unsigned long)code, size, names[i]);
		fflush(map);
		prctl(PR_SET_NAME, names[i]);
		while (clock() < end)
			((void (*)(long *))code)(&(long){ 200000 });
	}
	return 0;
}
