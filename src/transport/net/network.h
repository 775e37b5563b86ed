/*
 * One rank's end of the network: reliable, ordered delivery to other ranks over all its NICs, by
 * verbs or by TCP. It knows nothing of FIFOs, and itself makes no CUDA call.
 *
 * Unless a call says otherwise, one thread at a time may use a network.
 */
#ifndef MUSTER_TRANSPORT_NET_NETWORK_H
#define MUSTER_TRANSPORT_NET_NETWORK_H

#include "common/log.h"
#include "common/record/failover.h"
#include "common/run_fact/fact_list.h"
#include "transport/bootstrap/bootstrap.h"
#include "transport/net/message.h"

struct net_provider_ops;
struct network;
struct nic_bytes;
struct record;
struct topology;

/* Runs inside network_progress, once the message's bytes are visible to the CPU and to the GPU. */
typedef void network_delivery(void *context, int peer, struct net_tag tag);

/* All that this points to must outlive the network. */
struct network_config {
    struct bootstrap *bootstrap; /* gives the rank, the number of ranks and the timeout */
    const struct local_settings *settings;
    const struct log *log;
    uint64_t host;                        /* equal among the ranks that share NICs */
    const char *gpu_bus;                  /* as in device_info; NULL for a rank in host memory */
    const struct topology *topology;      /* of its host; NULL likewise */
    bool gpu_has_dma_buf;                 /* CUDA can export this GPU's memory as a dma-buf */
    const struct net_provider_ops *verbs; /* NULL for net_provider_verbs */
    network_delivery *deliver;
    void *context;
    struct record *record;   /* the rank's flight record; may be NULL */
    struct fact_list *facts; /* gets the fallbacks of all ranks; may be NULL */
};

enum network_warning {
    NETWORK_WARNING_PORTS,       /* ports are faulty or slow */
    NETWORK_WARNING_GDR_REFUSED, /* standby NICs refuse GPU memory */
    NETWORK_WARNING_GDR_LEVEL,   /* standby NICs are beyond NCCL_NET_GDR_LEVEL */
    NETWORK_WARNING_OTHER_NIC,   /* ranks send by the NICs of other ranks */
    NETWORK_WARNING_COUNT
};

/* What was chosen. All but `gpu_direct` and `staged_peer` are the same on every rank. */
struct network_facts {
    bool rdma;
    bool gpu_direct;  /* this rank's NICs should be able to reach its GPU's memory */
    bool degraded;    /* a NIC that should be used is not used */
    bool lacks_rdma;  /* TCP is used although a rank has RDMA hardware, or a setting names some */
    double gbps;      /* what the slowest rank's own NICs can send, in GB/s; 0 if unknown */
    double host_gbps; /* likewise, all the NICs of the slowest host */

    /* The transport, and the reason if it is not RDMA: "TCP, because NCCL_IB_DISABLE=1". */
    char transport[320];
    char no_gdr_reason[160]; /* why `gpu_direct` is false, for a rank that has a GPU */
    enum fact_source no_gdr_source;
    int staged_peer; /* from proxy_start: the first peer whose link network_is_staged; or -1 */
    char warnings[NETWORK_WARNING_COUNT][400]; /* sentences for the user; empty where all is well */
};

/* Collective. Finds the NICs and agrees on a transport, but connects nothing. */
muster_status network_open(struct network **opened, const struct network_config *config,
                           struct network_facts *facts, muster_error *error);

/*
 * Whether the link to a peer must keep its data out of the data region at both ends, because it
 * sends or receives by a NIC beyond NCCL_NET_GDR_LEVEL. Its remote range then has no data bytes.
 */
bool network_is_staged(const struct network *network, int peer);

/* Whether some standby NICs can carry GPU memory only if its region has a mirror. */
bool network_needs_mirror(const struct network *network);

/*
 * Makes memory usable for messages. After a failure, other memory can be tried in its place. One
 * thread may register a later segment while another thread uses the network.
 */
muster_status network_reg_mr(struct network *network, enum net_region_kind kind,
                             const struct net_region *region, muster_error *error);

/*
 * Collective, between network_reg_mr and network_start. It is needed if any rank has registered GPU
 * memory. Takes the NICs that refused that memory out of all NIC pairs, and completes the warnings.
 */
muster_status network_check_nics(struct network *network, struct network_facts *facts,
                                 muster_error *error);

/* Fails unless some NICs of the two ranks can be paired. Call it after network_check_nics. */
muster_status network_require_rail(const struct network *network, int peer, muster_error *error);

/*
 * Says where each rank's messages may be written: `ranges` is by rank, and must outlive the
 * network. From now on peers are accepted, including the peers that have been waiting.
 */
muster_status network_start(struct network *network, const struct net_remote_range *ranges,
                            muster_error *error);

/* Call it after adding a later range for the peer, and before telling the peer of that range. */
void network_announce_ranges(struct network *network, int peer);

/*
 * Queues a message, which network_progress sends. A peer gets its messages once each, in order.
 *
 * The source must not change until a reply is delivered here: a message that the peer queued after
 * it had received this one. From then on no copy of this message can arrive, so its destination can
 * be used again.
 */
void network_send(struct network *network, int peer, const struct net_message *message);

/* Sends, delivers, and checks the NIC pairs, without blocking. True if anything moved. */
bool network_progress(struct network *network);

/* Every queued message is with the kernel or the NIC, and will leave without further progress. */
bool network_is_flushed(const struct network *network);

/* Whether the peer has said goodbye, by the network or by the bootstrap. */
bool network_has_left(const struct network *network, int peer);

/*
 * Readable when network_progress may have work; any thread may poll it. Verbs completions, what
 * TCP's threads have read, and timers do not show here, so call network_progress at least every few
 * milliseconds.
 */
int network_descriptor(const struct network *network);

/* MUSTER_OK, or a lasting failure that names the link: its ranks, its NICs and the cause. */
muster_status network_status(const struct network *network, muster_error *error);

/* Copies out this rank's failover number `index`; false if there is none yet. From any thread. */
bool network_failover(struct network *network, int index, struct failover *failover);

/* Fills in the totals of this rank's NICs, at most MAX_NICS, and returns how many. From any thread.
 */
int network_nic_bytes(const struct network *network, struct nic_bytes *nics);

/*
 * With `graceful`, first waits until the peers have all that was sent or have left, or until the
 * job has failed or timed out. Nothing is delivered meanwhile. Connected peers see no failure, and
 * drop what they send later. Other peers can no longer connect. Accepts NULL.
 */
void network_close(struct network *network, bool graceful);

#endif
