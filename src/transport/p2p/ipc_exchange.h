/* Exchanging IPC handles, so that all ranks map each other's memory. */
#ifndef MUSTER_TRANSPORT_P2P_IPC_EXCHANGE_H
#define MUSTER_TRANSPORT_P2P_IPC_EXCHANGE_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/p2p/ipc_memory.h"

/* Start from zeros. */
struct ipc_exchange {
    struct ipc_memory ipc;
    int ranks;    /* 0 while it is closed, and then it has no arrays */
    char **views; /* the memory that each rank offered, as this rank sees it */
    struct ipc_mapping *mappings;
};

/*
 * Collective. Offers `memory` to every rank r with with[r], and maps what those ranks offer. The
 * relation must be symmetric, and may include this rank. If any rank fails, all return its failure
 * with nothing mapped, and the job can go on.
 */
muster_status ipc_exchange_open(struct ipc_exchange *exchange, struct bootstrap *bootstrap,
                                const struct ipc_memory *ipc, void *memory, size_t bytes,
                                const bool *with, muster_error *error);
void ipc_exchange_close(struct ipc_exchange *exchange);

/*
 * The same, but a rank's failure costs only its own mappings. `failures` is by rank. It says why a
 * view is NULL; for the views that others lack of this rank, the reason is at this rank's index.
 */
muster_status ipc_exchange_open_each(struct ipc_exchange *exchange, struct bootstrap *bootstrap,
                                     const struct ipc_memory *ipc, void *memory, size_t bytes,
                                     const bool *with, muster_error *failures, muster_error *error);

/* Collective. Tests with a small allocation whether ipc_exchange_open works, and keeps nothing. */
muster_status ipc_exchange_try(struct bootstrap *bootstrap, const struct ipc_memory *ipc,
                               const bool *with, muster_error *error);

/* Uses the handle of `peer`. Its descriptor is valid in this process until this returns. */
typedef muster_status ipc_handle_importer(void *context, int peer, const struct ipc_handle *handle,
                                          bool same_process, muster_error *error);

/*
 * Collective. `with` is as above, and `status` is that of making the handle, which may be
 * IPC_HANDLE_NONE. Sends the handle, passes the other ranks' handles to the callback, and closes
 * the handle's descriptor. All ranks return the same status.
 */
muster_status ipc_exchange_handles(struct bootstrap *bootstrap, muster_status status,
                                   const struct ipc_handle *handle, const bool *with,
                                   ipc_handle_importer *handler, void *context,
                                   muster_error *error);

#endif
