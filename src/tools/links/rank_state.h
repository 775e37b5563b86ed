/* One rank's means of measuring: its memory, its NICs, and its own copy of the mesh. */
#ifndef MUSTER_TOOLS_LINKS_RANK_STATE_H
#define MUSTER_TOOLS_LINKS_RANK_STATE_H

#include "engine/comm.h"
#include "tools/links/job.h"
#include "tools/links/mesh.h"
#include "transport/net/peer_table.h"
#include "transport/p2p/ipc_exchange.h"
#include "transport/proxy/staging.h"
#include "verifiable/verifiable.h"

/* Memory whose first `bytes` are sent, and whose next `bytes` are received into. That of the NICs
 * has a third part, for what a rail's siblings receive. */
struct depot {
    char *start; /* as the rank's device sees it; NULL for the reason in `lack` */
    uint64_t bytes;
    muster_error lack;
};

/* The rank's own depot has so many bytes more, for messages that are not checked. */
enum { DEPOT_SPARE_BYTES = 256 };

/* Start from zeros, with the first two fields set. */
struct outpost {
    const struct party *party;
    int rank;

    struct bootstrap *table; /* of all ranks */
    struct mesh mesh;
    struct log log;
    int listener;
    uint16_t *ports; /* by rank */

    struct platform platform;
    const struct verifiable_ops *verifier;
    void *scratch;
    void *streams[2];

    struct depot own, host, wire; /* on its device; in host memory; where its NICs reach */
    struct share share;           /* the `own` of the ranks that it can copy to */
    muster_error unshared;        /* why one of those is missing */
    struct staging host_memory, wire_memory;
    struct roster roster; /* has no driver in a job of one host and one IP stack */
};

/* Collective, on the thread that will measure. */
muster_status outpost_open(struct outpost *outpost, muster_error *error);

/* Once no rank measures any more. The mesh stays. */
void outpost_close(struct outpost *outpost);

#endif
