/* The calls of probed functions, and USDT markers. */
#pragma once

#include "daemon/bpf/core/calls.h"
#include "daemon/bpf/core/probes.h"

const volatile __u16 call_attribute = 0;
const volatile __u16 marker_attribute = 0;

WALKER_TABLE(probe_walkers);

/* Gives the weight of the sample, or 0 if this hit ends no call. */
static __always_inline __u64 weigh_hit(void *context, const struct probe_hit *hit)
{
	struct probe_call call = {};

	if (hit->place.role == PROBE_ROLE_MARKER)
		return 1;
	if (!probe_follow_call(context, hit, &call))
		return 0;
	return hit->time_ns > call.start_ns ? hit->time_ns - call.start_ns : 1;
}

/* Returns 0, so that perf writes no sample of its own. */
SEC("uprobe")
int sample_call(void *context)
{
	struct probe_hit hit;

	if (!probe_begin(context, &hit))
		return 0;

	__u64 weight = weigh_hit(context, &hit);

	if (weight) {
		bool is_marker = hit.place.role == PROBE_ROLE_MARKER;
		struct draft draft = { record_header(BPF_RECORD_SAMPLE,
						     is_marker ? marker_attribute : call_attribute,
						     hit.member) };
		struct unnamed_call call = { hit.place.probe };

		draft.header.weight = weight;
		if (hit.place.role < PROBE_ROLE_RETURN_SITE)
			draft.header.flags = BPF_RECORD_LEAVES_CALL;
		draft_call(&draft, &call, sizeof(call));
		record_emit(context, &probe_walkers, &draft);
	}
	probe_end(&hit);
	return 0;
}
