#include "client/query/tally.h"

/* A table that is meant to be short makes room for this many outliers under each row. */
#define MAX_EXTRA_OUTLIERS 3
/* It also keeps every row that has over this share of an event that does not order it. */
#define HEAVY_SHARE 0.05
/* What a row counts for against a profile's limit. */
#define NODE_BYTES 128

static int add_node(struct tally *tally, struct node node)
{
	if (tally->nodes.count >= tally->max_nodes)
		return -EOVERFLOW;
	return vector_resize(&tally->costs, tally->costs.count + tally->column_count)
		       ?: vector_push(&tally->nodes, node);
}

int tally_init(struct tally *tally, const struct profile *profile, const struct query *query)
{
	*tally = (struct tally){
		.profile = profile,
		.query = query,
		.events = { selection_event(&query->selection, profile) },
		.column_count = 1 + query->more_event_count,
		.max_nodes = MIN(profile_max_bytes(profile) / NODE_BYTES, INT32_MAX),
	};
	memcpy(tally->events + 1, query->more_events, sizeof(query->more_events));
	return add_node(tally, (struct node){ 0 });
}

void tally_deinit(struct tally *tally)
{
	vector_deinit(&tally->nodes);
	vector_deinit(&tally->costs);
	vector_deinit(&tally->latencies);
	map_deinit(&tally->by_path);
}

int tally_descend(struct tally *tally, const struct group *group, uint32_t *node)
{
	uint64_t path = key_mix(tally->nodes.items[*node].path, group->key);
	uint32_t child = (uint32_t)map_get(&tally->by_path, path);

	if (!child) {
		child = (uint32_t)tally->nodes.count;

		int r = add_node(tally, (struct node){ *group, path, *node })
				?: map_set(&tally->by_path, path, child);

		if (r)
			return r;
	}
	*node = child;
	return 0;
}

int tally_add_idle_node(struct tally *tally, uint32_t thread_count)
{
	tally->idle_node = (uint32_t)tally->nodes.count;
	tally->idle_thread_count = thread_count;
	return add_node(tally, (struct node){ .path = key_mix(UINT64_MAX, UINT64_MAX) });
}

static uint64_t sort_weight(const struct query *query, const struct cost *cost)
{
	return query_sorts_by_total(query) ? cost->total.weight : cost->self.weight;
}

static bool reaches_threshold(const struct tally *tally, uint64_t part, uint64_t whole)
{
	return whole && (double)part / (double)whole >= tally->query->threshold;
}

bool tally_is_visible(const struct tally *tally, uint32_t node)
{
	const struct node *known = &tally->nodes.items[node];

	if (known->has_outlier || known->group.dimension == DIMENSION_TIME)
		return true;
	if (tally->query->sort_by_max &&
	    reaches_threshold(tally, tally_sorted_latency(tally, node)->max_ns,
			      tally_sorted_latency(tally, 0)->max_ns))
		return true;
	for (size_t column = 0; column < tally->column_count; column++) {
		uint64_t whole = tally_cost(tally, 0)[column].total.weight;

		if (tally->idle_node)
			whole -= tally_cost(tally, tally->idle_node)[column].total.weight;
		if (!column && whole > tally->last_weight)
			whole -= tally->last_weight;
		if (reaches_threshold(tally,
				      sort_weight(tally->query, &tally_cost(tally, node)[column]),
				      whole))
			return true;
	}
	return tally->query->threshold <= 0;
}

/* The heaviest first, but for the groups that come last. Steps of time keep their own order. */
static int compare_nodes(const void *left, const void *right, void *context)
{
	const struct tally *tally = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	const struct cost *cost_a = tally_cost(tally, a), *cost_b = tally_cost(tally, b);
	const struct node *nodes = tally->nodes.items;

	if (nodes[a].group.dimension == DIMENSION_TIME)
		return COMPARE(nodes[a].group.key, nodes[b].group.key);

	bool a_is_last = group_comes_last(tally->profile, &nodes[a].group);

	if (a_is_last != group_comes_last(tally->profile, &nodes[b].group))
		return a_is_last ? 1 : -1;
	if (tally->query->sort_by_max) {
		int order = COMPARE(tally_sorted_latency(tally, b)->max_ns,
				    tally_sorted_latency(tally, a)->max_ns);

		if (order)
			return order;
	}
	for (size_t i = 0; i < tally->column_count; i++) {
		int order = COMPARE(sort_weight(tally->query, &cost_b[i]),
				    sort_weight(tally->query, &cost_a[i]));

		if (order)
			return order;
	}
	return COMPARE(cost_b->total.weight, cost_a->total.weight) ?: COMPARE(a, b);
}

