#include "daemon/broker/background.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "common/cleanup.h"
#include "daemon/broker/watch.h"

struct background {
	void (*run)(void *context);
	void (*done)(void *context);
	void *context;
	pthread_t thread;
	int ended_fd;
	struct event *ended;
};

static void background_destroy(struct background *background)
{
	watch_cancel(&background->ended);
	close_guard(&background->ended_fd);
	free(background);
}
DEFINE_GUARD(struct background *, background_destroy)

static void *run_thread(void *context)
{
	struct background *background = context;

	background->run(background->context);
	eventfd_write(background->ended_fd, 1);
	return NULL;
}

static void on_ended(int fd, short what, void *context)
{
	AUTO(background_destroy_guard) struct background *background = context;

	pthread_join(background->thread, NULL);
	background->done(background->context);
}

static int start_thread(struct background *background)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int error = pthread_create(&background->thread, NULL, run_thread, background);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -error;
}

int background_start(struct event_base *loop, void (*run)(void *context),
		     void (*done)(void *context), void *context)
{
	struct background *background = malloc(sizeof(*background));

	if (!background)
		return -ENOMEM;
	*background = (struct background){
		.run = run, .done = done, .context = context, .ended_fd = eventfd(0, EFD_CLOEXEC)
	};

	int error = background->ended_fd < 0 ? -errno
					     : watch_input(loop, background->ended_fd, on_ended,
							   background, &background->ended);

	if (!error)
		error = start_thread(background);
	if (error)
		background_destroy(background);
	return error;
}
