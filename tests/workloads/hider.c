/*
 * Does as it is told on stdin, and answers each line with its pid when it is done:
 *   burn         use 100 ms of CPU time
 *   hide, show   stop or start being dumpable
 *   fork         go on in a child, until that is told to exit
 *   orphan       go on in a grandchild whose parent exits
 *   leave        go on in another thread, and end the first
 *   threads N    start that many idle threads
 *   name TEXT    rename the thread
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) static void burn(void)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

static void become_orphan(void)
{
	if (fork())
		pause();
	if (fork())
		_exit(0);
}

static void *obey(void *unused)
{
	char line[64];
	pthread_t thread;

	while (printf("%d\n", getpid()) > 0 && !fflush(stdout) &&
	       fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strcmp(line, "burn"))
			burn();
		else if (!strcmp(line, "hide") || !strcmp(line, "show"))
			prctl(PR_SET_DUMPABLE, *line == 's');
		else if (!strcmp(line, "fork") && fork())
			wait(NULL);
		else if (!strcmp(line, "orphan"))
			become_orphan();
		else if (!strcmp(line, "exit"))
			_exit(0);
		else if (!strcmp(line, "leave") && !pthread_create(&thread, NULL, obey, NULL))
			pthread_exit(NULL);
		else if (!strncmp(line, "name ", 5))
			prctl(PR_SET_NAME, line + 5);
		else if (!strncmp(line, "threads ", 8))
			for (long left = strtol(line + 8, NULL, 10); left > 0; left--)
				pthread_create(&thread, NULL, idle, NULL);
	}
	return unused;
}

int main(void)
{
	obey(NULL);
	return 0;
}
