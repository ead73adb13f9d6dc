#include "daemon/target/jobs.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/macros.h"

#define MAX_THREADS 64
#define MAX_IDLE_THREADS 4
#define THREAD_STACK_BYTES (2 * MIB)
/* More than the opener lets hang in one place, since a job may hang in a place not its own. */
#define MAX_JOBS_PER_DEVICE 12
#define MAX_JOBS_THAT_CAN_WAIT 2

/* Most jobs take microseconds and need few threads. One that takes longer makes way for another. */
#define MAX_YOUNG_JOBS 3
#define YOUNG_NS (5 * NS_PER_MS)

#define HUNG_NS (2 * NS_PER_S)
/* Where one file hangs others usually do, and samples must not wait in full for each in turn. */
#define HUNG_AGAIN_NS (500 * NS_PER_MS)
#define OVERDUE_NS (5 * NS_PER_S)
#define OBSERVE_EVERY_NS (20 * NS_PER_MS)
/* A longer gap between two observations may mean that the whole process was stopped. */
#define MAX_OBSERVED_GAP_NS NS_PER_S

/* A thread that waits for work. It lies on that thread's stack. */
struct sleeper {
	sem_t call;
	bool is_called;
	LIST_ENTRY(sleeper) link;
};

struct jobs {
	/* Only the pipeline's thread uses these two. */
	size_t unfinished;
	uint64_t observed_ns;

	int done_fd;
	bool deadlines;

	pthread_mutex_t lock; /* guards the rest, and the private members of each job */
	pthread_cond_t thread_ended;
	LIST_HEAD(, sleeper) sleepers; /* the latest first, since its caches are still warm */
	struct job_list urgent;
	struct job_list can_wait;
	struct job_list running;
	struct job_list done;
	size_t threads;
	size_t idle_threads;
	bool closing;
};

static void *serve(void *context);
static void call_thread(struct jobs *jobs);

int jobs_create(bool deadlines, struct jobs **ret)
{
	AUTO_FREE struct jobs *jobs = calloc(1, sizeof(*jobs));

	if (!jobs)
		return -ENOMEM;
	jobs->done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (jobs->done_fd < 0)
		return -errno;
	jobs->deadlines = deadlines;
	pthread_mutex_init(&jobs->lock, NULL);
	pthread_cond_init(&jobs->thread_ended, NULL);
	TAILQ_INIT(&jobs->urgent);
	TAILQ_INIT(&jobs->can_wait);
	TAILQ_INIT(&jobs->running);
	TAILQ_INIT(&jobs->done);

	/* With one thread that never ends, a failure to make more only slows the jobs down. */
	pthread_mutex_lock(&jobs->lock);
	call_thread(jobs);

	bool has_thread = jobs->threads;

	pthread_mutex_unlock(&jobs->lock);
	if (!has_thread) {
		close(jobs->done_fd);
		return -EAGAIN;
	}
	*ret = take_ptr(jobs);
	return 0;
}

void jobs_destroy(struct jobs *jobs)
{
	if (!jobs)
		return;
	pthread_mutex_lock(&jobs->lock);
	jobs->closing = true;
	while (!LIST_EMPTY(&jobs->sleepers))
		call_thread(jobs);
	while (jobs->threads)
		pthread_cond_wait(&jobs->thread_ended, &jobs->lock);
	pthread_mutex_unlock(&jobs->lock);
	close(jobs->done_fd);
	free(jobs);
}

/* The functions from here to jobs_submit() are called with the lock held. */

static struct job_list *waiting_list(struct jobs *jobs, const struct job *job)
{
	return job->can_wait ? &jobs->can_wait : &jobs->urgent;
}

/* The running job that @job must wait for, or NULL. */
static struct job *find_blocker(struct jobs *jobs, const struct job *job)
{
	struct job *other, *blocker = NULL;
	size_t on_device = 0;

	TAILQ_FOREACH(other, &jobs->running, link) {
		if (job->queue && other->queue == job->queue)
			return other;
		if (!job->device || other->device != job->device)
			continue;
		on_device++;
		/* The one that began last is the likeliest to end. */
		if (!blocker || !other->hung)
			blocker = other;
	}
	return on_device >= MAX_JOBS_PER_DEVICE ? blocker : NULL;
}

static struct job *take_unblocked(struct jobs *jobs, struct job_list *list)
{
	for (struct job *job; (job = TAILQ_FIRST(list));) {
		TAILQ_REMOVE(list, job, link);
		job->blocker = find_blocker(jobs, job);
		if (!job->blocker)
			return job;
		TAILQ_INSERT_TAIL(&job->blocker->followers, job, link);
	}
	return NULL;
}

static struct job *take_next(struct jobs *jobs)
{
	uint64_t now_ns = clock_now_ns();
	size_t young = 0, can_wait = 0;
	struct job *job;

