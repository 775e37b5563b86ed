/*
 * The one reader of the JSON of benchmarks: that of nccl-tests, that of Muster, which extends it
 * (see perf/output/results_json.c), and the runs inside that of `muster accept`.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/list.h"
#include "common/sizes.h"
#include "formats/results.h"
#include "tools/json_fields.h"
#include "tools/readers/collective_name.h"
#include "tools/readers/device_list.h"
#include "tools/readers/group_rows.h"
#include "tools/readers/nccl_info.h"
#include "tools/readers/reader.h"

/* ---- Facts */

#define COPY_FIELD(place, object, key) \
    snprintf(place, sizeof(place), "%s", json_field_text(object, key))

static int read_rank(const json_t *value)
{
    const json_int_t rank = json_is_integer(value) ? json_integer_value(value) : -1;
    return rank >= 0 && rank <= INT32_MAX ? (int)rank : -1;
}

static uint64_t read_unsigned(const json_t *object, const char *key)
{
    const double value = json_field_number(object, key);
    return value > 0 && value < 0x1p63 ? (uint64_t)value : 0;
}

static muster_status find_name(const json_t *value, const char *const *names, int count, int *index,
                               muster_error *error)
{
    const char *name = json_is_string(value) ? json_string_value(value) : "";
    for (*index = 0; *index < count; ++*index)
        if (strcmp(name, names[*index]) == 0)
            return MUSTER_OK;
    return FAIL(error, MUSTER_INVALID, "this version of Muster does not know \"%s\"", name);
}

/* The members that failovers share with the other kinds. */
static struct run_fact read_common_members(enum fact_kind kind, const json_t *entry)
{
    struct run_fact fact = {.kind = kind,
                            .degrades = json_is_true(json_object_get(entry, "degrades")),
                            .rank = read_rank(json_object_get(entry, "rank")),
                            .peer = read_rank(json_object_get(entry, "peer")),
                            .unix_us = read_unsigned(entry, "unix_us")};
    COPY_FIELD(fact.nic, entry, "nic");
    COPY_FIELD(fact.peer_nic, entry, "peer_nic");
    return fact;
}

static muster_status read_failover(struct saved_facts *facts, const json_t *entry,
                                   muster_error *error)
{
    const struct fact_names *names = &run_fact_names[FACT_FAILOVER];
    struct run_fact fact = read_common_members(FACT_FAILOVER, entry);
    TRY(find_name(json_object_get(entry, "event"), names->subkinds, names->count, &fact.subkind,
                  error));
    fact.source =
        json_is_true(json_object_get(entry, "port_down")) ? SOURCE_HARDWARE : SOURCE_MUSTER;
    error_format(&fact.text, "rail %s: %s", names->subkinds[fact.subkind],
                 json_field_text(entry, "cause"));
    return saved_facts_add(facts, &fact, error);
}

static muster_status read_fact(struct saved_run *run, enum fact_kind kind, const json_t *entry,
                               muster_error *error)
{
    const struct fact_names *names = &run_fact_names[kind];
    struct run_fact fact = read_common_members(kind, entry);
    int index = 0;
    TRY(find_name(json_object_get(entry, "kind"), names->subkinds, names->count, &fact.subkind,
                  error));
    TRY(find_name(json_object_get(entry, "source"), run_fact_source_names, SOURCE_KINDS, &index,
                  error));
    fact.source = (enum fact_source)index;
    if (kind == FACT_TRANSPORT) {
        run->paths.transports |= 1U << fact.subkind;
        return MUSTER_OK;
    }
    if (kind == FACT_FALLBACK)
        run->paths.fallbacks |= 1U << fact.subkind;
    for (size_t i = 0; i < json_field_count(entry, "fits"); i++) {
        TRY(find_name(json_field_item(entry, "fits", i), cause_names, CAUSE_KINDS, &index, error));
        fact.fits |= 1U << index;
    }
    fact.in_doubt = json_is_true(json_object_get(entry, "in_doubt"));
    fact.driver_error = (int)size_min(read_unsigned(entry, "driver_error"), INT32_MAX);
    fact.value = json_field_number(entry, "value");
    fact.count = read_unsigned(entry, "count");
    COPY_FIELD(fact.text.text, entry, "text");
    for (size_t i = 0; i < size_max(json_field_count(entry, "ranks"), 1); i++) {
        fact.rank = read_rank(json_field_item(entry, "ranks", i));
        TRY(saved_facts_add(&run->facts, &fact, error));
    }
    return MUSTER_OK;
}

