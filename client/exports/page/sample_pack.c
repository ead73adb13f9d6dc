#include "client/exports/page/sample_pack.h"

#include "client/query/durations.h"

struct shape {
	uint32_t node;
	uint32_t thread;
	uint32_t line;
	uint32_t call;
	uint32_t count;
	uint32_t program;
	uint32_t caller; /* only of durations */
	uint32_t failed;
	uint32_t waker;
	uint32_t path;
};

/* Most stacks occur in one context only, so each remembers its latest shape, and spares the maps.
 */
struct latest_shape {
	uint32_t thread;
	uint32_t label;
	uint32_t cause;
	uint32_t count;
	uint16_t event; /* 0 until the stack is met */
	bool failed;
	uint32_t shape;
};

struct packer {
	struct sample_pack *pack;
	const struct profile *profile;
	id_vector frames;
	id_vector stack_nodes; /* 0 until a stack is met */
	struct map children;   /* nodes, by parent and function */
	struct interner shapes;
	VECTOR(struct latest_shape) latest_shapes; /* by stack */
	struct durations durations;
	struct map first_parts; /* indices in their tracks plus 1, by wait */
};

static void packer_deinit(struct packer *packer)
{
	vector_deinit(&packer->frames);
	vector_deinit(&packer->stack_nodes);
	map_deinit(&packer->children);
	interner_deinit(&packer->shapes);
	vector_deinit(&packer->latest_shapes);
	durations_deinit(&packer->durations);
	map_deinit(&packer->first_parts);
}

static int number_group(struct group_list *list, struct group group, uint32_t *ret)
{
	if (!map_get(&list->numbers, group.key) &&
	    (vector_push(&list->groups, group) ||
	     map_set(&list->numbers, group.key, list->groups.count)))
		return -ENOMEM;
	*ret = group_list_number(list, group);
	return 0;
}

static uint32_t add_node(struct sample_pack *pack, uint32_t parent, uint32_t function)
{
	buffer_put_varint(&pack->nodes, pack->node_count - parent);
	buffer_put_varint(&pack->nodes, function);
	return pack->node_count++;
}

/* Moves *@node to its child for the function of @frame. */
static int descend(struct packer *packer, uint32_t frame, uint32_t *node)
{
	const struct profile *profile = packer->profile;
	struct group_list *lists = packer->pack->lists;
	uint32_t function, binary;

	if (number_group(&lists[DIMENSION_FUNCTION],
			 group_of_frame(profile, DIMENSION_FUNCTION, frame), &function))
		return -ENOMEM;
	uint64_t key = (uint64_t)*node << 32 | function;
	uint32_t known = (uint32_t)map_get(&packer->children, key);

	if (known) {
		*node = known;
		return 0;
	}
	if (number_group(&lists[DIMENSION_BINARY], group_of_frame(profile, DIMENSION_BINARY, frame),
			 &binary))
		return -ENOMEM;
	*node = add_node(packer->pack, *node, function);
	return map_set(&packer->children, key, *node);
}

static int find_node(struct packer *packer, uint32_t stack, uint32_t *ret)
{
	uint32_t *node = &packer->stack_nodes.items[stack];
	int error = 0;

	if (!*node) {
		error = profile_stack_frames(packer->profile, stack, &packer->frames);
		for (size_t i = packer->frames.count; i > 0 && !error; i--)
			error = descend(packer, packer->frames.items[i - 1], node);
	}
	*ret = *node;
	return error;
}

/* Code without lines gets a row for each binary: one for each function would bury the real lines.
 */
static struct group line_of(const struct profile *profile, const struct profile_sample *sample)
{
	struct group line = group_of_sample(profile, DIMENSION_LINE, sample);

	if (frame_has_line(&profile->frames.items[line.item]))
		return line;
	return group_of_frame(profile, DIMENSION_FILE, line.item);
}

static int intern_shape(struct packer *packer, const struct profile_sample *sample, uint32_t count,
			uint32_t *ret)
{
	const struct profile *profile = packer->profile;
	struct sample_pack *pack = packer->pack;
	struct group_list *lists = pack->lists;
	struct shape shape = { .count = count, .failed = sample->failed };
	uint32_t id;

	if (event_is_duration(&profile->events.items[sample->event]) &&
	    number_group(&lists[DIMENSION_CALLER],
			 group_of_sample(profile, DIMENSION_CALLER, sample), &shape.caller))
		return -ENOMEM;
	if (find_node(packer, sample->stack, &shape.node) ||
	    number_group(&lists[DIMENSION_PROGRAM],
			 group_of_sample(profile, DIMENSION_PROGRAM, sample), &shape.program) ||
	    number_group(&lists[DIMENSION_THREAD],
			 group_of_sample(profile, DIMENSION_THREAD, sample), &shape.thread) ||
	    number_group(&lists[DIMENSION_LINE], line_of(profile, sample), &shape.line) ||
	    number_group(&lists[DIMENSION_CALL], group_of_sample(profile, DIMENSION_CALL, sample),
			 &shape.call) ||
	    number_group(&lists[DIMENSION_WAKER], group_of_sample(profile, DIMENSION_WAKER, sample),
			 &shape.waker) ||
	    number_group(&lists[DIMENSION_PATH], group_of_sample(profile, DIMENSION_PATH, sample),
			 &shape.path) ||
	    interner_add(&packer->shapes, &shape, sizeof(shape), &id) < 0)
		return -ENOMEM;

	if (id > pack->shape_count) {
		pack->shape_count = id;
		buffer_put_varint(&pack->shapes, shape.node);
		buffer_put_varint(&pack->shapes, shape.thread);
		buffer_put_varint(&pack->shapes, shape.line);
		buffer_put_varint(&pack->shapes, shape.call);
		buffer_put_varint(&pack->shapes, shape.count);
		buffer_put_varint(&pack->shapes, shape.program);
		buffer_put_varint(&pack->shapes, shape.caller);
		buffer_put_varint(&pack->shapes, shape.failed);
		buffer_put_varint(&pack->shapes, shape.waker);
		buffer_put_varint(&pack->shapes, shape.path);
	}
	*ret = id - 1;
	return 0;
}

