/*
 * The live view: a full-screen table of what is hot, on the terminal of stdin and stdout.
 *
 * The caller owns the poll loop and feeds the profile:
 *
 *	poll({ the event stream, STDIN_FILENO }, live_view_timeout_ms(view));
 *	add the events that came to the profile;
 *	while ((action = live_view_step(view)) > 0) carry it out;
 *
 * The view follows resizes by itself; they interrupt poll() with EINTR. It gives the terminal back
 * when it is destroyed, on Ctrl-Z, and on any fatal signal that the caller neither handles nor
 * blocks. Ctrl-C raises SIGINT as usual. Write nothing to the terminal while a view is open.
 */
#pragma once

#include <stdbool.h>

struct live_view;
struct profile;
struct selection;

enum live_action {
	LIVE_NOTHING,
	LIVE_QUIT,  /* also when the terminal has gone */
	LIVE_PAUSE, /* the view has frozen its numbers; pausing the session too is optional */
	LIVE_RESUME,
	LIVE_RESET, /* discard the samples so far, from the profile too */
	LIVE_SAVE,  /* save the recording so far, and say where with live_view_notify() */
};

/* Whether stdin and stdout are a terminal that can show the view. */
bool live_view_available(void);

/*
 * Takes over the terminal, and borrows @profile, which may still be empty. Unless it is @growing,
 * there is no pause, reset or save. Returns -ENOTTY if live_view_available() is false.
 */
int live_view_create(struct profile *profile, bool growing, struct live_view **ret);
void live_view_destroy(struct live_view *view);

/* Narrows a view that is not growing to @selection, whose filters it borrows. */
void live_view_select(struct live_view *view, const struct selection *selection);

/* How long the caller may sleep before the next step; -1 for as long as no key comes. */
int live_view_timeout_ms(const struct live_view *view);

/*
 * Reads keys without blocking, and redraws if that is due, so it is cheap to call at every wakeup.
 * Returns an enum live_action, or a negative errno.
 */
int live_view_step(struct live_view *view);

/* Shows @message on the bottom line until the next key. Any bytes are safe. */
void live_view_notify(struct live_view *view, const char *message);
