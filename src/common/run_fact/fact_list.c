/* Collecting the facts about a run. */
#include "common/run_fact/fact_list.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "common/list.h"
#include "common/sizes.h"

struct run_fact run_fact_make(enum fact_kind kind, int subkind, enum fact_source source, int rank,
                              const char *format, ...)
{
    struct run_fact fact = {kind,         subkind,    source,
                            .rank = rank, .peer = -1, .unix_us = clock_unix_us(clock_now())};
    FORMAT_INTO(fact.text.text, format);
    return fact;
}

struct run_fact run_fact_fault(enum fallback_kind kind, enum fact_source source, int rank,
                               const char *text)
{
    struct run_fact fact = run_fact_make(FACT_FALLBACK, kind, source, rank, "%s", text);
    fact.degrades = true;
    return fact;
}

void run_fact_sanitize_cause(struct run_fact *fact)
{
    struct run_fact tidy =
        run_fact_make(FACT_CAUSE, (int)size_min((unsigned)fact->subkind, CAUSE_KINDS - 1),
                      SOURCE_MUSTER, fact->rank, "%.511s", fact->text.text);
    tidy.in_doubt = *(const uint8_t *)&fact->in_doubt != 0;
    tidy.fits = fact->fits & ((1U << CAUSE_KINDS) - 1);
    tidy.peer = fact->peer;
    tidy.unix_us = fact->unix_us;
    snprintf(tidy.nic, sizeof tidy.nic, "%.63s", fact->nic);
    snprintf(tidy.peer_nic, sizeof tidy.peer_nic, "%.63s", fact->peer_nic);
    *fact = tidy;
}

static bool is_same_fact(const struct fact_entry *one, const struct fact_entry *other)
{
    const struct run_fact *a = &one->fact, *b = &other->fact;
    if (a->kind != b->kind || a->subkind != b->subkind || strcmp(a->nic, b->nic) != 0)
        return false;
    if (a->kind == FACT_STRAGGLER)
        return memcmp(one->ranks, other->ranks, sizeof one->ranks) == 0;
    return a->source == b->source && a->degrades == b->degrades && a->fits == b->fits &&
           a->peer == b->peer && a->driver_error == b->driver_error && a->value == b->value &&
           a->count == b->count && strcmp(a->peer_nic, b->peer_nic) == 0 &&
           strcmp(a->text.text, b->text.text) == 0;
}

/* A slow link keeps its worst figure, which a longer span of time would only dilute. */
static void merge(struct fact_entry *known, const struct fact_entry *entry)
{
    const uint64_t first_seen = known->fact.unix_us;
    if (entry->fact.count > known->fact.count || entry->fact.value > known->fact.value)
        known->fact = entry->fact;
    known->fact.unix_us = first_seen;
    for (size_t i = 0; i < COUNT_OF(known->ranks); i++)
        known->ranks[i] |= entry->ranks[i];
}

void fact_list_add_entry(struct fact_list *list, const struct fact_entry *entry)
{
    if (!list)
        return;
    pthread_mutex_lock(&list->lock);
    int index = 0;
    while (index < list->count && !is_same_fact(&list->entries[index], entry))
        index++;
    if (index < list->count)
        merge(&list->entries[index], entry);
    else if (list_append(&list->entries, &list->count, entry, sizeof *entry, NULL) != MUSTER_OK)
        list->incomplete = true;
    pthread_mutex_unlock(&list->lock);
}

void fact_list_add(struct fact_list *list, struct run_fact fact)
{
    struct fact_entry entry = {.fact = fact};
    fact_entry_add_rank(&entry, fact.rank);
    fact_list_add_entry(list, &entry);
}

bool fact_list_get(struct fact_list *list, int index, struct fact_entry *entry)
{
    if (!list)
        return false;
    pthread_mutex_lock(&list->lock);
    const bool exists = index < list->count;
    if (exists)
        *entry = list->entries[index];
    pthread_mutex_unlock(&list->lock);
    return exists;
}

muster_status fact_list_status(struct fact_list *list, muster_error *error)
{
    pthread_mutex_lock(&list->lock);
    const bool incomplete = list->incomplete;
    pthread_mutex_unlock(&list->lock);
    return incomplete ? FAIL_MEMORY(error, "no memory to record a fallback") : MUSTER_OK;
}

void fact_list_free(struct fact_list *list)
{
    free(list->entries);
    *list = (struct fact_list){0};
}
