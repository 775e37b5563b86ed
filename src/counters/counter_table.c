/* Turning readings into rises, also where a counter wraps, saturates or is reset. */
#include "counters/counter_table.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/list.h"

void counter_table_open(struct counter_table *table)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&table->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void counter_table_lock(struct counter_table *table)
{
    if (pthread_mutex_lock(&table->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&table->lock);
}

void counter_table_begin_activity(struct counter_table *table, const char *activity)
{
    if (strcmp(table->activity, activity) == 0)
        return;
    counter_table_lock(table);
    snprintf(table->activity, sizeof table->activity, "%s", activity);
    for (int i = 0; i < table->count; i++)
        table->counters[i].in_activity = 0;
    pthread_mutex_unlock(&table->lock);
}

static bool is_saturated(const struct tracked_counter *counter)
{
    const unsigned bits = counter->kind->saturating_bits;
    return bits && counter->rise.total == (UINT64_C(1) << bits) - 1;
}

struct tracked_counter *counter_table_add(struct counter_table *table,
                                          const struct counter_kind *kind, enum counter_group group,
                                          const struct counter_part *part, int index,
                                          uint64_t value)
{
    if (table->count == TABLE_MAX_COUNTERS) {
        counter_table_add_gap(table, group, NULL, false, "there are more than Muster can hold");
        return NULL;
    }
    const uint64_t now = clock_now();
    struct tracked_counter *counter = &table->counters[table->count];
    *counter = (struct tracked_counter){.kind = kind,
                                        .rise = {.part = *part,
                                                 .group = group,
                                                 .index = index,
                                                 .total = value,
                                                 .is_used = part->kind == COUNTER_PART_GPU},
                                        .readings = 1,
                                        .first_ns = now,
                                        .last_ns = now};
    counter->was_saturated = is_saturated(counter);
    host_name(counter->rise.host);
    snprintf(counter->rise.counter, sizeof counter->rise.counter, "%s", kind->key);
    counter_table_lock(table);
    table->count++;
    pthread_mutex_unlock(&table->lock);
    return counter;
}

static uint64_t step_to(struct tracked_counter *counter, uint64_t value)
{
    const uint64_t wrap = UINT64_C(1) << 32;
    const uint64_t last = counter->rise.total, before_zero = counter->before_zero;
    counter->before_zero = value > 0 ? 0 : last > 0 ? last : before_zero;

    /* A driver that fails may answer zero, and then go on from the old total. */
    if (value >= last)
        return value - (value >= before_zero ? last + before_zero : last);
    if (last < wrap && last - value > wrap / 4 * 3)
        return value + wrap - last;
    counter->was_reset = true;
    return value;
}

static void add_step(const struct counter_table *table, struct tracked_counter *counter,
                     uint64_t step, uint64_t now)
{
    struct counter_rise *rise = &counter->rise;
    if (rise->increase == 0)
        rise->from_us = clock_unix_us(counter->last_ns);
    rise->to_us = clock_unix_us(now);
    rise->in_other_activities |= rise->increase && strcmp(rise->activity, table->activity) != 0;
    rise->increase += step;
    counter->in_activity += step;
    if (counter->in_activity > counter->in_top) {
        counter->in_top = counter->in_activity;
        memcpy(rise->activity, table->activity, sizeof rise->activity);
    }
}

void counter_table_record(struct counter_table *table, struct tracked_counter *counter,
                          const uint64_t *value)
{
    const uint64_t now = clock_now();
    counter_table_lock(table);

    /* A device that has left the bus reads as all ones. */
    counter->is_lost = !value || *value == UINT32_MAX || *value == UINT64_MAX;
    if (!counter->is_lost) {
        const uint64_t step = step_to(counter, *value);
        if (step > 0)
            add_step(table, counter, step, now);
        counter->rise.total = *value;
        counter->was_saturated |= is_saturated(counter);
        counter->rise.is_at_least = counter->was_saturated || counter->was_reset;
        counter->rise.seconds = (double)(now - counter->first_ns) / NS_PER_S;
        counter->last_ns = now;
        counter->readings++;
    }
    pthread_mutex_unlock(&table->lock);
}

/* False if no gap has the same reason. */
static bool merge_gap(struct counter_gap *gaps, int count, const struct counter_gap *gap)
{
    for (struct counter_gap *other = gaps; other < gaps + count; other++) {
        const bool same_host = strcmp(other->host, gap->host) == 0;
        if (other->is_failure != gap->is_failure || strcmp(other->reason, gap->reason) != 0 ||
            (gap->is_failure ? !same_host : other->group != gap->group))
            continue;
        if (!same_host || strcmp(other->part.name, gap->part.name) != 0)
            other->other_parts += 1 + gap->other_parts;
        return true;
    }
    return false;
}

muster_status counter_report_add_gap(struct counter_report *report, const struct counter_gap *gap,
                                     muster_error *error)
{
    return merge_gap(report->gaps, report->gap_count, gap)
               ? MUSTER_OK
               : list_append(&report->gaps, &report->gap_count, gap, sizeof *gap, error);
}

static struct counter_gap make_gap(enum counter_group group, const struct counter_part *part,
                                   bool is_failure, const char *reason)
{
    struct counter_gap gap = {.part =
                                  part ? *part : (struct counter_part){.kind = COUNTER_PART_HOST},
                              .group = group,
                              .is_failure = is_failure};
    host_name(gap.host);
    snprintf(gap.reason, sizeof gap.reason, "%.119s", reason);
    return gap;
}

void counter_table_add_gap(struct counter_table *table, enum counter_group group,
                           const struct counter_part *part, bool is_failure, const char *reason)
{
    const struct counter_gap gap = make_gap(group, part, is_failure, reason);
    counter_table_lock(table);
    if (!merge_gap(table->gaps, table->gap_count, &gap) && table->gap_count < TABLE_MAX_GAPS)
        table->gaps[table->gap_count++] = gap;
    pthread_mutex_unlock(&table->lock);
}

/* Empty if no rise can have been missed. */
static muster_error blind_spot(const struct tracked_counter *counter)
{
    if (counter->is_lost)
        return phrase("they can no longer be read");
    if (counter->was_saturated)
        return phrase("%s has stopped at its highest value; `perfquery -R` clears it",
                      counter->kind->key);
    return phrase("%s", counter->was_reset ? "they were reset during the test" : "");
}

static muster_status report_locked(const struct counter_table *table, struct counter_report *report,
                                   muster_error *error)
{
    struct counter_gap previous = {0};
    for (int i = 0; i < table->gap_count; i++)
        TRY(counter_report_add_gap(report, &table->gaps[i], error));
    for (int i = 0; i < table->count; i++) {
        const struct tracked_counter *counter = &table->counters[i];
        const struct counter_rise *rise = &counter->rise;
        report->counters_read[rise->group] += counter->readings > 1;
        if (rise->increase > 0)
            TRY(list_append(&report->rises, &report->rise_count, rise, sizeof *rise, error));
        const muster_error reason = blind_spot(counter);
        if (!*reason.text ||
            (previous.group == rise->group && strcmp(previous.reason, reason.text) == 0 &&
             strcmp(previous.part.name, rise->part.name) == 0))
            continue;
        previous = make_gap(rise->group, &rise->part, false, reason.text);
        TRY(counter_report_add_gap(report, &previous, error));
    }
    return MUSTER_OK;
}

muster_status counter_table_report(struct counter_table *table, struct counter_report *report,
                                   muster_error *error)
{
    counter_table_lock(table);
    const muster_status status = report_locked(table, report, error);
    pthread_mutex_unlock(&table->lock);
    return status;
}
