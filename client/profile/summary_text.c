#include "client/profile/summary_text.h"

#include "client/profile/sampled_time.h"
#include "client/text/moment.h"
#include "common/clock.h"
#include "common/text.h"

/* A command that ends sooner may just have been too quick to be sampled. */
#define MIN_IDLE_NS (200 * NS_PER_MS)
#define MAX_NOTICES_OF_A_KIND 5
#define LINE_BYTES 80

static void put_text(struct buffer *out, const char *text)
{
	text_put_printable(out, text, strlen(text));
}

static bool has_event_with(const struct summary *summary, enum profd_attribute_flags flag)
{
	vector_for_each(event, &summary->events)
		if (event->flags & flag)
			return true;
	return false;
}

static uint64_t recorded_ns(const struct summary *summary)
{
	return coverage_recorded_ns(&summary->coverage, summary->start_ns, summary->end_ns);
}

struct quantity summary_format_length(const struct summary *summary, uint64_t ns)
{
	return summary->is_history ? format_long_duration(ns) : format_duration(ns);
}

struct quantity summary_format_time(const struct summary *summary, uint64_t time_ns)
{
	return summary->is_history ? format_moment(summary->features.start_realtime_ns + time_ns)
				   : format_duration(time_ns);
}

static void put_headline(struct buffer *out, const struct summary *summary)
{
	const struct profd_end *totals = &summary->totals;
	uint64_t length_ns = summary->end_ns - summary->start_ns;

	buffer_printf(out, "%s sample%s", format_count(totals->samples).text,
		      totals->samples == 1 ? "" : "s");
	if (summary->features.target && *summary->features.target) {
		buffer_put_text(out, " of ");
		put_text(out, summary->features.target);
	}
	buffer_printf(out, " in %s", summary_format_length(summary, length_ns).text);
	if (recorded_ns(summary) < length_ns)
		buffer_printf(out, ", of which %s %s",
			      summary_format_length(summary, length_ns - recorded_ns(summary)).text,
			      summary->is_history ? "not recorded" : "paused");
	buffer_put_u8(out, '\n');
}

/* The figure of a single event begins the next line. Those of several get lines of their own. */
static void put_whole_stacks(struct buffer *out, const struct summary *summary)
{
	size_t sampled = 0, shown = 0, line_start = out->size;

	vector_for_each(event, &summary->events)
		sampled += event->samples != 0;
	vector_for_each(event, &summary->events) {
		if (!event->samples)
			continue;
		buffer_put_text(
			out,
			format_share(event->stack_ends[PROFD_STACK_ROOT], event->samples).text);
		if (!shown++)
			buffer_put_text(out, " whole stacks");
		if (sampled > 1) {
			buffer_put_text(out, " for ");
			put_text(out, event->name);
		}
		if (sampled > 1 && shown == sampled) {
			buffer_put_u8(out, '\n');
		} else if (out->size - line_start > LINE_BYTES) {
			buffer_put_text(out, ",\n");
			line_start = out->size;
		} else {
			buffer_put_text(out, ", ");
		}
	}
}

static void put_quality(struct buffer *out, const struct summary *summary)
{
	const struct profd_end *totals = &summary->totals;

	put_whole_stacks(out, summary);
	if (totals->frames)
		buffer_printf(out, "%s named frames, ",
			      format_share(totals->named_frames, totals->frames).text);
	buffer_printf(out, "%s lost", format_count(totals->lost_samples).text);
	sampled_time_put_figure(out, summary);
	buffer_put_u8(out, '\n');
	sampled_time_put_cause(out, summary);
}

static void put_exact_total(struct buffer *out, const struct event_figures *event)
{
	const struct profd_counter *counter = &event->counter;

	put_text(out, event->name);
	buffer_printf(out, ": %s counted%s, %s in samples", format_count(counter->value).text,
		      event->exclude_kernel ? " in user code" : "",
		      format_count(event->weight).text);
	if (counter->running_ns < counter->enabled_ns)
		buffer_printf(out, "; multiplexed, so it ran for only %s of the time",
			      format_share(counter->running_ns, counter->enabled_ns).text);
	buffer_put_u8(out, '\n');
}

