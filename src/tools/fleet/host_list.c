/* Expanding and writing lists of hosts in Slurm's notation. */
#include "tools/fleet/host_list.h"

#include <ctype.h>
#include <stdio.h>

#include "common/host.h"
#include "common/list.h"
#include "formats/text_file.h"

#define DIGITS "0123456789"
#define SEPARATORS ", \t\n\r"

enum { MAX_DIGITS = 9, MAX_FILE_BYTES = 16 << 20 };

int host_list_find(const struct host_list *list, const char *name)
{
    const json_t *place = json_object_get(list->index, name);
    return place ? (int)json_integer_value(place) : -1;
}

static muster_status check_name(const char *name, muster_error *error)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) ||
           (length > 0 && name[length] && strchr(".-_", name[length])))
        length++;
    if (isgraph((unsigned char)name[length]))
        return FAIL(error, MUSTER_INVALID, "'%.64s' is no name of a host, because of its '%c'",
                    name, name[length]);
    if (name[length])
        return FAIL(error, MUSTER_INVALID, "a name has the byte 0x%02x after '%.*s'",
                    (unsigned char)name[length], (int)length, name);
    if (length == 0 || length >= HOST_NAME_SIZE)
        return FAIL(error, MUSTER_INVALID, "a name must have 1 to %d characters, unlike '%.80s'",
                    HOST_NAME_SIZE - 1, name);
    return MUSTER_OK;
}

muster_status host_list_add(struct host_list *list, const char *name, muster_error *error)
{
    TRY(check_name(name, error));
    if (host_list_find(list, name) >= 0)
        return FAIL(error, MUSTER_INVALID, "%s is named twice", name);
    if (list->count == HOST_LIST_MAX)
        return FAIL(error, MUSTER_INVALID, "there are more than %d names", HOST_LIST_MAX);
    list->index = list->index ? list->index : json_object();
    char *copy = strdup(name);
    if (copy && json_object_set_new(list->index, name, json_integer(list->count)) == 0 &&
        list_append((void *)&list->names, &list->count, (const void *)&copy, sizeof copy, NULL) ==
            MUSTER_OK)
        return MUSTER_OK;
    json_object_del(list->index, name);
    free(copy);
    return FAIL_MEMORY(error, "out of host memory");
}

/* The first number's digits give the width of all, so 08-10 is 08, 09 and 10. */
struct number_range {
    long first, last;
    int width;
};

/* Reads "7" or "07-12", and leaves `*text` at the comma or bracket that must follow. */
static bool read_range(const char **text, struct number_range *range)
{
    size_t digits = strspn(*text, DIGITS);
    range->width = (int)digits;
    range->first = range->last = strtol(*text, NULL, 10);
    if (digits > 0 && digits <= MAX_DIGITS && (*text)[digits] == '-') {
        *text += digits + 1;
        digits = strspn(*text, DIGITS);
        range->last = strtol(*text, NULL, 10);
    }
    *text += digits;
    return digits > 0 && digits <= MAX_DIGITS && range->first <= range->last &&
           (**text == ',' || **text == ']');
}

/* Adds `start`, followed by each name that `rest` stands for. `rest` is the end of `item`. */
/* NOLINTNEXTLINE(misc-no-recursion): each level makes the name longer, and that has a limit. */
static muster_status expand(struct host_list *list, const char *item, const char *start,
                            const char *rest, muster_error *error)
{
    const int plain = (int)strcspn(rest, "[");
    const muster_error name = phrase("%s%.*s", start, plain, rest);
    if (!rest[plain] || strlen(name.text) >= HOST_NAME_SIZE)
        return host_list_add(list, name.text, error);
    const char *end = strchr(rest + plain, ']');
    if (!end)
        return FAIL(error, MUSTER_INVALID, "a ']' is missing in '%.80s'", item);
    for (const char *next = rest + plain; next < end;) {
        struct number_range range;
        next++;
        if (!read_range(&next, &range))
            return FAIL(error, MUSTER_INVALID,
                        "the brackets of '%.80s' must hold numbers and rising ranges, as in "
                        "[01-16,20]",
                        item);
        for (long number = range.first; number <= range.last; number++)
            TRY(expand(list, item, phrase("%s%0*ld", name.text, range.width, number).text, end + 1,
                       error));
    }
    return MUSTER_OK;
}

