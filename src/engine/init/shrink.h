/*
 * Standby bootstrap roots, for a communicator that some of these ranks may form later.
 *
 * By then any rank may be dead, even the rank of the bootstrap root, so no id can be passed on. So
 * every rank holds a port from the start, and all know its id. Early ranks wait in its backlog.
 */
#ifndef MUSTER_ENGINE_INIT_SHRINK_H
#define MUSTER_ENGINE_INIT_SHRINK_H

#include "transport/bootstrap/bootstrap.h"

/* Start from zeros. */
struct shrink {
    struct unique_id *standby_roots; /* by rank; zeros for no port; NULL until opened */
    int listener;                    /* -1 for none */
};

/* Collective. A rank that finds no port fails only a shrink in which it would be the first rank. */
muster_status shrink_open(struct shrink *shrink, struct bootstrap *bootstrap, muster_error *error);
void shrink_close(struct shrink *shrink);

/* Gives the id of the standby root of rank `first`, which that rank starts. Each id works once. */
muster_status shrink_take_id(struct shrink *shrink, int first, bool is_first, muster_id *id,
                             muster_error *error);

#endif