static muster_status read_wrong_data(struct saved_facts *facts, const json_t *row,
                                     enum placement placement, muster_error *error)
{
    const json_t *additions = json_object_get(row, "muster");
    const json_t *checks = json_object_get(additions, placement_keys[placement]);
    const json_t *first = json_object_get(checks, "first_wrong");
    struct run_fact fact = {
        .kind = FACT_WRONG_DATA,
        .subkind = placement,
        .degrades = true,
        .rank = read_rank(json_object_get(first, "rank")),
        .peer = -1,
        .count = read_unsigned(json_object_get(row, placement_keys[placement]), "nwrong"),
        .unix_us = read_unsigned(additions, "unix_us"),
        .bytes = read_unsigned(row, "size")};
    if ((fact.count == 0 && read_unsigned(checks, "failed_checks") == 0) ||
        saved_facts_find(facts, FACT_WRONG_DATA, placement))
        return MUSTER_OK;
    COPY_FIELD(fact.expected, first, "expected");
    COPY_FIELD(fact.found, first, "found");
    error_format(&fact.text, "%" PRIu64 " wrong elements at %" PRIu64 " bytes", fact.count,
                 fact.bytes);
    return saved_facts_add(facts, &fact, error);
}

/* Wrong data is read here, before the rows, so that a row that is refused cannot hide it. */
static muster_status read_facts(struct saved_run *run, const json_t *document, muster_error *error)
{
    const json_t *muster = json_object_get(document, "muster");
    run->facts.is_complete =
        json_is_array(json_object_get(muster, run_fact_names[FACT_FALLBACK].key));
    for (enum fact_kind kind = 0; kind < FACT_WRONG_DATA; kind++) {
        const char *key = run_fact_names[kind].key;
        for (size_t i = 0; i < json_field_count(muster, key); i++) {
            const json_t *entry = json_field_item(muster, key, i);
            muster_error cause;
            const muster_status status = kind == FACT_FAILOVER
                                             ? read_failover(&run->facts, entry, &cause)
                                             : read_fact(run, kind, entry, &cause);
            if (status != MUSTER_OK)
                return FAIL(error, status, "muster.%s[%zu]: %s", key, i, cause.text);
        }
    }
    for (size_t i = 0; i < json_field_count(document, "results"); i++)
        for (enum placement placement = 0; placement < PLACEMENTS; placement++)
            TRY(read_wrong_data(&run->facts, json_field_item(document, "results", i), placement,
                                error));
    return MUSTER_OK;
}

/* ---- One run */

enum { KNOWN_VERSION = 1 };

/* nccl-tests' booleans are strings. */
static bool is_not_okay(const json_t *check)
{
    return json_is_false(json_object_get(check, "okay")) || json_field_is(check, "okay", "false");
}

static struct row_figures read_figures(const json_t *result, const char *key, uint64_t bytes)
{
    const json_t *object = json_object_get(result, key);
    const json_t *wrong = json_object_get(object, "nwrong");
    struct row_figures figures = {
        .time_us = json_field_number(object, "time"),
        .algbw = json_field_number(object, "alg_bw"),
        .busbw = json_field_number(object, "bus_bw"),
        .wrong = reader_to_wrong_count(json_is_number(wrong) ? json_number_value(wrong) : NAN)};
    if (figures.time_us == 0)
        figures.time_us =
            json_field_number(json_object_get(json_object_get(result, "muster"), key), "time_us");
    if (figures.time_us == 0)
        figures.time_us = reader_time_from_algbw(bytes, figures.algbw);
    return figures;
}

static muster_status read_groups(struct saved_run *run, const json_t *additions,
                                 muster_error *error)
{
    for (size_t i = 0; i < json_field_count(additions, "groups"); i++) {
        const json_t *group = json_field_item(additions, "groups", i);
        struct saved_group_row row = {.group = reader_to_count(json_field_number(group, "group")),
                                      .row = run->row_count,
                                      .bytes = read_unsigned(group, "size")};
        for (enum placement placement = 0; placement < PLACEMENTS; placement++)
            row.placements[placement] = read_figures(group, placement_keys[placement], row.bytes);
        TRY(group_rows_add(run, &row, error));
    }
    return MUSTER_OK;
}

