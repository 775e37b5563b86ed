/* What one rank measures with: its memory, its NICs, and its own copy of the graph. */
#ifndef MUSTER_TOOLS_LINKS_RANK_STATE_H
#define MUSTER_TOOLS_LINKS_RANK_STATE_H

#include "engine/api/comm_create.h"
#include "engine/comm.h"
#include "tools/links/job.h"
#include "tools/links/link_graph.h"
#include "transport/net/peer_table.h"
#include "transport/p2p/ipc_exchange.h"
#include "transport/proxy/staging.h"
#include "transport/socket/listener.h"
#include "verifiable/verifiable.h"

/* Memory whose first `bytes` are sent, and whose next `bytes` are received into. The NICs' buffer
 * has a third part, for what a rail's siblings receive. */
struct trial_buffer {
    char *start; /* as the rank's device sees it; NULL for the reason in `alloc_error` */
    uint64_t bytes;
    muster_error alloc_error;
};

/* The rank's own buffer has this many extra bytes, for messages that are not checked. */
enum { TRIAL_SPARE_BYTES = 256 };

/* Start from zeros, with the first two fields set. */
struct rank_state {
    const struct links_job *job;
    int rank;

    struct bootstrap *bootstrap; /* of all ranks */
    struct link_graph graph;
    struct log log;
    struct listener listener;
    uint16_t *ports; /* by rank */

    struct comm_platform platform;
    const struct verifiable_ops *verifier;
    void *scratch;
    void *streams[2];

    struct trial_buffer own, host;  /* on its device, and in host memory */
    struct trial_buffer nic_buffer; /* where its NICs reach */
    struct trial_buffer nic_mirror; /* in host memory, for the NICs beyond NCCL_NET_GDR_LEVEL */
    struct ipc_exchange exchange;   /* the `own` buffers of the ranks that it can copy to */
    muster_error ipc_error;         /* why such a buffer is missing */
    struct ipc_exchange mnnvl;      /* likewise, on other hosts */
    muster_error *mnnvl_errors;     /* by rank; NULL in a job without such links */
    struct staging host_memory, nic_memory;
    struct peer_table peer_table; /* has no provider in a job of one host and one IP stack */
};

/* Collective, on the thread that will measure. */
muster_status rank_state_open(struct rank_state *state, muster_error *error);

/* Once no rank measures any more. The graph stays. */
void rank_state_close(struct rank_state *state);

#endif
