/* Reading the typed facts in a benchmark's JSON, which perf/output/results_json.c writes. */
#include "tools/runs/evidence.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/list.h"
#include "common/sizes.h"
#include "formats/results.h"
#include "tools/fields.h"

#define COPY_FIELD(place, object, key) snprintf(place, sizeof(place), "%s", field_text(object, key))

muster_status run_evidence_add(struct run_evidence *evidence, const struct run_record *record,
                               muster_error *error)
{
    return list_append(&evidence->list, &evidence->count, record, sizeof *record, error);
}

static int rank_of(const json_t *value)
{
    const json_int_t rank = json_is_integer(value) ? json_integer_value(value) : -1;
    return rank >= 0 && rank <= INT32_MAX ? (int)rank : -1;
}

static uint64_t natural_at(const json_t *object, const char *key)
{
    const double value = field_number(object, key);
    return value > 0 && value < 0x1p63 ? (uint64_t)value : 0;
}

static muster_status look_up(const json_t *value, const char *const *names, int count, int *index,
                             muster_error *error)
{
    const char *name = json_is_string(value) ? json_string_value(value) : "";
    for (*index = 0; *index < count; ++*index)
        if (strcmp(name, names[*index]) == 0)
            return MUSTER_OK;
    return FAIL(error, MUSTER_INVALID, "this version of Muster does not know \"%s\"", name);
}

/* The members that failovers share with the other kinds. */
static struct run_record read_link(enum record_kind kind, const json_t *entry)
{
    struct run_record record = {.kind = kind,
                                .degrades = json_is_true(json_object_get(entry, "degrades")),
                                .rank = rank_of(json_object_get(entry, "rank")),
                                .peer = rank_of(json_object_get(entry, "peer")),
                                .unix_us = natural_at(entry, "unix_us")};
    COPY_FIELD(record.nic, entry, "nic");
    COPY_FIELD(record.peer_nic, entry, "peer_nic");
    return record;
}

static muster_status read_failover(struct run_evidence *evidence, const json_t *entry,
                                   muster_error *error)
{
    const struct record_names *names = &record_names[RECORD_FAILOVER];
    struct run_record record = read_link(RECORD_FAILOVER, entry);
    TRY(look_up(json_object_get(entry, "event"), names->whats, names->count, &record.what, error));
    record.source =
        json_is_true(json_object_get(entry, "port_down")) ? SOURCE_HARDWARE : SOURCE_MUSTER;
    error_format(&record.text, "rail %s: %s", names->whats[record.what],
                 field_text(entry, "cause"));
    return run_evidence_add(evidence, &record, error);
}

static muster_status read_entry(struct run_evidence *evidence, enum record_kind kind,
                                const json_t *entry, muster_error *error)
{
    const struct record_names *names = &record_names[kind];
    struct run_record record = read_link(kind, entry);
    int index = 0;
    TRY(look_up(json_object_get(entry, "kind"), names->whats, names->count, &record.what, error));
    TRY(look_up(json_object_get(entry, "source"), record_source_names, SOURCE_KINDS, &index,
                error));
    record.source = (enum record_source)index;
    for (size_t i = 0; i < field_count(entry, "fits"); i++) {
        TRY(look_up(field_item(entry, "fits", i), cause_names, CAUSE_KINDS, &index, error));
        record.fits |= 1U << index;
    }
    record.in_doubt = json_is_true(json_object_get(entry, "in_doubt"));
    record.driver_error = (int)size_min(natural_at(entry, "driver_error"), INT32_MAX);
    record.value = field_number(entry, "value");
    record.count = natural_at(entry, "count");
    COPY_FIELD(record.text.text, entry, "text");
    for (size_t i = 0; i < size_max(field_count(entry, "ranks"), 1); i++) {
        record.rank = rank_of(field_item(entry, "ranks", i));
        TRY(run_evidence_add(evidence, &record, error));
    }
    return MUSTER_OK;
}

static muster_status read_wrong_data(struct run_evidence *evidence, const json_t *row,
                                     enum placement placement, muster_error *error)
{
    const json_t *additions = json_object_get(row, "muster");
    const json_t *half = json_object_get(additions, placement_keys[placement]);
    const json_t *first = json_object_get(half, "first_wrong");
    struct run_record record = {
        .kind = RECORD_WRONG_DATA,
        .what = placement,
        .degrades = true,
        .rank = rank_of(json_object_get(first, "rank")),
        .peer = -1,
        .count = natural_at(json_object_get(row, placement_keys[placement]), "nwrong"),
        .unix_us = natural_at(additions, "unix_us"),
        .bytes = natural_at(row, "size")};
    if (record.count == 0 && natural_at(half, "failed_checks") == 0)
        return MUSTER_OK;
    COPY_FIELD(record.expected, first, "expected");
    COPY_FIELD(record.found, first, "found");
    error_format(&record.text, "%" PRIu64 " wrong elements at %" PRIu64 " bytes", record.count,
                 record.bytes);
    return run_evidence_add(evidence, &record, error);
}

static muster_status read_records(struct run_evidence *evidence, const json_t *document,
                                  muster_error *error)
{
    const json_t *muster = json_object_get(document, "muster");
    evidence->typed = json_is_array(json_object_get(muster, record_names[RECORD_FALLBACK].key));
    for (enum record_kind kind = 0; kind < RECORD_WRONG_DATA; kind++) {
        const char *key = record_names[kind].key;
        for (size_t i = 0; i < field_count(muster, key); i++) {
            const json_t *entry = field_item(muster, key, i);
            const muster_status status = kind == RECORD_FAILOVER
                                             ? read_failover(evidence, entry, error)
                                             : read_entry(evidence, kind, entry, error);
            if (status != MUSTER_OK)
                return FAIL(error, status, "muster.%s[%zu]: %s", key, i, error->text);
        }
    }
    for (size_t i = 0; i < field_count(document, "results") * PLACEMENTS; i++)
        TRY(read_wrong_data(evidence, field_item(document, "results", i / PLACEMENTS),
                            i % PLACEMENTS, error));
    return MUSTER_OK;
}

muster_status run_evidence_read(struct run_evidence *evidence, const json_t *document,
                                muster_error *error)
{
    muster_error reason;
    *evidence = (struct run_evidence){0};
    const muster_status status = read_records(evidence, document, &reason);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    run_evidence_free(evidence);
    return FAIL(error, status, "%s", reason.text);
}

void run_evidence_free(struct run_evidence *evidence)
{
    free(evidence->list);
    *evidence = (struct run_evidence){0};
}

const struct run_record *run_evidence_find(const struct run_evidence *evidence,
                                           enum record_kind kind, int what)
{
    for (int i = 0; i < evidence->count; i++)
        if (evidence->list[i].kind == kind &&
            (what == RECORD_ANY || evidence->list[i].what == what))
            return &evidence->list[i];
    return NULL;
}
