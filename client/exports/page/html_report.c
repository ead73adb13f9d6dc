/* The report's data. ReportDescription in web/recording.js is the other side of this file. */
#include "client/exports/exports.h"
#include "client/exports/page/page.h"
#include "client/exports/page/sample_pack.h"
#include "client/query/event_terms.h"
#include "client/query/idle.h"
#include "client/query/overview.h"
#include "client/query/quality.h"
#include "client/text/moment.h"
#include "common/clock.h"

struct description {
	const struct export_input *input;
	const struct profile *profile;
	struct excerpt excerpt;
	struct sample_pack pack;
	struct buffer data;
	struct json_writer json;
	struct buffer text; /* being composed */
};

static void description_deinit(struct description *description)
{
	excerpt_deinit(&description->excerpt);
	sample_pack_deinit(&description->pack);
	buffer_deinit(&description->data);
	buffer_deinit(&description->text);
}

static void put_composed_text(struct description *description, const char *key)
{
	json_put_text(&description->json, key, buffer_string(&description->text));
	description->text.size = 0;
}

static void put_group(struct description *description, const struct group *group)
{
	const struct profile *profile = description->profile;
	struct json_writer *json = &description->json;

	json_begin_object(json, NULL);
	group_put_name(&description->text, profile, group);
	put_composed_text(description, "name");
	group_put_label(&description->text, profile, group);
	put_composed_text(description, "label");
	json_put_text(json, "context",
		      group->dimension == DIMENSION_FILE ? "" : group_context(profile, group));
	if (group->dimension == DIMENSION_FUNCTION)
		json_put_unsigned(
			json, "binary",
			group_list_number(&description->pack.lists[DIMENSION_BINARY],
					  group_of_frame(profile, DIMENSION_BINARY, group->item)));
	if (group_comes_last(profile, group))
		json_put_bool(json, "comesLast", true);
	if (group->dimension == DIMENSION_BINARY)
		json_put_bool(json, "kernel",
			      profile_frame_binary(profile, group->item)->kind ==
				      PROFD_MAPPING_KERNEL);
	json_end_object(json);
}

static void put_groups(struct description *description)
{
	static const enum dimension dimensions[] = {
		DIMENSION_THREAD, DIMENSION_BINARY, DIMENSION_FUNCTION,
		DIMENSION_LINE,   DIMENSION_CALL,   DIMENSION_PROGRAM,
		DIMENSION_CALLER, DIMENSION_WAKER,  DIMENSION_PATH,
	};
	struct json_writer *json = &description->json;

	json_begin_object(json, "groups");
	for (size_t i = 0; i < ARRAY_SIZE(dimensions); i++) {
		json_begin_array(json, dimension_name(dimensions[i]));
		vector_for_each(group, &description->pack.lists[dimensions[i]].groups)
			put_group(description, group);
		json_end_array(json);
	}
	json_end_object(json);
}

static void put_stack_counts(struct json_writer *json, const uint64_t ends[STACK_END_COUNT])
{
	uint64_t stacks = 0;

	for (size_t end = 0; end < STACK_END_COUNT; end++)
		stacks += ends[end];
	json_put_unsigned(json, "stacks", stacks);
	json_put_unsigned(json, "wholeStacks", ends[PROFD_STACK_ROOT]);
}

/* What a thread is doing during the event's time, or "" if the event does not tell. */
static const char *thread_state_of(const struct profile_event *event)
{
	if (event_has_flag(event, PROFD_FLAG_CPU_TIME))
		return "running";
	if (event_has_flag(event, PROFD_FLAG_BLOCKED))
		return "blocked";
	return event_has_flag(event, PROFD_FLAG_WAIT) ? "runnable" : "";
}

/* That an event never happened is worth showing, unless a selection has left it out. */
static void put_events(struct description *description)
{
	const struct profile *profile = description->profile;
	uint32_t chosen = selection_event(&description->input->selection, profile);
	struct json_writer *json = &description->json;
	size_t listed_before = 0;

	json_begin_array(json, "events");
	for (size_t id = 1; id < profile->events.count; id++) {
		const struct profile_event *event = &profile->events.items[id];

		if (description->excerpt.partial && !description->excerpt.has_event[id])
			continue;
		listed_before += id < chosen;
		json_begin_object(json, NULL);
		json_put_text(json, "name", profile_text(profile, event->name));
		json_put_text(json, "unit", event_unit_name(event));
		json_put_text(json, "weightTitle", event_weight_title(event));
		json_put_text(json, "noun", event_noun(event));
		json_put_bool(json, "isDuration", event_is_duration(event));
		json_put_bool(json, "isRetained", event_is_retained(event));
		json_put_bool(json, "hasCalls", event_has_flag(event, PROFD_FLAG_LABEL));
		json_put_bool(json, "hasWakers", event->has_wakers);
		json_put_bool(json, "hasPaths", event->has_paths);
		json_put_bool(json, "canFail", event_has_flag(event, PROFD_FLAG_RESULT));
		json_put_text(json, "state", thread_state_of(event));
		json_put_unsigned(json, "partCount", description->pack.tracks.items[id].part_count);
		put_stack_counts(json, description->excerpt.stack_ends[id]);
		json_put_unsigned(json, "size", description->pack.tracks.items[id].size);
		json_end_object(json);
	}
	json_end_array(json);
	json_put_unsigned(json, "event", listed_before);
}

/* A history is asked about times of day, so its page tells them: in milliseconds, local time. */
static int64_t local_origin_ms(const struct summary *summary)
{
	uint64_t origin_ns = summary->features.start_realtime_ns;
	struct tm parts;

	if (!summary->is_history ||
	    !localtime_r(&(time_t){ (time_t)(origin_ns / NS_PER_S) }, &parts))
		return 0;
	return (int64_t)(origin_ns / NS_PER_MS) + parts.tm_gmtoff * (int64_t)(NS_PER_S / NS_PER_MS);
}

