/*
 * The root directories of a session's processes, kept with their mount namespaces so that a file
 * can still be found after its process has gone. Any thread may call.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>

#define ROOTS_KEPT 64

struct root {
	uint32_t handle; /* 0 in a free slot; never given to another root */
	int directory;
	int mounts;
	uint64_t mount_id;
	uint64_t inode;
	uint64_t last_use;
};

struct roots {
	pthread_mutex_t lock;
	struct root kept[ROOTS_KEPT];
	struct root host; /* only its identity */
	uint32_t last_handle;
	uint64_t uses;
};

int roots_init(struct roots *roots, int host_root);

/* The handle for the process of the /proc directory @process, or 0. May evict the least used. */
uint32_t roots_remember(struct roots *roots, int process);

/* A new descriptor of the directory, or -ESRCH. */
int roots_open(struct roots *roots, uint32_t handle);
