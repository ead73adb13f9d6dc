/*
 * Turns the kernel's records into a session's events: follows processes, unwinds and names stacks,
 * and hands the result to subscribers. It reads no ring and opens nothing by path, so the same code
 * serves live capture, imported files and tests.
 *
 * One thread makes all calls, and none of them waits for the target. That work runs in jobs, and a
 * call that needs a job's result gives MUST_WAIT. Then wait until pipeline_fd() is readable, but at
 * most PIPELINE_RETRY_MS, call pipeline_collect(), and make the same call again.
 */
#pragma once

#include <jansson.h>

#include "daemon/probes/probes.h"
#include "daemon/records/record.h"
#include "daemon/target/jobs.h"
#include "daemon/target/target.h"
#include "proto/publish/subscriber.h"

#define PIPELINE_RETRY_MS 50

struct pipeline;

/*
 * Borrows @target. Records are stamped on a clock that read @start_ns at the start. A new epoch
 * begins whenever the definitions outgrow @catalog_bytes.
 */
int pipeline_create(struct target *target, uint64_t start_ns, uint64_t start_realtime_ns,
		    size_t catalog_bytes, struct pipeline **ret);

/* Waits for its jobs. */
void pipeline_destroy(struct pipeline *pipeline);
bool pipeline_is_busy(const struct pipeline *pipeline);

int pipeline_fd(const struct pipeline *pipeline);
void pipeline_collect(struct pipeline *pipeline);

/* Blocks until a call that gave MUST_WAIT is worth making again. */
void pipeline_wait(struct pipeline *pipeline);

/* Ids count from 1. Defining one again changes its rate. */
int pipeline_define_attribute(struct pipeline *pipeline, const struct profd_attributes *attributes);
int pipeline_define_tracepoint(struct pipeline *pipeline, uint32_t attribute, const char *format,
			       size_t size);

/* Moves the start to when sampling really began. Only before any record or subscriber. */
void pipeline_move_start(struct pipeline *pipeline, uint64_t start_ns);

/* Starts on the kernel's symbols, which take a while, before a sample needs them. */
void pipeline_expect_kernel_frames(struct pipeline *pipeline);

/* A thread found at @time_ns, which no record announces. Call pipeline_read_maps() after a batch.
 */
int pipeline_add_task(struct pipeline *pipeline, const struct raw_task *task, bool running,
		      uint64_t time_ns);
int pipeline_read_maps(struct pipeline *pipeline);

/* Asks for the walker that a program of this name will probably need. */
void pipeline_expect_program(struct pipeline *pipeline, const char *name);

/* Whether jobs are still finding out which runtimes the processes added so far hold. */
bool pipeline_seeks_runtimes(struct pipeline *pipeline);

/* The session's probes, which the first call creates; NULL without memory. Only for a live target.
 */
struct probes *pipeline_probes(struct pipeline *pipeline);

/* How soon the most eager subscriber wants its samples. Their lines may come a few times later. */
void pipeline_set_latency(struct pipeline *pipeline, uint64_t latency_ns);

/*
 * How soon the next records must come. What a runtime has in its memory is lost when it exits, and
 * with it the names of up to @with_runtime_ms of samples.
 */
uint32_t pipeline_longest_pause_ms(struct pipeline *pipeline, uint32_t with_runtime_ms);

/* Optional: shows a record that pipeline_put() will get later, so that its file is opened in time.
 */
int pipeline_foresee(struct pipeline *pipeline, const struct record *record);

/* Optional, while another must wait: shows a later sample, so that one job can read for both. */
void pipeline_read_ahead(struct pipeline *pipeline, const struct record *record);

/* When this has grown, the same samples may be able to ask for more. */
uint64_t pipeline_files_indexed(const struct pipeline *pipeline);

/* Takes records in time order. One that comes late is counted, and given the present time. */
int pipeline_put(struct pipeline *pipeline, const struct record *record);

/* All records before @time_ns have been put. Does what is due: call it a few times a second. */
void pipeline_advance(struct pipeline *pipeline, uint64_t time_ns);

/* These happen at the present time. */
void pipeline_put_counter(struct pipeline *pipeline, struct profd_counter counter);
void pipeline_put_loss(struct pipeline *pipeline, enum profd_lost_cause cause, uint64_t count);
void pipeline_put_notice(struct pipeline *pipeline, enum profd_error_code code,
			 const char *message);
void pipeline_set_cpu_time(struct pipeline *pipeline, uint64_t total_ns);
/* What the threads' switches show of their CPU time so far; 0 if waits are not recorded. */
uint64_t pipeline_time_on_cpus_ns(struct pipeline *pipeline);
void pipeline_pause(struct pipeline *pipeline);

/* Records of mappings may have been lost from the present until @end_ns. Only for a live target. */
void pipeline_doubt_mappings(struct pipeline *pipeline, uint64_t end_ns);

/* Call it before putting any record from after the pause, which ended at @time_ns. */
void pipeline_resume(struct pipeline *pipeline, uint64_t time_ns);

/* Discards the history. May be MUST_WAIT. */
int pipeline_reset(struct pipeline *pipeline);

/* Sends the waits in progress, and hurries the lines. Returns a mark for pipeline_has_lines(). */
uint64_t pipeline_flush(struct pipeline *pipeline);

/* Whether the lines of all samples up to @mark have been sent. */
bool pipeline_has_lines(struct pipeline *pipeline, uint64_t mark);

/* Flushes, and makes every location final, since no more records will come. May be MUST_WAIT. */
int pipeline_finish(struct pipeline *pipeline);

/* Since the start. */
uint64_t pipeline_time_ns(const struct pipeline *pipeline);

/* Initialises @subscriber, and sends it @features and the present state. Borrows @sink. */
void pipeline_subscribe(struct pipeline *pipeline, struct subscriber *subscriber,
			struct event_sink *sink, const struct profd_features *features);

/* Sends End, and deinitialises @subscriber, whose @error remains. */
void pipeline_unsubscribe(struct pipeline *pipeline, struct subscriber *subscriber,
			  enum profd_end_reason reason);

/* The results of the "mappings" and "errors" requests; NULL without memory. The first may wait. */
int pipeline_list_mappings(struct pipeline *pipeline, json_t **ret);
json_t *pipeline_list_errors(const struct pipeline *pipeline);
