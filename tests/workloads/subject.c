/*
 * Does as it is told on stdin, and answers each line when it is done:
 *   burn, kernel   use 100 ms of CPU time in user space, or mostly in the kernel
 *   rest           sleep for 200 ms
 *   hide           stop being dumpable
 *   exec PATH      become that program, which answers as it starts
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

__attribute__((noinline)) static void burn(void)
{
	for (double end = cpu_seconds() + 0.1; cpu_seconds() < end;)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

__attribute__((noinline)) static void enter_kernel(void)
{
	static char block[1 << 20];
	int zero = open("/dev/zero", O_RDONLY);

	for (double end = cpu_seconds() + 0.1; cpu_seconds() < end;)
		if (read(zero, block, sizeof(block)) < 0)
			break;
	close(zero);
}

int main(void)
{
	char line[4096];

	while (printf("%u\n", geteuid()) > 0 && !fflush(stdout) &&
	       fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strcmp(line, "burn"))
			burn();
		else if (!strcmp(line, "kernel"))
			enter_kernel();
		else if (!strcmp(line, "rest"))
			usleep(200000);
		else if (!strcmp(line, "hide"))
			prctl(PR_SET_DUMPABLE, 0);
		else if (!strncmp(line, "exec ", 5))
			return execl(line + 5, line + 5, NULL);
	}
	return 0;
}
