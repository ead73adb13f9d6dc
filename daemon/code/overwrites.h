/*
 * A file may be overwritten in place, as by cp, which keeps its inode. Its new bytes must not name
 * the code that was mapped before. @mapped_ns is on the real-time clock, and 0 means never to ask.
 */
#pragma once

#include "daemon/code/code_file.h"

/* A rename or a change of mode counts too, since `cp -p` leaves no other trace. */
bool may_be_overwritten_since(const struct stat *status, uint64_t mapped_ns);

/* Whether it was written shortly before it was mapped, and so may well be written again. */
bool is_freshly_written(const struct stat *status, uint64_t mapped_ns);

/* These two ask the file system, so they are for jobs. */

/* The bytes of a small, fresh file, which the caller frees; or NULL. It updates the identity. */
char *copy_if_fresh(struct opened_file *opened, uint64_t mapped_ns);

bool has_status_in_memory(const struct opened_file *opened);
