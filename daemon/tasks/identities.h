/*
 * What each process runs and where it belongs, for the event Process. The program is the first file
 * that an exec maps. The cgroup is in no record, so jobs read it from /proc; but a child is taken
 * to stay in its parent's until it is read, which keeps a storm of forks cheap.
 *
 * The pipeline's thread makes all calls, and none of them waits. Without memory, less is known.
 */
#pragma once

#include "daemon/target/jobs.h"
#include "daemon/target/target.h"
#include "proto/publish/publisher.h"

/* Embed one in each process. Zeros mean that nothing is known yet. */
struct identity {
	uint32_t pid;
	uint32_t parent_pid;
	char *executable;
	struct shared_cgroup *cgroup;
	uint64_t program_since_ns; /* its fork or its latest exec; 0 if that was not seen */
	uint64_t next_read_ns;
	/* What was last read holds until then, for samples that have the mark that asked for it. */
	uint64_t settled_until_ns;
	uint16_t settled_mark;
	bool awaits_program;
	bool moves_children; /* the last of them to be read was in another cgroup */
};

TAILQ_HEAD(identity_reads, identity_read);

struct identities {
	struct target *target;
	struct jobs *jobs;
	struct publisher *publisher;
	struct map by_pid;
	struct identity_reads running;
	struct identity_reads early; /* done, but at a time that the pipeline has yet to reach */
	uint64_t spent_until_ns;     /* each read takes some time from an allowance */
	uint64_t execs_without_news;
};

void identities_init(struct identities *identities, struct target *target, struct jobs *jobs,
		     struct publisher *publisher);

/* Only once the jobs are idle. */
void identities_deinit(struct identities *identities);

/*
 * @identity must stay in place until it is removed. A process was either found running, with a
 * @parent_pid of 0, or has just been forked. Call this after its Command has been sent.
 */
void identities_add(struct identities *identities, struct identity *identity, uint32_t pid,
		    uint32_t parent_pid);
void identities_remove(struct identities *identities, struct identity *identity);

/* An exec has been seen ahead of its turn. The process may not live until then. */
void identities_foresee_exec(struct identities *identities, uint32_t pid);

void identities_exec(struct identities *identities, struct identity *identity);
void identities_map_file(struct identities *identities, struct identity *identity,
			 const char *path);

/* No record will tell of its new program, and the next mapping must not pass for that. */
static inline void identities_miss_program(struct identity *identity)
{
	identity->awaits_program = false;
	identity->settled_mark = 0;
	if (identity->next_read_ns != UINT64_MAX)
		identity->next_read_ns = 0;
}

/* Records have been lost, and may have told of an exec. */
void identities_doubt(struct identities *identities);

void identities_read_again(struct identities *identities, struct identity *identity, uint16_t mark);

/*
 * Call it for each sample. No record tells when a process is moved to another cgroup, but the
 * @mark of its samples then changes, unless they have none and it is 0.
 */
static inline void identities_see_running(struct identities *identities, struct identity *identity,
					  uint16_t mark)
{
	if (mark && mark != identity->settled_mark)
		identity->settled_mark = 0;
	if (identities->publisher->now_ns >= identity->next_read_ns)
		identities_read_again(identities, identity, mark);
}

/* Sends what has been read by the pipeline's present time. */
void identities_advance(struct identities *identities);

/* Sends all that has been read, since no more records will come. May be MUST_WAIT. */
int identities_finish(struct identities *identities);

void identities_restate(const struct identities *identities, const struct identity *identity,
			struct subscriber *subscriber);
