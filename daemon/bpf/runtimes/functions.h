/*
 * What walkers that give a struct walk_function share. Such a walker says where the three texts of
 * a frame's function lie, and walker_push_function() does the rest.
 */
#pragma once

#include "daemon/bpf/runtimes/walker.h"
#include "daemon/wire/functions.h"

#define MAX_DAMAGED_FRAMES 4

struct text_place {
	__u64 address;
	__u64 length;
};

/* Lies in walk->scratch. */
struct function_walk {
	__u64 frame;
	__u64 end;
	__u64 hint;
	__u64 damaged_frames;
	__u32 first_line;
	__u32 is_static;
	struct text_place texts[FUNCTION_TEXT_COUNT];
	__u64 words[8]; /* for any small read */
	__u8 copy[256]; /* of the object at hand */
	struct text_copy text;
};

_Static_assert(sizeof(struct function_walk) <= WALK_SCRATCH_WORDS * 8, "it must fit");

static __always_inline struct function_walk *function_walk(const struct walker *walker)
{
	return (void *)walker->walk->scratch;
}

static __always_inline bool copy_object(struct walker *walker, bool remote, __u64 address,
					const __u32 bytes)
{
	return !read_user(walker->task, remote, function_walk(walker)->copy, bytes, address);
}

/* Leaves zeros if it fails. */
static __always_inline const __u64 *read_words(struct walker *walker, bool remote, __u64 address,
					       const __u32 count)
{
	read_user(walker->task, remote, function_walk(walker)->words, count * 8, address);
	return function_walk(walker)->words;
}

/* The masks spare the verifier a bounds check. */
static __always_inline __u64 copied_u64(const struct function_walk *at, __u64 offset)
{
	return *(const __u64 *)(at->copy + (offset & 0xf8));
}

static __always_inline __u32 copied_u32(const struct function_walk *at, __u64 offset)
{
	return *(const __u32 *)(at->copy + (offset & 0xfc));
}

/* False at the end of the room, which it marks. */
static __always_inline bool walk_has_room(struct walk_slot *walk)
{
	if (walk->count + 4 <= WALK_MAX_ENTRIES)
		return true;
	walk_push(walk, (struct walk_entry){ .kind = WALK_TOO_DEEP });
	return false;
}

/*
 * Only the innermost frames can be half built or half freed. Each read of garbage may cost the
 * target a fault, so the walk gives up early. Returns what a step does.
 */
static __always_inline long skip_damaged_frame(struct walker *walker)
{
	long is_last =
		walker->walk->count || ++function_walk(walker)->damaged_frames > MAX_DAMAGED_FRAMES;

	walker->walk->count = 0;
	return is_last;
}

struct function_record {
	struct walk_head head;
	struct walk_function function;
};

static __always_inline void describe_function(struct walker *walker, bool remote,
					      enum walker_id walker_id, __u64 id)
{
	const struct function_walk *at = function_walk(walker);
	struct function_record *record =
		walker_begin_description(walker, walker_id, sizeof(record->function));
	long error = 0;

	if (!record)
		return;
	record->function.first_line = at->first_line;
	record->function.is_static = at->is_static;
#pragma unroll
	for (int i = 0; i < FUNCTION_TEXT_COUNT; i++) {
		struct walk_text *text = &record->function.texts[i];
		__u64 size = text->length = at->texts[i].length;

		opaque(size);
		if (size > sizeof(text->bytes))
			size = sizeof(text->bytes);
		error |= read_user(walker->task, remote, text->bytes, size, at->texts[i].address);
	}
	record->function.id = error ? 0 : id;
	walker_end_description(walker, record, record->function.id);
}

static __always_inline void walker_push_function(struct walker *walker, bool remote,
						 enum walker_id walker_id, __u32 line)
{
	struct function_walk *at = function_walk(walker);
	__u64 id = walker_mix((__u64)walker_id << 40, (__u64)at->first_line << 1 | at->is_static);

#pragma unroll
	for (int i = 0; i < FUNCTION_TEXT_COUNT; i++)
		if (id)
			id = walker_mix_text(walker, remote, &at->text, id, at->texts[i].address,
					     at->texts[i].length);
	walk_push(walker->walk, (struct walk_entry){ id, line, WALK_FRAME });
	if (id && !walker_has_described(walker, id))
		describe_function(walker, remote, walker_id, id);
}

static __always_inline struct task_struct *walked_task(const struct walker *walker, bool remote)
{
	return remote ? walker->task : bpf_get_current_task_btf();
}
