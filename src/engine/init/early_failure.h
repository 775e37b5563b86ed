/*
 * The ranks of one communicator that connect in the same process. A rank that fails before it has
 * reached the hub cannot tell the others through it. One thread may be waiting for all of them in
 * turn, and would then not see that failure until the timeout.
 */
#ifndef MUSTER_ENGINE_INIT_EARLY_FAILURE_H
#define MUSTER_ENGINE_INIT_EARLY_FAILURE_H

#include <stdbool.h>
#include <sys/queue.h>

#include "engine/async_error.h"

struct early_failure_entry {
    muster_id id;
    int rank;
    struct async_error *async_error; /* NULL unless it has been added */
    bool failed_early;
    LIST_ENTRY(early_failure_entry) link;
};

/* The rank fails at once if a sibling already has. */
void early_failure_register(struct early_failure_entry *entry, const muster_id *id, int rank,
                            struct async_error *async_error);

/* Passes the rank's failure to its siblings, also to those that are added before it is removed. */
void early_failure_broadcast(struct early_failure_entry *failed);

/* It need not have been added. */
void early_failure_unregister(struct early_failure_entry *entry);

#endif
