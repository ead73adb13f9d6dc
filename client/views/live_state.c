#include "client/views/live_state.h"

#include "client/query/event_terms.h"
#include "client/query/quality.h"
#include "client/query/timeline.h"

/* Naming every row of a large profile at each update would cost more than the query. */
#define MAX_ENTRIES 500
/* In shorter steps, the beat of the sampling clock would show as peaks in the load. */
#define MIN_PERIODS_PER_STEP 10

static const struct listing_kind listing_kinds[LISTING_COUNT] = {
	[LISTING_FUNCTIONS] = { "Functions", "Function", DIMENSION_FUNCTION, QUERY_GROUPS },
	[LISTING_THREADS] = { "Threads", "Thread", DIMENSION_THREAD, QUERY_GROUPS },
	[LISTING_BINARIES] = { "Binaries", "Binary", DIMENSION_BINARY, QUERY_GROUPS },
	[LISTING_LINES] = { "Lines", "Line", DIMENSION_LINE, QUERY_GROUPS },
	[LISTING_CALLS] = { "Calls", "Call or interrupt", DIMENSION_CALL, QUERY_GROUPS },
	[LISTING_CALLERS] = { "Callers", "Called by", DIMENSION_FUNCTION, QUERY_CALLERS },
	[LISTING_CALLEES] = { "Callees", "Spent in", DIMENSION_FUNCTION, QUERY_CALLEES },
	[LISTING_BY_CALLER] = { "By caller", "Caller", DIMENSION_CALLER, QUERY_GROUPS },
	[LISTING_CAUSES] = { "Wakers", "Woken by", DIMENSION_WAKER, QUERY_GROUPS },
};

const struct listing_kind *live_state_kind(const struct live_state *state, enum listing listing)
{
	static const struct listing_kind paths = { "Paths", "Path", DIMENSION_PATH, QUERY_GROUPS };

	if (listing == LISTING_CAUSES && live_state_event(state)->has_paths)
		return &paths;
	return &listing_kinds[listing];
}

int live_state_init(struct live_state *state, const struct profile *profile)
{
	*state = (struct live_state){ .profile = profile };
	return vector_resize(&state->levels, 1);
}

void live_state_deinit(struct live_state *state)
{
	vector_for_each(level, &state->levels)
		free(level->label);
	vector_deinit(&state->levels);
	vector_deinit(&state->entries);
	vector_deinit(&state->load);
	interner_deinit(&state->texts);
}

static int add_entry(struct live_state *state, struct live_entry entry, const char *label,
		     const char *context)
{
	if (interner_add(&state->texts, label, strlen(label), &entry.label) < 0 ||
	    interner_add(&state->texts, context, strlen(context), &entry.context) < 0)
		return -ENOMEM;
	return vector_push(&state->entries, entry);
}

static bool row_is_found(const struct live_state *state, const struct row *row, struct buffer *name)
{
	const char *search = live_state_level(state)->search;

	if (!*search)
		return true;
	name->size = 0;
	group_put_name(name, state->profile, &row->group);
	return strcasestr(buffer_string(name), search) != NULL;
}

static struct live_entry entry_of(const struct query *query, const struct row *row)
{
	return (struct live_entry){
		.kind = row->idle ? ENTRY_IDLE : ENTRY_GROUP,
		.key = row->idle ? row->path : row->group.key,
		.self = row->cost->self.weight,
		.total = row->cost->total.weight,
		.count = query_sorts_by_total(query) ? row->cost->total.count
						     : row->cost->self.count,
		.latency = *row_sorted_latency(row, query),
	};
}

static int add_children(struct live_state *state, const struct query *query,
			const struct row *parent)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct live_entry rest = { .kind = ENTRY_REST };
	size_t rest_count = 0;

	for (size_t i = 0; i < parent->child_count; i++) {
		const struct row *row = &parent->children[i];
		struct live_entry entry = entry_of(query, row);

		if (!row->idle &&
		    (state->entries.count >= MAX_ENTRIES || !row_is_found(state, row, &text))) {
			rest.self += entry.self;
			rest.total += parent->depth ? entry.total : entry.self;
			rest_count++;
			continue;
		}
		text.size = 0;
		if (row->idle)
			buffer_printf(&text, "[%u idle threads]", row->folded);
		else
			group_put_label(&text, state->profile, &row->group);
		if (add_entry(state, entry, buffer_string(&text),
			      row->idle ? "" : group_context(state->profile, &row->group)))
			return -ENOMEM;
	}
	if (!rest_count)
		return 0;
	text.size = 0;
	buffer_printf(&text, "[%zu %s]", rest_count,
		      state->entries.count ? "more" : "that do not match the search");
	return add_entry(state, rest, buffer_string(&text), "");
}

