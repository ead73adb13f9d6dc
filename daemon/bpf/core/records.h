/*
 * Writes the records of bpf_record.h. Each is measured first and then built in place in the ring,
 * so its bytes are copied once. To add a section, count it in record_bytes() and write it in
 * record_write().
 */
#pragma once

#include "daemon/bpf/core/ring.h"
#include "daemon/bpf/core/stacks.h"
#include "daemon/bpf/core/walk.h"
#include "daemon/wire/bpf_record.h"

#define KERNEL_FRAMES_BYTES (127 * 8)
#define PAGE_BYTES 4096
/*
 * A view into the ring has a constant size, so a record ends with room for the last one. Each
 * further size of view would double the verifier's work.
 */
#define VIEW_BYTES 1024
#define MAX_PAYLOAD_BYTES 8192
#define MAX_COPY_STEPS (RANGE_COUNT * MAX_STACK_BYTES / VIEW_BYTES)

/* What a program wants written, besides the task's registers and stacks. */
struct draft {
	struct bpf_record header;
	bool kernel_frames;
	bool code;
	__u8 payload_type; /* a section of @payload_bytes from the kernel address @payload */
	__u32 payload_bytes;
	const void *payload;
	union {
		__u64 payload_head; /* replaces its first word */
		__u64 exact_pc; /* with no payload: replaces the saved program counter, if set */
	};
};

struct writer {
	struct bpf_dynptr *record;
	struct task_struct *task;
	const struct stack_plan *plan;
	__u32 offset;
	__u32 size;
	__u32 choice; /* of a ring */
	__u32 next_range;
	struct address_range left; /* to copy, of the present range */
};

static __always_inline struct bpf_record record_header(enum bpf_record_kind kind, __u16 attribute,
						       const struct member *member)
{
	return (struct bpf_record){
		.time_ns = bpf_ktime_get_ns(),
		.pid = member ? member->pid : 0,
		.tid = member ? member->tid : 0,
		.cpu = bpf_get_smp_processor_id(),
		.attribute = attribute,
		.kind = kind,
	};
}

static __always_inline void record_emit_bare(struct bpf_record header)
{
	ring_put(&header, sizeof(header), header.time_ns);
}

static __always_inline void put_section(struct writer *writer, __u32 type, __u32 size, __u64 value)
{
	struct bpf_section *section =
		bpf_dynptr_data(writer->record, writer->offset, sizeof(*section));

	if (section)
		*section = (struct bpf_section){ type, size, value };
	writer->offset += sizeof(*section);
}

/* Copies no further than the end of a page, since a failed read gives nothing at all. */
static __always_inline bool copy_piece(struct writer *writer, bool remote)
{
	__u64 from = writer->left.start;
	__u64 size = PAGE_BYTES - from % PAGE_BYTES;
	void *to;

	if (size > writer->left.end - from)
		size = writer->left.end - from;
	opaque(size);
	if (writer->size - writer->offset >= PAGE_BYTES) {
		to = bpf_dynptr_data(writer->record, writer->offset, PAGE_BYTES);
		if (size > PAGE_BYTES)
			return false;
	} else {
		to = bpf_dynptr_data(writer->record, writer->offset, VIEW_BYTES);
		if (size > VIEW_BYTES)
			size = VIEW_BYTES;
	}
	if (!to)
		return false;
	read_user(writer->task, remote, to, size, from);
	writer->offset += size;
	writer->left.start += size;
	return true;
}

/* One turn of the loop that copies every range. Returns 1 at the end. */
static __always_inline long copy_step(struct writer *writer, bool remote)
{
	if (writer->left.start == writer->left.end) {
		__u64 index = writer->next_range++;

		opaque(index);
		if (index >= RANGE_COUNT)
			return 1;
		writer->left = writer->plan->ranges[index];
		if (writer->left.start == writer->left.end)
			return 0;
		put_section(writer, BPF_SECTION_STACK, writer->left.end - writer->left.start,
			    writer->left.start);
	}
	return copy_piece(writer, remote) ? 0 : 1;
}

static long copy_local_step(__u64 index, void *writer)
{
	return copy_step(writer, false);
}

