/* The method of a communicator's last collective, which a repeated call reuses. */
#ifndef MUSTER_ENGINE_API_METHOD_CACHE_H
#define MUSTER_ENGINE_API_METHOD_CACHE_H

#include "engine/tuning/select_algorithm.h"

/* A collective as it was called. A collective that only moves data counts in bytes. */
struct collective_call {
    enum operation operation;
    const void *input;
    void *output;
    size_t count;
    void *stream;
    int root;
    muster_type type;
    muster_op op;
    const void *scalar;
};

/* Start from zeros. */
struct method_cache {
    struct work work; /* without buffers or a scalar */
    bool windows, windows_unbound;
    struct method_names names;
};

/* Makes the cache hold the choice for a call. `bytes`, the size of all shards, must not be 0. */
static inline void method_cache_update(struct method_cache *cache, const struct methods *methods,
                                       bool windows, const struct collective_call *call,
                                       uint64_t bytes)
{
    struct work *work = &cache->work;
    if (work->bytes == bytes && work->root == call->root && work->operation == call->operation &&
        work->type == call->type && work->op == call->op && cache->windows == windows &&
        cache->windows_unbound == methods->windows_unbound)
        return;
    *work = (struct work){.bytes = bytes,
                          .root = call->root,
                          .operation = call->operation,
                          .type = call->type,
                          .op = call->op};
    cache->windows = windows;
    cache->windows_unbound = methods->windows_unbound;
    cache->names = select_algorithm(methods, windows, work);
}

#endif
