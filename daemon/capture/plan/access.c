#include "daemon/capture/plan/access.h"

#include "daemon/capture/plan/event_source.h"
#include "daemon/capture/plan/sender.h"
#include "daemon/host/refusal.h"

#ifdef __x86_64__
/* Intel's AnyThread: counts for both of a core's hardware threads. */
#define WHOLE_CORE_BITS (UINT64_C(1) << 21)
#else
#define WHOLE_CORE_BITS 0
#endif

static bool counts_whole_core(const struct measure *measure)
{
	for (size_t i = 0; i < measure->variants.count; i++) {
		const struct event_code *code = &measure->variants.items[i].code;

		if (event_is_hardware(code->type) && code->config & WHOLE_CORE_BITS)
			return true;
	}
	return false;
}

static int check_measure(const struct measure *measure, const struct capture_spec *spec,
			 const struct host *host, struct failure *failure)
{
	const struct event_source *source = measure->source;

	if (spec->count_only && !(source->allows & ALLOW_COUNT_ONLY))
		return failure_set(failure, PROFD_ERROR_INVALID_PARAMS,
				   "%s needs samples; leave out count_only", source->activity);
	if (!spec->rights.kernel && !(source->allows & ALLOW_WITHOUT_KERNEL_RIGHT))
		return failure_set(failure, PROFD_ERROR_NOT_PERMITTED,
				   "%s shows what the kernel does, which is hidden from "
				   "you; " REMEDY_KERNEL_RIGHT,
				   source->activity);
	/* The kernel keeps these from ordinary users, but it would be judging us. */
	if (access_is_lent(host, &spec->rights) && counts_whole_core(measure))
		return failure_set(
			failure, PROFD_ERROR_NOT_PERMITTED,
			"'%s' has the AnyThread bit, and would count other users' work on "
			"the same core; clear bit 21, or run as root",
			measure->attribute.name);
	return 0;
}

/* Something in a session that only BPF can give. */
struct bpf_need {
	const char *activity; /* NULL if there is nothing */
	const char *condition;
	const char *way_around; /* a remedy besides getting BPF to work, or NULL */
};

static struct bpf_need find_need(const struct plan *plan, const struct capture_spec *spec,
				 const struct host *host)
{
	bool lent = access_is_lent(host, &spec->rights);

	if (spec->count_only)
		return (struct bpf_need){ 0 };
	plan_for_each(measure, plan) {
		const struct event_source *source = measure->source;

		if (!(source->allows & ALLOW_WITHOUT_BPF))
			return (struct bpf_need){ source->activity, "" };
		if (lent && !(source->allows & ALLOW_LENT_WITHOUT_BPF))
			return (struct bpf_need){ source->activity, " without being root",
						  "run as root" };
	}
	/*
	 * Plain events go on sampling a child that stops being dumpable, and may skid into the
	 * kernel. They stand in for BPF only where the kernel would give them to the user anyway.
	 */
	if (lent && (spec->way == CAPTURE_PERF || host->paranoid > 2))
		return (struct bpf_need){ "sampling", " with privileges that are not yours",
					  "run as root, or allow plain perf events with `sudo "
					  "sysctl kernel.perf_event_paranoid=2`" };
	return (struct bpf_need){ spec->way == CAPTURE_BPF ? "this session" : NULL, "" };
}

int access_check(const struct plan *plan, const struct capture_spec *spec, const struct host *host,
		 struct failure *failure, bool *ret_try_bpf)
{
	struct bpf_need need = find_need(plan, spec, host);

	/* Placing one holds up every fork on the machine for a moment. */
	if (plan->probe_count && (!spec->rights.kernel || !host->privileged)) {
		const char *way_around = plan->probes[0].source->without_probes;

		return failure_set(failure, PROFD_ERROR_NOT_PERMITTED,
				   "you may not place probes in a program; " REMEDY_KERNEL_RIGHT
				   "%s%s",
				   way_around ? "; or " : "", way_around ?: "");
	}
	plan_for_each(measure, plan)
		if (check_measure(measure, spec, host, failure))
			return -ECANCELED;
	if (need.activity && !host->privileged)
		return failure_set(failure, PROFD_ERROR_NOT_PERMITTED,
				   "%s%s needs BPF, which needs privileges; " REMEDY_PRIVILEGES,
				   need.activity, need.condition);
	if (need.activity && spec->way == CAPTURE_PERF)
		return failure_set(failure, PROFD_ERROR_UNSUPPORTED,
				   "%s%s needs BPF; do not insist on plain perf events",
				   need.activity, need.condition);
	*ret_try_bpf = host->privileged && spec->way != CAPTURE_PERF && !spec->count_only;
	return 0;
}

int access_check_without_bpf(const struct plan *plan, const struct capture_spec *spec,
			     const struct host *host, const struct obstacle *obstacle,
			     struct failure *failure)
{
	struct bpf_need need = find_need(plan, spec, host);

	if (!need.activity)
		return 0;
	return failure_set(failure, PROFD_ERROR_UNSUPPORTED, "%s%s needs BPF, but %s; %s%s%s",
			   need.activity, need.condition, obstacle->cause, obstacle->remedy,
			   need.way_around ? "; or " : "", need.way_around ?: "");
}

bool access_samples_kernel(const struct capture_spec *spec, const struct host *host, bool uses_bpf)
{
	/* A plain sample holds the interrupted address, which would give away the kernel's. */
	if (host->privileged)
		return spec->rights.kernel || uses_bpf || spec->count_only;
	return host_samples_kernel(host);
}

int access_exclude_kernel(struct measure *measure, const struct capture_spec *spec,
			  const struct host *host, const struct worker_sender *sender,
			  struct failure *failure)
{
	struct worker_attribute *attribute = &measure->attribute;
	const char *remedy =
		REMEDY_PRIVILEGES ", or run `sudo sysctl kernel.perf_event_paranoid=1`";
	bool nothing_left = attribute->exclude_user ||
			    event_is_kernel_only(attribute->perf_type, attribute->perf_config);

	if (attribute->exclude_kernel || !measure->variants.count)
		return 0;
	attribute->exclude_kernel = true;
	if (!nothing_left)
		return 0;
	if (host->privileged)
		remedy = REMEDY_KERNEL_RIGHT;
	if (spec->count_only && !attribute->exclude_user)
		return send_notice(sender,
				   "'%s' happens in the kernel, which is hidden from you, so it "
				   "counts 0; %s",
				   attribute->name, remedy);
	return failure_set(failure, PROFD_ERROR_KERNEL_FORBIDS,
			   "'%s' would be taken only in the kernel, which is hidden from you; %s",
			   attribute->name, remedy);
}