muster_status host_list_parse(struct host_list *list, const char *text, muster_error *error)
{
    while (*(text += strspn(text, SEPARATORS))) {
        size_t length = 0;
        for (bool in_brackets = false;
             text[length] && (in_brackets || !strchr(SEPARATORS, text[length])); length++)
            in_brackets = text[length] == '[' || (in_brackets && text[length] != ']');
        char *item = strndup(text, length);
        const muster_status status =
            item ? expand(list, item, "", item, error) : FAIL_MEMORY(error, "out of host memory");
        free(item);
        TRY(status);
        text += length;
    }
    return MUSTER_OK;
}

static muster_status parse_file(struct host_list *list, const char *path, muster_error *error)
{
    char *text = NULL;
    muster_error cause;
    muster_status status = text_file_load(path, MAX_FILE_BYTES, &text, &cause);
    if (status != MUSTER_OK)
        return FAIL(error, status, "%.200s: %s", path, cause.text);
    int number = 0;
    for (char *rest = text; rest && status == MUSTER_OK; number++) {
        char *line = strsep(&rest, "\n");
        status = host_list_parse(list, strsep(&line, "#"), &cause);
    }
    free(text);
    return status == MUSTER_OK
               ? MUSTER_OK
               : FAIL(error, status, "%.200s, line %d: %s", path, number, cause.text);
}

muster_status host_list_read(struct host_list *list, const char *option, const char *value,
                             muster_error *error)
{
    muster_error cause;
    const muster_status status =
        strchr(value, '/') ? parse_file(list, value, &cause) : host_list_parse(list, value, &cause);
    if (status != MUSTER_OK)
        return FAIL(error, status, "%s: %s", option, cause.text);
    return list->count > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "%s: '%.200s' names no host", option, value);
}

/* The length of a name without the number at its end. */
static int stem_length(const char *name)
{
    const int length = (int)strlen(name);
    int stem = length;
    while (stem > 0 && isdigit((unsigned char)name[stem - 1]))
        stem--;
    return length - stem > MAX_DIGITS ? length : stem;
}

static bool share_stem(const char *one, const char *other)
{
    const int stem = stem_length(one);
    return stem == stem_length(other) && one[stem] && other[stem] &&
           strncmp(one, other, (size_t)stem) == 0;
}

/* Writes the numbers of names that share a stem. */
static void write_ranges(FILE *stream, const char *const *names, int count)
{
    const int stem = stem_length(names[0]);
    for (int first = 0, end = 0; first < count; first = end) {
        const char *digits = names[first] + stem;
        long number = strtol(digits, NULL, 10);
        for (end = first + 1; end < count; end++)
            if (strcmp(names[end] + stem, phrase("%0*ld", (int)strlen(digits), ++number).text) != 0)
                break;
        fprintf(stream, "%c%s", first ? ',' : '[', digits);
        if (end - first > 1)
            fprintf(stream, "-%s", names[end - 1] + stem);
    }
    fputc(']', stream);
}

char *host_names_join(const char *const *names, int count)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    for (int first = 0, end = 0; first < count; first = end) {
        for (end = first + 1; end < count && share_stem(names[first], names[end]);)
            end++;
        const bool is_alone = end - first == 1;
        fprintf(stream, "%s%.*s", first ? "," : "",
                is_alone ? (int)strlen(names[first]) : stem_length(names[first]), names[first]);
        if (!is_alone)
            write_ranges(stream, names + first, end - first);
    }
    if (fclose(stream) == 0)
        return text;
    free(text);
    return NULL;
}

void host_list_free(struct host_list *list)
{
    for (int i = 0; i < list->count; i++)
        free(list->names[i]);
    free((void *)list->names);
    json_decref(list->index);
    *list = (struct host_list){0};
}
