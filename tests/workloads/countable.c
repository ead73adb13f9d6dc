/* Usage: countable PAGES SLEEPS. Takes that many page faults, and sleeps that many times. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;

	long page = sysconf(_SC_PAGESIZE), size = atol(argv[1]) * page;
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return 1;
	madvise(memory, size, MADV_NOHUGEPAGE);
	for (long at = 0; at < size; at += page)
		((volatile char *)memory)[at] = 1;
	for (int i = atoi(argv[2]); i > 0; i--)
		usleep(500);
	return 0;
}
