/*
 * The clock of a session that has BPF. It is made of many timers, since no one kind suits every
 * target, and it changes from one kind to the other as the target's behaviour does.
 *
 * A thread's own clock interrupts nobody else. But it costs that thread two changes of a hardware
 * timer each time it sleeps, a new thread has none, and each leaves its last period unsampled.
 * A CPU's clock has none of those faults, but interrupts whatever runs there. So it runs only while
 * members use that CPU: daemon/bpf/core/ticks.h asks for it as one arrives.
 *
 * The period of each timer changes now and then, and a sample weighs the period that it had.
 */
#pragma once

#include "daemon/capture/perf/cpu_watch.h"
#include "daemon/capture/perf/setup.h"

struct clocks;

/* Opens what it can know that it needs, disabled. Borrows its arguments for its whole life. */
int clocks_create(const struct perf_setup *setup, const struct measure *measure,
		  struct perf_context *context, struct cpu_watch *watch, struct failure *failure,
		  struct clocks **ret);
void clocks_destroy(struct clocks *clocks);

int clocks_run(struct clocks *clocks, bool running, struct failure *failure);

/* Call after the rate of the measure has changed. */
int clocks_change_rate(struct clocks *clocks);

/* Call when @cpu has come back online. */
int clocks_reopen_cpu(struct clocks *clocks, int cpu, struct failure *failure);

/* Call when the programs have @alerted the broker, and at clocks_due_ns(). More do no harm. */
int clocks_steer(struct clocks *clocks, bool alerted, bool on_beat, struct failure *failure);
uint64_t clocks_due_ns(const struct clocks *clocks);

/* The CPU time that the members of a session with targets have used, pauses included. */
uint64_t clocks_used_ns(const struct clocks *clocks);