	TAILQ_FOREACH(job, &jobs->running, link) {
		young += now_ns < job->started_ns + YOUNG_NS;
		can_wait += job->can_wait && !job->hung;
	}
	if (young >= MAX_YOUNG_JOBS)
		return NULL;
	job = take_unblocked(jobs, &jobs->urgent);
	if (!job && can_wait < MAX_JOBS_THAT_CAN_WAIT)
		job = take_unblocked(jobs, &jobs->can_wait);
	return job;
}

static void release_followers(struct jobs *jobs, struct job *job)
{
	for (struct job *follower; (follower = TAILQ_LAST(&job->followers, job_list));) {
		TAILQ_REMOVE(&job->followers, follower, link);
		follower->blocker = NULL;
		TAILQ_INSERT_HEAD(waiting_list(jobs, follower), follower, link);
	}
}

static void add_thread(struct jobs *jobs)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
	if (jobs->threads < MAX_THREADS && !pthread_create(&thread, &attributes, serve, jobs)) {
		jobs->threads++;
		jobs->idle_threads++;
	}
	pthread_attr_destroy(&attributes);
}

/* Has some thread look at the waiting jobs. One that sleeps is returned, and must be woken. */
static struct sleeper *choose_thread(struct jobs *jobs)
{
	struct sleeper *sleeper = LIST_FIRST(&jobs->sleepers);

	if (sleeper) {
		LIST_REMOVE(sleeper, link);
		sleeper->is_called = true;
	} else if (!jobs->idle_threads) {
		add_thread(jobs);
	}
	return sleeper;
}

/* Best after the lock has been let go, or the thread wakes only to wait for that. */
static void wake(struct sleeper *sleeper)
{
	if (sleeper)
		sem_post(&sleeper->call);
}

static void call_thread(struct jobs *jobs)
{
	wake(choose_thread(jobs));
}

static void run(struct jobs *jobs, struct job *job)
{
	job->started_ns = job->observed_ns = clock_now_ns();
	pthread_getcpuclockid(pthread_self(), &job->cpu_clock);
	TAILQ_INSERT_TAIL(&jobs->running, job, link);

	bool more_wait = !TAILQ_EMPTY(&jobs->urgent) || !TAILQ_EMPTY(&jobs->can_wait);
	struct sleeper *next = more_wait ? choose_thread(jobs) : NULL;

	pthread_mutex_unlock(&jobs->lock);
	wake(next);
	job->run(job);
	pthread_mutex_lock(&jobs->lock);

	job->hung = false;
	release_followers(jobs, job);
	TAILQ_REMOVE(&jobs->running, job, link);
}

/* It lets go of the lock for a moment, or the pipeline's thread would wake only to wait for it. */
static void hand_back(struct jobs *jobs, struct job *job)
{
	bool is_first = TAILQ_EMPTY(&jobs->done);

	TAILQ_INSERT_TAIL(&jobs->done, job, link);
	if (!is_first)
		return;
	pthread_mutex_unlock(&jobs->lock);
	eventfd_write(jobs->done_fd, 1);
	pthread_mutex_lock(&jobs->lock);
}

static bool sleep_until_called(struct sleeper *sleeper, bool briefly)
{
	uint64_t until_ns = clock_read_ns(CLOCK_MONOTONIC) + YOUNG_NS;
	const struct timespec until = { .tv_sec = (time_t)(until_ns / NS_PER_S),
					.tv_nsec = (long)(until_ns % NS_PER_S) };

	return !TEMP_FAILURE_RETRY(briefly ? sem_clockwait(&sleeper->call, CLOCK_MONOTONIC, &until)
					   : sem_wait(&sleeper->call));
}

static void wait_for_work(struct jobs *jobs)
{
	struct sleeper sleeper = { .is_called = false };
	/* The young jobs that fill the places may all turn out to hang. */
	bool briefly = !TAILQ_EMPTY(&jobs->urgent);

	sem_init(&sleeper.call, false, 0);
	LIST_INSERT_HEAD(&jobs->sleepers, &sleeper, link);
	pthread_mutex_unlock(&jobs->lock);

	bool was_woken = sleep_until_called(&sleeper, briefly);

	pthread_mutex_lock(&jobs->lock);
	if (!sleeper.is_called)
		LIST_REMOVE(&sleeper, link);
	else if (!was_woken) /* The call is on its way, and needs @sleeper to be there. */
		sleep_until_called(&sleeper, false);
	sem_destroy(&sleeper.call);
}

