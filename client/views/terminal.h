/*
 * The terminal under the live view: taking it, giving it back whatever happens, and drawing text.
 * ncurses has one current screen, so only one may be open at a time.
 */
#pragma once

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <signal.h>

enum style {
	STYLE_PLAIN,
	STYLE_FAINT,
	STYLE_STRONG,
	STYLE_INVERSE,
	STYLE_ACCENT,
	STYLE_GOOD,
	STYLE_WARM,
	STYLE_ALARM,
	STYLE_COUNT,
};

struct terminal {
	SCREEN *screen;
	struct sigaction on_stop; /* as they were before ncurses took them */
	struct sigaction on_resize;
	bool unicode;
	attr_t styles[STYLE_COUNT];
};

/* Whether stdin and stdout are a terminal on which the cursor can be placed. */
bool terminal_available(void);

int terminal_open(struct terminal *terminal);
void terminal_close(struct terminal *terminal);

bool terminal_has_gone(void);

/*
 * Draws @text, which may be any bytes, on row @y from column @x, and stops before column @limit.
 * Returns the column after it.
 */
int terminal_put(const struct terminal *terminal, int y, int x, int limit, enum style style,
		 const char *text);
