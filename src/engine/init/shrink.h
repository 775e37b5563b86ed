/*
 * Meeting places for a communicator that some of these ranks may form later, without the others.
 *
 * By then any rank may be dead, the hub's too, so nothing can be handed round. Every rank therefore
 * holds a port from the start, and all know its id. Early callers wait in the port's backlog.
 */
#ifndef MUSTER_ENGINE_INIT_SHRINK_H
#define MUSTER_ENGINE_INIT_SHRINK_H

#include "transport/bootstrap/bootstrap.h"

/* Start from zeros. */
struct shrink {
    struct unique_id
        *standby_roots; /* by rank, with zeros where it has no port; NULL unless it is open */
    int listener;       /* -1 for none */
};

/* Collective. A rank that finds no port fails only the meeting that it would have to hold. */
muster_status shrink_open(struct shrink *shrink, struct bootstrap *bootstrap, muster_error *error);
void shrink_close(struct shrink *shrink);

/* The id of the meeting at the rank `first`, which `holds` it. Each rank can hold one. */
muster_status shrink_take_id(struct shrink *shrink, int first, bool holds, muster_id *id,
                             muster_error *error);

#endif