static int add_entries(struct live_state *state, const struct query *query,
		       const struct table *table)
{
	enum listing listing = live_state_level(state)->listing;

	if (listing_kinds[listing].shape == QUERY_GROUPS)
		return add_children(state, query, table->root);
	if (!table->root->child_count)
		return 0;

	const struct row *focus = table->root->children;
	uint64_t self = focus->cost->self.weight;
	struct live_entry own = { ENTRY_SELF, focus->group.key, .self = self, .total = self };

	if (listing == LISTING_CALLEES && self && add_entry(state, own, "[its own code]", ""))
		return -ENOMEM;
	return add_children(state, query, focus);
}

static int update_entries(struct live_state *state, const struct selection *selection)
{
	struct level *level = live_state_level(state);
	const struct listing_kind *kind = live_state_kind(state, level->listing);
	const struct query query = {
		.selection = *selection,
		.shape = kind->shape,
		.by = { kind->dimension },
		.by_count = 1,
		.focus = level->filter,
		.max_depth = 2,
		.sort_by_total = state->by_total,
		.latencies =
			kind->shape == QUERY_GROUPS && event_is_duration(live_state_event(state)),
		/* A drill-down or a search may be meant to find an idle thread. */
		.fold_idle = !state->show_idle && state->levels.count == 1 && !*level->search,
	};
	AUTO(table_destroy_guard) struct table *table = NULL;
	int error = query_run(state->profile, &query, &table);

	if (error)
		return error;
	state->selected = table->root->cost->total;
	state->has_latencies = query.latencies;
	state->entries.count = 0;
	interner_deinit(&state->texts);
	error = add_entries(state, &query, table);

	for (size_t i = 0; level->pinned && i < state->entries.count; i++)
		if (state->entries.items[i].key == level->pinned_key)
			level->cursor = i;
	if (level->cursor >= state->entries.count)
		level->cursor = 0;
	return error;
}

static size_t count_load_steps(const struct live_state *state, const struct selection *selection,
			       size_t most)
{
	uint64_t from_ns = MAX(selection->from_ns, state->profile->summary.start_ns);
	uint64_t to_ns = MAX(selection->to_ns ? selection->to_ns : state->end_ns, from_ns);
	uint64_t rate_hz = live_state_event(state)->frequency_hz;
	double samples = (double)(to_ns - from_ns) * (double)rate_hz / NS_PER_S;

	return rate_hz ? (size_t)MAX(MIN(samples / MIN_PERIODS_PER_STEP, (double)most), 1) : most;
}

static int update_load(struct live_state *state, const struct selection *selection,
		       size_t most_steps)
{
	size_t steps = count_load_steps(state, selection, most_steps);
	AUTO(timeline_destroy_guard) struct timeline *timeline = NULL;
	int error =
		timeline_create(state->profile, selection, steps, DIMENSION_THREAD, 0, &timeline);

	if (error)
		return error;
	if (vector_resize(&state->load, timeline->step_count))
		return -ENOMEM;
	memcpy(state->load.items, timeline_series(timeline, 0),
	       timeline->step_count * sizeof(uint64_t));
	state->load_step_ns = timeline->step_ns;
	return 0;
}

/* Waits and calls all end in the same few functions, so a list of those would tell nothing. */
static void suit_listing_to_event(struct live_state *state)
{
	struct level *level = live_state_level(state);

	if (level->listing_chosen && live_state_offers(state, level->listing))
		return;

	enum listing usual =
		live_state_offers(state, LISTING_BY_CALLER) ? LISTING_BY_CALLER : LISTING_FUNCTIONS;

	if (level->listing != usual)
		*level = (struct level){ .filter = level->filter,
					 .label = level->label,
					 .listing = usual };
}

int live_state_update(struct live_state *state, size_t load_steps)
{
	AUTO(vector_guard) VECTOR(struct filter) filters = { 0 };
	AUTO(quality_deinit) struct quality quality = { 0 };
	struct selection selection = state->base;

	if (!state->paused_at_ns)
		state->end_ns = state->profile->summary.end_ns;
	else
		selection.to_ns = state->paused_at_ns;
	if (!selection_event(&selection, state->profile))
		return 0;
	suit_listing_to_event(state);
	if (state->recent_only && state->end_ns > state->profile->summary.start_ns + LIVE_RECENT_NS)
		selection.from_ns = state->end_ns - LIVE_RECENT_NS;

	for (size_t i = 0; i < selection.filter_count; i++)
		if (vector_push(&filters, selection.filters[i]))
			return -ENOMEM;
	for (size_t i = 1; i < state->levels.count; i++)
		if (vector_push(&filters, state->levels.items[i].filter))
			return -ENOMEM;
	selection.filters = filters.items;
	selection.filter_count = filters.count;

	if (!state->paused_at_ns) {
		if (quality_measure(state->profile, &quality))
			return -ENOMEM;
		state->totals = quality.totals;
	}
	int error = update_entries(state, &selection);

	return error ? error : update_load(state, &selection, load_steps);
}

