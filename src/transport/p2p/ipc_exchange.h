/* Mapping each other's memory, all ranks together. */
#ifndef MUSTER_TRANSPORT_P2P_IPC_EXCHANGE_H
#define MUSTER_TRANSPORT_P2P_IPC_EXCHANGE_H

#include "common/exec/plan.h"
#include "transport/bootstrap/bootstrap.h"
#include "transport/p2p/ipc_memory.h"

/* Start from zeros. */
struct share {
    struct shareable shareable;
    char *views[PLAN_MAX_RANKS]; /* the memory that each rank offered, as this rank sees it */
    struct mapping mappings[PLAN_MAX_RANKS];
};

/*
 * Collective. Offers `memory` to every rank r with with[r], and maps what those offer; the relation
 * must be symmetric, and may include this rank. If any rank fails, all return its failure with
 * nothing mapped, and the job can go on.
 */
muster_status share_open(struct share *share, struct bootstrap *bootstrap,
                         const struct shareable *shareable, void *memory, size_t bytes,
                         const bool *with, muster_error *error);
void share_close(struct share *share);

/* Collective. Finds out with a scrap of fresh memory whether share_open works, and keeps none. */
muster_status share_try(struct bootstrap *bootstrap, const struct shareable *shareable,
                        const bool *with, muster_error *error);

/* Uses the ticket of `peer`. Its descriptor is valid in this process until this returns. */
typedef muster_status ticket_handler(void *context, int peer, const struct ticket *ticket,
                                     bool same_process, muster_error *error);

/*
 * Collective, with `with` as above and the status of making the ticket, which may be TICKET_NONE.
 * Hands it over, handles those of the others, and closes its descriptor. All return the same.
 */
muster_status share_tickets(struct bootstrap *bootstrap, muster_status status,
                            const struct ticket *ticket, const bool *with, ticket_handler *handler,
                            void *context, muster_error *error);

/* Collective. Gives every rank the failure of the first rank that has one. */
muster_status share_outcome(struct bootstrap *bootstrap, muster_status status, muster_error *error);

#endif
