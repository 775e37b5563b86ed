/* Runs from JSON: nccl-tests', Muster's, which extends it, and that of `muster accept`. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "formats/results.h"
#include "tools/fields.h"
#include "tools/runs/evidence.h"
#include "tools/runs/log_devices.h"
#include "tools/runs/log_paths.h"
#include "tools/runs/naming.h"
#include "tools/runs/reader.h"

enum { KNOWN_VERSION = 1 };

/* nccl-tests' booleans are strings. */
static bool is_not_okay(const json_t *check)
{
    return json_is_false(json_object_get(check, "okay")) || field_is(check, "okay", "false");
}

static struct saved_half take_half(const json_t *result, const char *key, uint64_t bytes)
{
    const json_t *half = json_object_get(result, key);
    const json_t *wrong = json_object_get(half, "nwrong");
    struct saved_half taken = {
        .time_us = field_number(half, "time"),
        .algbw = field_number(half, "alg_bw"),
        .busbw = field_number(half, "bus_bw"),
        .wrong = reader_wrong(json_is_number(wrong) ? json_number_value(wrong) : NAN)};
    if (taken.time_us == 0)
        taken.time_us =
            field_number(json_object_get(json_object_get(result, "muster"), key), "time_us");
    if (taken.time_us == 0)
        taken.time_us = reader_time_from_algbw(bytes, taken.algbw);
    return taken;
}

static muster_status take_row(struct saved_run *run, const json_t *result, muster_error *error)
{
    const json_t *size = json_object_get(result, "size");
    const json_t *root = json_object_get(result, "root");
    if (!json_is_integer(size) || json_integer_value(size) < 0 || !*field_text(result, "type"))
        return FAIL(error, MUSTER_INVALID, "results[%zu] lacks its size or type", run->row_count);
    const double root_rank = json_is_string(root)   ? strtod(json_string_value(root), NULL)
                             : json_is_number(root) ? json_number_value(root)
                                                    : -1;
    struct saved_row row = {.bytes = (uint64_t)json_integer_value(size),
                            .root = root_rank < 0 ? -1 : reader_count(root_rank)};
    READER_COPY(row.type, field_text(result, "type"));
    READER_COPY(row.op, field_text(result, "redop"));
    for (int half = 0; half < PLACEMENTS; half++)
        row.halves[half] = take_half(result, placement_keys[half], row.bytes);
    return reader_add_row(run, &row, error);
}

static void take_devices(struct saved_run *run, const json_t *config, bool by_process)
{
    /* nccl-tests lists only the first device of each process. */
    const int each =
        by_process ? reader_count(field_number(config, "nthreads") * field_number(config, "ngpus"))
                   : 1;
    struct log_devices devices = {0};
    for (size_t i = 0; i < field_count(config, "devices"); i++) {
        const json_t *device = field_item(config, "devices", i);
        log_devices_add(&devices, run,
                        &(struct listed_device){.rank = (double)i * fmax(each, 1),
                                                .group = field_number(device, "group"),
                                                .ranks = fmax(each, 1),
                                                .number = field_number(device, "device"),
                                                .host = field_text(device, "hostname"),
                                                .bus = field_text(device, "device_hex"),
                                                .name = field_text(device, "device_info")});
    }
    log_devices_finish(&devices, run);
}

static muster_status take_paths(struct saved_run *run, const json_t *document, muster_error *error)
{
    struct saved_paths *paths = &run->paths;
    for (size_t i = 0; i < field_count(document, "env"); i++) {
        const char *setting = json_string_value(field_item(document, "env", i));
        if (setting && strncmp(setting, "NCCL_", 5) == 0)
            log_paths_take_settings(paths, setting);
    }
    const json_t *ours = json_object_get(json_object_get(document, "muster"), "config");
    const json_t *registers = json_object_get(ours, "local_register");
    paths->plain_buffers =
        field_is(ours, "engine", "muster") && registers && json_number_value(registers) == 0;

    struct run_evidence evidence;
    TRY(run_evidence_read(&evidence, document, error));
    for (int i = 0; i < evidence.count; i++) {
        const struct run_record *record = &evidence.list[i];
        if (record->kind == RECORD_TRANSPORT)
            paths->transports |= 1U << record->what;
        else if (record->kind == RECORD_FALLBACK)
            paths->fallbacks |= 1U << record->what;
    }
    run_evidence_free(&evidence);
    return MUSTER_OK;
}

