/*
 * What the live view shows, apart from how: the levels of a drill-down, and the numbers at the
 * last.
 *
 * The numbers are a copy that live_state_update() makes, so the profile may grow or forget between
 * updates. Nothing here touches the terminal.
 */
#pragma once

#include "client/query/query.h"
#include "common/clock.h"

#define LIVE_RECENT_NS (10 * NS_PER_S)
#define LIVE_SEARCH_BYTES 128

enum listing {
	LISTING_FUNCTIONS,
	LISTING_THREADS,
	LISTING_BINARIES,
	LISTING_LINES,
	LISTING_CALLS,
	/* Of the function that the last level chose. */
	LISTING_CALLERS,
	LISTING_CALLEES,
	/* By the innermost function of the program's own, unless the last level chose a function.
	 */
	LISTING_BY_CALLER,
	LISTING_CAUSES, /* the wakers or the paths, whichever the event has */
	LISTING_COUNT,
};

struct listing_kind {
	const char *title;
	const char *heading; /* of the column of names */
	enum dimension dimension;
	enum query_shape shape;
};

enum entry_kind {
	ENTRY_GROUP,
	ENTRY_SELF, /* among callees: the function's own code */
	ENTRY_REST, /* all that are not listed */
	ENTRY_IDLE, /* all idle threads */
};

struct live_entry {
	enum entry_kind kind;
	uint64_t key;
	uint32_t label; /* ids in state.texts */
	uint32_t context;
	uint64_t self;
	uint64_t total;
	uint64_t count; /* this and @latency are of the cost that it is sorted by */
	struct latency latency;
};

struct level {
	struct filter filter; /* what it narrows the samples to; the first level has none */
	char *label;
	enum listing listing;
	bool listing_chosen; /* otherwise it is the one that suits the event */
	char search[LIVE_SEARCH_BYTES];
	size_t cursor;
	size_t first_visible;
	bool pinned; /* the cursor was moved, and stays on @pinned_key as the order changes */
	uint64_t pinned_key;
};

struct live_state {
	const struct profile *profile;
	struct selection base;
	bool recent_only; /* the last LIVE_RECENT_NS, rather than all */
	bool by_total;
	bool show_idle;
	uint64_t paused_at_ns; /* if not 0, later samples are ignored */
	VECTOR(struct level) levels;

	VECTOR(struct live_entry) entries;
	struct interner texts;
	struct amount selected;
	bool has_latencies;
	struct profd_end totals; /* of the whole profile */
	uint64_t end_ns;
	VECTOR(uint64_t) load; /* the selected weight in each step of time */
	uint64_t load_step_ns;
};

/* Borrows @profile. Release @state even after a failure. */
int live_state_init(struct live_state *state, const struct profile *profile);
void live_state_deinit(struct live_state *state);

int live_state_update(struct live_state *state, size_t load_steps);

static inline struct level *live_state_level(const struct live_state *state)
{
	return &state->levels.items[state->levels.count - 1];
}

/* A blank one if the profile has no event yet. */
static inline const struct profile_event *live_state_event(const struct live_state *state)
{
	return &state->profile->events.items[selection_event(&state->base, state->profile)];
}

const struct listing_kind *live_state_kind(const struct live_state *state, enum listing listing);

/* The entry under the cursor, or NULL. */
const struct live_entry *live_state_entry(const struct live_state *state);

void live_state_move(struct live_state *state, ptrdiff_t rows);

/* Whether the last level can show @listing. */
bool live_state_offers(const struct live_state *state, enum listing listing);

/* An update must follow each of these. */
void live_state_list(struct live_state *state, enum listing listing);
void live_state_list_next(struct live_state *state, int direction);
void live_state_next_event(struct live_state *state);
int live_state_drill(struct live_state *state);
void live_state_back(struct live_state *state);

/* Shows the callers of the function under the cursor; -ENOENT if there is no function. */
int live_state_show_callers(struct live_state *state);
