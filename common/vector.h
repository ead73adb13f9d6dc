/*
 * The growing array. Declare one as VECTOR(type) and zero-initialise it. Growing moves the items.
 * The macros evaluate @vector more than once; those that grow it give 0 or -ENOMEM.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#define VECTOR(type)             \
	struct {                 \
		type *items;     \
		size_t count;    \
		size_t capacity; \
	}

int vector_grow(void *items, size_t *capacity, size_t wanted, size_t item_size);
int vector_resize_zeroed(void *items, size_t *count, size_t *capacity, size_t wanted,
			 size_t item_size);

#define vector_item_size(vector) sizeof(__typeof__(*(vector)->items))

#define vector_reserve(vector, wanted)                                                       \
	((wanted) <= (vector)->capacity ? 0                                                  \
					: vector_grow(&(vector)->items, &(vector)->capacity, \
						      (wanted), vector_item_size(vector)))

/* New items are zero. */
#define vector_resize(vector, wanted)                                                           \
	vector_resize_zeroed(&(vector)->items, &(vector)->count, &(vector)->capacity, (wanted), \
			     vector_item_size(vector))

#define vector_push(vector, ...)                                           \
	({                                                                 \
		int pushed_ = vector_reserve(vector, (vector)->count + 1); \
		if (!pushed_) {                                            \
			(vector)->items[(vector)->count] = (__VA_ARGS__);  \
			(vector)->count++;                                 \
		}                                                          \
		pushed_;                                                   \
	})

/* Keeps the order of the rest. */
#define vector_remove(vector, index)                                                          \
	((vector)->count--, memmove((vector)->items + (index), (vector)->items + (index) + 1, \
				    ((vector)->count - (index)) * vector_item_size(vector)))

#define vector_sort(vector, compare)                                                          \
	((vector)->count                                                                      \
		 ? qsort((vector)->items, (vector)->count, vector_item_size(vector), compare) \
		 : (void)0)

#define vector_deinit(vector) (free((vector)->items), (void)memset(vector, 0, sizeof(*(vector))))

/* For a local vector: AUTO(vector_guard) VECTOR(int) numbers = { 0 }; */
static inline void vector_guard(void *vector)
{
	void *items;

	memcpy(&items, vector, sizeof(items));
	free(items);
}

/* Declares @item, a pointer to each element in turn. */
#define vector_for_each(item, vector)                              \
	for (__typeof__(&*(vector)->items) item = (vector)->items; \
	     (item) && (item) < (vector)->items + (vector)->count; (item)++)
