/* The private side of a profile: how a stream's events become its tables. */
#pragma once

#include "client/profile/profile.h"

struct stream_symbol {
	uint32_t function;
	bool has_extent;
	uint64_t address;
	uint64_t size;
};

/* Until its block is freed, a sample's @freed_ns holds this bit and the block's number. */
#define STILL_HELD (UINT64_C(1) << 63)

struct intake {
	struct profile_options options;

	/* The profile's ids, indexed by those of the stream's current epoch. */
	id_vector strings;
	id_vector events;
	id_vector mappings;
	id_vector locations;
	id_vector stacks;
	id_vector causes;
	VECTOR(struct stream_symbol) symbols;

	/* The profile's ids, by the keys of their content. */
	struct map known_binaries;
	struct map known_mappings;
	struct map known_functions;
	struct map known_locations;
	struct map known_threads;
	struct map known_causes;

	struct map long_text_keys; /* by string */

	/*
	 * The thread that each tid is now, and above it the last epoch in which that lived. One
	 * that has ended stays, since samples of its last moments may still come.
	 */
	struct map tasks;
	uint32_t epoch;       /* counts from 1 */
	struct map processes; /* the process that each pid is now */
	uint64_t serial;      /* for keys of things that have no other identity */

	/*
	 * For options.merging: the indexes, plus 1, of the samples of the present step. The first
	 * of each stack is found without the map, which a large history would make slow.
	 */
	id_vector first_alike; /* by stack */
	struct map alike_samples;
	uint64_t alike_until_ns;
	size_t settled_samples; /* those that merging_settle() is done with */

	struct map held_blocks; /* the index of each one's sample, plus 1 */

	uint64_t merge_step_ns;
	size_t pinned_bytes; /* what the current epoch needed when it was last measured */
	uint32_t events_since_check;

	id_vector scratch_ids;
	struct buffer scratch_text;
};

/* Gives every table its blank item. */
int profile_tables_init(struct profile *profile);
void profile_tables_deinit(struct profile *profile);

/* The empty string is 0. */
int profile_intern(struct profile *profile, const char *text, size_t size, uint32_t *ret);

int intake_mapping(struct profile *profile, const struct profd_mapping *mapping);
int intake_symbol(struct profile *profile, const struct profd_symbol *symbol);
int intake_location(struct profile *profile, const struct profd_location *location);
int intake_stack(struct profile *profile, const struct profd_stack *stack);

int intake_cause(struct profile *profile, const struct profd_cause *cause);

/* For a @sample that is being made from one that has a cause. */
void intake_give_cause(struct profile *profile, const struct profd_sample *given,
		       struct profile_sample *sample);

/* For two slices of one wait that adjoin. */
int intake_share_cause(struct profile *profile, struct profile_sample *earlier,
		       struct profile_sample *later);

int intake_thread_event(struct profile *profile, const struct profd_event *event);
int intake_process(struct profile *profile, const struct profd_process *process);
int intake_find_thread(struct profile *profile, uint32_t pid, uint32_t tid, uint32_t *ret);

static inline bool merging_takes(const struct merging *merging, const struct profile_event *event)
{
	bool is_call =
		(event->flags & (PROFD_FLAG_DURATION | PROFD_FLAG_WAIT)) == PROFD_FLAG_DURATION;

	return merging->is_on &&
	       (event->flags & PROFD_FLAG_PERIODIC || (is_call && merging->takes_calls));
}

/* For a sample whose event merging_takes(). */
int merging_add(struct profile *profile, const struct profile_sample *sample);

/* Call it at each epoch. It merges the samples that waited for their processes to be known. */
int merging_settle(struct profile *profile, uint64_t now_ns);

/* Later samples are not merged into those so far. */
void merging_forget(struct intake *intake);

/* Brings a profile that has outgrown its memory limit well under it. */
int profile_compact(struct profile *profile);

/* What intake.tasks holds for a thread that lives. */
static inline uint64_t live_task(const struct intake *intake, uint32_t thread)
{
	return (uint64_t)intake->epoch << 32 | thread;
}

static inline uint32_t translate(const id_vector *ids, uint32_t stream_id)
{
	return stream_id < ids->count ? ids->items[stream_id] : 0;
}

/* Ids come in order, and one that is not yet defined translates to 0 either way. */
#define IDS_AT_ONCE 256

static inline int define(id_vector *ids, uint32_t stream_id, uint32_t id)
{
	if (stream_id >= ids->count && vector_resize(ids, (size_t)stream_id + IDS_AT_ONCE))
		return -ENOMEM;
	ids->items[stream_id] = id;
	return 0;
}

/* Finds the item of @table that has @key in @known, or else adds the one given. 0 on failure. */
#define find_or_add(table, known, key, ...)                        \
	({                                                         \
		uint32_t found_ = (uint32_t)map_get(known, key);   \
		if (!found_ && !vector_push(table, __VA_ARGS__) && \
		    !map_set(known, key, (table)->count - 1))      \
			found_ = (uint32_t)(table)->count - 1;     \
		found_;                                            \
	})
