/* Merges the samples of a history or a recording as it is read; see struct merging. */
#include "client/profile/intake.h"
#include "common/clock.h"

/* The program and the cgroup of a process are told after its first samples, but within this. */
#define SETTLING_NS (10 * NS_PER_S)

void merging_forget(struct intake *intake)
{
	vector_deinit(&intake->first_alike);
	map_deinit(&intake->alike_samples);
}

static inline bool uses_stand_ins(const struct merging *merging)
{
	return (merging->keeps_programs || merging->keeps_units || merging->keeps_containers) &&
	       !merging->keeps_processes && !merging->keeps_threads;
}

/* All but the stack in which two samples must agree to be merged. */
static inline uint64_t merging_context(const struct profile *profile,
				       const struct profile_sample *sample)
{
	const struct merging *merging = &profile->intake->options.merging;
	uint64_t task = merging->keeps_threads || uses_stand_ins(merging) ? sample->thread : 0;

	if (merging->keeps_processes && !merging->keeps_threads)
		task = profile->threads.items[sample->thread].process;

	uint64_t context = task << 32 | (uint64_t)sample->event << 16 |
			   (merging->keeps_cpus ? sample->cpu : 0);
	uint64_t call = (uint64_t)sample->label << 32 | sample->cause;

	return call ? key_mix(context, call) : context;
}

static int merge_sample(struct profile *profile, const struct profile_sample *sample)
{
	struct intake *intake = profile->intake;
	uint64_t step_ns = intake->options.merging.step_ns;

	if (step_ns && sample->time_ns >= intake->alike_until_ns) {
		merging_forget(intake);
		intake->alike_until_ns = sample->time_ns - sample->time_ns % step_ns + step_ns;
	}

	uint64_t context = merging_context(profile, sample);
	size_t known = translate(&intake->first_alike, sample->stack);

	if (!known)
		return vector_push(&profile->samples, *sample)
			       ?: define(&intake->first_alike, sample->stack,
					 (uint32_t)profile->samples.count);

	struct profile_sample *alike = &profile->samples.items[known - 1];

	if (merging_context(profile, alike) != context || alike->count == UINT32_MAX) {
		uint64_t key = key_mix(context, sample->stack);

		known = map_get(&intake->alike_samples, key);
		if (!known || profile->samples.items[known - 1].count == UINT32_MAX)
			return vector_push(&profile->samples, *sample)
				       ?: map_set(&intake->alike_samples, key,
						  profile->samples.count);
		alike = &profile->samples.items[known - 1];
	}
	alike->count++;
	alike->weight += sample->weight;
	return 0;
}

int merging_add(struct profile *profile, const struct profile_sample *sample)
{
	return uses_stand_ins(&profile->intake->options.merging)
		       ? vector_push(&profile->samples, *sample)
		       : merge_sample(profile, sample);
}

/* A made-up thread for all processes that the view cannot tell from this one's; 0 on failure. */
static uint32_t find_stand_in(struct profile *profile, uint32_t thread)
{
	struct intake *intake = profile->intake;
	const struct merging *merging = &intake->options.merging;
	const struct profile_thread *real = &profile->threads.items[thread];
	const struct profile_process *owner = &profile->processes.items[real->process];
	struct profile_process process = {
		.executable = merging->keeps_programs ? profile_thread_program(profile, real) : 0,
		.unit = merging->keeps_units ? owner->unit : 0,
		.container = merging->keeps_containers ? owner->container : 0,
	};

	process.key = key_mix((uint64_t)process.unit << 32 | process.container, process.executable);

	uint32_t known = (uint32_t)map_get(&intake->known_threads, process.key);

	if (known || vector_push(&profile->processes, process))
		return known;

	const struct profile_thread stand_in = { .process = (uint32_t)profile->processes.count - 1,
						 .name = real->name,
						 .birth_key = process.key,
						 .key = process.key };

	return find_or_add(&profile->threads, &intake->known_threads, stand_in.key, stand_in);
}

/* Appends the sample that had the index @earlier, which a wait or a block may still refer to. */
static int move_sample(struct profile *profile, const struct profile_sample *sample, size_t earlier)
{
	struct profile_thread *thread = &profile->threads.items[sample->thread];

	if (thread->last_wait == earlier)
		thread->last_wait = (uint32_t)profile->samples.count;
	if (sample->freed_ns & STILL_HELD &&
	    map_set(&profile->intake->held_blocks, sample->freed_ns, profile->samples.count + 1))
		return -ENOMEM;
	return vector_push(&profile->samples, *sample);
}

int merging_settle(struct profile *profile, uint64_t now_ns)
{
	struct intake *intake = profile->intake;
	AUTO(vector_guard) id_vector stand_ins = { 0 }; /* by thread */
	size_t count = profile->samples.count;

	if (!intake->options.merging.is_on || !uses_stand_ins(&intake->options.merging))
		return 0;

	int r = vector_resize(&stand_ins, profile->threads.count);

	/* The samples are appended again in place, and never overtake those still to be read. */
	profile->samples.count = intake->settled_samples;
	for (size_t i = profile->samples.count; i < count && !r; i++) {
		struct profile_sample sample = profile->samples.items[i];
		bool has_settled = sample.time_ns + SETTLING_NS <= now_ns;

		if (has_settled &&
		    merging_takes(&intake->options.merging, &profile->events.items[sample.event])) {
			uint32_t *stand_in = &stand_ins.items[sample.thread];

			sample.thread = *stand_in =
				*stand_in ?: find_stand_in(profile, sample.thread);
			r = sample.thread ? merge_sample(profile, &sample) : -ENOMEM;
		} else {
			r = move_sample(profile, &sample, i);
		}
		if (has_settled)
			intake->settled_samples = profile->samples.count;
	}
	return r;
}
