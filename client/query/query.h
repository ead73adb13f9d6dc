/*
 * The one query: selected samples, summed into a tree of rows. Every view gets its numbers here.
 *
 *   hot functions          { .by = { DIMENSION_FUNCTION }, .by_count = 1 }
 *   cost per source line   { .by = { DIMENSION_LINE }, .by_count = 1, .sort_by_total = true }
 *   flame graph            { .shape = QUERY_TOP_DOWN }
 *   direct callers         { .shape = QUERY_CALLERS, .focus = { ... }, .max_depth = 2 }
 *
 * A line's total includes what is called or inlined there. Its group's item is a frame, which
 * gives the file and the number.
 */
#pragma once

#include "client/query/selection.h"

#define QUERY_MAX_COLUMNS 8
#define QUERY_MAX_TIME_STEPS 10000

enum query_shape {
	QUERY_GROUPS, /* one level for each of @by */
	/*
	 * Call trees. Each dimension of @by that is not of frames gives a level above the tree. The
	 * last one of frames, or else the function, gives the tree's rows.
	 */
	QUERY_TOP_DOWN,
	QUERY_BOTTOM_UP,
	QUERY_CALLERS, /* from the outermost frame that matches @focus, outwards */
	QUERY_CALLEES, /* from the innermost frame that matches @focus, inwards */
};

struct query {
	struct selection selection;
	enum query_shape shape;
	enum dimension by[DIMENSION_COUNT];
	size_t by_count;
	struct filter focus; /* only its dimension, pattern and key matter */
	uint32_t max_depth;  /* of a call tree; 0 is no limit */
	bool sort_by_total;  /* rather than by self; call trees always are */
	bool sort_by_max;    /* by the longest duration of that cost instead; it needs @latencies */
	/*
	 * Siblings that sort under this share of the whole (0 to 1) in every column fold into one.
	 * Steps of time never do, and with @latencies nor does a row that has an outlier.
	 */
	double threshold;
	bool fold_idle;   /* idle threads get one row, and do not count towards the threshold */
	uint32_t step_ms; /* of DIMENSION_TIME; 0 suits the whole profile */
	uint32_t slowest_count; /* if not 0, it asks for a list instead of a table: see slowest.h */
	/* Later siblings fold too, but for a few outliers and those heavy in @more_events. */
	size_t max_rows;                             /* 0 is no limit */
	uint32_t more_events[QUERY_MAX_COLUMNS - 1]; /* for columns 1 and up */
	size_t more_event_count;
	bool latencies; /* keep outliers, and among groups fill in row.latencies */
};

struct cost {
	struct amount self;  /* samples whose innermost frame is here */
	struct amount total; /* samples with any frame here, each counted once */
};

/*
 * Of the durations that make up a cost in column 0, each at its whole length. The percentiles are
 * by nearest rank among the @count that end in the range. The longest is of all that overlap it.
 */
struct latency {
	uint64_t count;
	uint64_t p50_ns;
	uint64_t p90_ns;
	uint64_t p99_ns;
	uint64_t max_ns;
	uint64_t failures;
	uint64_t bytes; /* that the calls moved */
};

struct latencies {
	struct latency self;
	struct latency total;
};

struct row {
	struct group group; /* not set in the root, nor in a row of folded ones */
	uint64_t path;  /* a hash of the keys from the root to here: the row's lasting identity */
	uint32_t depth; /* 0 in the root */
	/* How many rows it stands for, or 0. It is last; among groups, its total is just its self.
	 */
	uint32_t folded;
	bool idle; /* @folded counts idle threads; it follows even the other folded row */
	const struct row *parent;
	const struct row *children; /* heaviest first */
	size_t child_count;
	const struct cost *cost;           /* one for each column */
	const struct latencies *latencies; /* zero unless asked for; folded rows have the longest */
};

/* Its groups' items are ids of the profile. */
struct table {
	const struct row *root; /* its total is all that was selected, with or without the focus */
	size_t row_count;       /* the rows are root[0] to root[row_count - 1] */
	uint32_t events[QUERY_MAX_COLUMNS];
	size_t column_count;
	/* Some durations were merged to save memory, so that latencies has no percentiles. */
	bool lengths_unknown;
};

/* A round step that divides the selection's range into a screenful of rows. */
uint32_t query_usual_step_ms(const struct selection *selection, const struct profile *profile);

/* The same for a history of that length, whose rows show the clock. */
uint32_t query_usual_clock_step_ms(uint64_t length_ns);

/* Whether the range has at most QUERY_MAX_TIME_STEPS. If not, a query by time fails with -E2BIG. */
bool query_steps_fit(const struct selection *selection, const struct profile *profile,
		     uint32_t step_ms);

int query_run(const struct profile *profile, const struct query *query, struct table **ret);
void table_destroy(struct table *table);
DEFINE_GUARD(struct table *, table_destroy)

/* The row after @row in reading order, parents before their children; NULL after the last. */
const struct row *row_next(const struct row *row);

/* @weight as a percentage of all that was selected in @column. */
static inline double table_percent(const struct table *table, size_t column, uint64_t weight)
{
	uint64_t whole = table->root->cost[column].total.weight;

	return whole ? 100.0 * (double)weight / (double)whole : 0;
}

static inline bool row_is_last(const struct row *row)
{
	return row == &row->parent->children[row->parent->child_count - 1];
}

static inline bool query_sorts_by_total(const struct query *query)
{
	return query->sort_by_total || query->shape != QUERY_GROUPS;
}

/* A table gives the time, the count and the percentiles of the cost that it is sorted by. */
static inline const struct latency *query_sorted_latency(const struct query *query,
							 const struct latencies *latencies)
{
	return query_sorts_by_total(query) ? &latencies->total : &latencies->self;
}

static inline const struct latency *row_sorted_latency(const struct row *row,
						       const struct query *query)
{
	return query_sorted_latency(query, row->latencies);
}

static inline bool query_groups_by(const struct query *query, enum dimension dimension)
{
	for (size_t i = 0; i < query->by_count; i++)
		if (query->by[i] == dimension)
			return true;
	return false;
}

/* Unless it does, the total of each of its groups is the same as its self. */
static inline bool query_groups_by_frames(const struct query *query)
{
	for (size_t i = 0; i < query->by_count; i++)
		if (dimension_is_of_frames(query->by[i]))
			return true;
	return false;
}

static inline bool query_needs_durations(const struct query *query)
{
	return query->sort_by_max || query->slowest_count || query->selection.min_duration_ns;
}

/* What the rows of its call tree are. */
enum dimension query_tree_dimension(const struct query *query);

/* Whether a row's children are its callers. */
static inline bool query_goes_outwards(const struct query *query)
{
	return query->shape == QUERY_BOTTOM_UP || query->shape == QUERY_CALLERS;
}
