/* Lays the live view out on the terminal. */
#pragma once

#include "client/views/browser.h"
#include "client/views/terminal.h"

enum layout_mode {
	LAYOUT_TABLE,
	LAYOUT_SEARCH, /* the table, while a search is typed */
	LAYOUT_HELP,
};

struct layout {
	struct terminal terminal;
	enum layout_mode mode;
	bool growing;
	bool paused;
	char *message; /* shown in place of the keys, unless NULL */
};

/* How many entries fit, and how many steps of load. Each is at least 1. */
int layout_table_rows(void);
size_t layout_load_steps(void);

/* Also scrolls @browser, to keep its cursor in sight. */
void layout_draw(const struct layout *layout, struct browser *browser);