static long copy_remote_step(__u64 index, void *writer)
{
	return copy_step(writer, true);
}

static __always_inline void put_registers(struct writer *writer, bool remote, __u64 exact_pc)
{
	const __u64 *saved = remote ? remote_copy.registers : user_registers(writer->task);

	put_section(writer, BPF_SECTION_REGISTERS, DWARF_REGISTERS * 8,
		    exact_pc ?: saved[SAVED_PC]);

	__u64 *to = bpf_dynptr_data(writer->record, writer->offset, DWARF_REGISTERS * 8);

	writer->offset += DWARF_REGISTERS * 8;
	if (!to)
		return;
#pragma unroll
	for (int i = 0; i < DWARF_REGISTERS; i++)
		to[i] = saved[saved_word_of(i)];
}

static __always_inline void put_kernel_frames(struct writer *writer, void *context, bool remote)
{
	put_section(writer, BPF_SECTION_KERNEL_FRAMES, KERNEL_FRAMES_BYTES, 0);

	void *to = bpf_dynptr_data(writer->record, writer->offset, KERNEL_FRAMES_BYTES);

	writer->offset += KERNEL_FRAMES_BYTES;
	if (to && remote)
		bpf_get_task_stack(writer->task, to, KERNEL_FRAMES_BYTES, 0);
	else if (to)
		bpf_get_stack(context, to, KERNEL_FRAMES_BYTES, 0);
}

static __always_inline void copy_payload(struct writer *writer, const struct draft *draft,
					 __u64 bytes, const __u32 view_bytes)
{
	__u64 *to = bpf_dynptr_data(writer->record, writer->offset, view_bytes);

	if (!to)
		return;
	bpf_probe_read_kernel(to, bytes, draft->payload);
	to[0] = draft->payload_head;
}

static __always_inline void put_payload(struct writer *writer, const struct draft *draft)
{
	__u64 bytes = draft->payload_bytes;

	put_section(writer, draft->payload_type, bytes, 0);
	opaque(bytes);
	if (bytes <= VIEW_BYTES) {
		copy_payload(writer, draft, bytes, VIEW_BYTES);
		/*
		 * The compiler would merge the two, and a verifier that joins paths would then have
		 * to start again and follow each path of the whole program.
		 */
		opaque(bytes);
	} else if (bytes <= MAX_PAYLOAD_BYTES) {
		copy_payload(writer, draft, bytes, MAX_PAYLOAD_BYTES);
	}
	writer->offset += ((draft->payload_bytes + 7) & ~7) + unknown_zero;
}

static __always_inline __u64 record_bytes(const struct draft *draft, const struct stack_plan *plan)
{
	/* Every section is counted as present but for its contents; the rest is spare room. */
	__u64 bytes = sizeof(struct bpf_record) + (RANGE_COUNT + 4) * sizeof(struct bpf_section) +
		      DWARF_REGISTERS * 8 + ((draft->payload_bytes + 7) & ~7) + VIEW_BYTES;

#pragma unroll
	for (int i = 0; i < RANGE_COUNT; i++)
		bytes += plan->ranges[i].end - plan->ranges[i].start;
	if (draft->payload_bytes > VIEW_BYTES)
		bytes += MAX_PAYLOAD_BYTES;
	return bytes + (draft->kernel_frames ? KERNEL_FRAMES_BYTES : 0);
}

/*
 * Where the main thread's stack began, or 0 if @task has no user state to report. Inside exec, the
 * saved registers belong to the old program and the memory to the new.
 */
static __always_inline __u64 user_stack_start(struct task_struct *task, const struct member *member)
{
	if (task->flags & (PF_KTHREAD | PF_IO_WORKER) ||
	    member->exec_id != (__u32)task->self_exec_id || !user_registers(task)[SAVED_SP])
		return 0;
	return BPF_CORE_READ(task, mm, start_stack);
}

/* Fills in @plan, and returns the record's flags that describe the user side. */
static __always_inline int plan_user(struct task_struct *task, bool remote, bool code,
				     struct stack_plan *plan)
{
	struct member *member = member_of(task);
	const __u64 *saved = user_registers(task);
	__u64 stack_start = member ? user_stack_start(task, member) : 0;

