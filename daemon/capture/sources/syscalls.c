/* The duration, the result and the file of each system call. */
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/descriptor_uses.h"
#include "daemon/capture/sources/source.h"

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->syscall_attribute = measure->attribute.id;
	memcpy((void *)skeleton->rodata->descriptor_uses, descriptor_uses, sizeof(descriptor_uses));
	select_program(skeleton->progs.enter_syscall);
	select_program(skeleton->progs.exit_syscall);
	select_program(skeleton->progs.begin_blocked_syscalls);
	select_program(skeleton->progs.end_blocked_syscalls);
}

static int attach_programs(struct bpf_programs *bpf, const struct measure *measure,
			   const struct host *host, struct failure *failure)
{
	const struct programs *skeleton = bpf_programs_skeleton(bpf);

	return bpf_programs_attach_pair(bpf, skeleton->progs.enter_syscall,
					skeleton->progs.exit_syscall, NULL);
}

static int begin_blocked(const struct programs *skeleton)
{
	return bpf_programs_iterate(skeleton->progs.begin_blocked_syscalls);
}

static int end_blocked(const struct programs *skeleton)
{
	return bpf_programs_iterate(skeleton->progs.end_blocked_syscalls);
}

const struct event_source syscalls_source = {
	.activity = "timing system calls",
	.allows = ALLOW_WITHOUT_KERNEL_RIGHT,
	.attribute = {
		.name = "syscalls",
		.kind = PROFD_ATTRIBUTE_SYSCALL,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_DURATION | PROFD_FLAG_LABEL | PROFD_FLAG_RESULT,
	},
	.select_programs = select_programs,
	.attach_programs = attach_programs,
	.report_present = begin_blocked,
	.report_unfinished = end_blocked,
};
