/* Loading a JSON document without the members that the caller does not need. */
#ifndef MUSTER_FORMATS_JSON_OMIT_H
#define MUSTER_FORMATS_JSON_OMIT_H

#include <jansson.h>

#include "muster.h"

/* A list ends with an empty entry. For an array, the list applies to each of its items. */
struct json_omission {
    const char *key;
    const struct json_omission *inside; /* NULL omits the whole member */
};

/*
 * The text is changed during the call, and then restored. In an omitted value, only the quotes and
 * brackets are checked. A refusal is MUSTER_INVALID. `omissions` may be NULL.
 */
muster_status json_load_omitting(char *text, const struct json_omission *omissions,
                                 json_t **document, muster_error *error);

#endif
