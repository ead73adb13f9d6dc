#include "client/commands/reading/disassembly.h"

#include <sys/mman.h>

#include "client/commands/helper.h"
#include "common/cursor.h"
#include "common/log.h"

typedef VECTOR(struct code_range) range_vector;

/* What is known of one function while it is being disassembled. */
struct job {
	const struct profile *profile;
	const struct selection *selection;
	uint32_t function;
};

void disassembly_deinit(struct disassembly *disassembly)
{
	vector_deinit(&disassembly->instructions);
	buffer_deinit(&disassembly->texts);
}

static bool is_in_function(const struct job *job, const struct profile_location *location)
{
	for (uint32_t i = 0; i < location->frame_count; i++)
		if (job->profile->frames.items[location->first_frame + i].function == job->function)
			return true;
	return false;
}

static uint64_t file_offset(const struct profile *profile, const struct profile_location *location,
			    uint64_t address)
{
	const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];

	return address - mapping->address + mapping->offset;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct code_range *a = left, *b = right;

	return COMPARE(a->offset, b->offset);
}

/* Only where a timer or a counter struck is sure to be the first byte of an instruction. */
static int add_known_starts(range_vector *ranges, const struct job *job)
{
	const struct profile *profile = job->profile;
	AUTO(map_deinit) struct map seen = { 0 };

	vector_for_each(sample, &profile->samples) {
		uint32_t id = profile_stack(profile, sample->stack)->locations[0];
		const struct profile_location *location = &profile->locations.items[id];

		if (!(profile->events.items[sample->event].flags & PROFD_FLAG_PERIODIC) ||
		    map_get(&seen, id) || !is_in_function(job, location))
			continue;

		struct code_range start = { .offset = file_offset(profile, location,
								  location->address),
					    .size = !location->in_symbol };

		if (map_set(&seen, id, 1) || vector_push(ranges, start))
			return -ENOMEM;
	}
	return 0;
}

static int find_ranges(range_vector *ranges, const struct job *job)
{
	/* Where frames are hidden, a stack may begin in the middle of a call. */
	int error = job->selection->hidden_count ? 0 : add_known_starts(ranges, job);

	vector_for_each(location, &job->profile->locations) {
		if (error || !location->in_symbol || !is_in_function(job, location))
			continue;

		struct code_range symbol = {
			.offset = file_offset(job->profile, location, location->symbol_address),
			.size = location->symbol_size,
		};

		error = vector_push(ranges, symbol);
	}
	vector_sort(ranges, compare_ranges);
	return error;
}

static int ask_helper(struct buffer *answer, const struct job *job, const char *path,
		      const char *build_id)
{
	AUTO(vector_guard) range_vector ranges = { 0 };
	AUTO_CLOSE int input = memfd_create("ranges", MFD_CLOEXEC);
	AUTO_CLOSE int output = memfd_create("instructions", MFD_CLOEXEC);
	int error = input < 0 || output < 0 ? -errno : find_ranges(&ranges, job);
	size_t size = ranges.count * sizeof(*ranges.items);

	if (!error && size && pwrite(input, ranges.items, size, 0) != (ssize_t)size)
		error = -ENOMEM;
	if (error)
		return log_errno(error, "cannot disassemble %s", path);
	error = helper_run("profd-disassemble", (const char *[]){ "profctl", path, build_id, NULL },
			   input, output);
	if (error)
		return error;
	error = lseek(output, 0, SEEK_SET) ? -errno : buffer_read_fd(answer, output, SIZE_MAX / 2);
	return error ? log_errno(error, "cannot disassemble %s", path) : 0;
}

static int parse_answer(struct disassembly *disassembly)
{
	struct cursor answer = cursor_over(disassembly->texts.data, disassembly->texts.size);

	while (cursor_left(&answer)) {
		const void *header = cursor_take(&answer, sizeof(struct instruction_header));
		struct listed_instruction instruction = { .text = cursor_string(&answer) };

		instruction.file = cursor_string(&answer);
		if (answer.failed)
			return -EPROTO;
		memcpy(&instruction.header, header, sizeof(instruction.header));
		if (vector_push(&disassembly->instructions, instruction))
			return -ENOMEM;
	}
	return 0;
}

static int compare_with_instruction(const void *key, const void *item)
{
	const struct instruction_header *header =
		&((const struct listed_instruction *)item)->header;
	uint64_t offset = *(const uint64_t *)key;

	return offset < header->offset ? -1 : offset - header->offset >= header->size;
}

static struct listed_instruction *find_instruction(struct disassembly *disassembly, uint64_t offset)
{
	struct listed_instruction *found = NULL;

	if (disassembly->instructions.count)
		found = bsearch(&offset, disassembly->instructions.items,
				disassembly->instructions.count, sizeof(*found),
				compare_with_instruction);
	return found ?: &disassembly->elsewhere;
}

static void charge_sample(struct disassembly *disassembly, const struct job *job, size_t index,
			  struct amount amount)
{
	const struct profile *profile = job->profile;
	const struct profile_stack *stack =
		profile_stack(profile, profile->samples.items[index].stack);

	for (uint32_t depth = 0; depth < stack->count; depth++) {
		const struct profile_location *location =
			&profile->locations.items[stack->locations[depth]];

		if (!is_in_function(job, location))
			continue;

		struct listed_instruction *instruction = find_instruction(
			disassembly, file_offset(profile, location, location->address));

		if (!depth)
			amount_add(&instruction->cost.self, amount);
		/* A recursive call is in a stack many times, and counts once. */
		if (instruction->last_sample != index + 1)
			amount_add(&instruction->cost.total, amount);
		instruction->last_sample = index + 1;
	}
}

static int charge_samples(struct disassembly *disassembly, const struct job *job)
{
	const struct profile *profile = job->profile;
	AUTO(selector_destroy_guard) struct selector *selector = NULL;
	uint32_t event = selection_event(job->selection, profile);
	int error = selector_create(profile, job->selection, &selector);

	for (size_t i = 0; !error && i < profile->samples.count; i++) {
		const struct profile_sample *sample = &profile->samples.items[i];
		struct amount amount;

		if (sample->event == event && selector_take(selector, sample, &amount))
			charge_sample(disassembly, job, i, amount);
	}
	return error;
}

/* NULL if the binary can be disassembled. */
static const char *obstacle(const struct profile_binary *binary)
{
	if (binary->kind == PROFD_MAPPING_INTERPRETER)
		return "its code is interpreted; leave out --asm";
	if (binary->kind != PROFD_MAPPING_FILE)
		return "its code is in no file, and a recording holds no code";
	if (!binary->build_id)
		return "it has no build id, so no file is known to hold the code that ran; link it "
		       "with -Wl,--build-id";
	return NULL;
}

int disassembly_load(struct disassembly *disassembly, const struct profile *profile,
		     const struct selection *selection, uint32_t function, const char *path)
{
	const struct job job = { .profile = profile, .selection = selection, .function = function };
	const struct profile_binary *binary =
		&profile->binaries.items[profile->functions.items[function].binary];

	if (obstacle(binary)) {
		log_message("cannot disassemble %s: %s", profile_text(profile, binary->name),
			    obstacle(binary));
		return -ENOEXEC;
	}
	path = path ?: profile_text(profile, binary->path);

	int error = ask_helper(&disassembly->texts, &job, path,
			       profile_text(profile, binary->build_id));

	if (error)
		return error;
	error = parse_answer(disassembly) ?: charge_samples(disassembly, &job);
	return error ? log_errno(error, "cannot disassemble %s", path) : 0;
}
