/*
 * The acceptances of 2,000 hosts are a gigabyte of JSON, and Jansson's parser cannot pass over a
 * member. So this file walks the objects and arrays, and makes Jansson's values only for the rest.
 */
#include "formats/json_omit.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "common/error.h"
#include "formats/json_build.h"

enum { MAX_DEPTH = 64 };

/* Each function takes the text at `*at`, and moves past it. After a failure, `*at` is the flaw. */

static char skip_blanks(char **at)
{
    char *next = *at;
    while (*next == ' ' || *next == '\n' || *next == '\t' || *next == '\r')
        next++;
    return *(*at = next);
}

static bool take(char **at, char mark)
{
    const bool is_next = skip_blanks(at) == mark;
    *at += is_next;
    return is_next;
}

/* Returns the closing quote, or the end of the text. */
static char *find_string_end(char *quote)
{
    char *next = quote + 1;
    while (*next && *next != '"')
        next += *next == '\\' && next[1] ? 2 : 1;
    return next;
}

static bool skip_value(char **at)
{
    static const bool is_mark[256] = {['\0'] = true, ['"'] = true, [','] = true, ['{'] = true,
                                      ['}'] = true,  ['['] = true, [']'] = true};
    char *next = *at;
    for (size_t depth = 0;; next++) {
        while (!is_mark[(unsigned char)*next])
            next++;
        if (*next == '"')
            next = find_string_end(next);
        else if (*next == '{' || *next == '[')
            depth++;
        else if (depth == 0)
            break;
        else
            depth -= *next != ',';
        if (!*next)
            break;
    }
    return *(*at = next) != '\0';
}

static json_t *load_string(char **at)
{
    char *const start = *at, *const end = *at = find_string_end(start);
    if (!*end)
        return NULL;
    const size_t length = (size_t)(++*at - start);
    if (memchr(start, '\\', length))
        return json_loadb(start, length, JSON_DECODE_ANY, NULL);
    *end = '\0';
    json_t *value = json_string(start + 1);
    value = value ? value : json_text(start + 1);
    *end = '"';
    return value;
}

static json_t *load_number(char **at)
{
    char *const start = *at;
    errno = 0;
    const long long whole = strtoll(start, at, 10);
    if (*at == start)
        return NULL;
    if (**at == '.' || **at == 'e' || **at == 'E' || errno == ERANGE)
        return json_real(strtod(start, at));
    return json_integer(whole);
}

static bool take_word(char **at, const char *word)
{
    const bool is_next = strncmp(*at, word, strlen(word)) == 0;
    *at += is_next ? strlen(word) : 0;
    return is_next;
}

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it. */
static json_t *load_value(char **at, const struct json_omission *omissions, int depth);

static bool load_member(json_t *object, char **at, const struct json_omission *omissions, int depth)
{
    if (skip_blanks(at) != '"')
        return false;
    char *const key = *at + 1, *const end = *at = find_string_end(*at);
    if (!take(at, '"') || !take(at, ':'))
        return false;
    *end = '\0';
    const struct json_omission *rule = omissions;
    while (rule && rule->key && (*rule->key != *key || strcmp(rule->key, key) != 0))
        rule++;
    const bool is_loaded =
        rule && rule->key && !rule->inside
            ? skip_value(at)
            : json_object_set_new(object, key, load_value(at, rule ? rule->inside : NULL, depth)) ==
                  0;
    *end = '"';
    return is_loaded;
}

static json_t *load_container(char **at, const struct json_omission *omissions, int depth)
{
    const bool is_object = *(*at)++ == '{';
    const char closer = is_object ? '}' : ']';
    json_t *container = is_object ? json_object() : json_array();
    bool fine = depth < MAX_DEPTH;
    for (bool is_first = true; fine && !take(at, closer); is_first = false)
        fine = (is_first || take(at, ',')) &&
               (is_object
                    ? load_member(container, at, omissions, depth + 1)
                    : json_array_append_new(container, load_value(at, omissions, depth + 1)) == 0);
    return json_unless_failed(container, !fine);
}

static json_t *load_value(char **at, const struct json_omission *omissions, int depth)
{
    const char first = skip_blanks(at);
    if (first == '{' || first == '[')
        return load_container(at, omissions, depth);
    if (first == '"')
        return load_string(at);
    if (first == '-' || isdigit((unsigned char)first))
        return load_number(at);
    return take_word(at, "null")    ? json_null()
           : take_word(at, "true")  ? json_true()
           : take_word(at, "false") ? json_false()
                                    : NULL;
}
/* NOLINTEND(misc-no-recursion) */

muster_status json_load_omitting(char *text, const struct json_omission *omissions,
                                 json_t **document, muster_error *error)
{
    char *at = text;
    errno = 0;
    *document = load_value(&at, omissions, 0);
    if (*document && !skip_blanks(&at))
        return MUSTER_OK;
    if (!*document && errno == ENOMEM)
        return FAIL_MEMORY(error, "out of host memory");
    json_decref(*document);
    *document = NULL;
    return *at ? FAIL(error, MUSTER_INVALID, "its JSON is broken at byte %td", at - text)
               : FAIL(error, MUSTER_INVALID, "its JSON is cut off after %td bytes", at - text);
}
