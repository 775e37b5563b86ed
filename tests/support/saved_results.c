/* Reading back JSON and CSV files. */
#include "tests/support/saved_results.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/temp_folder.h"

static json_t *document;

/* A list of fields for each line, the names first. */
static json_t *table;

const char *saved_path(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", temp_folder_path(), name);
    return path;
}

const char *saved_text(const char *name)
{
    static char *text;
    static size_t room;
    FILE *file = fopen(saved_path(name), "re");
    cr_assert_not_null(file, "there is no %s", name);
    const ssize_t length = getdelim(&text, &room, '\0', file);
    fclose(file);
    cr_assert(length > 0 && (size_t)length == strlen(text), "%s is empty or holds a zero", name);
    return text;
}

void saved_json(const char *name)
{
    json_error_t error;
    json_decref(document);
    document = json_loads(saved_text(name), JSON_REJECT_DUPLICATES, &error);
    cr_assert_not_null(document, "%s, line %d: %s", name, error.line, error.text);
}

json_t *saved_find(const char *path)
{
    char copy[256];
    snprintf(copy, sizeof copy, "%s", path);
    json_t *value = document;
    char *rest = NULL;
    for (char *step = strtok_r(copy, ".", &rest); step; step = strtok_r(NULL, ".", &rest))
        value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
                                     : json_object_get(value, step);
    return value;
}

static json_t *find_typed(const char *path, json_type type)
{
    json_t *value = saved_find(path);
    if (!value || json_typeof(value) != type)
        cr_assert_fail("%s is missing, or has another type", path);
    return value;
}

const char *saved_string(const char *path)
{
    return json_string_value(find_typed(path, JSON_STRING));
}

json_int_t saved_integer(const char *path)
{
    return json_integer_value(find_typed(path, JSON_INTEGER));
}

double saved_real(const char *path)
{
    return json_real_value(find_typed(path, JSON_REAL));
}

void saved_require(const char *path, const char *expected)
{
    char text[2048];
    snprintf(text, sizeof text, "%s", expected);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);
    cr_assert(json_equal(saved_find(path), value), "%s is %s, not %s", path,
              json_dumps(saved_find(path), JSON_ENCODE_ANY) ?: "missing", text);
    json_decref(value);
}

void saved_require_keys(const char *path, const char *expected)
{
    char keys[1024] = "";
    json_t *object = find_typed(path, JSON_OBJECT);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        snprintf(keys + strlen(keys), sizeof keys - strlen(keys), "%s%s", *keys ? " " : "",
                 json_object_iter_key(at));
    cr_assert_str_eq(keys, expected, "the keys of '%s' are: %s", path, keys);
}

/* Moves to the comma or newline after a field. Jansson refuses one that is not UTF-8. */
static json_t *read_field(const char **at)
{
    char field[1024];
    size_t length = 0;
    const bool quoted = **at == '"';
    const char *letter = *at + quoted;
    for (; *letter && length < sizeof field; letter++) {
        if (quoted ? *letter == '"' && *++letter != '"' : strchr(",\n\"", *letter) != NULL)
            break;
        field[length++] = *letter;
    }
    json_t *value = json_stringn(field, length);
    if (!value || (*letter != ',' && *letter != '\n'))
        cr_assert_fail("a field is malformed: %.80s", *at);
    *at = letter;
    return value;
}

int saved_csv(const char *name)
{
    json_decref(table);
    table = json_array();
    for (const char *at = saved_text(name); *at;) {
        json_t *line = json_array();
        json_array_append_new(table, line);
        do
            json_array_append_new(line, read_field(&at));
        while (*at++ == ',');
        if (json_array_size(line) != json_array_size(json_array_get(table, 0)))
            cr_assert_fail("line %zu has %zu fields", json_array_size(table),
                           json_array_size(line));
    }
    return (int)json_array_size(table) - 1;
}

const char *saved_field(int row, const char *column)
{
    const json_t *names = json_array_get(table, 0);
    size_t index = 0;
    while (index < json_array_size(names) &&
           strcmp(json_string_value(json_array_get(names, index)), column) != 0)
        index++;
    const json_t *field = json_array_get(json_array_get(table, (size_t)row + 1), index);
    if (!field)
        cr_assert_fail("row %d has no %s", row, column);
    return json_string_value(field);
}
