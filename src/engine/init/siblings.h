/*
 * The ranks of one communicator that connect in the same process. A rank that fails before it has
 * reached the hub cannot tell the others through it. One thread may be waiting for all of them in
 * turn, and would then not see that failure until the timeout.
 */
#ifndef MUSTER_ENGINE_INIT_SIBLINGS_H
#define MUSTER_ENGINE_INIT_SIBLINGS_H

#include <stdbool.h>
#include <sys/queue.h>

#include "engine/async_error.h"

struct sibling {
    muster_id id;
    int rank;
    struct fate *fate; /* NULL unless it has been added */
    bool failed_alone;
    LIST_ENTRY(sibling) link;
};

/* The rank fails at once if a sibling already has. */
void siblings_add(struct sibling *sibling);

/* Passes the rank's failure to its siblings, also to those that are added before it is removed. */
void siblings_tell(struct sibling *failed);

/* It need not have been added. */
void siblings_remove(struct sibling *sibling);

#endif
