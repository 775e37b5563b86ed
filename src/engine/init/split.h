/*
 * Splitting a communicator: its ranks tell each other their colours, and each group an id.
 *
 * Groups may share a process, where one's allocation would wait for another's kernel. So a child
 * runs no link test, but takes its parent's wiring, and none is ready until all are. NVLS is each
 * group's own, for a parent of several hosts has none; all groups take its test in step.
 */
#ifndef MUSTER_ENGINE_INIT_SPLIT_H
#define MUSTER_ENGINE_INIT_SPLIT_H

#include <stdatomic.h>

#include "muster.h"

struct split {
    muster_comm *parent; /* of a child, until it is connected; otherwise NULL */
    int color, key;
    atomic_bool child_connecting; /* a child is using this communicator's bootstrap */
};

/* It takes the place of connect_comm for a child. */
muster_status split_connect(muster_comm *child, muster_error *error);

#endif
