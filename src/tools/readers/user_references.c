/*
 * Reading and printing the file of --references. A line has one reference, as words of the form
 * KEY=VALUE. docs/reference/check.md describes the format.
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/list.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "formats/text_file.h"
#include "formats/text_format.h"
#include "tools/judge/thresholds/references.h"
#include "tools/readers/collective_name.h"
#include "tools/readers/reader.h"
#include "topology/gpu_model.h"

#define BLANKS " \t"

enum { MAX_REFERENCES = 1000, MOST_HOSTS = 100000, MAX_GPUS = 1024 };
static const double MIN_BUSBW = 0.001, MAX_BUSBW = 100000;

enum reference_key {
    GPU,
    GPUS_PER_HOST,
    HOSTS,
    COLLECTIVE,
    WITHOUT_NVLS,
    TOLERANCE,
    GATE,
    SOURCE,
    KEYS
};
enum { REQUIRED_KEYS = WITHOUT_NVLS };
static const char *const keys[KEYS] = {"gpu",          "gpus_per_host", "hosts", "collective",
                                       "without_nvls", "tolerance",     "gate",  "source"};

/* Cuts the next word of the form KEY=VALUE or KEY="VALUE" from a line. */
static muster_status parse_pair(char **line, char **key, char **value, muster_error *error)
{
    *key = *line;
    const size_t length = strcspn(*key, "=" BLANKS);
    if ((*key)[length] != '=')
        return FAIL(error, MUSTER_INVALID,
                    "'%.*s' is not of the form KEY=VALUE; put a value with spaces in \"quotes\"",
                    (int)size_min(length, 40), *key);
    (*key)[length] = '\0';
    const bool quoted = (*key)[length + 1] == '"';
    *value = *key + length + 1 + quoted;
    char *end = *value + strcspn(*value, quoted ? "\"" : BLANKS);
    if (quoted && !*end)
        return FAIL(error, MUSTER_INVALID, "the value of %.40s lacks its closing quote", *key);
    *line = end + (*end != '\0');
    *end = '\0';
    if (!**value)
        return FAIL(error, MUSTER_INVALID, "%.40s has no value", *key);
    return MUSTER_OK;
}

static muster_status parse_count(const char *key, const char *text, int min, int max, int *count,
                                 muster_error *error)
{
    int64_t value;
    TRY(parse_integer(key, text, min, max, &value, error));
    *count = (int)value;
    return MUSTER_OK;
}

static muster_status parse_point(struct reference *row, const char *size, const char *busbw,
                                 muster_error *error)
{
    struct reference_point *point = row->points;
    while (point->bytes)
        point++;
    if (point == row->points + REFERENCE_MAX_POINTS)
        return FAIL(error, MUSTER_INVALID, "it has more than %d sizes", REFERENCE_MAX_POINTS);
    TRY(parse_size("a size", size, &point->bytes, error));
    if (point->bytes <= (point > row->points ? point[-1].bytes : 0))
        return FAIL(error, MUSTER_INVALID, "its sizes must be above 0 and rise, but %.40s does not",
                    size);
    return parse_number("a busbw in GB/s", busbw, MIN_BUSBW, MAX_BUSBW, &point->busbw, error);
}

static muster_status parse_values(struct reference *row, char *values[KEYS], muster_error *error)
{
    for (int key = 0; key < REQUIRED_KEYS; key++)
        if (!values[key])
            return FAIL(error, MUSTER_INVALID, "it lacks %s=", keys[key]);
    if (!row->points[0].bytes)
        return FAIL(error, MUSTER_INVALID, "it lacks a size and its busbw, such as 8G=480");
    row->gpu = values[GPU];
    row->collective = values[COLLECTIVE];
    row->source = values[SOURCE] ? values[SOURCE] : "which names no source";
    TRY(collective_name_check("collective", row->collective, error));
    TRY(parse_count("gpus_per_host", values[GPUS_PER_HOST], 1, MAX_GPUS, &row->gpus_per_host,
                    error));
    char *max_hosts = strchr(values[HOSTS] + 1, '-');
    if (max_hosts)
        *max_hosts++ = '\0';
    TRY(parse_count("hosts", values[HOSTS], 1, MOST_HOSTS, &row->hosts, error));
    TRY(parse_count("the end of the range of hosts", max_hosts ? max_hosts : values[HOSTS],
                    row->hosts, MOST_HOSTS, &row->max_hosts, error));
    if (values[WITHOUT_NVLS])
        TRY(parse_number("without_nvls", values[WITHOUT_NVLS], MIN_BUSBW,
                         reference_last_point(row)->busbw, &row->without_nvls, error));
    if (values[TOLERANCE]) {
        char *last = values[TOLERANCE] + strlen(values[TOLERANCE]) - 1;
        if (*last != '%')
            return parse_invalid("tolerance", values[TOLERANCE], "a percentage, such as 5%", error);
        *last = '\0';
        TRY(parse_number("tolerance", values[TOLERANCE], 0, 90, &row->tolerance, error));
        /* 0 stands for the default, so the user's 0% becomes a very small tolerance. */
        row->tolerance = row->tolerance / 100 + 1e-12;
    }
    bool is_gate = true;
    if (values[GATE])
        TRY(parse_switch("gate", values[GATE], &is_gate, error));
    row->is_range = !is_gate;
    return MUSTER_OK;
}