static int find_shape(struct packer *packer, const struct profile_sample *sample, uint32_t count,
		      uint32_t *ret)
{
	struct latest_shape *latest = &packer->latest_shapes.items[sample->stack];

	if (latest->event != sample->event || latest->thread != sample->thread ||
	    latest->label != sample->label || latest->count != count ||
	    latest->failed != sample->failed || latest->cause != sample->cause) {
		*latest = (struct latest_shape){
			.thread = sample->thread,
			.label = sample->label,
			.cause = sample->cause,
			.count = count,
			.event = sample->event,
			.failed = sample->failed,
		};
		if (intern_shape(packer, sample, count, &latest->shape))
			return -ENOMEM;
	}
	*ret = latest->shape;
	return 0;
}

/* Percentiles and the slowest list take a duration at its whole length, as report does. */
static int add_part(struct packer *packer, const struct profile_sample *sample, struct track *track)
{
	struct extent extent = durations_extent(&packer->durations, sample);
	uint64_t wait = durations_wait_of(&packer->durations, sample);
	uint64_t first = map_get(&packer->first_parts, wait) ?: track->size + 1;

	if (wait && map_set(&packer->first_parts, wait, first))
		return -ENOMEM;
	buffer_put_varint(&track->parts, track->size);
	buffer_put_varint(&track->parts, first - 1);
	buffer_put_varint(&track->parts, extent.end_ns);
	buffer_put_varint(&track->parts, extent.length_ns);
	track->part_count++;
	return buffer_status(&track->parts);
}

static int add_sample(struct packer *packer, const struct profile_sample *sample,
		      struct amount taken, uint64_t to_ns)
{
	struct track *track = &packer->pack->tracks.items[sample->event];
	/* A duration that outlasts the range is cut off there. */
	uint64_t time_ns = to_ns ? MIN(sample->time_ns, to_ns) : sample->time_ns;
	uint32_t shape;
	int error = find_shape(packer, sample, (uint32_t)taken.count, &shape);

	if (!error && sample_has_extent(packer->profile, sample) &&
	    (taken.weight != sample->weight || durations_wait_of(&packer->durations, sample)))
		error = add_part(packer, sample, track);
	if (error)
		return error;
	buffer_put_varint(&track->columns[TRACK_TIMES], time_ns - track->last_time_ns);
	buffer_put_varint(&track->columns[TRACK_SHAPES], shape);
	buffer_put_varint(&track->columns[TRACK_WEIGHTS], taken.weight);
	if (event_is_retained(&packer->profile->events.items[sample->event]))
		buffer_put_varint(&track->columns[TRACK_HOLDS],
				  sample_is_freed_before(sample, to_ns ?: UINT64_MAX)
					  ? sample->freed_ns - time_ns + 1
					  : 0);
	if (packer->profile->events.items[sample->event].has_paths)
		buffer_put_varint(&track->columns[TRACK_BYTES], taken.count ? sample->bytes : 0);
	track->last_time_ns = time_ns;
	track->size++;
	return 0;
}

int sample_pack_fill(struct sample_pack *pack, const struct export_input *input)
{
	const struct profile *profile = input->profile;
	const struct selection *selection = &input->selection;
	AUTO(packer_deinit) struct packer packer = { .pack = pack, .profile = profile };
	AUTO(selector_destroy_guard) struct selector *selector = NULL;
	int error = selector_create(profile, selection, &selector);

	if (error)
		return error;
	if (vector_resize(&pack->tracks, profile->events.count) ||
	    vector_resize(&packer.latest_shapes, interner_count(&profile->stacks) + 1) ||
	    durations_init(&packer.durations, profile) ||
	    vector_resize(&packer.stack_nodes, interner_count(&profile->stacks) + 1))
		return -ENOMEM;

	add_node(pack, 0, 0);
	vector_for_each(sample, &profile->samples) {
		struct amount taken;

		progress_step(input->progress, sample - profile->samples.items,
			      profile->samples.count);
		if (export_takes_event(input, sample->event) &&
		    selector_take(selector, sample, &taken))
			error = add_sample(&packer, sample, taken, selection->to_ns);
		if (error)
			return error;
	}
	vector_for_each(track, &pack->tracks)
		for (size_t i = 0; i < TRACK_COLUMNS; i++)
			if (track->columns[i].failed)
				return -ENOMEM;
	return pack->nodes.failed || pack->shapes.failed ? -ENOMEM : 0;
}

void sample_pack_deinit(struct sample_pack *pack)
{
	for (size_t i = 0; i < ARRAY_SIZE(pack->lists); i++) {
		vector_deinit(&pack->lists[i].groups);
		map_deinit(&pack->lists[i].numbers);
	}
	buffer_deinit(&pack->nodes);
	buffer_deinit(&pack->shapes);
	vector_for_each(track, &pack->tracks) {
		for (size_t i = 0; i < TRACK_COLUMNS; i++)
			buffer_deinit(&track->columns[i]);
		buffer_deinit(&track->parts);
	}
	vector_deinit(&pack->tracks);
}
