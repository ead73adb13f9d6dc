/* The duration of each hard and soft interrupt that lands on a target. */
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/source.h"

#ifdef __x86_64__
/* These interrupts have no handlers. Each has the tracepoints NAME_entry and NAME_exit. */
static const char *const vectors[] = { "local_timer", "reschedule", "call_function",
				       "call_function_single", NULL };
#else
static const char *const vectors[] = { NULL };
#endif

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->hardirq_attribute = measure->attribute.id;
	skeleton->rodata->softirq_attribute = measure->companion.id;
	select_program(skeleton->progs.enter_handler);
	select_program(skeleton->progs.exit_handler);
	select_program(skeleton->progs.enter_softirq);
	select_program(skeleton->progs.exit_softirq);
	if (vectors[0]) {
		select_program(skeleton->progs.enter_vector);
		select_program(skeleton->progs.exit_vector);
	}
}

static int attach_programs(struct bpf_programs *bpf, const struct measure *measure,
			   const struct host *host, struct failure *failure)
{
	const struct programs *skeleton = bpf_programs_skeleton(bpf);
	int error = bpf_programs_attach_pair(bpf, skeleton->progs.enter_handler,
					     skeleton->progs.exit_handler, NULL);

	for (const char *const *vector = vectors; *vector && !error; vector++)
		error = bpf_programs_attach_pair(bpf, skeleton->progs.enter_vector,
						 skeleton->progs.exit_vector, *vector);
	if (error)
		return error;
	return bpf_programs_attach_pair(bpf, skeleton->progs.enter_softirq,
					skeleton->progs.exit_softirq, NULL);
}

const struct event_source irqs_source = {
	.activity = "timing interrupts",
	.attribute = {
		.name = "hardirqs",
		.kind = PROFD_ATTRIBUTE_HARDIRQ,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_DURATION | PROFD_FLAG_LABEL | PROFD_FLAG_INTERRUPT,
	},
	.companion = {
		.name = "softirqs",
		.kind = PROFD_ATTRIBUTE_SOFTIRQ,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_DURATION | PROFD_FLAG_LABEL | PROFD_FLAG_INTERRUPT,
	},
	.select_programs = select_programs,
	.attach_programs = attach_programs,
};
