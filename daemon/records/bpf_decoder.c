#include "daemon/records/bpf_decoder.h"

#include <errno.h>
#include <linux/perf_event.h>

#include "common/macros.h"
#include "daemon/wire/bpf_record.h"

static void read_registers(struct cursor bytes, uint64_t pc, struct raw_sample *sample)
{
	size_t count = MIN(cursor_left(&bytes) / sizeof(uint64_t), SNAPSHOT_REGISTERS);

	cursor_read(&bytes, sample->snapshot.registers, count * sizeof(uint64_t));
	sample->snapshot.known = (uint32_t)((UINT64_C(1) << count) - 1);
	sample->snapshot.pc = pc;
	sample->has_snapshot = !sample->kernel_only;
}

static void read_section(const struct bpf_section *section, struct cursor bytes,
			 struct raw_sample *sample)
{
	struct snapshot *snapshot = &sample->snapshot;

	switch (section->type) {
	case BPF_SECTION_REGISTERS:
		read_registers(bytes, section->value, sample);
		break;
	case BPF_SECTION_STACK:
		if (section->size && snapshot->range_count < SNAPSHOT_MAX_RANGES)
			snapshot->ranges[snapshot->range_count++] =
				(struct memory_range){ section->value, section->size, bytes.at };
		break;
	case BPF_SECTION_KERNEL_FRAMES:
		sample->kernel_frames = bytes;
		/* Those of a precise event are perf's own, and begin with its mark. */
		if (cursor_u64(&bytes) == (uint64_t)PERF_CONTEXT_KERNEL)
			sample->kernel_frames = bytes;
		break;
	case BPF_SECTION_CALL:
		sample->number = (int64_t)cursor_u64(&bytes);
		sample->result = (int64_t)cursor_u64(&bytes);
		sample->name = bytes;
		break;
	case BPF_SECTION_TRACEPOINT:
		sample->tracepoint = bytes;
		break;
	case BPF_SECTION_HEAP:
		cursor_read(&bytes, &sample->heap, sizeof(sample->heap));
		break;
	case BPF_SECTION_WAKER:
		sample->waker = bytes;
		break;
	case BPF_SECTION_WALK:
		sample->walker = section->value;
		sample->walk = bytes;
		break;
	default:
		break;
	}
}

static enum hit_context context_of(uint8_t flags)
{
	if (flags & BPF_RECORD_IN_HARDIRQ)
		return HIT_IN_HARDIRQ;
	return flags & BPF_RECORD_IN_SOFTIRQ ? HIT_IN_SOFTIRQ : HIT_IN_TASK;
}

int bpf_decode(enum machine machine, const void *data, size_t size, struct record *ret)
{
	static const enum record_type types[] = {
		[BPF_RECORD_SAMPLE] = RECORD_SAMPLE,
		[BPF_RECORD_SWITCH_OUT] = RECORD_SWITCH_OUT,
		[BPF_RECORD_WAKEUP] = RECORD_WAKEUP,
		[BPF_RECORD_SWITCH_IN] = RECORD_SWITCH_IN,
		[BPF_RECORD_BLOCKED] = RECORD_BLOCKED,
		[BPF_RECORD_DESCRIPTION] = RECORD_DESCRIPTION,
		[BPF_RECORD_WAKING] = RECORD_WAKING,
	};
	struct cursor body = cursor_over(data, size);
	struct bpf_record header;

	cursor_read(&body, &header, sizeof(header));
	if (header.kind >= ARRAY_SIZE(types))
		return -EBADMSG;
	*ret = (struct record){
		.type = types[header.kind],
		.time_ns = header.time_ns,
		.pid = header.pid,
		.tid = header.tid,
		.cpu = header.cpu,
		.sample = {
			.attribute = header.attribute,
			.context = context_of(header.flags),
			.weight = header.weight,
			.cgroups_mark = header.cgroups_mark,
			.in_kernel = header.flags & BPF_RECORD_IN_KERNEL,
			.preempted = header.flags & BPF_RECORD_PREEMPTED,
			.kernel_only = header.flags & BPF_RECORD_NO_USER,
			.leaves_call = header.flags & BPF_RECORD_LEAVES_CALL,
			.snapshot.machine = header.flags & BPF_RECORD_32_BIT ? MACHINE_32_BIT : machine,
		},
	};

	while (cursor_left(&body) >= sizeof(struct bpf_section)) {
		struct bpf_section section;

		cursor_read(&body, &section, sizeof(section));
		if (section.type == BPF_SECTION_END)
			break;

		struct cursor bytes = cursor_slice(&body, section.size);

		if (body.failed)
			break;
		read_section(&section, bytes, &ret->sample);
		cursor_take(&body, MIN(-section.size & 7, cursor_left(&body)));
	}
	if (header.flags & BPF_RECORD_UNSAVED_REGISTERS)
		ret->sample.has_snapshot = false;
	return body.failed ? -EBADMSG : 0;
}
