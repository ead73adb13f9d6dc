#include "common/vector.h"

#include <errno.h>

#include "common/macros.h"

/* @items is the address of a pointer of any type, so it is copied rather than cast. */
int vector_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
{
	size_t grown = MAX(wanted, MAX(2 * *capacity, 8));
	void *array;

	memcpy(&array, items, sizeof(array));
	array = reallocarray(array, grown, item_size);
	if (!array)
		return -ENOMEM;
	memcpy(items, &array, sizeof(array));
	*capacity = grown;
	return 0;
}

int vector_resize_zeroed(void *items, size_t *count, size_t *capacity, size_t wanted,
			 size_t item_size)
{
	if (wanted > *capacity && vector_grow(items, capacity, wanted, item_size))
		return -ENOMEM;
	if (wanted > *count) {
		char *array;

		memcpy(&array, items, sizeof(array));
		memset(array + *count * item_size, 0, (wanted - *count) * item_size);
	}
	*count = wanted;
	return 0;
}
