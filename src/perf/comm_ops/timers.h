/* The times of comm_ops_perf. All ranks call these together, and rank 0 prints. */
#ifndef MUSTER_PERF_COMM_OPS_TIMERS_H
#define MUSTER_PERF_COMM_OPS_TIMERS_H

#include "perf/rank.h"

/* In the order of the summary. */
enum comm_timer {
    TIMER_BARRIER,
    TIMER_IDS,
    TIMER_INIT,
    TIMER_SPLIT,
    TIMER_GROW,
    TIMER_ALL_REDUCE,
    TIMER_FINALIZE,
    TIMER_DESTROY,
    TIMER_ABORT,
    TIMER_SHRINK,
    TIMER_SYNCHRONIZE,
    TIMER_KINDS
};

/* Start from zeros, and set the rank. */
struct comm_timers {
    struct rank *rank;
    bool on;

    /* The calls whose times rank 0 has not yet got. A time is NaN if this rank took no part. */
    int pending;
    uint8_t kinds[OPTION_MAX_FLUSH_INTERVAL];
    double milliseconds[OPTION_MAX_FLUSH_INTERVAL];

    struct size_times *sizes; /* the last is the current size */
    int size_count;
};

muster_status comm_timers_begin_size(struct comm_timers *timers, int ranks);

/* Adds a call that began at `start` and has just ended, unless the timers are off. */
muster_status comm_timers_add(struct comm_timers *timers, enum comm_timer kind, bool took_part,
                              uint64_t start);

/* Gives rank 0 the pending times. Call it at the end of each size. */
muster_status comm_timers_flush(struct comm_timers *timers);

void comm_timers_print(const struct comm_timers *timers);
void comm_timers_close(struct comm_timers *timers);

#endif
