#include "client/views/live.h"

#include <limits.h>

#include "client/views/layout.h"

#define UPDATE_INTERVAL_NS NS_PER_S
/* Until there is something to show. */
#define EAGER_INTERVAL_NS (100 * NS_PER_MS)
/* Updates are spaced out so that they use at most 1 part in this many of a CPU. */
#define COST_RATIO 100
#define MAX_INTERVAL_NS (5 * NS_PER_S)
/* A resize that comes just before the caller sleeps does not wake it. */
#define MAX_SLEEP_NS NS_PER_S

#define KEY_ESCAPE 0x1b
#define KEY_RUBOUT 0x7f
#define KEY_CONTROL(letter) ((letter)&0x1f)

struct live_view {
	struct layout layout;
	struct browser browser;
	bool stale; /* the numbers no longer answer what is asked */
	bool dirty; /* the screen no longer shows the view */
	uint64_t next_update_ns;
};

DEFINE_GUARD(struct live_view *, live_view_destroy)

bool live_view_available(void)
{
	return terminal_available();
}

int live_view_create(struct profile *profile, bool growing, struct live_view **ret)
{
	AUTO(live_view_destroy_guard) struct live_view *view = calloc(1, sizeof(*view));

	if (!view || browser_init(&view->browser, profile))
		return -ENOMEM;
	int error = terminal_open(&view->layout.terminal);

	if (error)
		return error;
	view->layout.growing = growing;
	view->browser.recent_only = growing;
	view->stale = true;
	*ret = take_ptr(view);
	return 0;
}

void live_view_destroy(struct live_view *view)
{
	if (!view)
		return;
	terminal_close(&view->layout.terminal);
	browser_deinit(&view->browser);
	free(view->layout.message);
	free(view);
}

void live_view_select(struct live_view *view, const struct selection *selection)
{
	view->browser.base = *selection;
	view->stale = true;
}

void live_view_notify(struct live_view *view, const char *message)
{
	free(view->layout.message);
	view->layout.message = message ? strdup(message) : NULL;
	view->dirty = true;
}

static uint64_t time_to_update_ns(const struct live_view *view)
{
	uint64_t now_ns = clock_now_ns();

	if (view->stale)
		return 0;
	if (!view->layout.growing || view->layout.paused)
		return UINT64_MAX;
	return view->next_update_ns - MIN(now_ns, view->next_update_ns);
}

int live_view_timeout_ms(const struct live_view *view)
{
	uint64_t sleep_ns = view->dirty ? 0 : time_to_update_ns(view);

	return (int)howmany(MIN(sleep_ns, MAX_SLEEP_NS), NS_PER_MS);
}

static int update(struct live_view *view)
{
	uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	int error = browser_update(&view->browser, layout_load_steps());
	uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
	bool young = view->browser.end_ns < UPDATE_INTERVAL_NS && !view->browser.totals.samples;
	uint64_t interval_ns = young ? EAGER_INTERVAL_NS : UPDATE_INTERVAL_NS;

	view->next_update_ns =
		clock_now_ns() + MIN(MAX(interval_ns, cost_ns * COST_RATIO), MAX_INTERVAL_NS);
	view->stale = false;
	view->dirty = true;
	return error;
}

static bool is_enter(int key)
{
	return key == '\r' || key == '\n' || key == KEY_ENTER;
}

static bool is_backspace(int key)
{
	return key == KEY_BACKSPACE || key == KEY_RUBOUT || key == '\b';
}

static bool move_cursor(struct live_view *view, int key)
{
	ptrdiff_t all = (ptrdiff_t)view->browser.entries.count;
	const struct {
		int key;
		ptrdiff_t rows;
	} moves[] = {
		{ KEY_UP, -1 },
		{ 'k', -1 },
		{ KEY_DOWN, 1 },
		{ 'j', 1 },
		{ KEY_PPAGE, -layout_table_rows() },
		{ KEY_NPAGE, layout_table_rows() },
		{ KEY_HOME, -all },
		{ KEY_END, all },
	};

	for (size_t i = 0; i < ARRAY_SIZE(moves); i++) {
		if (moves[i].key == key) {
			browser_move(&view->browser, moves[i].rows);
			return true;
		}
	}
	return false;
}

