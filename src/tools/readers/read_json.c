/* Runs from JSON: nccl-tests', Muster's, which extends it, and that of `muster accept`. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "formats/results.h"
#include "tools/json_fields.h"
#include "tools/readers/collective_name.h"
#include "tools/readers/device_list.h"
#include "tools/readers/nccl_info.h"
#include "tools/readers/read_facts.h"
#include "tools/readers/reader.h"

enum { KNOWN_VERSION = 1 };

/* nccl-tests' booleans are strings. */
static bool is_not_okay(const json_t *check)
{
    return json_is_false(json_object_get(check, "okay")) || json_field_is(check, "okay", "false");
}

static struct row_figures read_figures(const json_t *result, const char *key, uint64_t bytes)
{
    const json_t *half = json_object_get(result, key);
    const json_t *wrong = json_object_get(half, "nwrong");
    struct row_figures figures = {
        .time_us = json_field_number(half, "time"),
        .algbw = json_field_number(half, "alg_bw"),
        .busbw = json_field_number(half, "bus_bw"),
        .wrong = reader_to_wrong_count(json_is_number(wrong) ? json_number_value(wrong) : NAN)};
    if (figures.time_us == 0)
        figures.time_us =
            json_field_number(json_object_get(json_object_get(result, "muster"), key), "time_us");
    if (figures.time_us == 0)
        figures.time_us = reader_time_from_algbw(bytes, figures.algbw);
    return figures;
}

static muster_status read_row(struct saved_run *run, const json_t *result, muster_error *error)
{
    const json_t *size = json_object_get(result, "size");
    const json_t *root = json_object_get(result, "root");
    if (!json_is_integer(size) || json_integer_value(size) < 0 || !*json_field_text(result, "type"))
        return FAIL(error, MUSTER_INVALID, "results[%zu] lacks its size or type", run->row_count);
    const double root_rank = json_is_string(root)   ? strtod(json_string_value(root), NULL)
                             : json_is_number(root) ? json_number_value(root)
                                                    : -1;
    struct saved_row row = {.bytes = (uint64_t)json_integer_value(size),
                            .root = root_rank < 0 ? -1 : reader_to_count(root_rank)};
    READER_COPY_TEXT(row.type, json_field_text(result, "type"));
    READER_COPY_TEXT(row.op, json_field_text(result, "redop"));
    for (int half = 0; half < PLACEMENTS; half++)
        row.placements[half] = read_figures(result, placement_keys[half], row.bytes);
    return reader_add_row(run, &row, error);
}

static void read_devices(struct saved_run *run, const json_t *config, bool by_process)
{
    /* nccl-tests lists only the first device of each process. */
    const int each = by_process ? reader_to_count(json_field_number(config, "nthreads") *
                                                  json_field_number(config, "ngpus"))
                                : 1;
    struct device_list devices = {0};
    for (size_t i = 0; i < json_field_count(config, "devices"); i++) {
        const json_t *device = json_field_item(config, "devices", i);
        device_list_add(
            &devices, run,
            &(struct device_list_entry){.rank = (double)i * fmax(each, 1),
                                        .group = json_field_number(device, "group"),
                                        .ranks = fmax(each, 1),
                                        .number = json_field_number(device, "device"),
                                        .host = json_field_text(device, "hostname"),
                                        .bus = json_field_text(device, "device_hex"),
                                        .name = json_field_text(device, "device_info")});
    }
    device_list_finish(&devices, run);
}

static muster_status read_paths(struct saved_run *run, const json_t *document, muster_error *error)
{
    struct saved_paths *paths = &run->paths;
    for (size_t i = 0; i < json_field_count(document, "env"); i++) {
        const char *setting = json_string_value(json_field_item(document, "env", i));
        if (setting && strncmp(setting, "NCCL_", 5) == 0)
            nccl_info_parse_settings(paths, setting);
    }
    const json_t *muster_config = json_object_get(json_object_get(document, "muster"), "config");
    const json_t *registers = json_object_get(muster_config, "local_register");
    paths->plain_buffers = json_field_is(muster_config, "engine", "muster") && registers &&
                           json_number_value(registers) == 0;

    struct saved_facts facts;
    TRY(saved_facts_read(&facts, document, error));
    for (int i = 0; i < facts.count; i++) {
        const struct run_fact *fact = &facts.list[i];
        if (fact->kind == FACT_TRANSPORT)
            paths->transports |= 1U << fact->subkind;
        else if (fact->kind == FACT_FALLBACK)
            paths->fallbacks |= 1U << fact->subkind;
    }
    saved_facts_free(&facts);
    return MUSTER_OK;
}

static void read_end(struct saved_run *run, const json_t *document)
{
    const json_t *errors = json_object_get(document, "errors");
    const json_t *bounds = json_object_get(document, "out_of_bounds");
    const json_t *average = json_object_get(document, "average_bus_bandwidth");
    const json_t *muster = json_object_get(document, "muster");
    const char *status = json_field_text(muster, "status");
    const bool finished =
        bounds && average && (!muster || !strcmp(status, "passed") || !strcmp(status, "failed"));
    for (size_t i = 0; i < json_array_size(errors); i++) {
        const char *text = json_string_value(json_array_get(errors, i));
        if (text && *text)
            reader_set_bad_end(run, finished ? RUN_END_FAILED : RUN_END_UNFINISHED, "%s", text);
    }
    if (is_not_okay(bounds) || json_field_number(bounds, "count") != 0)
        reader_set_bad_end(run, RUN_END_FAILED, "wrong data");
    if (is_not_okay(average))
        reader_set_bad_end(run, RUN_END_FAILED, "its average is below NCCL_TESTS_MIN_BW");
    if (strcmp(status, "failed") == 0)
        reader_set_bad_end(run, RUN_END_FAILED, "its status is 'failed'");
    if (!finished)
        reader_set_bad_end(run, RUN_END_UNFINISHED, "it ends before its summary");
}

