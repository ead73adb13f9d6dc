/* Allocations and frees, as the preloaded sampler reports them at its two breakpoints. */
#pragma once

#include "common/heap_report.h"
#include "daemon/bpf/core/overflow.h"

const volatile __u16 memory_attribute = 0;

__u64 breakpoint_runs;

/* The report is in the registers, which every sample holds. */
SEC("perf_event")
int sample_allocation(struct overflow *overflow)
{
	struct member *member = visible_member(bpf_get_current_task_btf());

	__sync_fetch_and_add(&breakpoint_runs, 1);
	if (!member)
		return 0;

	struct draft draft = { record_header(BPF_RECORD_SAMPLE, memory_attribute, member) };

	record_emit(overflow, &overflow_walkers, &draft);
	return 0;
}

struct plain_heap_record {
	struct bpf_record header;
	struct bpf_section section;
	struct heap_report report;
};

/* It runs through a pause too, since a block that was freed meanwhile would pass for a leak. */
static __always_inline struct member *member_for_frees(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = member_of(task);

	return member && member->pid && (settings.any_process || is_callers(task)) ? member : NULL;
}

static __always_inline void emit_plain_report(const struct member *member, __u64 operation,
					      __u64 key, __u64 weight)
{
	struct plain_heap_record record = {
		.header = record_header(BPF_RECORD_SAMPLE, memory_attribute, member),
		.section = { .type = BPF_SECTION_HEAP, .size = sizeof(record.report) },
		.report = { .operation = operation, .key = key, .weight = weight },
	};

	ring_put(&record, sizeof(record), record.header.time_ns);
}

#define REPORT_WORD(overflow, index) (overflow)->saved[saved_word_of(HEAP_REGISTER(index))]

SEC("perf_event")
int sample_free(struct overflow *overflow)
{
	struct member *member = member_for_frees();

	__sync_fetch_and_add(&breakpoint_runs, 1);
	if (member)
		emit_plain_report(member, REPORT_WORD(overflow, 0), REPORT_WORD(overflow, 1),
				  REPORT_WORD(overflow, 2));
	return 0;
}
