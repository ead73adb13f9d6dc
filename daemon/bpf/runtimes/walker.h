/*
 * What a walker is written with. A walker is one function,
 *
 *	static __always_inline void NAME_walk(struct walker *walker, bool remote)
 *
 * which reads walker->walk, and pushes entries. DEFINE_WALKER() makes its programs.
 */
#pragma once

#include "daemon/bpf/sources/off_cpu.h"

#define DESCRIBED_SLOTS 8192
/* No description holds more of a text than this. */
#define MIXED_TEXT_WORDS 64

/* The functions that the worker has been told of. A collision only costs time. */
struct described {
	__u64 stamps[DESCRIBED_SLOTS];
	__u64 hints[DESCRIBED_SLOTS]; /* results that any walker may keep, and must check */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct described);
} described SEC(".maps");

struct walker {
	struct task_struct *task; /* only if it is remote; for read_user() */
	struct walk_slot *walk;
	struct described *described;
};

/* The start of a record that a walker writes itself. */
struct walk_head {
	struct bpf_record header;
	struct bpf_section section;
};

static __always_inline bool walker_init(struct walker *walker, struct task_struct *task,
					struct walk_slot *walk)
{
	__u32 zero = 0;

	*walker = (struct walker){ task, walk, bpf_map_lookup_elem(&described, &zero) };
	return walker->walk && walker->described;
}

/* False unless @task is blocked, and is served by the walker @id. */
static __always_inline bool walker_begin_blocked(struct walker *walker, enum walker_id id,
						 struct task_struct *task, __u32 *ret_slot)
{
	struct walker_assignment *assignment = task ? own_assignment_of(task) : NULL;
	struct member *member = assignment && assignment->walker == id ? begin_blocked(task) : NULL;

	return member &&
	       walker_init(walker, task,
			   walk_begin(task, member, assignment, blocked.header.time_ns, ret_slot));
}

/* Writes a record with only these frames. Global, so that it is verified once. */
__noinline int walker_report_blocked(__u32 walked)
{
	struct walk_head head = {
		blocked.header, { BPF_SECTION_WALK, WALKED_BYTES(walked), WALKED_WALKER(walked) }
	};
	struct bpf_dynptr record;

	if (!walked)
		return 0;

	__u32 bytes = sizeof(head) + head.section.size;
	__u32 choice = ring_choose(bytes);

	if (!ring_reserve(choice, bytes, &record)) {
		walk_deliver(walked, NULL, 0);
		return 0;
	}
	bpf_dynptr_write(&record, 0, &head, sizeof(head), 0);
	walk_deliver(walked, &record, sizeof(head));
	bpf_ringbuf_submit_dynptr(&record, ring_wakeup_flag(choice, head.header.time_ns));
	return 0;
}

static __always_inline void walk_push(struct walk_slot *walk, struct walk_entry entry)
{
	__u64 index = walk->count;

	opaque(index);
	if (index < WALK_MAX_ENTRIES) {
		walk->entries[index] = entry;
		walk->count++;
	}
}

/* For making a function's id from what tells it apart. */
static __always_inline __u64 walker_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/* Room for walker_mix_text(). */
struct text_copy {
	__u64 words[MIXED_TEXT_WORDS + 1];
};

/* Global, so that its loop is verified only once. */
__noinline __u64 walker_mix_copy(__u64 hash, const struct text_copy *copy, __u64 bytes)
{
	for (__u64 i = 0; copy && i < MIXED_TEXT_WORDS && 8 * i < bytes; i++)
		hash = walker_mix(hash, copy->words[i]);
	return hash;
}

/*
 * A freed text's address is soon that of another, which may differ from it in a single character.
 * So an id must cover all that its description says. Gives 0 if the text cannot be read.
 */
