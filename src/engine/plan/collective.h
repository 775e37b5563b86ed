/* Which buffers each collective has. */
#ifndef MUSTER_ENGINE_PLAN_COLLECTIVE_H
#define MUSTER_ENGINE_PLAN_COLLECTIVE_H

#include <stdbool.h>

#include "common/types.h"

/*
 * Plans number chunks through the whole, whoever holds them. So a buffer of one share is given to
 * the executor as the address at which the whole would start, and in place the two are then equal.
 */
enum holding { HOLDS_WHOLE, HOLDS_OWN_SHARE, HOLDS_WHOLE_AT_ROOT };

struct collective_form {
    enum holding input;
    enum holding output;
    bool reduces;
    bool in_shares; /* the whole is a share for each rank, and each share is a chunk */
};

static inline struct collective_form collective_form(enum operation operation)
{
    static const struct collective_form forms[COLLECTIVE_COUNT] = {
        [OPERATION_ALL_REDUCE] = {HOLDS_WHOLE, HOLDS_WHOLE, .reduces = true},
        [OPERATION_ALL_GATHER] = {HOLDS_OWN_SHARE, HOLDS_WHOLE, .in_shares = true},
        [OPERATION_REDUCE_SCATTER] = {HOLDS_WHOLE, HOLDS_OWN_SHARE, .reduces = true,
                                      .in_shares = true},
        [OPERATION_ALLTOALL] = {HOLDS_WHOLE, HOLDS_WHOLE, .in_shares = true},
        [OPERATION_BROADCAST] = {HOLDS_WHOLE_AT_ROOT, HOLDS_WHOLE, .reduces = false},
        [OPERATION_REDUCE] = {HOLDS_WHOLE, HOLDS_WHOLE_AT_ROOT, .reduces = true},
        [OPERATION_GATHER] = {HOLDS_OWN_SHARE, HOLDS_WHOLE_AT_ROOT, .in_shares = true},
        [OPERATION_SCATTER] = {HOLDS_WHOLE_AT_ROOT, HOLDS_OWN_SHARE, .in_shares = true},
    };
    return forms[operation];
}

static inline bool collective_has_root(enum operation operation)
{
    return operation >= OPERATION_BROADCAST;
}

/* The part of a whole that one rank's buffer holds. */
struct portion {
    uint64_t start;
    uint64_t bytes;
};

static inline struct portion portion_held(enum holding holding, uint64_t whole, int rank, int ranks,
                                          int root)
{
    if (holding == HOLDS_OWN_SHARE)
        return (struct portion){whole / ranks * rank, whole / ranks};
    return (struct portion){0, holding == HOLDS_WHOLE || rank == root ? whole : 0};
}

#endif
