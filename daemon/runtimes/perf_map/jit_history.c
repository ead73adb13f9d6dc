#include "daemon/runtimes/perf_map/jit_history.h"

#define PAGE_BITS 12
#define PART_BITS (PAGE_BITS - 6)
#define MAX_FUNCTION_BYTES (64 * MIB)
#define MAX_HISTORY_BYTES (256 * MIB)
#define PAGE_COST_BYTES 128

/* The present functions that touch one page. Each is owned by its last page. */
struct page {
	VECTOR(struct jit_span *) codes;
	uint64_t settled_ns; /* nothing here is known to have been replaced since */
	uint64_t reused;     /* a bit for each 64th of the page in which something was */
};

static uint64_t first_page(const struct jit_span *code)
{
	return code->address >> PAGE_BITS;
}

static uint64_t last_page(const struct jit_span *code)
{
	return (code->address + code->size - 1) >> PAGE_BITS;
}

/* The bits of page.reused that @code touches in the page of that @number. */
static uint64_t parts_of(const struct jit_span *code, uint64_t number)
{
	uint64_t first = number == first_page(code) ? code->address >> PART_BITS & 63 : 0;
	uint64_t last =
		number == last_page(code) ? (code->address + code->size - 1) >> PART_BITS & 63 : 63;

	return UINT64_MAX << first & UINT64_MAX >> (63 - last);
}

static size_t code_bytes(const struct jit_span *code)
{
	return sizeof(*code) + strlen(code->name) + code->lines.count * sizeof(struct jit_line) +
	       (last_page(code) - first_page(code) + 1) * sizeof(void *);
}

static void free_code(struct jit_history *history, struct jit_span *code)
{
	history->bytes -= code_bytes(code);
	vector_deinit(&code->lines);
	free(code);
}

/* Takes @code out of its pages. */
static void retire(struct jit_history *history, struct jit_span *code, struct jit_moment moment)
{
	for (uint64_t number = first_page(code); number <= last_page(code); number++) {
		struct page *page = map_get_pointer(&history->pages, number);

		for (size_t i = 0; page && i < page->codes.count; i++) {
			if (page->codes.items[i] == code) {
				page->codes.items[i] = page->codes.items[--page->codes.count];
				page->settled_ns = MAX(page->settled_ns, moment.latest_ns);
				page->reused |= parts_of(code, number);
			}
		}
	}
	code->until_ns = moment.earliest_ns;
	if (code->until_ns <= MAX(code->from_ns, history->forgotten_ns) ||
	    vector_push(&history->replaced, code))
		free_code(history, code);
}

void jit_history_deinit(struct jit_history *history)
{
	map_for_each(entry, &history->pages) {
		struct page *page = entry->pointer;

		while (page->codes.count)
			retire(history, page->codes.items[0], (struct jit_moment){ 0 });
	}
	map_for_each(entry, &history->pages) {
		vector_deinit(&((struct page *)entry->pointer)->codes);
		free(entry->pointer);
	}
	map_deinit(&history->pages);
	jit_history_forget(history, UINT64_MAX);
	vector_deinit(&history->replaced);
}

static struct jit_span *find_in_page(const struct page *page, uint64_t address, uint64_t size)
{
	for (size_t i = 0; page && i < page->codes.count; i++) {
		struct jit_span *code = page->codes.items[i];

		if (address - code->address < code->size || code->address - address < size)
			return code;
	}
	return NULL;
}

static struct jit_span *find_present(const struct jit_history *history, uint64_t address)
{
	return find_in_page(map_get_pointer(&history->pages, address >> PAGE_BITS), address, 1);
}

static struct page *get_page(struct jit_history *history, uint64_t number)
{
	struct page *page = map_get_pointer(&history->pages, number);

	if (page)
		return page;
	page = calloc(1, sizeof(*page));
	if (!page || map_set_pointer(&history->pages, number, page)) {
		free(page);
		return NULL;
	}
	history->bytes += PAGE_COST_BYTES;
	return page;
}

/*
 * A perf map may be written long after its code first ran, so a function counts as having always
 * been there, unless something else was.
 */
static int place(struct jit_history *history, struct jit_span *code, struct jit_moment moment)
{
	history->bytes += code_bytes(code);
	code->from_ns = moment.earliest_ns == moment.latest_ns ? moment.latest_ns : 0;
	for (uint64_t number = first_page(code); number <= last_page(code); number++) {
		struct page *page = get_page(history, number);
		struct jit_span *old;

		while ((old = find_in_page(page, code->address, code->size)))
			retire(history, old, moment);
		if (!page || vector_push(&page->codes, code)) {
			retire(history, code, (struct jit_moment){ 0 });
			return -ENOMEM;
		}
		if (page->reused & parts_of(code, number))
			code->from_ns = MAX(code->from_ns, page->settled_ns);
	}
	return 1;
}

static bool is_known(const struct jit_history *history, uint64_t address, uint64_t size,
		     struct cursor name)
{
	const struct jit_span *code = find_present(history, address);

	return code && code->address == address && code->size == size &&
	       strlen(code->name) == cursor_left(&name) &&
	       memcmp(code->name, name.at, cursor_left(&name)) == 0;
}

int jit_history_add(struct jit_history *history, uint64_t address, uint64_t size,
		    struct cursor name, struct jit_lines *lines, struct jit_moment moment)
{
	if (!size || size > MAX_FUNCTION_BYTES || address + size < address || !cursor_left(&name) ||
	    memchr(name.at, '\0', cursor_left(&name)))
		return 0;
	if (!lines && is_known(history, address, size, name))
		return 0;
	if (history->bytes > MAX_HISTORY_BYTES)
		return -EFBIG;

	struct jit_span *code = calloc(1, sizeof(*code) + cursor_left(&name) + 1);
	if (!code)
		return -ENOMEM;
	code->address = address;
	code->size = size;
	code->serial = ++history->last_serial;
	code->until_ns = UINT64_MAX;
	memcpy(code->name, name.at, cursor_left(&name));
	if (lines) {
		code->lines = *lines;
		*lines = (struct jit_lines){ 0 };
	}
	return place(history, code, moment);
}

int jit_history_move(struct jit_history *history, uint64_t from, uint64_t to,
		     struct jit_moment moment)
{
	struct jit_span *code = find_present(history, from);

	if (!code || code->address != from)
		return 0;

	AUTO(vector_guard) struct jit_lines lines = { 0 };
	AUTO_FREE char *name = strdup(code->name);
	uint64_t size = code->size;

	if (!name)
		return -ENOMEM;
	vector_for_each(line, &code->lines)
		if (vector_push(&lines, *line))
			return -ENOMEM;
	retire(history, code, moment);
	return jit_history_add(history, to, size, cursor_over(name, strlen(name)), &lines, moment);
}

void jit_history_forget(struct jit_history *history, uint64_t time_ns)
{
	size_t kept = 0;

	history->forgotten_ns = time_ns;
	vector_for_each(code, &history->replaced) {
		if ((*code)->until_ns <= time_ns)
			free_code(history, *code);
		else
			history->replaced.items[kept++] = *code;
	}
	history->replaced.count = kept;
}

const struct jit_span *jit_history_find(const struct jit_history *history, uint64_t address,
					uint64_t time_ns)
{
	const struct jit_span *code = find_present(history, address);

	if (code && code->from_ns <= time_ns)
		return code;
	for (size_t i = history->replaced.count; i-- > 0;) {
		code = history->replaced.items[i];
		if (address - code->address < code->size && code->from_ns <= time_ns &&
		    time_ns < code->until_ns)
			return code;
	}
	return NULL;
}
