/* Reading documents that may hold anything. What is missing or of another type is empty. */
#ifndef MUSTER_TOOLS_JSON_FIELDS_H
#define MUSTER_TOOLS_JSON_FIELDS_H

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

static inline const char *json_field_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline bool json_field_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(json_field_text(object, key), text) == 0;
}

static inline double json_field_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline size_t json_field_count(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

/* NULL past the end. */
static inline const json_t *json_field_item(const json_t *object, const char *key, size_t index)
{
    return json_array_get(json_object_get(object, key), index);
}

#endif