static void take_ending(struct saved_run *run, const json_t *document)
{
    const json_t *errors = json_object_get(document, "errors");
    const json_t *bounds = json_object_get(document, "out_of_bounds");
    const json_t *average = json_object_get(document, "average_bus_bandwidth");
    const json_t *muster = json_object_get(document, "muster");
    const char *status = field_text(muster, "status");
    const bool finished =
        bounds && average && (!muster || !strcmp(status, "passed") || !strcmp(status, "failed"));
    for (size_t i = 0; i < json_array_size(errors); i++) {
        const char *text = json_string_value(json_array_get(errors, i));
        if (text && *text)
            reader_end_badly(run, finished ? ENDED_FAILED : ENDED_UNFINISHED, "%s", text);
    }
    if (is_not_okay(bounds) || field_number(bounds, "count") != 0)
        reader_end_badly(run, ENDED_FAILED, "wrong data");
    if (is_not_okay(average))
        reader_end_badly(run, ENDED_FAILED, "its average is below NCCL_TESTS_MIN_BW");
    if (strcmp(status, "failed") == 0)
        reader_end_badly(run, ENDED_FAILED, "its status is 'failed'");
    if (!finished)
        reader_end_badly(run, ENDED_UNFINISHED, "it ends before its summary");
}

static muster_status check_version(const json_t *object, const char *key, muster_error *error)
{
    if (field_number(object, key) > KNOWN_VERSION)
        return FAIL(error, MUSTER_INVALID, "its format has version %g; use a newer Muster",
                    field_number(object, key));
    return MUSTER_OK;
}

static muster_status take_benchmark(struct saved_runs *runs, const json_t *document,
                                    const char *source, muster_error *error)
{
    const json_t *results = json_object_get(document, "results");
    const json_t *arguments = json_object_get(document, "args");
    const json_t *muster = json_object_get(document, "muster");
    const json_t *ours = json_object_get(muster, "config");
    if (!json_is_array(results) && !json_is_array(arguments))
        return FAIL(error, MUSTER_INVALID,
                    "it is JSON, but neither a benchmark's nor that of muster accept");
    TRY(check_version(muster, "format_version", error));
    struct saved_run *run;
    TRY(reader_add_run(runs, &run, error));
    for (size_t i = 0; i < json_array_size(results); i++)
        TRY(take_row(run, json_array_get(results, i), error));
    const char *program = json_string_value(json_array_get(arguments, 0));
    naming_take_program(run, program ? program : "");
    naming_take_program(run, field_text(muster, "program"));
    READER_COPY(run->engine, muster ? field_text(ours, "engine") : "nccl");
    reader_set_nccl_version(run, json_integer_value(json_object_get(document, "nccl_version")));
    if (*field_text(ours, "engine_version"))
        READER_COPY(run->engine_version, field_text(ours, "engine_version"));
    else if (strcmp(run->engine, "muster") == 0)
        READER_COPY(run->engine_version, field_text(muster, "version"));
    take_devices(run, json_object_get(document, "config"), !muster);
    naming_infer(run, &(struct naming_clues){source, 0, true});
    take_ending(run, document);
    return take_paths(run, document, error);
}

muster_status read_json(struct saved_runs *runs, const json_t *document, const char *source,
                        muster_error *error)
{
    if (!field_is(document, "format", "muster-accept"))
        return take_benchmark(runs, document, source, error);
    TRY(check_version(document, "version", error));
    const json_t *list = json_object_get(document, "runs");
    for (size_t i = 0; i < json_array_size(list); i++) {
        TRY(take_benchmark(runs, json_array_get(list, i), source, error));
        READER_COPY(runs->list[runs->count - 1].acceptance, field_text(document, "verdict"));
    }
    return MUSTER_OK;
}

/*
 * nccl-tests writes as it goes, so a run that was killed leaves brackets open. This closes them
 * after the last whole row, in place. False if the text is not cut off, or holds nothing whole.
 */
static bool close_cut_off(char *text)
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
static muster_status take_next(struct saved_runs *runs, char **text, const char *source,
                               muster_error *error)
{
    json_error_t flaw;
    json_t *document = json_loads(*text, JSON_DISABLE_EOF_CHECK, &flaw);
    const bool cut_off = !document && close_cut_off(*text);
    if (cut_off)
        document = json_loads(*text, 0, &flaw);
    if (!document)
        return FAIL(error, MUSTER_INVALID, "its JSON is broken at line %d, column %d%s: %s",
                    flaw.line, flaw.column, runs->count ? " after the last whole run" : "",
                    flaw.text);
    *text += cut_off ? strlen(*text) : (size_t)flaw.position;
    const size_t first = runs->count;
    muster_status status =
        json_is_array(document) ? MUSTER_OK : read_json(runs, document, source, error);
    for (size_t i = 0; status == MUSTER_OK && i < json_array_size(document); i++)
        status = read_json(runs, json_array_get(document, i), source, error);
    json_decref(document);
    if (cut_off && runs->count == first)
        return FAIL(error, MUSTER_INVALID, "its JSON is cut off before a run");
    for (size_t i = first; cut_off && i < runs->count; i++)
        reader_end_badly(&runs->list[i], ENDED_UNFINISHED, "its file is cut off");
    return status;
}

muster_status read_json_text(struct saved_runs *runs, char *text, const char *source,
                             muster_error *error)
{
    while (*(text += strspn(text, " \t\n")))
        TRY(take_next(runs, &text, source, error));
    return MUSTER_OK;
}
