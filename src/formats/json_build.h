/*
 * Building JSON. Each function takes ownership of the values that it is given, and returns NULL
 * once any is NULL or memory runs out, so one check at the end finds it.
 */
#ifndef MUSTER_FORMATS_JSON_BUILD_H
#define MUSTER_FORMATS_JSON_BUILD_H

#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>

#include "formats/text_format.h"

static inline json_t *json_unless_failed(json_t *container, int failed)
{
    if (failed)
        json_decref(container);
    return failed ? NULL : container;
}

static inline json_t *json_appended(json_t *array, json_t *item)
{
    return json_unless_failed(array, json_array_append_new(array, item));
}

static inline json_t *json_with(json_t *object, const char *key, json_t *value)
{
    return json_unless_failed(object, json_object_set_new(object, key, value));
}

static inline json_t *json_merged(json_t *object, json_t *more)
{
    const int failed = json_object_update(object, more);
    json_decref(more);
    return json_unless_failed(object, failed);
}

/* A string of any bytes, which need not be UTF-8; null for NULL. */
static inline json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    char *valid = text_format_utf8(text);
    json_t *value = json_string(valid);
    free(valid);
    return value;
}

static inline json_t *json_text_or_null(const char *text)
{
    return json_text(text && *text ? text : NULL);
}

/* For a figure that is 0 where it is not known. */
static inline json_t *json_figure_or_null(double figure)
{
    return figure > 0 ? json_real(figure) : json_null();
}

static inline json_t *json_count_or_null(uint64_t count)
{
    return count > 0 ? json_integer((json_int_t)count) : json_null();
}

#endif