struct stored_table {
	struct table table;
	struct row *rows;
	struct cost *costs;
	struct latencies *latencies;
};

void table_destroy(struct table *table)
{
	if (!table)
		return;

	struct stored_table *stored = container_of(table, struct stored_table, table);

	free(stored->rows);
	free(stored->costs);
	free(stored->latencies);
	free(stored);
}

struct table_builder {
	const struct tally *tally;
	struct stored_table *stored;
	uint32_t *first_child; /* by node: where its children start in @children */
	uint32_t *children;    /* all nodes but the root, by parent */
	uint32_t *node_of_row;
};

static void table_builder_deinit(struct table_builder *builder)
{
	table_destroy(builder->stored ? &builder->stored->table : NULL);
	free(builder->first_child);
	free(builder->children);
	free(builder->node_of_row);
}

static int table_builder_init(struct table_builder *builder, const struct tally *tally)
{
	/* A folded row takes the place of at least one other, so there are no more rows than nodes.
	 */
	size_t count = tally->nodes.count;
	struct stored_table *stored = calloc(1, sizeof(*stored));

	*builder = (struct table_builder){
		.tally = tally,
		.stored = stored,
		.first_child = calloc(count + 2, sizeof(uint32_t)),
		.children = calloc(count, sizeof(uint32_t)),
		.node_of_row = calloc(count, sizeof(uint32_t)),
	};
	if (!stored || !builder->first_child || !builder->children || !builder->node_of_row)
		return -ENOMEM;
	stored->rows = calloc(count, sizeof(struct row));
	stored->costs = calloc(count, tally->column_count * sizeof(struct cost));
	stored->latencies = calloc(tally->latencies.count + 1, sizeof(struct latencies));
	if (!stored->rows || !stored->costs || !stored->latencies)
		return -ENOMEM;
	stored->table = (struct table){
		.root = stored->rows,
		.column_count = tally->column_count,
		.lengths_unknown = tally->lengths_unknown,
	};
	memcpy(stored->table.events, tally->events, sizeof(tally->events));
	return 0;
}

/* A counting sort. */
static void list_children(struct table_builder *builder)
{
	const struct node *nodes = builder->tally->nodes.items;
	uint32_t count = (uint32_t)builder->tally->nodes.count;

	for (uint32_t node = 1; node < count; node++)
		builder->first_child[nodes[node].parent + 2]++;
	for (uint32_t node = 2; node <= count; node++)
		builder->first_child[node] += builder->first_child[node - 1];
	for (uint32_t node = 1; node < count; node++)
		builder->children[builder->first_child[nodes[node].parent + 1]++] = node;
}

static struct row *add_row(struct table_builder *builder, struct row *parent,
			   const struct cost *cost)
{
	static const struct latencies none;
	struct stored_table *stored = builder->stored;
	size_t index = stored->table.row_count++;
	struct row *row = &stored->rows[index];
	size_t columns = stored->table.column_count;

	row->cost = memcpy(&stored->costs[index * columns], cost, columns * sizeof(*cost));
	row->latencies = &none;
	row->parent = parent;
	if (parent) {
		row->depth = parent->depth + 1;
		if (!parent->child_count++)
			parent->children = row;
	}
	return row;
}

static struct row *add_node_row(struct table_builder *builder, struct row *parent, uint32_t node)
{
	const struct tally *tally = builder->tally;
	struct row *row = add_row(builder, parent, tally_cost(tally, node));
	size_t index = (size_t)(row - builder->stored->rows);

	row->group = tally->nodes.items[node].group;
	row->path = tally->nodes.items[node].path;
	builder->node_of_row[index] = node;
	if (tally->latencies.count) {
		builder->stored->latencies[index] = tally->latencies.items[node];
		row->latencies = &builder->stored->latencies[index];
	}
	return row;
}