static muster_status read_row(struct saved_run *run, const json_t *result, muster_error *error)
{
    const json_t *size = json_object_get(result, "size");
    const json_t *root = json_object_get(result, "root");
    if (!json_is_integer(size) || json_integer_value(size) < 0 || !*json_field_text(result, "type"))
        return FAIL(error, MUSTER_INVALID,
                    "results[%zu] needs a type, and a size that is an integer", run->row_count);
    const double root_rank = json_is_string(root)   ? strtod(json_string_value(root), NULL)
                             : json_is_number(root) ? json_number_value(root)
                                                    : -1;
    struct saved_row row = {.bytes = (uint64_t)json_integer_value(size),
                            .root = root_rank < 0 ? -1 : reader_to_count(root_rank),
                            .unix_us = read_unsigned(json_object_get(result, "muster"), "unix_us")};
    READER_COPY(row.type, json_field_text(result, "type"));
    READER_COPY(row.op, json_field_text(result, "redop"));
    for (enum placement placement = 0; placement < PLACEMENTS; placement++) {
        const json_t *half = json_object_get(result, placement_keys[placement]);
        row.placements[placement] = read_figures(result, placement_keys[placement], row.bytes);
        reader_check_bitwise(run, row.bytes,
                             json_field_number(json_object_get(half, "bitwise"), "different_bits"));
    }
    TRY(reader_check_figures(run, row.bytes, row.placements, error));
    TRY(read_groups(run, json_object_get(result, "muster"), error));
    return reader_add_row(run, &row, error);
}

static muster_status read_devices(struct saved_run *run, const json_t *config, muster_error *error)
{
    /* nccl-tests lists only the first device of each process. */
    const int each = run->by_muster ? 1
                                    : reader_to_count(json_field_number(config, "nthreads") *
                                                      json_field_number(config, "ngpus"));
    run->devices = calloc(json_field_count(config, "devices") + 1, sizeof *run->devices);
    if (!run->devices)
        return FAIL_MEMORY(error, "out of host memory");
    struct device_list devices = {0};
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < json_field_count(config, "devices"); i++) {
        const json_t *device = json_field_item(config, "devices", i);
        struct saved_device *saved = &run->devices[run->device_count++];
        READER_COPY(saved->host, json_field_text(device, "hostname"));
        READER_COPY(saved->bus, json_field_text(device, "device_hex"));
        status = device_list_add(
            &devices, run,
            &(struct device_list_entry){.rank = (double)i * fmax(each, 1),
                                        .group = json_field_number(device, "group"),
                                        .ranks = fmax(each, 1),
                                        .number = json_field_number(device, "device"),
                                        .host = saved->host,
                                        .bus = saved->bus,
                                        .name = json_field_text(device, "device_info")},
            error);
    }
    device_list_finish(&devices, run);
    return status;
}

static void read_settings(struct saved_run *run, const json_t *document)
{
    const json_t *muster = json_object_get(document, "muster");
    const json_t *config = json_object_get(muster, "config");
    READER_COPY(run->engine, muster ? json_field_text(config, "engine") : "nccl");
    run->nccl_version = reader_to_count(json_field_number(document, "nccl_version"));
    reader_set_nccl_version(run, run->nccl_version);
    const bool is_musters_engine = strcmp(run->engine, "muster") == 0;
    if (*json_field_text(config, "engine_version"))
        READER_COPY(run->engine_version, json_field_text(config, "engine_version"));
    else if (is_musters_engine)
        READER_COPY(run->engine_version, json_field_text(muster, "version"));
    const json_t *registers = json_object_get(config, "local_register");
    run->paths.has_plain_buffers = registers && json_number_value(registers) == 0;
    run->paths.is_first_release =
        is_musters_engine && !json_object_get(muster, run_fact_names[FACT_FALLBACK].key);
    run->shared_gpu_max_ctas = reader_to_count(json_field_number(config, "shared_gpu_max_ctas"));
    for (size_t i = 0; i < json_field_count(document, "env"); i++) {
        const char *setting = json_string_value(json_field_item(document, "env", i));
        if (setting && strncmp(setting, "NCCL_", 5) == 0)
            nccl_info_parse_settings(&run->paths, setting);
    }
}