const struct live_entry *live_state_entry(const struct live_state *state)
{
	size_t cursor = live_state_level(state)->cursor;

	return cursor < state->entries.count ? &state->entries.items[cursor] : NULL;
}

void live_state_move(struct live_state *state, ptrdiff_t rows)
{
	struct level *level = live_state_level(state);
	ptrdiff_t last = (ptrdiff_t)state->entries.count - 1;

	if (last < 0)
		return;
	level->cursor = (size_t)MAX(MIN((ptrdiff_t)level->cursor + rows, last), 0);
	/* At the top it rests on whatever is hottest. */
	level->pinned = level->cursor > 0;
	level->pinned_key = live_state_entry(state)->key;
}

bool live_state_offers(const struct live_state *state, enum listing listing)
{
	bool in_function = live_state_level(state)->filter.dimension == DIMENSION_FUNCTION;

	if (listing == LISTING_CALLS)
		return event_has_flag(live_state_event(state), PROFD_FLAG_LABEL);
	if (listing == LISTING_CAUSES)
		return live_state_event(state)->has_wakers || live_state_event(state)->has_paths;
	if (listing == LISTING_BY_CALLER)
		return !in_function && live_state_event(state)->name &&
		       event_belongs_to_caller(live_state_event(state));
	return listing_kinds[listing].shape == QUERY_GROUPS || in_function;
}

void live_state_list(struct live_state *state, enum listing listing)
{
	struct level *level = live_state_level(state);

	if (live_state_offers(state, listing))
		*level = (struct level){ .filter = level->filter,
					 .label = level->label,
					 .listing = listing,
					 .listing_chosen = true };
}

void live_state_list_next(struct live_state *state, int direction)
{
	int listing = (int)live_state_level(state)->listing;

	do
		listing = (listing + direction + LISTING_COUNT) % LISTING_COUNT;
	while (!live_state_offers(state, listing));
	live_state_list(state, listing);
}

void live_state_next_event(struct live_state *state)
{
	uint32_t event = selection_event(&state->base, state->profile);

	if (!event)
		return;
	state->base.event = event % (uint32_t)(state->profile->events.count - 1) + 1;
}

/* A caller is a function like any other, and has that function's key. */
static enum dimension entry_dimension(const struct live_state *state)
{
	enum dimension dimension =
		live_state_kind(state, live_state_level(state)->listing)->dimension;

	return dimension == DIMENSION_CALLER ? DIMENSION_FUNCTION : dimension;
}

/* Narrows the samples to the entry under the cursor. */
static int narrow(struct live_state *state, enum listing listing)
{
	const struct live_entry *entry = live_state_entry(state);
	struct level *from = live_state_level(state);
	enum dimension dimension = entry_dimension(state);
	struct level level = {
		.filter = { .dimension = dimension,
			    .key = entry->key,
			    .anywhere =
				    dimension == DIMENSION_FUNCTION && entry->kind != ENTRY_SELF,
			    .required = true },
		.label = strdup(interner_text(&state->texts, entry->label)),
		.listing = listing,
		.listing_chosen = listing != LISTING_FUNCTIONS,
	};

	from->pinned = true;
	from->pinned_key = entry->key;
	if (!level.label || vector_push(&state->levels, level)) {
		free(level.label);
		return -ENOMEM;
	}
	return 0;
}

int live_state_drill(struct live_state *state)
{
	const struct live_entry *entry = live_state_entry(state);
	enum listing listing = live_state_level(state)->listing;

	if (!entry || entry->kind == ENTRY_REST)
		return 0;
	if (entry->kind == ENTRY_IDLE) {
		state->show_idle = true;
		return 0;
	}
	if (entry->kind == ENTRY_SELF)
		return narrow(state, LISTING_LINES);
	if (entry_dimension(state) != DIMENSION_FUNCTION)
		return narrow(state, LISTING_FUNCTIONS);
	return narrow(state, listing == LISTING_CALLERS ? LISTING_CALLERS : LISTING_CALLEES);
}

int live_state_show_callers(struct live_state *state)
{
	const struct live_entry *entry = live_state_entry(state);

	if (!entry || entry->kind == ENTRY_REST || entry->kind == ENTRY_IDLE ||
	    entry_dimension(state) != DIMENSION_FUNCTION)
		return -ENOENT;
	return narrow(state, LISTING_CALLERS);
}

void live_state_back(struct live_state *state)
{
	if (state->levels.count > 1) {
		free(live_state_level(state)->label);
		state->levels.count--;
	}
}
