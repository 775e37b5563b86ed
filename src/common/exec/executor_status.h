/* What an executor reports back: its waits, its failures, and when its operations ran. */
#ifndef MUSTER_COMMON_EXEC_EXECUTOR_STATUS_H
#define MUSTER_COMMON_EXEC_EXECUTOR_STATUS_H

#include "common/exec/plan.h"

enum awaited { AWAIT_DATA, AWAIT_CREDIT, AWAIT_ENTRY_BARRIER, AWAIT_EXIT_BARRIER };

/* A wait that expired, or that ended with a header or entry message of some other operation. */
struct stall {
    uint64_t number;
    uint64_t expected;
    uint64_t seen;
    uint32_t step; /* the plan's step, or the index of the p2p op */
    uint16_t peer;
    uint16_t channel;
    uint8_t operation;
    uint8_t awaited;
    bool mismatch;
};

/* What a channel waits for. The channel keeps rewriting it once a wait has lasted LONG_WAIT_NS. */
struct long_wait {
    uint64_t number;
    uint64_t detail; /* one word, because a block's threads may wait for different peers */
};

enum { MAX_CHANNELS = 64, LONG_WAIT_NS = 10000000 };

/* The bit at which each field of `detail` starts. The time is in units of 2^20 ns. */
enum { WAIT_AWAITED = 14, WAIT_OPERATION = 16, WAIT_STEP = 20, WAIT_TIME = 36, WAIT_UNIT = 20 };

PORTABLE uint64_t wait_detail(uint32_t peer, enum awaited awaited, uint32_t operation,
                              uint32_t step, uint64_t waited_ns)
{
    return peer | (uint32_t)awaited << WAIT_AWAITED | operation << WAIT_OPERATION |
           (uint64_t)step << WAIT_STEP | waited_ns >> WAIT_UNIT << WAIT_TIME;
}

/*
 * The abort flag and the executor's reports, in host memory. Kernels touch it only during a long
 * wait, and when they fail.
 */
struct executor_status {
    uint32_t abort;       /* set by the host */
    uint32_t delays_exit; /* set by the host: a kernel that fails does not exit while it is set */
    uint32_t stalled;     /* set by the executor, after `stall` */
    struct stall stall;
    struct long_wait waits[MAX_CHANNELS];
};

/* When an operation last ran, by its device's clock. It has ended unless `end` is below `start`. */
struct timestamp {
    uint64_t number;
    uint64_t start;
    uint64_t end;
};

/* Operation n uses timestamp n modulo this. */
enum { TIMESTAMP_COUNT = 2048 };

/* The host's access to an executor_status, which other threads or a GPU use at the same time. */
#ifndef __cplusplus
#include <stdatomic.h>

static inline void executor_status_abort(struct executor_status *status)
{
    atomic_store_explicit((_Atomic uint32_t *)&status->abort, 1, memory_order_relaxed);
}

static inline void executor_status_delay_exit(struct executor_status *status, bool delays_exit)
{
    atomic_store_explicit((_Atomic uint32_t *)&status->delays_exit, delays_exit,
                          memory_order_relaxed);
}

static inline bool executor_status_is_aborted(const struct executor_status *status)
{
    return atomic_load_explicit((const _Atomic uint32_t *)&status->abort, memory_order_relaxed);
}

/* Pairs with executor_status_set_stall, or with a kernel's halt_rank. */
static inline const struct stall *executor_status_stall(const struct executor_status *status)
{
    return atomic_load_explicit((const _Atomic uint32_t *)&status->stalled, memory_order_acquire)
               ? &status->stall
               : NULL;
}

/* NULL clears the report. */
static inline void executor_status_set_stall(struct executor_status *status,
                                             const struct stall *stall)
{
    if (stall)
        status->stall = *stall;
    atomic_store_explicit((_Atomic uint32_t *)&status->stalled, stall != NULL,
                          memory_order_release);
}
#endif

#endif