static void put_times(struct description *description)
{
	const struct excerpt *excerpt = &description->excerpt;
	struct json_writer *json = &description->json;

	json_begin_object(json, "range");
	json_put_unsigned(json, "from", excerpt->from_ns);
	json_put_unsigned(json, "to", MAX(excerpt->to_ns, excerpt->from_ns + 1));
	json_end_object(json);
	json_put_signed(json, "clock", local_origin_ms(&description->profile->summary));
	json_put_unsigned(json, "idleWait", idle_least_wait_ns(&description->profile->summary));
	json_begin_array(json, "gaps");
	vector_for_each(gap, &description->profile->summary.gaps) {
		json_begin_object(json, NULL);
		json_put_unsigned(json, "from", gap->since_ns);
		json_put_unsigned(json, "to", gap->time_ns);
		json_put_text(json, "cause", profd_lost_cause_name(gap->cause));
		json_put_unsigned(json, "count", gap->count);
		json_end_object(json);
	}
	vector_for_each(pause, &description->profile->summary.coverage.pauses) {
		json_begin_object(json, NULL);
		json_put_unsigned(json, "from", pause->from_ns);
		json_put_unsigned(json, "to",
				  MIN(pause->to_ns, description->profile->summary.end_ns));
		json_put_text(json, "cause", "not recorded");
		json_put_unsigned(json, "count", 0);
		json_end_object(json);
	}
	json_end_array(json);
}

static int put_totals(struct description *description)
{
	AUTO(quality_deinit) struct quality quality = { 0 };
	struct json_writer *json = &description->json;
	int r = quality_measure_excerpt(description->profile, &description->excerpt, &quality);

	if (r)
		return r;
	json_begin_object(json, "totals");
	json_put_unsigned(json, "samples", quality.totals.samples);
	json_put_unsigned(json, "frames", quality.totals.frames);
	json_put_unsigned(json, "namedFrames", quality.totals.named_frames);
	json_put_unsigned(json, "lost", quality.totals.lost_samples);
	json_end_object(json);
	return 0;
}

static void put_origin(struct buffer *text, const struct summary *summary)
{
	const struct profd_features *features = &summary->features;
	time_t start = (time_t)(features->start_realtime_ns / NS_PER_S);
	struct tm parts;
	char date[32];

	if (summary->is_history)
		buffer_printf(text, "%s · ",
			      format_moment_and_zone(features->start_realtime_ns).text);
	else if (start && gmtime_r(&start, &parts) &&
		 strftime(date, sizeof(date), "%F %R UTC", &parts))
		buffer_printf(text, "%s · ", date);
	if (features->host)
		buffer_printf(text, "%s · Linux %s · %s, %u CPU%s", features->host,
			      features->kernel, features->arch, features->cpu_count,
			      features->cpu_count == 1 ? "" : "s");
}

static int put_header(struct description *description)
{
	const struct summary *summary = &description->profile->summary;
	const struct excerpt *excerpt = &description->excerpt;
	struct json_writer *json = &description->json;
	struct buffer *text = &description->text;

	json_put_text(json, "target", excerpt_target(excerpt));
	json_put_bool(json, "complete", summary_is_complete(summary));
	json_put_unsigned(json, "noticeCount", excerpt->partial ? 0 : summary->notices.kept.count);
	put_origin(text, summary);
	put_composed_text(description, "origin");
	export_put_selection(text, description->input);
	put_composed_text(description, "selection");

	int r = overview_put_excerpt(text, description->profile, excerpt);

	json_put_lines(json, "notes", buffer_string(text));
	text->size = 0;
	return r ?: put_totals(description);
}

static int write_page(const struct export_input *input, FILE *out)
{
	AUTO(description_deinit)
	struct description description = { .input = input, .profile = input->profile };
	AUTO_BUFFER struct buffer numbers = { 0 };
	const struct sample_pack *pack = &description.pack;
	struct json_writer *json = &description.json;

	if (excerpt_init(&description.excerpt, input->profile, &input->selection,
			 input->all_events) ||
	    sample_pack_fill(&description.pack, input))
		return -ENOMEM;
	json_writer_init(json, &description.data, NULL);
	json_begin_object(json, NULL);
	if (put_header(&description))
		return -ENOMEM;
	put_times(&description);
	put_events(&description);
	put_groups(&description);
	json_put_unsigned(json, "nodeCount", pack->node_count);
	json_put_unsigned(json, "shapeCount", pack->shape_count);
	json_end_object(json);

	buffer_put(&numbers, pack->nodes.data, pack->nodes.size);
	buffer_put(&numbers, pack->shapes.data, pack->shapes.size);
	vector_for_each(track, &pack->tracks) {
		for (size_t i = 0; i < TRACK_COLUMNS; i++)
			buffer_put(&numbers, track->columns[i].data, track->columns[i].size);
		buffer_put(&numbers, track->parts.data, track->parts.size);
	}
	return buffer_status(&description.text) ?: page_write(&description.data, &numbers, out);
}

/* The page has ranges of its own, at whose ends memory may still have been held. */
static int write_html(const struct export_input *input, FILE *out)
{
	struct export_input wider = *input;

	wider.selection = selection_with_freed(&input->selection);
	return write_page(&wider, out);
}

const struct export_format html_export = {
	.name = "html",
	.summary = "an interactive report, as one file that works offline",
	.suffixes = { ".html" },
	.write = write_html,
};