static void edit_search(struct live_view *view, int key)
{
	struct step *step = browser_step(&view->browser);
	size_t size = strlen(step->search);

	if (is_enter(key) || (key > UCHAR_MAX && !is_backspace(key))) {
		view->layout.mode = LAYOUT_TABLE;
		move_cursor(view, key);
		return;
	}
	if (key == KEY_ESCAPE) {
		view->layout.mode = LAYOUT_TABLE;
		size = 0;
	} else if (is_backspace(key)) {
		/* A character's continuation bytes go with it. */
		while (size > 0 && (step->search[--size] & 0xc0) == 0x80)
			continue;
	} else if (key >= ' ' && size + 1 < sizeof(step->search)) {
		step->search[size++] = (char)key;
	}
	step->search[size] = '\0';
	step->cursor = 0;
	step->pinned = false;
	view->stale = true;
}

static enum live_action press_session_key(struct live_view *view, int key)
{
	struct browser *browser = &view->browser;

	switch (key) {
	case 'p':
	case ' ':
		view->layout.paused = !view->layout.paused;
		browser->frozen_ns = view->layout.paused ? browser->end_ns + 1 : 0;
		return view->layout.paused ? LIVE_PAUSE : LIVE_RESUME;
	case 'r':
		browser->totals = (struct profd_end){ 0 };
		return LIVE_RESET;
	case 's':
		return LIVE_SAVE;
	case 'w':
		browser->recent_only = !browser->recent_only;
		return LIVE_NOTHING;
	default:
		return LIVE_NOTHING;
	}
}

static int press_table_key(struct live_view *view, int key)
{
	struct browser *browser = &view->browser;
	char *search = browser_step(browser)->search;

	if (is_enter(key) || key == KEY_RIGHT || key == 'l')
		return browser_drill(browser);
	if (key == KEY_ESCAPE && *search) {
		*search = '\0';
	} else if (is_backspace(key) || key == KEY_ESCAPE || key == KEY_LEFT || key == 'h') {
		browser_back(browser);
	} else if (key == 'c') {
		int error = browser_show_callers(browser);

		if (error != -ENOENT)
			return error;
		live_view_notify(view, "Only a function has callers. 1 lists the functions.");
	} else if (key == '\t' || key == KEY_BTAB) {
		browser_list_next(browser, key == '\t' ? 1 : -1);
	} else if (key >= '1' && key < '1' + LISTING_COUNT) {
		browser_list(browser, key - '1');
	} else if (key == 'e') {
		browser_next_event(browser);
	} else if (key == 't') {
		browser->by_total = !browser->by_total;
	} else if (key == '/') {
		view->layout.mode = LAYOUT_SEARCH;
		*search = '\0';
	} else if (view->layout.growing) {
		return press_session_key(view, key);
	}
	return LIVE_NOTHING;
}

/* Returns an action or a negative errno. */
static int press(struct live_view *view, int key)
{
	if (key == KEY_RESIZE || key == KEY_CONTROL('L')) {
		clearok(curscr, true);
		view->stale = true;
		return LIVE_NOTHING;
	}
	live_view_notify(view, NULL);
	if (view->layout.mode == LAYOUT_SEARCH) {
		edit_search(view, key);
	} else if (view->layout.mode == LAYOUT_HELP) {
		view->layout.mode = LAYOUT_TABLE;
	} else if (key == '?') {
		view->layout.mode = LAYOUT_HELP;
	} else if (key == 'q') {
		return LIVE_QUIT;
	} else if (!move_cursor(view, key)) {
		view->stale = true;
		return press_table_key(view, key);
	}
	return LIVE_NOTHING;
}

int live_view_step(struct live_view *view)
{
	int result = 0;

	if (terminal_has_gone())
		return LIVE_QUIT;
	for (int key; (key = getch()) != ERR;) {
		/* A key acts on the table that the keys before it asked for. */
		if (view->stale)
			result = update(view);
		if (!result)
			result = press(view, key);
		if (result)
			return result;
	}
	if (!time_to_update_ns(view))
		result = update(view);
	if (view->dirty && !result)
		layout_draw(&view->layout, &view->browser);
	view->dirty = false;
	return result;
}
