/* The method of a communicator's last collective, which a repeated call reuses. */
#ifndef MUSTER_ENGINE_API_METHOD_CACHE_H
#define MUSTER_ENGINE_API_METHOD_CACHE_H

#include "engine/tuning/methods.h"

/* All that a choice rests on, but for what is fixed when the communicator starts. */
struct grounds {
    uint64_t bytes;
    uint16_t root;
    uint8_t operation;
    uint8_t type;
    uint8_t op;
    bool windows;
    bool multicast;
};

/* Start from zeros. */
struct method_cache {
    struct grounds grounds;
    struct work work;          /* without buffers or a scalar */
    const char *method;        /* for buffers in windows; NULL if the settings leave none */
    const char *staged_method; /* for others */
};

void last_choice_renew(struct method_cache *last, const struct methods *methods,
                       struct grounds grounds);

/* Makes `last` the choice for these grounds, whose bytes are not 0. */
static inline void method_cache_update(struct method_cache *last, const struct methods *methods,
                                       struct grounds grounds)
{
    const struct grounds *old = &last->grounds;
    if (old->bytes != grounds.bytes || old->root != grounds.root ||
        old->operation != grounds.operation || old->type != grounds.type || old->op != grounds.op ||
        old->windows != grounds.windows || old->multicast != grounds.multicast)
        last_choice_renew(last, methods, grounds);
}

#endif
