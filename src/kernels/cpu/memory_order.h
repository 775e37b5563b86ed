/*
 * Every ordering primitive of the CPU executor. Links are plain words, because their layout is
 * shared with CUDA; these view them as C11 atomics, which have the same representation.
 */
#ifndef MUSTER_KERNELS_CPU_MEMORY_ORDER_H
#define MUSTER_KERNELS_CPU_MEMORY_ORDER_H

#include <stdatomic.h>
#include <stdint.h>

_Static_assert(ATOMIC_LONG_LOCK_FREE == 2, "atomics must work between processes");

/* Pairs with store_release. */
static inline uint64_t load_acquire(const uint64_t *word)
{
    return atomic_load_explicit((const _Atomic uint64_t *)word, memory_order_acquire);
}

static inline void store_release(uint64_t *word, uint64_t value)
{
    atomic_store_explicit((_Atomic uint64_t *)word, value, memory_order_release);
}

/* For LL words, each of which carries its own flag. */
static inline uint64_t load_relaxed(const uint64_t *word)
{
    return atomic_load_explicit((const _Atomic uint64_t *)word, memory_order_relaxed);
}

static inline void store_relaxed(uint64_t *word, uint64_t value)
{
    atomic_store_explicit((_Atomic uint64_t *)word, value, memory_order_relaxed);
}

#endif
