/* Where the server's profile comes from: a process, someone's session, or a recording. */
#pragma once

#include "client/profile/profile.h"
#include "client/session/daemon.h"

/* Zero-initialise it and set @address. */
struct feed {
	struct daemon_address address;
	struct daemon daemon;
	struct profile *profile; /* NULL at first. It outlasts its stream */
	bool is_recording;
	bool is_live;
	char status[1024]; /* for people: what is shown, or why it stopped changing */
	char error[1024];  /* why the last of the three below failed */
};

void feed_deinit(struct feed *feed);

/* After a failure the feed goes on as it was. */
int feed_attach(struct feed *feed, const char *process);
int feed_subscribe(struct feed *feed, const char *session);
int feed_open(struct feed *feed, const char *path);

void feed_stop(struct feed *feed, const char *why);

/* To poll while it is live, or -1. */
int feed_fd(const struct feed *feed);

/* Takes in what has arrived. */
void feed_read(struct feed *feed);
