/* The calls of probed functions, and USDT markers. */
#include "daemon/capture/programs/skeleton.h"
#include "daemon/capture/sources/source.h"
#include "daemon/capture/uprobes/uprobes.h"

static int add_patterns(struct planner *planner, struct measure *measure, const json_t *texts,
			enum probe_kind kind)
{
	int error = 0;

	for (size_t i = 0; !error && i < json_array_size(texts); i++) {
		const char *text = json_string_value(json_array_get(texts, i));
		bool is_span = kind == PROBE_MARKER && strstr(strrchr(text, '/') ?: text, "..");

		error = planner_add_probe(planner, measure,
					  (struct probe_pattern){ is_span ? PROBE_SPAN : kind },
					  text);
	}
	return error;
}

/* A lone marker has no duration. Its hits are the event `calls` only if nothing else is. */
static int plan(struct planner *planner, struct measure *measure)
{
	size_t first = planner->plan->probe_count, markers = 0;
	int error = add_patterns(planner, measure, planner->spec->probes, PROBE_CALL)
			    ?: add_patterns(planner, measure, planner->spec->usdt, PROBE_MARKER);

	for (size_t i = first; i < planner->plan->probe_count; i++)
		markers += planner->plan->probes[i].pattern.kind == PROBE_MARKER;
	if (!markers)
		return error;

	struct worker_attribute *hits = &measure->attribute;

	if (markers < planner->plan->probe_count - first) {
		hits = &measure->companion;
		hits->id = ++planner->last_id;
		hits->kind = PROFD_ATTRIBUTE_CALL;
		snprintf(hits->name, sizeof(hits->name), "hits");
	}
	hits->unit = PROFD_UNIT_COUNT;
	hits->flags = PROFD_FLAG_LABEL;
	return error;
}

static void select_programs(struct programs *skeleton, const struct measure *measure)
{
	skeleton->rodata->call_attribute = measure->attribute.id;
	skeleton->rodata->marker_attribute = measure->companion.id ?: measure->attribute.id;
	uprobes_select(skeleton, skeleton->progs.sample_call);
}

static const struct bpf_program *probe_program(const struct programs *skeleton)
{
	return skeleton->progs.sample_call;
}

const struct event_source probe_source = {
	.activity = "probing a program",
	.attribute = {
		.name = "calls",
		.kind = PROFD_ATTRIBUTE_CALL,
		.unit = PROFD_UNIT_NANOSECONDS,
		.flags = PROFD_FLAG_DURATION | PROFD_FLAG_LABEL,
	},
	.plan = plan,
	.select_programs = select_programs,
	.probe_program = probe_program,
};
