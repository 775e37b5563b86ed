/* The host's access to a watch, which other threads or a GPU use at the same time. */
#ifndef MUSTER_KERNELS_WATCH_H
#define MUSTER_KERNELS_WATCH_H

#include <stdatomic.h>

#include "common/exec/work.h"

static inline void watch_abort(struct watch *watch)
{
    atomic_store_explicit((_Atomic uint32_t *)&watch->abort, 1, memory_order_relaxed);
}

static inline void watch_hold(struct watch *watch, bool holds)
{
    atomic_store_explicit((_Atomic uint32_t *)&watch->holds, holds, memory_order_relaxed);
}

static inline bool watch_aborted(const struct watch *watch)
{
    return atomic_load_explicit((const _Atomic uint32_t *)&watch->abort, memory_order_relaxed);
}

/* Pairs with watch_stall, or with a kernel's give_up. */
static inline const struct stall *watch_stalled(const struct watch *watch)
{
    return atomic_load_explicit((const _Atomic uint32_t *)&watch->stalled, memory_order_acquire)
               ? &watch->stall
               : NULL;
}

/* NULL clears the report. */
static inline void watch_stall(struct watch *watch, const struct stall *stall)
{
    if (stall)
        watch->stall = *stall;
    atomic_store_explicit((_Atomic uint32_t *)&watch->stalled, stall != NULL, memory_order_release);
}

#endif