static void add_folded_row(struct table_builder *builder, struct row *parent, const uint32_t *nodes,
			   uint32_t count)
{
	const struct tally *tally = builder->tally;
	struct cost sums[QUERY_MAX_COLUMNS] = { 0 };
	uint32_t folded = 0;

	for (uint32_t i = 0; i < count; i++) {
		const struct cost *cost = tally_cost(tally, nodes[i]);
		bool adds = false;

		for (size_t column = 0; column < tally->column_count; column++) {
			struct amount total = tally->query->shape == QUERY_GROUPS
						      ? cost[column].self
						      : cost[column].total;

			amount_add(&sums[column].self, cost[column].self);
			amount_add(&sums[column].total, total);
			adds |= total.weight || total.count;
		}
		folded += adds;
	}
	if (!folded)
		return;

	struct row *row = add_row(builder, parent, sums);

	row->folded = folded;
	row->path = key_mix(parent->path, UINT64_MAX);
	if (!tally->latencies.count)
		return;

	struct latencies *longest = &builder->stored->latencies[row - builder->stored->rows];

	for (uint32_t i = 0; i < count; i++)
		longest->self.max_ns =
			MAX(longest->self.max_ns, tally->latencies.items[nodes[i]].self.max_ns);
	longest->total = longest->self;
	row->latencies = longest;
}

/* Moves the nodes for which @keep holds to the front, in their order. Returns their number. */
static uint32_t keep_nodes(const struct tally *tally, uint32_t *nodes, uint32_t count,
			   bool (*keep)(const struct tally *tally, uint32_t node))
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < count; i++) {
		uint32_t node = nodes[i];

		if (keep(tally, node)) {
			nodes[i] = nodes[kept];
			nodes[kept++] = node;
		}
	}
	return kept;
}

static bool has_outlier(const struct tally *tally, uint32_t node)
{
	return tally->nodes.items[node].has_outlier;
}

static bool is_heavy_in_later_column(const struct tally *tally, uint32_t node)
{
	for (size_t column = 1; column < tally->column_count; column++)
		if ((double)sort_weight(tally->query, &tally_cost(tally, node)[column]) >
		    HEAVY_SHARE * (double)tally_cost(tally, 0)[column].total.weight)
			return true;
	return false;
}

/* Of the nodes past the limit, moves to the front those that keep a row, and counts them. */
static uint32_t keep_beyond_limit(const struct tally *tally, uint32_t *nodes, uint32_t count)
{
	/* Only durations have outliers, and they share no table. */
	if (tally->column_count > 1)
		return keep_nodes(tally, nodes, count, is_heavy_in_later_column);

	uint32_t outliers = keep_nodes(tally, nodes, count, has_outlier);

	return MIN(outliers, MAX_EXTRA_OUTLIERS);
}

static void add_children(struct table_builder *builder, struct row *parent, uint32_t node)
{
	const struct tally *tally = builder->tally;
	uint32_t *children = builder->children + builder->first_child[node];
	uint32_t count = builder->first_child[node + 1] - builder->first_child[node];
	uint32_t max_rows = (uint32_t)MIN(tally->query->max_rows ?: SIZE_MAX, UINT32_MAX);
	bool has_idle_child = !node && tally->idle_node;

	/* That node was added before any other. */
	children += has_idle_child;
	count -= has_idle_child;

	uint32_t shown = keep_nodes(tally, children, count, tally_is_visible);

	if (shown > 1)
		qsort_r(children, shown, sizeof(*children), compare_nodes, (void *)tally);
	if (shown > max_rows)
		shown = max_rows + keep_beyond_limit(tally, children + max_rows, shown - max_rows);
	for (uint32_t i = 0; i < shown; i++)
		add_node_row(builder, parent, children[i]);
	if (shown < count)
		add_folded_row(builder, parent, children + shown, count - shown);
	if (has_idle_child) {
		struct row *row = add_node_row(builder, parent, tally->idle_node);

		row->folded = tally->idle_thread_count;
		row->idle = true;
	}
}

int tally_to_table(const struct tally *tally, struct table **ret)
{
	AUTO(table_builder_deinit) struct table_builder builder = { 0 };
	int r = table_builder_init(&builder, tally);

	if (r)
		return r;
	list_children(&builder);
	add_node_row(&builder, NULL, 0);
	for (size_t i = 0; i < builder.stored->table.row_count; i++)
		if (!builder.stored->rows[i].folded)
			add_children(&builder, &builder.stored->rows[i], builder.node_of_row[i]);
	*ret = &take_ptr(builder.stored)->table;
	return 0;
}

const struct row *row_next(const struct row *row)
{
	if (row->child_count)
		return row->children;
	for (; row->parent; row = row->parent)
		if (!row_is_last(row))
			return row + 1;
	return NULL;
}
