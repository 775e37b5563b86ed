/* The host's access to a watch, which other threads or a GPU use at the same time. */
#ifndef MUSTER_KERNELS_WATCH_H
#define MUSTER_KERNELS_WATCH_H

#include <stdatomic.h>

#include "common/exec/work.h"

static inline void executor_status_abort(struct executor_status *exec_status)
{
    atomic_store_explicit((_Atomic uint32_t *)&exec_status->abort, 1, memory_order_relaxed);
}

static inline void executor_status_delay_exit(struct executor_status *exec_status, bool delays_exit)
{
    atomic_store_explicit((_Atomic uint32_t *)&exec_status->delays_exit, delays_exit,
                          memory_order_relaxed);
}

static inline bool executor_status_is_aborted(const struct executor_status *exec_status)
{
    return atomic_load_explicit((const _Atomic uint32_t *)&exec_status->abort,
                                memory_order_relaxed);
}

/* Pairs with executor_status_set_stall, or with a kernel's give_up. */
static inline const struct stall *executor_status_stall(const struct executor_status *exec_status)
{
    return atomic_load_explicit((const _Atomic uint32_t *)&exec_status->stalled,
                                memory_order_acquire)
               ? &exec_status->stall
               : NULL;
}

/* NULL clears the report. */
static inline void executor_status_set_stall(struct executor_status *exec_status,
                                             const struct stall *stall)
{
    if (stall)
        exec_status->stall = *stall;
    atomic_store_explicit((_Atomic uint32_t *)&exec_status->stalled, stall != NULL,
                          memory_order_release);
}

#endif
