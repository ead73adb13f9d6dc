#include "daemon/runtimes/perf_map/jit_hints.h"

/* Enough stacks to judge whether a runtime keeps frame pointers. */
#define ENOUGH_STACKS 20

void jit_hints_report_unreadable(struct jit_code *jit)
{
	int error = jit_symbols_error(jit->reading.file.symbols);
	const char *problem = "cannot be read";

	if (!error || jit->reported_unreadable)
		return;
	jit->reported_unreadable = true;
	if (error == -EBADMSG)
		problem = "is damaged";
	if (error == -EFBIG)
		problem = "lists too many functions";
	publisher_notice(jit->host->publisher, PROFD_ERROR_BAD_FILE,
			 "the %s of process %u %s, so some generated code has no names",
			 jit->has_dump ? "jitdump file" : "perf map", jit->facts.pid, problem);
}

static bool has_nameless_address(const struct jit_code *jit)
{
	vector_for_each(entry, &jit->addresses)
		if (!entry->serial)
			return true;
	return false;
}

void jit_hints_give(struct jit_code *jit, bool last_chance)
{
	struct publisher *publisher = jit->host->publisher;
	bool nameless = jit->read_at_ns && !jit->has_file && jit->addresses.count &&
			!(jit->parent && jit->parent->has_file);
	bool broken = jit->stacks >= ENOUGH_STACKS && 4 * jit->broken_stacks > jit->stacks;
	/* A JVM forks only on its way to another program. */
	bool is_java = is_jvm(jit) && !jit->ancestors;

	if (is_java && broken)
		publisher_notice(publisher, PROFD_ERROR_RUNTIME_HINT,
				 "Java stacks are cut short: start the JVM with "
				 "-XX:+PreserveFramePointer");
	/* Until then the map may yet be written, and still names every sample. */
	if (is_java && nameless && last_chance)
		publisher_notice(publisher, PROFD_ERROR_RUNTIME_HINT,
				 "Java methods have no names: run 'jcmd %u Compiler.perfmap' "
				 "as the capture starts, and again before it ends",
				 jit->own_pid);
	if (nameless && jit->generator && jit->generator->hint &&
	    !(jit->generator->is_read_live && jit->host->target->is_live))
		publisher_notice(publisher, PROFD_ERROR_RUNTIME_HINT, "%s", jit->generator->hint);
	if (jit->has_left_over_map && has_nameless_address(jit))
		publisher_notice(
			publisher, PROFD_ERROR_RUNTIME_HINT,
			"some generated code has no names: /tmp/perf-%u.map is older than "
			"its process, so the lines that it had may be another's; delete it "
			"before the program starts",
			jit->own_pid);
	if (jit->is_reading && jit->addresses.count && job_is_hung(&jit->reading.job))
		publisher_notice(publisher, PROFD_ERROR_BAD_FILE,
				 "reading a perf map or jitdump file hangs; meanwhile its "
				 "generated code has no names");
}
