/* Collecting typed facts. */
#include "common/run_record/record_list.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "common/list.h"
#include "common/sizes.h"

struct run_record record_make(enum record_kind kind, int what, enum record_source source, int rank,
                              const char *format, ...)
{
    struct run_record record = {kind,         what,       source,
                                .rank = rank, .peer = -1, .unix_us = clock_unix_us(clock_now())};
    FORMAT_INTO(record.text.text, format);
    return record;
}

struct run_record record_fault(enum fallback_kind kind, enum record_source source, int rank,
                               const char *text)
{
    struct run_record record = record_make(RECORD_FALLBACK, kind, source, rank, "%s", text);
    record.degrades = true;
    return record;
}

void record_tidy_cause(struct run_record *record)
{
    struct run_record tidy =
        record_make(RECORD_CAUSE, (int)size_min((unsigned)record->what, CAUSE_KINDS - 1),
                    SOURCE_MUSTER, record->rank, "%.511s", record->text.text);
    tidy.in_doubt = *(const uint8_t *)&record->in_doubt != 0;
    tidy.fits = record->fits & ((1U << CAUSE_KINDS) - 1);
    tidy.peer = record->peer;
    tidy.unix_us = record->unix_us;
    snprintf(tidy.nic, sizeof tidy.nic, "%.63s", record->nic);
    snprintf(tidy.peer_nic, sizeof tidy.peer_nic, "%.63s", record->peer_nic);
    *record = tidy;
}

static bool is_same_fact(const struct record_entry *one, const struct record_entry *other)
{
    const struct run_record *a = &one->record, *b = &other->record;
    if (a->kind != b->kind || a->what != b->what || strcmp(a->nic, b->nic) != 0)
        return false;
    if (a->kind == RECORD_STRAGGLER)
        return memcmp(one->ranks, other->ranks, sizeof one->ranks) == 0;
    return a->source == b->source && a->degrades == b->degrades && a->fits == b->fits &&
           a->peer == b->peer && a->driver_error == b->driver_error && a->value == b->value &&
           a->count == b->count && strcmp(a->peer_nic, b->peer_nic) == 0 &&
           strcmp(a->text.text, b->text.text) == 0;
}

/* A slow link keeps its worst figure, which a longer span of time would only dilute. */
static void merge(struct record_entry *known, const struct record_entry *entry)
{
    const uint64_t first_seen = known->record.unix_us;
    if (entry->record.count > known->record.count || entry->record.value > known->record.value)
        known->record = entry->record;
    known->record.unix_us = first_seen;
    for (size_t i = 0; i < COUNT_OF(known->ranks); i++)
        known->ranks[i] |= entry->ranks[i];
}

void record_list_add_entry(struct record_list *list, const struct record_entry *entry)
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

void record_list_add(struct record_list *list, struct run_record record)
{
    struct record_entry entry = {.record = record};
    record_entry_include(&entry, record.rank);
    record_list_add_entry(list, &entry);
}

bool record_list_get(struct record_list *list, int index, struct record_entry *entry)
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

muster_status record_list_status(struct record_list *list, muster_error *error)
{
    pthread_mutex_lock(&list->lock);
    const bool incomplete = list->incomplete;
    pthread_mutex_unlock(&list->lock);
    return incomplete ? FAIL_MEMORY(error, "no memory to record a fallback") : MUSTER_OK;
}

void record_list_free(struct record_list *list)
{
    free(list->entries);
    *list = (struct record_list){0};
}
