/* Growing arrays. An array's capacity is its count, rounded up to a power of two. */
#ifndef MUSTER_COMMON_LIST_H
#define MUSTER_COMMON_LIST_H

#include <stdlib.h>
#include <string.h>

#include "common/error.h"

/* `array` points to the array's pointer, which starts as NULL. */
static inline muster_status list_append(void *array, int *count, const void *item, size_t size,
                                        muster_error *error)
{
    char *items = NULL;
    memcpy(&items, array, sizeof items);
    if ((*count & (*count - 1)) == 0)
        items = reallocarray(items, *count ? 2 * (size_t)*count : 1, size);
    if (!items)
        return FAIL_MEMORY(error, "out of host memory");
    memcpy(items + size * (size_t)(*count)++, item, size);
    memcpy(array, &items, sizeof items);
    return MUSTER_OK;
}

#endif
