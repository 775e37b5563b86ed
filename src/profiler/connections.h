/* Counting the steps of NCCL's network connections. Comparing both ends shows a silent link. */
#ifndef MUSTER_PROFILER_CONNECTIONS_H
#define MUSTER_PROFILER_CONNECTIONS_H

#include "common/nccl_profiler.h"
#include "common/record/record.h"
#include "profiler/handle.h"

/* The two directions between this rank and a peer, on one channel. */
struct connection {
    _Atomic uint32_t sent, posted, arrived;
    _Atomic(void *) last_sent; /* the step that `sent` has counted last */
    uint32_t key;              /* 0 for an unused entry */
    uint32_t proxy_ops;
};

/* A hash table. Start from zeros. */
struct connections {
    struct connection entries[RECORD_CONNECTIONS];
    uint32_t count;
};

/* Call it with the communicator's lock. Returns zeros if the table has no room. */
struct handle connections_start_op(struct connections *connections, struct handle task,
                                   const struct nccl_proxy_op *proxy_op);

/* It takes no lock, because the proxy thread repeats a state for as long as a send is blocked. */
void connections_note_step(struct connections *connections, struct handle step,
                           enum nccl_event_state state);

/* Call it with the lock. Returns a number that changes with every step. */
uint64_t connections_publish(const struct connections *connections, struct record_front *front);

void connections_clear(struct connections *connections);

#endif