static void read_end(struct saved_run *run, const json_t *document)
{
    const json_t *errors = json_object_get(document, "errors");
    const json_t *bounds = json_object_get(document, "out_of_bounds");
    const json_t *average = json_object_get(document, "average_bus_bandwidth");
    const json_t *muster = json_object_get(document, "muster");
    const char *status = json_field_text(muster, "status");
    run->has_summary =
        bounds && average && (!muster || !strcmp(status, "passed") || !strcmp(status, "failed"));
    for (size_t i = 0; i < json_array_size(errors); i++) {
        const char *text = json_string_value(json_array_get(errors, i));
        if (text && *text)
            reader_set_end(run, run->has_summary ? RUN_FAILED : RUN_UNFINISHED, "%s", text);
    }
    if (is_not_okay(bounds) || json_field_number(bounds, "count") != 0)
        reader_set_end(run, RUN_FAILED, "wrong data");
    if (is_not_okay(json_object_get(document, "bitwise_mismatches")))
        reader_set_end(run, RUN_FAILED, "its results did not repeat bit for bit");
    if (is_not_okay(average))
        reader_set_end(run, RUN_FAILED, "its average is below NCCL_TESTS_MIN_BW");
    if (strcmp(status, "failed") == 0)
        reader_set_end(run, RUN_FAILED, "its status is 'failed'");
    if (!run->has_summary)
        reader_set_end(run, RUN_UNFINISHED, "it ends before its summary");
}

static muster_status check_version(const json_t *object, const char *key, muster_error *error)
{
    if (json_field_number(object, key) > KNOWN_VERSION)
        return FAIL(error, MUSTER_INVALID, "its format has version %g; use a newer Muster",
                    json_field_number(object, key));
    return MUSTER_OK;
}

static muster_status check_format(const json_t *document, muster_error *error)
{
    if (!json_is_array(json_object_get(document, "results")) &&
        !json_is_array(json_object_get(document, "args")))
        return FAIL(error, MUSTER_INVALID,
                    "it is JSON, but neither a benchmark's nor that of muster accept");
    return check_version(json_object_get(document, "muster"), "format_version", error);
}

static muster_status read_run(struct saved_run *run, const json_t *document, const char *source,
                              muster_error *error)
{
    const json_t *muster = json_object_get(document, "muster");
    run->by_muster = muster != NULL;
    read_settings(run, document);
    TRY(read_devices(run, json_object_get(document, "config"), error));
    TRY(read_facts(run, document, error));
    for (size_t i = 0; i < json_field_count(document, "results"); i++)
        TRY(read_row(run, json_field_item(document, "results", i), error));
    const char *program = json_string_value(json_field_item(document, "args", 0));
    collective_name_from_program(run, program ? program : "");
    collective_name_from_program(run, json_field_text(muster, "program"));
    collective_name_infer(run, &(struct collective_name_clues){source, 0, true});
    read_end(run, document);
    return MUSTER_OK;
}

muster_status saved_run_from_json(struct saved_run *run, const json_t *document,
                                  muster_error *error)
{
    *run = (struct saved_run){0};
    TRY(check_format(document, error));
    return read_run(run, document, "", error);
}

/* ---- Files */

static muster_status add_run(struct saved_runs *runs, const json_t *document, const char *source,
                             muster_error *error)
{
    struct saved_run *run;
    TRY(check_format(document, error));
    TRY(reader_add_run(runs, &run, error));
    return read_run(run, document, source, error);
}

muster_status read_json(struct saved_runs *runs, const json_t *document, const char *source,
                        muster_error *error)
{
    if (!json_field_is(document, "format", "muster-accept"))
        return add_run(runs, document, source, error);
    TRY(check_version(document, "version", error));
    for (size_t i = 0; i < json_field_count(document, "runs"); i++) {
        TRY(add_run(runs, json_field_item(document, "runs", i), source, error));
        READER_COPY(runs->list[runs->count - 1].acceptance, json_field_text(document, "verdict"));
    }
    return MUSTER_OK;
}

/*
 * nccl-tests writes as it goes, so a run that was killed leaves brackets open. This closes them in
 * place, after the last whole row. Returns false if the text is not cut off, or holds nothing
 * whole.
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

/* Reads the document at `*text`, or a list of documents, and moves past it. */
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
        reader_set_end(&runs->list[i], RUN_UNFINISHED, "its file is cut off");
    return status;
}

muster_status read_json_text(struct saved_runs *runs, char *text, const char *source,
                             muster_error *error)
{
    while (*(text += strspn(text, " \t\n")))
        TRY(read_next_document(runs, &text, source, error));
    return MUSTER_OK;
}
