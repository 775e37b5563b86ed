/*
 * Splitting a communicator: its ranks tell each other their colours, and each child gets an id.
 *
 * Children may share a process, where one's allocation would wait for another's kernel. So a child
 * runs no link test, but takes its parent's link map, and none is ready until all are. Each child
 * starts NVLS itself, since a parent of several hosts has none. All test NVLS at the same time.
 * A rank without a colour takes part in the parent's exchanges, and opens nothing.
 */
#ifndef MUSTER_ENGINE_INIT_SPLIT_H
#define MUSTER_ENGINE_INIT_SPLIT_H

#include <stdatomic.h>
#include <stdbool.h>

#include "muster.h"

struct split {
    muster_comm *parent; /* of a child, until it is connected; otherwise NULL */
    bool has_color;      /* without one, the child has no ranks, and must only be destroyed */
    int color, key;
    atomic_bool child_connecting; /* a child is using this communicator's bootstrap */
};

/* It takes the place of comm_connect for a child. */
muster_status split_connect(muster_comm *child, muster_error *error);

#endif
