#include "daemon/runtimes/perf_map/jit_addresses.h"

void jit_addresses_check_epoch(struct jit_code *jit)
{
	if (!epoch_has_turned(&jit->epoch, jit->host->publisher))
		return;
	jit->waiting = jit->watched = jit->addresses.count = 0;
	map_clear(&jit->by_address);
}

bool jit_address_is_inherited(const struct jit_code *jit, uint64_t address)
{
	vector_for_each(range, &jit->disinherited)
		if (address >= range->start && address < range->end)
			return false;
	return jit->parent && !uses_snapshots(jit);
}

/* Serial numbers from different ancestors' files never coincide. */
bool jit_address_find_function(const struct jit_code *jit, uint64_t address, uint64_t time_ns,
			       struct jit_function *ret)
{
	for (; !jit->is_reading; jit = jit->parent) {
		struct jit_symbols *symbols = jit->reading.file.symbols;

		if (symbols && jit_symbols_find(symbols, address, time_ns, ret)) {
			ret->serial = ret->serial * (JIT_MAX_ANCESTORS + 1) + jit->ancestors;
			return true;
		}
		if (!jit_address_is_inherited(jit, address))
			break;
		time_ns = jit->facts.began_ns;
	}
	return false;
}

/* Fills in @location, and @line if the runtime gave one. */
static void describe(struct jit_code *jit, const struct jit_function *found,
		     struct profd_location *location, struct profd_source_line *line)
{
	struct catalog *catalog = &jit->host->publisher->catalog;
	const struct profd_symbol symbol = {
		.mapping = location->mapping,
		.name = catalog_add_text(catalog, found->function.name),
		.offset = found->function.address,
		.size = found->function.size,
	};

	location->symbol = catalog_add_symbol(catalog, &symbol);
	*line = (struct profd_source_line){ location->symbol,
					    catalog_add_text(catalog, found->file), found->line };
	location->lines = line;
	location->line_count = found->file != NULL;
}

/* Gives the address its final name, or with no @found takes away any that it had. */
static void conclude(struct jit_code *jit, struct jit_address *entry,
		     const struct jit_function *found)
{
	struct publisher *publisher = jit->host->publisher;
	struct profd_location location = catalog_location(&publisher->catalog, entry->location);
	struct profd_source_line line;

	location.symbol = 0;
	location.final = true;
	if (found)
		describe(jit, found, &location, &line);
	publisher_revise(publisher, &location);
	entry->serial = found ? found->serial : 0;
	entry->waiting = false;
	jit->waiting--;
}

static void conclude_as_it_stands(struct jit_code *jit, struct jit_address *entry)
{
	publisher_settle(jit->host->publisher, entry->location);
	entry->waiting = false;
	jit->waiting--;
}

/* Only if one function held the address all the while that it was sampled. */
static void name_late(struct jit_code *jit, struct jit_address *entry)
{
	struct jit_function first, last;

	if (jit_address_find_function(jit, entry->address, entry->first_ns, &first) &&
	    jit_address_find_function(jit, entry->address, entry->last_ns, &last) &&
	    first.serial == last.serial)
		conclude(jit, entry, &last);
}

static bool has_name(struct jit_code *jit, const struct jit_address *entry,
		     const struct jit_function *function)
{
	struct profd_location location =
		catalog_location(&jit->host->publisher->catalog, entry->location);
	uint32_t symbol = location.symbol;
	struct profd_source_line line;

	describe(jit, function, &location, &line);
	return location.symbol == symbol;
}

/*
 * A new snapshot names an earlier sample if the snapshot before it agrees, or if the code is still
 * what was sampled. Once the process has gone, it is enough that nothing speaks against it.
 */
static void apply_snapshot(struct jit_code *jit, struct jit_address *entry)
{
	enum code_verdict verdict = code_watch_verdict(&jit->reading.watch, entry->address);
	struct jit_function found;

	if (!jit_address_find_function(jit, entry->address, UINT64_MAX - 1, &found)) {
		if (entry->serial)
			conclude_as_it_stands(jit, entry);
		return;
	}
	if (verdict == CODE_UNCHANGED ||
	    (entry->serial ? has_name(jit, entry, &found) : verdict == CODE_UNKNOWN))
		conclude(jit, entry, &found);
	else
		conclude(jit, entry, NULL);
}

void jit_addresses_settle_older_than(struct jit_code *jit, uint64_t time_ns)
{
	for (size_t i = 0; jit->waiting && i < jit->addresses.count; i++) {
		struct jit_address *entry = &jit->addresses.items[i];

		if (entry->waiting && entry->first_ns < time_ns)
			conclude_as_it_stands(jit, entry);
	}
}

void jit_addresses_name_waiting(struct jit_code *jit)
{
	for (size_t i = 0; jit->waiting && i < jit->addresses.count; i++) {
		struct jit_address *entry = &jit->addresses.items[i];

		if (entry->waiting && jit->reading.facts.is_snapshot)
			apply_snapshot(jit, entry);
		else if (entry->waiting)
			name_late(jit, entry);
	}
}

static uint32_t add_address(struct jit_code *jit, uint64_t address,
			    const struct jit_function *found)
{
	struct catalog *catalog = &jit->host->publisher->catalog;
	const struct profd_mapping mapping = { .kind = PROFD_MAPPING_JIT,
					       .path = catalog_add_text(catalog, "[jit]") };
	struct profd_location location = { .mapping = catalog_add_mapping(catalog, &mapping),
					   .offset = address,
					   .final = found && !uses_snapshots(jit) };
	struct profd_source_line line;

	if (found)
		describe(jit, found, &location, &line);

	const struct jit_address entry = {
		.address = address,
		.serial = found ? found->serial : 0,
		.first_ns = runtime_host_now_ns(jit->host),
		.last_ns = runtime_host_now_ns(jit->host),
		.location = catalog_put_location(catalog, &location),
		.waiting = !location.final,
	};

	if (!entry.location || vector_push(&jit->addresses, entry) ||
	    map_set(&jit->by_address, address, jit->addresses.count))
		catalog->error = -ENOMEM;
	jit->waiting += entry.waiting;
	return entry.location;
}

uint32_t jit_addresses_locate(struct jit_code *jit, uint64_t address)
{
	uint64_t time_ns = runtime_host_now_ns(jit->host);
	struct jit_function found = { 0 };

	jit_addresses_check_epoch(jit);

	bool named = jit_address_find_function(jit, address, time_ns, &found);
	size_t index = map_get(&jit->by_address, address);

	if (index) {
		struct jit_address *entry = &jit->addresses.items[index - 1];

		if (named && !uses_snapshots(jit) ? entry->serial == found.serial
						  : entry->waiting) {
			entry->last_ns = time_ns;
			return entry->location;
		}
	}
	return add_address(jit, address, named ? &found : NULL);
}

void jit_addresses_withdraw_unconfirmed(struct jit_code *jit)
{
	vector_for_each(entry, &jit->addresses) {
		if (!entry->waiting || !entry->serial)
			continue;
		conclude(jit, entry, NULL);
		publisher_notice(jit->host->publisher, PROFD_ERROR_RUNTIME_HINT,
				 "earlier Java samples have no names, as no map confirmed them in "
				 "time: run 'jcmd %u Compiler.perfmap' during the capture",
				 jit->own_pid);
	}
}
