/* Allocations and frees in a process that has no sampler, from probes on its allocators. */
#pragma once

#include "daemon/bpf/core/probes.h"
#include "daemon/bpf/sources/memory.h"
#include "daemon/wire/heap_probes.h"

#define MAP_FIXED 0x10
#define MAP_ANONYMOUS 0x20

#ifdef __TARGET_ARCH_x86
#define FOURTH_ARGUMENT 2    /* rcx */
#define GO_SECOND_ARGUMENT 3 /* rbx */
#else
#define FOURTH_ARGUMENT 3
#define GO_SECOND_ARGUMENT 1
#endif

const volatile __u64 heap_probe_interval = 1;

WALKER_TABLE(heap_probe_walkers);

struct heap_thread {
	__u64 unclaimed_bytes; /* of the JVM's present buffer: no object is charged with them yet */
	bool in_allocator;     /* whose own calls of malloc or mmap must not count again */
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct heap_thread);
} probe_heap_threads SEC(".maps");

static __always_inline struct heap_thread *heap_thread(void)
{
	return bpf_task_storage_get(&probe_heap_threads, bpf_get_current_task_btf(), 0,
				    BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* What an allocation of @size stands for, or 0 if it is not sampled. */
static __always_inline __u64 weigh_allocation(__u64 size)
{
	if (size >= heap_probe_interval)
		return size;

	__u64 random = (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();

	return random % heap_probe_interval < size ? heap_probe_interval : 0;
}

static __always_inline __u64 size_asked_for(__u8 tag)
{
	switch (tag) {
	case HEAP_PROBE_MALLOC:
		return probe_argument(NULL, 0);
	case HEAP_PROBE_CALLOC:
		return probe_argument(NULL, 0) * probe_argument(NULL, 1);
	case HEAP_PROBE_POSIX_MEMALIGN:
	case HEAP_PROBE_MREMAP:
	case HEAP_PROBE_JVM_BUFFER:
	case HEAP_PROBE_JVM_OBJECT:
		return probe_argument(NULL, 2);
	case HEAP_PROBE_MMAP:
		/* A mapping that cannot be used merely reserves addresses. */
		if (!(probe_register(FOURTH_ARGUMENT) & MAP_ANONYMOUS) ||
		    !(__u32)probe_argument(NULL, 2))
			return 0;
		return probe_argument(NULL, 1);
	case HEAP_PROBE_GO:
		return (__s64)probe_register(GO_SECOND_ARGUMENT) > 0
			       ? probe_register(GO_SECOND_ARGUMENT)
			       : 0;
	default:
		return probe_argument(NULL, 1);
	}
}

/* Runs at an entry, before the memory can go to another thread. The worker knows what was sampled.
 */
__noinline int report_release(__u32 tag)
{
	struct member *member = member_for_frees();
	__u64 address = probe_argument(NULL, 0);
	bool unmaps = tag == HEAP_PROBE_MUNMAP || tag == HEAP_PROBE_MREMAP ||
		      (tag == HEAP_PROBE_MMAP && probe_register(FOURTH_ARGUMENT) & MAP_FIXED);

	if (member && address && (unmaps || tag == HEAP_PROBE_FREE || tag == HEAP_PROBE_REALLOC))
		emit_plain_report(member, unmaps ? HEAP_UNMAPPED : HEAP_FREED, address,
				  probe_argument(NULL, 1));
	return 0;
}

static __always_inline bool is_mapping(__u8 tag)
{
	return tag == HEAP_PROBE_MMAP || tag == HEAP_PROBE_MREMAP;
}

/* The block that a call gives as it leaves, or 0. @first is what its first argument was. */
static __always_inline __u64 block_given(struct probe_place place, __u64 first)
{
	/* glibc's calloc ends with a jump to memset(block, 0, size). */
	if (place.tag == HEAP_PROBE_CALLOC && place.role == PROBE_ROLE_TAIL_JUMP)
		return (__u32)probe_argument(NULL, 1) ? 0 : probe_argument(NULL, 0);
	/* Any other jump leads to another allocator, whose probe counts the block. */
	if (place.tag != HEAP_PROBE_CALLOC && place.role != PROBE_ROLE_EXIT)
		return 0;
	if (place.tag == HEAP_PROBE_POSIX_MEMALIGN)
		return (__u32)probe_result(NULL) ? 0 : read_user_word(first);
	return (__s64)probe_result(NULL) > 0 ? probe_result(NULL) : 0;
}

/* Whether this hit ends an allocation that was sampled at its entry. If so it fills in @report. */
__noinline int follow_allocation(__u64 cookie, __u32 pid, struct heap_report *report)
{
	struct heap_thread *thread = heap_thread();
	struct probe_call call = {};
	struct probe_place place;

	__builtin_memcpy(&place, &cookie, sizeof(place));
	if (!thread || !report)
		return false;
	if (place.role == PROBE_ROLE_ENTRY) {
		if (thread->in_allocator || place.second_role)
			return false;
		thread->in_allocator = !is_mapping(place.tag);
		call.notes[0] = size_asked_for(place.tag);
		call.notes[1] = probe_argument(NULL, 0);
		if (!is_mapping(place.tag))
			call.notes[0] = weigh_allocation(call.notes[0]);
		if (!call.notes[0])
			return false;
	} else if (place.role != PROBE_ROLE_REPEAT && !is_mapping(place.tag)) {
		/* One call of an allocator may make several mappings. */
		thread->in_allocator = false;
	}
	if (!follow_call(cookie, pid, &call))
		return false;
	report->operation = is_mapping(place.tag) ? HEAP_MAPPED : HEAP_ALLOCATED;
	report->key = block_given(place, call.notes[1]);
	report->weight = call.notes[0];
	report->origin = place.tag == HEAP_PROBE_MREMAP ? call.notes[1] : 0;
	return report->key != 0;
}

/*
 * The object that reaches the end of a buffer is a fair draw among its bytes, and stands for them.
 * But the JVM puts a large one outside, and lets smaller ones fill the buffer. The large one then
 * claims all but the last @size bytes, in which none like it could have lain, beside its own.
 */
static __always_inline __u64 claim_jvm_bytes(struct heap_thread *thread, __u8 tag, __u64 size)
{
	__u64 unclaimed = thread->unclaimed_bytes;

	if (tag == HEAP_PROBE_JVM_OBJECT && size >= unclaimed)
		return size;
	thread->unclaimed_bytes = size;
	/* The buffer from before the capture was probably like this one. */
	return unclaimed ?: size;
}

__noinline int weigh_runtime_allocation(__u32 tag, struct heap_report *report)
{
	if (!report || !(HEAP_PROBE_BIT(tag) & HEAP_PROBES_IN_RUNTIME))
		return false;

	struct heap_thread *thread = tag == HEAP_PROBE_GO ? NULL : heap_thread();
	__u64 size = size_asked_for(tag);

	report->operation = HEAP_ALLOCATED_IN_RUNTIME;
	report->weight = weigh_allocation(thread ? claim_jvm_bytes(thread, tag, size) : size);
	return report->weight != 0;
}

SEC("uprobe")
int probe_heap(void *context)
{
	struct heap_report report = {};
	struct probe_hit hit;
	bool is_reported = probe_begin(context, &hit);

	if (hit.place.role == PROBE_ROLE_ENTRY)
		report_release(hit.place.tag);
	if (!is_reported)
		return 0;
	if (HEAP_PROBE_BIT(hit.place.tag) & HEAP_PROBES_AT_ENTRY
		    ? weigh_runtime_allocation(hit.place.tag, &report)
		    : follow_allocation(bpf_get_attach_cookie(context), hit.member->pid, &report)) {
		struct draft draft = {
			.header = record_header(BPF_RECORD_SAMPLE, memory_attribute, hit.member),
			.payload_type = BPF_SECTION_HEAP,
			.payload_bytes = sizeof(report),
			.payload = &report,
			.payload_head = report.operation,
		};

		draft.header.flags = BPF_RECORD_LEAVES_CALL;
		record_emit(context, &heap_probe_walkers, &draft);
	}
	probe_end(&hit);
	return 0;
}