static bool only_waited(const struct summary *summary)
{
	uint64_t length_ns = recorded_ns(summary);

	return summary_is_complete(summary) && has_event_with(summary, PROFD_FLAG_CPU_TIME) &&
	       !summary->totals.samples && length_ns >= MIN_IDLE_NS &&
	       summary->totals.cpu_time_ns < length_ns / 100;
}

/* What follows a count of losses. */
static const char *loss_text(const struct summary *summary, enum profd_lost_cause cause)
{
	static const char *const texts[LOST_CAUSE_COUNT] = {
		[PROFD_LOST_RING_FULL] = "samples lost: the daemon fell behind; try a lower rate",
		[PROFD_LOST_SLOW_CLIENT] = "samples lost: the client did not read them in time",
		[PROFD_LOST_SIDEBAND] = "records of forks and mappings lost: names may be missing",
		[PROFD_LOST_THROTTLED] = "times throttled by the kernel; try a lower rate",
		[PROFD_LOST_DAMAGED] = "samples lost: their records were damaged",
		[PROFD_LOST_RING_BUSY] =
			"samples lost: the kernel was busy with other BPF work as they were taken",
	};
	static const char *const imported_texts[LOST_CAUSE_COUNT] = {
		[PROFD_LOST_RING_FULL] =
			"samples lost: perf fell behind; record with a larger -m or a lower -F",
		[PROFD_LOST_THROTTLED] = "times throttled by the kernel; record with a lower -F",
		[PROFD_LOST_DAMAGED] = "samples lost: their records in perf's file were damaged",
	};
	bool imported = !strcmp(summary->features.capture ?: "", "import");

	return imported && imported_texts[cause] ? imported_texts[cause] : texts[cause];
}

static bool is_first_of_its_kind(const struct notices *notices, const struct notice *notice)
{
	const struct notice *first = notices->kept.items;

	while (first->kind != notice->kind)
		first++;
	return first == notice;
}

/* Puts the first few, and counts the rest. */
static void put_notices_of_kind(struct buffer *out, const struct notices *notices, uint64_t kind)
{
	uint64_t shown = 0, count = 0;

	vector_for_each(notice, &notices->kept) {
		if (notice->kind != kind)
			continue;
		count += 1 + notice->more;
		if (shown == MAX_NOTICES_OF_A_KIND)
			continue;
		shown++;
		buffer_put_text(out, notice->fatal ? "Error: " : "Note: ");
		put_text(out, notice->message);
		buffer_put_u8(out, '\n');
	}
	if (count > shown)
		buffer_printf(out, "      and %s more like that\n",
			      format_count(count - shown).text);
}

static void put_notices(struct buffer *out, const struct notices *notices)
{
	vector_for_each(notice, &notices->kept)
		if (is_first_of_its_kind(notices, notice))
			put_notices_of_kind(out, notices, notice->kind);
	if (notices->others)
		buffer_printf(out, "Note: there were %s more notices of other kinds\n",
			      format_count(notices->others).text);
}

void summary_put(struct buffer *out, const struct summary *summary)
{
	put_headline(out, summary);
	put_quality(out, summary);
	vector_for_each(event, &summary->events)
		if (event->counter.attributes && event->unit == PROFD_UNIT_COUNT)
			put_exact_total(out, event);
	if (only_waited(summary) && !has_event_with(summary, PROFD_FLAG_BLOCKED))
		buffer_put_text(out, "Note: it was idle; --off-cpu shows what it waits for\n");
	for (enum profd_lost_cause cause = 0; cause < LOST_CAUSE_COUNT; cause++)
		if (summary->lost[cause])
			buffer_printf(out, "%s %s\n", format_count(summary->lost[cause]).text,
				      loss_text(summary, cause));
	put_notices(out, &summary->notices);
}

void summary_print(FILE *out, const struct summary *summary)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct summary shown = *summary;

	if (!summary_is_complete(summary) && !summary->totals.samples)
		shown.totals = summary->seen;
	summary_put(&text, &shown);
	fputs(buffer_string(&text), out);
}
