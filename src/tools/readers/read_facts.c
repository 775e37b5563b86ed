/* Reading the typed facts in a benchmark's JSON, which perf/output/results_json.c writes. */
#include "tools/readers/read_facts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/list.h"
#include "common/sizes.h"
#include "formats/results.h"
#include "tools/json_fields.h"

#define COPY_FIELD(place, object, key) \
    snprintf(place, sizeof(place), "%s", json_field_text(object, key))

muster_status saved_facts_add(struct saved_facts *facts, const struct run_fact *fact,
                              muster_error *error)
{
    return list_append(&facts->list, &facts->count, fact, sizeof *fact, error);
}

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

static muster_status read_entry(struct saved_facts *facts, enum fact_kind kind, const json_t *entry,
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
        TRY(saved_facts_add(facts, &fact, error));
    }
    return MUSTER_OK;
}

static muster_status read_wrong_data(struct saved_facts *facts, const json_t *row,
                                     enum placement placement, muster_error *error)
{
    const json_t *additions = json_object_get(row, "muster");
    const json_t *half = json_object_get(additions, placement_keys[placement]);
    const json_t *first = json_object_get(half, "first_wrong");
    struct run_fact fact = {
        .kind = FACT_WRONG_DATA,
        .subkind = placement,
        .degrades = true,
        .rank = read_rank(json_object_get(first, "rank")),
        .peer = -1,
        .count = read_unsigned(json_object_get(row, placement_keys[placement]), "nwrong"),
        .unix_us = read_unsigned(additions, "unix_us"),
        .bytes = read_unsigned(row, "size")};
    if (fact.count == 0 && read_unsigned(half, "failed_checks") == 0)
        return MUSTER_OK;
    COPY_FIELD(fact.expected, first, "expected");
    COPY_FIELD(fact.found, first, "found");
    error_format(&fact.text, "%" PRIu64 " wrong elements at %" PRIu64 " bytes", fact.count,
                 fact.bytes);
    return saved_facts_add(facts, &fact, error);
}

static muster_status read_all_facts(struct saved_facts *facts, const json_t *document,
                                    muster_error *error)
{
    const json_t *muster = json_object_get(document, "muster");
    facts->is_complete = json_is_array(json_object_get(muster, run_fact_names[FACT_FALLBACK].key));
    for (enum fact_kind kind = 0; kind < FACT_WRONG_DATA; kind++) {
        const char *key = run_fact_names[kind].key;
        for (size_t i = 0; i < json_field_count(muster, key); i++) {
            const json_t *entry = json_field_item(muster, key, i);
            const muster_status status = kind == FACT_FAILOVER
                                             ? read_failover(facts, entry, error)
                                             : read_entry(facts, kind, entry, error);
            if (status != MUSTER_OK)
                return FAIL(error, status, "muster.%s[%zu]: %s", key, i, error->text);
        }
    }
    for (size_t i = 0; i < json_field_count(document, "results") * PLACEMENTS; i++)
        TRY(read_wrong_data(facts, json_field_item(document, "results", i / PLACEMENTS),
                            i % PLACEMENTS, error));
    return MUSTER_OK;
}

muster_status saved_facts_read(struct saved_facts *facts, const json_t *document,
                               muster_error *error)
{
    muster_error reason;
    *facts = (struct saved_facts){0};
    const muster_status status = read_all_facts(facts, document, &reason);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    saved_facts_free(facts);
    return FAIL(error, status, "%s", reason.text);
}

void saved_facts_free(struct saved_facts *facts)
{
    free(facts->list);
    *facts = (struct saved_facts){0};
}

const struct run_fact *saved_facts_find(const struct saved_facts *facts, enum fact_kind kind,
                                        int subkind)
{
    for (int i = 0; i < facts->count; i++)
        if (facts->list[i].kind == kind &&
            (subkind == FACT_ANY || facts->list[i].subkind == subkind))
            return &facts->list[i];
    return NULL;
}