static __always_inline __u64 walker_mix_text(const struct walker *walker, bool remote,
					     struct text_copy *copy, __u64 hash, __u64 address,
					     __u64 length)
{
	__u64 size = length;

	opaque(size);
	if (size > MIXED_TEXT_WORDS * 8)
		size = MIXED_TEXT_WORDS * 8;
	copy->words[size / 8] = 0;
	if (read_user(walker->task, remote, copy->words, size, address))
		return 0;
	return walker_mix_copy(walker_mix(hash, length), copy, length);
}

static __always_inline __u64 description_stamp(const struct walker *walker, __u64 id)
{
	return id ^ walker->walk->time_ns / WALK_DESCRIBE_EVERY_NS;
}

static __always_inline bool walker_has_described(const struct walker *walker, __u64 id)
{
	return walker->described->stamps[id % DESCRIBED_SLOTS] == description_stamp(walker, id);
}

/* Room in the ring for a head and @bytes more, which must be a constant; or NULL. */
static __always_inline void *walker_begin_description(const struct walker *walker,
						      enum walker_id id, const __u64 bytes)
{
	void *ring = chosen_ring(ring_choose(sizeof(struct walk_head) + bytes));
	struct walk_head *head = ring ? bpf_ringbuf_reserve(ring, sizeof(*head) + bytes, 0) : NULL;

	/* It must sort before its sample, which may go to another ring. */
	if (head)
		*head = (struct walk_head){
			{ walker->walk->time_ns - 1, .kind = BPF_RECORD_DESCRIPTION },
			{ BPF_SECTION_WALK, bytes, id },
		};
	return head;
}

static __always_inline void walker_end_description(const struct walker *walker, void *head,
						   __u64 id)
{
	bpf_ringbuf_submit(head, BPF_RB_NO_WAKEUP);
	walker->described->stamps[id % DESCRIBED_SLOTS] = description_stamp(walker, id);
}

/* Makes the two callbacks that WALKER_LOOP() needs from step(walker, remote). */
#define DEFINE_WALKER_STEP(step)                             \
	static long step##_local(__u64 index, void *walker)  \
	{                                                    \
		return step(walker, false);                  \
	}                                                    \
	static long step##_remote(__u64 index, void *walker) \
	{                                                    \
		return step(walker, true);                   \
	}

/* Repeats @step until it returns 1, and gives the number of turns. */
#define WALKER_LOOP(limit, step, walker, remote) \
	bpf_loop(limit, (remote) ? step##_remote : step##_local, walker, 0)

/*
 * The loader gives a walker the type of its caller. libbpf lets it do so for all but "tp_btf".
 *
 * Reading a blocked thread may sleep, and a program that sleeps may make no tail call. So each
 * walker also has an iterator, which reports their frames ahead of their native stacks.
 */
#define DEFINE_WALKER(ID, name)                                                               \
	static __always_inline int name##_walk_current(void)                                  \
	{                                                                                     \
		struct walker walker;                                                         \
		if (walker_init(&walker, NULL, walk_of_caller()))                             \
			name##_walk(&walker, false);                                          \
		return 0;                                                                     \
	}                                                                                     \
	SEC("raw_tp")                                                                         \
	int walk_##name(void *context)                                                        \
	{                                                                                     \
		return name##_walk_current();                                                 \
	}                                                                                     \
	SEC("tp_btf/any")                                                                     \
	int traced_##name(void *context)                                                      \
	{                                                                                     \
		return name##_walk_current();                                                 \
	}                                                                                     \
	SEC("iter.s/task")                                                                    \
	int blocked_##name(struct task_iteration *iteration)                                  \
	{                                                                                     \
		struct walker walker;                                                         \
		__u32 slot;                                                                   \
		if (!walker_begin_blocked(&walker, WALKER_##ID, iteration->task, &slot))      \
			return 0;                                                             \
		name##_walk(&walker, true);                                                   \
		walker_report_blocked(walk_end(walker.walk, walker.task, WALKER_##ID, slot)); \
		return 0;                                                                     \
	}
