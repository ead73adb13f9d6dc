/* Scope guards: a guarded variable is released on every way out of its block. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_FREE AUTO(free_guard)
#define AUTO_CLOSE AUTO(close_guard)

/* Defines destroy_guard(), for use as AUTO(destroy_guard). */
#define DEFINE_GUARD(type, destroy)                      \
	static inline void destroy##_guard(type *object) \
	{                                                \
		if (*object)                             \
			destroy(*object);                \
	}

/* Moves a pointer out of its guard. */
#define take_ptr(variable)                              \
	({                                              \
		__typeof__(variable) taken_ = variable; \
		(variable) = NULL;                      \
		taken_;                                 \
	})

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline void free_guard(void *pointer)
{
	free(*(void **)pointer);
}

/* Also closes a descriptor outside a guard, and marks it closed. */
static inline void close_guard(int *fd)
{
	if (*fd >= 0)
		close(take_fd(fd));
}