	if (!stack_start)
		return BPF_RECORD_NO_USER;
	plan->main_top = stack_start + TOP_SLACK_BYTES;
	if (is_32_bit(saved))
		return BPF_RECORD_32_BIT;
	if (code)
		plan->ranges[RANGE_CODE] =
			(struct address_range){ saved[SAVED_PC], saved[SAVED_PC] + CODE_BYTES };
	plan_stacks(task, remote, member, plan);
	return 0;
}

/* Global, so that the verifier does not multiply its paths by those of the writer. */
__noinline int plan_current_task(bool code, struct stack_plan *plan)
{
	return plan ? plan_user(bpf_get_current_task_btf(), false, code, plan) : BPF_RECORD_NO_USER;
}

static __always_inline void record_write(void *context, struct task_struct *task, bool remote,
					 struct draft *draft, __u32 payload_type,
					 const struct stack_plan *plan, __u32 walked)
{
	struct bpf_dynptr record;
	__u64 zero = unknown_zero;
	struct writer writer = {
		.record = &record,
		.task = task,
		.plan = plan,
		.size = record_bytes(draft, plan) + WALKED_BYTES(walked) + zero,
		.offset = sizeof(draft->header) + zero,
		.next_range = zero,
		.left = { zero, unknown_zero },
	};

	writer.choice = ring_choose(writer.size);
	if (!ring_reserve(writer.choice, writer.size, &record)) {
		walk_deliver(walked, NULL, 0);
		return;
	}
	bpf_dynptr_write(&record, 0, &draft->header, sizeof(draft->header), 0);
	if (payload_type)
		put_payload(&writer, draft);
	if (draft->kernel_frames)
		put_kernel_frames(&writer, context, remote);
	if (!(draft->header.flags & BPF_RECORD_NO_USER)) {
		put_registers(&writer, remote, payload_type ? 0 : draft->exact_pc);
		bpf_loop(MAX_COPY_STEPS, remote ? copy_remote_step : copy_local_step, &writer, 0);
	}
	if (walked) {
		put_section(&writer, BPF_SECTION_WALK, WALKED_BYTES(walked), WALKED_WALKER(walked));
		walk_deliver(walked, &record, writer.offset);
		writer.offset += WALKED_BYTES(walked);
	}
	put_section(&writer, BPF_SECTION_END, 0, 0);
	bpf_ringbuf_submit_dynptr(&record, ring_wakeup_flag(writer.choice, draft->header.time_ns));
}

/*
 * A chain of calls has 512 bytes of stack in all, and Linux 6.1 rounds each frame up to 32. So the
 * writer has a frame of its own, which is not part of the chain that makes the plan. The verifier
 * knows the value of @payload_type as an argument, and drops what that rules out.
 */
static __noinline int record_write_planned(void *context, struct draft *draft, __u32 payload_type,
					   const struct stack_plan *plan, __u32 walked)
{
	record_write(context, bpf_get_current_task_btf(), false, draft, payload_type, plan, walked);
	return 0;
}

/* A function of its own, to keep the plan out of the way of a walker's tail call. */
static __noinline int record_write_current(void *context, struct draft *draft, __u32 payload_type,
					   __u32 walked)
{
	struct stack_plan plan = {};

	draft->header.flags |= plan_current_task(draft->code, &plan);
	return record_write_planned(context, draft, payload_type, &plan, walked);
}

/* Writes a record with the current task's stacks. @walkers is the hook's WALKER_TABLE(). */
static __always_inline void record_emit(void *context, void *walkers, struct draft *draft)
{
	__u32 payload_type = draft->payload_type;
	__u32 walked = walk_current_task(context, walkers, draft->header.time_ns);

	record_write_current(context, draft, payload_type, walked + unknown_zero);
}

static __always_inline void draft_in_kernel(struct draft *draft)
{
	draft->header.flags |= BPF_RECORD_IN_KERNEL;
	draft->kernel_frames = settings.kernel_frames;
}