static muster_status parse_reference(struct reference *row, char *line, muster_error *error)
{
    char *values[KEYS] = {0}, *key, *value;
    for (; *line && *line != '#'; line += strspn(line, BLANKS)) {
        int index;
        TRY(parse_pair(&line, &key, &value, error));
        if (isdigit((unsigned char)*key)) {
            TRY(parse_point(row, key, value, error));
            continue;
        }
        TRY(parse_choice("a key that is not a size", key, keys, KEYS, &index, error));
        if (values[index])
            return FAIL(error, MUSTER_INVALID, "it has %s= twice", keys[index]);
        values[index] = value;
    }
    return parse_values(row, values, error);
}

static bool overlap(const struct reference *one, const struct reference *other)
{
    if (strcmp(one->collective, other->collective) != 0 ||
        one->gpus_per_host != other->gpus_per_host || one->hosts > other->max_hosts ||
        other->hosts > one->max_hosts)
        return false;
    const struct gpu_model *model = gpu_model_of_name(one->gpu);
    return model ? model == gpu_model_of_name(other->gpu) : strcasecmp(one->gpu, other->gpu) == 0;
}

static muster_status add_reference(struct user_references *references, char *line,
                                   muster_error *error)
{
    if (references->count == MAX_REFERENCES)
        return FAIL(error, MUSTER_INVALID, "a file may have %d references", MAX_REFERENCES);
    struct reference row = {0};
    TRY(parse_reference(&row, line, error));
    for (int i = 0; i < references->count; i++)
        if (overlap(&references->list[i], &row))
            return FAIL(error, MUSTER_INVALID,
                        "an earlier line already has a reference for %s on this system",
                        row.collective);
    return list_append(&references->list, &references->count, &row, sizeof row, error);
}

static muster_status parse_format(char *line, muster_error *error)
{
    char *rest;
    const char *name = strtok_r(line, BLANKS, &rest), *version = strtok_r(NULL, BLANKS, &rest);
    const char *more = strtok_r(NULL, BLANKS, &rest);
    if (strcmp(name, REFERENCES_FORMAT) != 0 || !version || (more && *more != '#'))
        return FAIL(error, MUSTER_INVALID,
                    "a file of references begins with the line '" REFERENCES_FORMAT " 1'");
    if (strcmp(version, "1") != 0)
        return FAIL(error, MUSTER_INVALID,
                    "its format has version %.20s, and this Muster reads version 1", version);
    return MUSTER_OK;
}

muster_status user_references_parse(struct user_references *references, char *text,
                                    muster_error *error)
{
    *references = (struct user_references){.text = text_format_utf8(text)};
    free(text);
    if (!references->text)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    bool has_format = false;
    char *rest = references->text;
    for (size_t number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        reader_copy(line, strlen(line) + 1, line);
        if (!*line || *line == '#')
            continue;
        muster_error cause;
        const muster_status status =
            has_format ? add_reference(references, line, &cause) : parse_format(line, &cause);
        if (status != MUSTER_OK)
            return FAIL(error, status, "line %zu: %s", number, cause.text);
        has_format = true;
    }
    if (references->count == 0)
        return FAIL(error, MUSTER_INVALID, "it holds no reference");
    return MUSTER_OK;
}

muster_status user_references_read(struct user_references *references, const char *path,
                                   muster_error *error)
{
    char *text = NULL;
    muster_error cause;
    muster_status status = text_file_load(path, MIB, &text, &cause);
    if (status == MUSTER_OK)
        status = user_references_parse(references, text, &cause);
    return status == MUSTER_OK ? status : FAIL(error, status, "'%s': %s", path, cause.text);
}

void reference_print_line(FILE *stream, const struct reference *reference)
{
    const char *quote = strpbrk(reference->gpu, " \t") ? "\"" : "";
    fprintf(stream, "gpu=%s%s%s gpus_per_host=%d hosts=%d", quote, reference->gpu, quote,
            reference->gpus_per_host, reference->hosts);
    if (reference->max_hosts > reference->hosts)
        fprintf(stream, "-%d", reference->max_hosts);
    fprintf(stream, " collective=%s", reference->collective);
    for (const struct reference_point *point = reference->points; point->bytes; point++) {
        const int unit = (int)size_min((uint64_t)__builtin_ctzll(point->bytes) / 10, 3);
        fprintf(stream, " %" PRIu64 "%c=%g", point->bytes >> 10 * unit, "BKMG"[unit],
                point -> busbw);
    }
    if (reference->without_nvls > 0)
        fprintf(stream, " without_nvls=%g", reference->without_nvls);
    if (reference->tolerance > 0)
        fprintf(stream, " tolerance=%.3g%%", 100 * reference->tolerance);
    fprintf(stream, "%s source=\"%s\"\n", reference->is_range ? " gate=0" : "", reference->source);
}

void user_references_free(struct user_references *references)
{
    free(references->list);
    free(references->text);
    *references = (struct user_references){0};
}
