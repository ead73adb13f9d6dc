/* Does what a process model must follow. Each way of living burns in a function of its own. */
#include <dlfcn.h>
#include <linux/sched.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static inline __attribute__((always_inline)) void burn_us(long microseconds)
{
	struct timespec start, now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do {
		/* Reading this clock is a system call, which an ordinary user cannot sample. */
		for (volatile long i = 0; i < 10 * microseconds + 10000; i++)
			;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 <
		 microseconds);
}

/* The comment keeps the compiler from merging them. */
#define BURNER(name)                                            \
	__attribute__((noinline)) void name(long microseconds); \
	void name(long microseconds)                            \
	{                                                       \
		burn_us(microseconds);                          \
		__asm__ volatile("/* " #name " */");            \
	}

#ifdef PLUGIN
BURNER(PLUGIN)
#else
BURNER(in_parent)
BURNER(in_child)
BURNER(in_renamed_thread)
BURNER(after_exec)

#define STINT_US 150000

static void *renamed_thread(void *unused)
{
	prctl(PR_SET_NAME, "new name");
	in_renamed_thread(STINT_US);
	return NULL;
}

static void *exec_from_thread(void *program)
{
	execl(program, program, "execed", "150000", NULL);
	abort();
}

static void run_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	pthread_create(&thread, NULL, body, argument);
	pthread_join(thread, NULL);
}

/* The child is older than the profiler, and all wait for a byte on stdin. */
static void family(char *program)
{
	int go[2];
	char byte;

	if (pipe(go))
		abort();
	if (!fork()) {
		if (read(go[0], &byte, 1) != 1)
			abort();
		in_child(STINT_US);
		run_thread(exec_from_thread, program);
	}
	puts("ready");
	fflush(stdout);
	if (read(0, &byte, 1) != 1 || write(go[1], &byte, 1) != 1)
		abort();
	in_parent(STINT_US);
	run_thread(renamed_thread, NULL);
	wait(NULL);
}

__attribute__((noinline)) static void use_plugin(const char *path, const char *name)
{
	void *plugin = dlopen(path, RTLD_NOW);
	void (*burn)(long) = dlsym(plugin, name);

	printf("%s %p\n", name, (void *)burn);
	burn(1000);
	dlclose(plugin);
}

__attribute__((noinline)) static void use_first(const char *path)
{
	use_plugin(path, "first_plugin");
	__asm__ volatile("/* first */");
}

__attribute__((noinline)) static void use_second(const char *path)
{
	use_plugin(path, "second_plugin");
	__asm__ volatile("/* second */");
}

/* Children alternate between two programs, which have their code at the same address. */
static void storm(char **programs, long count)
{
	for (long i = 0; i < count; i++) {
		if (!fork()) {
			execl(programs[i % 2], programs[i % 2], "execed", "1500", NULL);
			abort();
		}
		if (i % 4 == 3)
			while (wait(NULL) > 0)
				;
	}
}

static void run_as_pid(pid_t pid, char *const *command)
{
	struct clone_args arguments = { .exit_signal = SIGCHLD,
					.set_tid = (uintptr_t)&pid,
					.set_tid_size = 1 };
	int status;

	if (!syscall(SYS_clone3, &arguments, sizeof(arguments)))
		execvp(command[0], command);
	if (wait(&status) != pid || status)
		abort();
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "family"))
		family(argv[0]);
	if (!strcmp(argv[1], "execed"))
		after_exec(strtol(argv[2], NULL, 10));
	if (!strcmp(argv[1], "storm"))
		storm(argv + 2, strtol(argv[4], NULL, 10));
	for (int i = 2; !strcmp(argv[1], "as-pid-500") && i < argc; i++)
		run_as_pid(500, (char *[]){ argv[i], "execed", "100000", NULL });
	if (!strcmp(argv[1], "as-pid"))
		run_as_pid((pid_t)strtol(argv[2], NULL, 10), argv + 3);
	for (int i = 0; !strcmp(argv[1], "plugins") && i < 200; i++) {
		use_first(argv[2]);
		use_second(argv[3]);
	}
	return 0;
}
#endif
