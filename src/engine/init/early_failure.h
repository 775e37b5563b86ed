/*
 * Passing an early failure to the communicator's other ranks in the same process. A rank that has
 * not reached the bootstrap root cannot tell them through it. One thread may be waiting for all of
 * these ranks in turn, and would then not see the failure until the timeout.
 */
#ifndef MUSTER_ENGINE_INIT_EARLY_FAILURE_H
#define MUSTER_ENGINE_INIT_EARLY_FAILURE_H

#include <stdbool.h>
#include <sys/queue.h>

#include "engine/async_error.h"

struct early_failure_entry {
    muster_id id;
    int rank;
    struct async_error *async_error; /* NULL unless it is registered */
    bool failed_early;
    LIST_ENTRY(early_failure_entry) link;
};

/* The rank fails at once if another registered rank of its communicator has failed early. */
void early_failure_register(struct early_failure_entry *entry, const muster_id *id, int rank,
                            struct async_error *async_error);

/* The failure also reaches the ranks that register before this rank unregisters. */
void early_failure_broadcast(struct early_failure_entry *failed);

/* The entry need not be registered. */
void early_failure_unregister(struct early_failure_entry *entry);

#endif