static muster_status check_version(const json_t *object, const char *key, muster_error *error)
{
    if (json_field_number(object, key) > KNOWN_VERSION)
        return FAIL(error, MUSTER_INVALID, "its format has version %g; use a newer Muster",
                    json_field_number(object, key));
    return MUSTER_OK;
}

static muster_status read_benchmark(struct saved_runs *runs, const json_t *document,
                                    const char *source, muster_error *error)
{
    const json_t *results = json_object_get(document, "results");
    const json_t *arguments = json_object_get(document, "args");
    const json_t *muster = json_object_get(document, "muster");
    const json_t *muster_config = json_object_get(muster, "config");
    if (!json_is_array(results) && !json_is_array(arguments))
        return FAIL(error, MUSTER_INVALID,
                    "it is JSON, but neither a benchmark's nor that of muster accept");
    TRY(check_version(muster, "format_version", error));
    struct saved_run *run;
    TRY(reader_add_run(runs, &run, error));
    for (size_t i = 0; i < json_array_size(results); i++)
        TRY(read_row(run, json_array_get(results, i), error));
    const char *program = json_string_value(json_array_get(arguments, 0));
    collective_name_from_program(run, program ? program : "");
    collective_name_from_program(run, json_field_text(muster, "program"));
    READER_COPY_TEXT(run->engine, muster ? json_field_text(muster_config, "engine") : "nccl");
    reader_set_nccl_version(run, json_integer_value(json_object_get(document, "nccl_version")));
    if (*json_field_text(muster_config, "engine_version"))
        READER_COPY_TEXT(run->engine_version, json_field_text(muster_config, "engine_version"));
    else if (strcmp(run->engine, "muster") == 0)
        READER_COPY_TEXT(run->engine_version, json_field_text(muster, "version"));
    read_devices(run, json_object_get(document, "config"), !muster);
    collective_name_infer(run, &(struct collective_name_clues){source, 0, true});
    read_end(run, document);
    return read_paths(run, document, error);
}

muster_status read_json(struct saved_runs *runs, const json_t *document, const char *source,
                        muster_error *error)
{
    if (!json_field_is(document, "format", "muster-accept"))
        return read_benchmark(runs, document, source, error);
    TRY(check_version(document, "version", error));
    const json_t *list = json_object_get(document, "runs");
    for (size_t i = 0; i < json_array_size(list); i++) {
        TRY(read_benchmark(runs, json_array_get(list, i), source, error));
        READER_COPY_TEXT(runs->list[runs->count - 1].acceptance,
                         json_field_text(document, "verdict"));
    }
    return MUSTER_OK;
}

/*
 * nccl-tests writes as it goes, so a run that was killed leaves brackets open. This closes them
 * after the last whole row, in place. False if the text is not cut off, or holds nothing whole.
 */
static bool close_truncated(char *text)
{
    enum { ROW_DEPTH = 2 };
    char closers[ROW_DEPTH + 1] = "", kept[ROW_DEPTH + 1] = "";
    char *whole = NULL;
    size_t depth = 0;
    bool quoted = false;
    for (char *at = text; *at; at++) {
        if (*at == '"') {
            quoted = !quoted;
        } else if (quoted) {
            at += *at == '\\' && at[1];
        } else if (*at == '{' || *at == '[') {
            if (depth < ROW_DEPTH)
                closers[ROW_DEPTH - 1 - depth] = *at == '{' ? '}' : ']';
            depth++;
        } else if (*at == '}' || *at == ']') {
            if (depth-- <= 1)
                return false;
            if (depth <= ROW_DEPTH && strnlen(at + 1, depth) == depth) {
                whole = at + 1;
                memcpy(kept, closers + ROW_DEPTH - depth, depth + 1);
            }
        }
    }
    if (whole)
        memcpy(whole, kept, strlen(kept) + 1);
    return whole != NULL;
}

/* Takes the document at `*text`, or a list of them, and moves past it. */
static muster_status read_next_document(struct saved_runs *runs, char **text, const char *source,
                                        muster_error *error)
{
    json_error_t json_error;
    json_t *document = json_loads(*text, JSON_DISABLE_EOF_CHECK, &json_error);
    const bool is_truncated = !document && close_truncated(*text);
    if (is_truncated)
        document = json_loads(*text, 0, &json_error);
    if (!document)
        return FAIL(error, MUSTER_INVALID, "its JSON is broken at line %d, column %d%s: %s",
                    json_error.line, json_error.column,
                    runs->count ? " after the last whole run" : "", json_error.text);
    *text += is_truncated ? strlen(*text) : (size_t)json_error.position;
    const size_t first = runs->count;
    muster_status status =
        json_is_array(document) ? MUSTER_OK : read_json(runs, document, source, error);
    for (size_t i = 0; status == MUSTER_OK && i < json_array_size(document); i++)
        status = read_json(runs, json_array_get(document, i), source, error);
    json_decref(document);
    if (is_truncated && runs->count == first)
        return FAIL(error, MUSTER_INVALID, "its JSON is cut off before a run");
    for (size_t i = first; is_truncated && i < runs->count; i++)
        reader_set_bad_end(&runs->list[i], RUN_END_UNFINISHED, "its file is cut off");
    return status;
}

muster_status read_json_text(struct saved_runs *runs, char *text, const char *source,
                             muster_error *error)
{
    while (*(text += strspn(text, " \t\n")))
        TRY(read_next_document(runs, &text, source, error));
    return MUSTER_OK;
}