static void *serve(void *context)
{
	struct jobs *jobs = context;

	pthread_mutex_lock(&jobs->lock);
	while (!jobs->closing) {
		struct job *job = take_next(jobs);

		if (job) {
			jobs->idle_threads--;
			run(jobs, job);
			jobs->idle_threads++;
			hand_back(jobs, job);
		} else if (jobs->idle_threads > MAX_IDLE_THREADS) {
			break;
		} else {
			wait_for_work(jobs);
		}
	}
	jobs->idle_threads--;
	jobs->threads--;
	pthread_cond_signal(&jobs->thread_ended);
	pthread_mutex_unlock(&jobs->lock);
	return NULL;
}

static uint64_t patience_ns(struct jobs *jobs, const struct job *job)
{
	struct job *other;

	TAILQ_FOREACH(other, &jobs->running, link)
		if (other->hung && job->device && other->device == job->device)
			return HUNG_AGAIN_NS;
	return HUNG_NS;
}

/* A slow job uses CPU time and a hung one does not, which tells them apart on a busy machine. */
static void observe(struct jobs *jobs, struct job *job, uint64_t now_ns)
{
	uint64_t cpu_ns = clock_read_ns(job->cpu_clock);
	bool was_hung = job->hung;

	if (job->cpu_ns && cpu_ns != job->cpu_ns)
		job->idle_ns = 0;
	else
		job->idle_ns += MIN(now_ns - job->observed_ns, MAX_OBSERVED_GAP_NS);
	job->cpu_ns = cpu_ns;
	job->observed_ns = now_ns;
	job->hung = job->idle_ns >= patience_ns(jobs, job);
	/* Its followers may find a better job to wait for, and its place is free. */
	if (job->hung && !was_hung) {
		release_followers(jobs, job);
		call_thread(jobs);
	}
}

static void observe_all(struct jobs *jobs)
{
	uint64_t now_ns = clock_now_ns();
	struct job *job;

	if (now_ns < jobs->observed_ns + OBSERVE_EVERY_NS)
		return;
	jobs->observed_ns = now_ns;
	TAILQ_FOREACH(job, &jobs->running, link)
		observe(jobs, job, now_ns);
}

static bool every_thread_hangs(struct jobs *jobs)
{
	struct job *job;

	TAILQ_FOREACH(job, &jobs->running, link)
		if (!job->hung)
			return false;
	return !jobs->idle_threads;
}

void jobs_submit(struct jobs *jobs, struct job *job)
{
	job->jobs = jobs;
	job->submitted_ns = clock_now_ns();
	TAILQ_INIT(&job->followers);
	jobs->unfinished++;

	pthread_mutex_lock(&jobs->lock);
	TAILQ_INSERT_TAIL(waiting_list(jobs, job), job, link);

	struct sleeper *sleeper = choose_thread(jobs);

	pthread_mutex_unlock(&jobs->lock);
	wake(sleeper);
}

struct closing {
	struct job job;
	int fd;
};

static void run_closing(struct job *job)
{
	close(container_of(job, struct closing, job)->fd);
}

static void finish_closing(struct job *job)
{
	free(container_of(job, struct closing, job));
}

void jobs_close(struct jobs *jobs, int fd)
{
	if (fd < 0)
		return;

	struct closing *closing = malloc(sizeof(*closing));

	if (!closing) {
		close(fd);
		return;
	}
	*closing = (struct closing){
		.job = { .run = run_closing,
			 .finish = finish_closing,
			 .device = JOB_DEVICE_CLOSING },
		.fd = fd,
	};
	jobs_submit(jobs, &closing->job);
}

int jobs_fd(const struct jobs *jobs)
{
	return jobs->done_fd;
}

void jobs_collect(struct jobs *jobs)
{
	struct job_list done = TAILQ_HEAD_INITIALIZER(done);
	eventfd_t ignored;

	pthread_mutex_lock(&jobs->lock);
	eventfd_read(jobs->done_fd, &ignored);
	TAILQ_CONCAT(&done, &jobs->done, link);
	pthread_mutex_unlock(&jobs->lock);
	for (struct job *job = TAILQ_FIRST(&done), *next; job; job = next) {
		next = TAILQ_NEXT(job, link);
		jobs->unfinished--;
		job->finish(job);
	}
}

bool jobs_are_idle(const struct jobs *jobs)
{
	return !jobs->unfinished;
}

bool job_is_hung(struct job *job)
{
	struct jobs *jobs = job->jobs;
	bool hung;

	if (!jobs->deadlines)
		return false;
	pthread_mutex_lock(&jobs->lock);
	observe_all(jobs);
	if (job->started_ns)
		hung = job->hung;
	else if (job->blocker)
		hung = job->blocker->hung;
	else
		hung = every_thread_hangs(jobs);
	pthread_mutex_unlock(&jobs->lock);
	return hung;
}

bool job_is_overdue(struct job *job)
{
	return job_is_hung(job) ||
	       (job->jobs->deadlines && clock_now_ns() >= job->submitted_ns + OVERDUE_NS);
}
