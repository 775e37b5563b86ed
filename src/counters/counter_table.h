/*
 * The counters of one host, and what their readings add up to. A table is plain bytes of a fixed
 * size, so it can lie in memory that processes share. One reader writes it. Its lock is never held
 * while a driver is asked.
 */
#ifndef MUSTER_COUNTERS_COUNTER_TABLE_H
#define MUSTER_COUNTERS_COUNTER_TABLE_H

#include <pthread.h>

#include "counters/counter_kinds.h"

enum { TABLE_MAX_COUNTERS = 8192, TABLE_MAX_GAPS = 64 };

struct tracked_counter {
    const struct counter_kind *kind;
    struct counter_rise rise; /* its `total` is the last reading */
    int readings;
    uint64_t first_ns, last_ns;
    uint64_t before_zero;         /* the reading before the last, if it then fell to zero */
    uint64_t in_activity, in_top; /* the rise in the current activity, and in that of `rise` */
    bool was_reset, was_saturated;
    bool is_lost; /* the last attempt to read it has failed */
};

struct counter_table {
    pthread_mutex_t lock;
    char activity[COUNTER_ACTIVITY_SIZE];
    int count, gap_count;
    struct counter_gap gaps[TABLE_MAX_GAPS];
    struct tracked_counter counters[TABLE_MAX_COUNTERS];
};

/* The table starts as zeros. There is nothing to close. */
void counter_table_open(struct counter_table *table);
void counter_table_lock(struct counter_table *table);

/* Later rises belong to this activity. */
void counter_table_begin_activity(struct counter_table *table, const char *activity);

/* Adds a counter with its first reading. If the table is full, it adds a gap and returns NULL. */
struct tracked_counter *counter_table_add(struct counter_table *table,
                                          const struct counter_kind *kind, enum counter_group group,
                                          const struct counter_part *part, int index,
                                          uint64_t value);

/* A later reading, or NULL if it has failed. */
void counter_table_record(struct counter_table *table, struct tracked_counter *counter,
                          const uint64_t *value);

/* `part` may be NULL. */
void counter_table_add_gap(struct counter_table *table, enum counter_group group,
                           const struct counter_part *part, bool is_failure, const char *reason);

/* Adds the table's rises and gaps to a report. */
muster_status counter_table_report(struct counter_table *table, struct counter_report *report,
                                   muster_error *error);

/* Gaps with the same reason become one, except the failures of different hosts. */
muster_status counter_report_add_gap(struct counter_report *report, const struct counter_gap *gap,
                                     muster_error *error);

#endif
