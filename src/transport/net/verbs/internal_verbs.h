/*
 * What the files of the verbs provider share.
 *
 * A conn is an RC QP. A frame is an RDMA write of its bytes into the remote range at the peer, and
 * then a write with immediate of its words into a ring at the peer. The regions are registered for
 * relaxed ordering, under which only a completion shows that earlier writes have arrived. So the
 * receiver never polls memory to learn of a frame. The two ends exchange the addresses and keys of
 * range 0 as they connect, and those of each later range in a frame of its own.
 *
 * Conns are opened and connected on any thread, while one thread polls the CQ that they share. They
 * live in pools that last as long as the provider, so a completion always finds its conn. A closed
 * conn's struct is used again only after its CQ has been seen empty.
 */
#ifndef MUSTER_TRANSPORT_NET_VERBS_INTERNAL_VERBS_H
#define MUSTER_TRANSPORT_NET_VERBS_INTERNAL_VERBS_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"
#include "transport/net/verbs/library_verbs.h"

/*
 * NICs round depths up to powers of two. post_poll_verbs.c explains the spare receives. Credit
 * returns half a window at a time, and 62 frames of 32 KiB last 20 us at 800 Gb/s.
 */
enum {
    VERBS_WINDOW = 124, /* frames under way on a conn, each way */
    VERBS_RECEIVE_DEPTH = VERBS_WINDOW + 4,
    VERBS_SEND_DEPTH = 256,
    VERBS_FLUSHES_PER_CONN = 2, /* its own, and one that an earlier conn in its place has left */
    VERBS_POOL_MAX_CONNS = 1024
};

/* Looking for a device's events takes a system call, which most polls must not make. */
enum { VERBS_EVENT_PERIOD_NS = 500000 };

/* How other ports reach a port. The address may change when the port comes back up. */
struct verbs_address {
    uint8_t gid[16];
    uint16_t lid;
    uint16_t flid; /* the LID for other InfiniBand subnets, which is part of the GID; or 0 */
    uint8_t gid_index;
    uint8_t mtu; /* enum ibv_mtu */
    uint8_t infiniband;
    uint8_t needs_grh;
};

/* What has happened to a port. If it has gone down and come up, that was the order. */
enum verbs_port_event {
    VERBS_PORT_WENT_DOWN = 1,
    VERBS_PORT_CAME_UP = 2,
    VERBS_DEVICE_FAILED = 4,
    VERBS_CQ_FAILED = 8
};

struct verbs_port {
    struct verbs_provider *provider;
    const char *name;
    uint8_t number;
    struct verbs_device *device;
    struct verbs_port *next_of_device;
    atomic_uint events;          /* that are not yet reported */
    struct ibv_context *context; /* the device's */
    struct ibv_pd *pd;           /* its own, so that no other communicator's keys are valid here */
    struct ibv_mr *mrs[NET_REGIONS];
    bool uses_mirror;             /* its MRs for the data regions are those of the mirrors */
    struct verbs_address address; /* as it was at first */
    uint32_t inline_bytes;
    int max_cqe;
    uint8_t max_reads; /* that a flush QP has under way */
    bool has_dma_buf;
    bool is_down; /* as last reported */
    atomic_bool dead;
    struct verbs_conn *_Atomic stopped; /* closed conns whose QPs are not yet destroyed */
};

/* The fault of the last port that was skipped for one. */
struct verbs_port_fault {
    bool lacks_gid;
    bool hidden; /* the kernel has its device, and libibverbs does not list it */
    muster_error reason;
};

struct verbs_provider {
    struct net_provider base;
    struct verbs_port_fault fault;
    struct verbs_library library;
    const struct local_settings *settings;
    const struct log *log;
    struct verbs_port ports[MAX_NICS];
    struct net_region regions[NET_REGIONS];
    _Atomic uint64_t later_locked_bytes; /* for the segments after the first */

    pthread_mutex_t pool_lock; /* for acquiring conns; the polling thread never waits for it */
    struct verbs_cq_pool *_Atomic pools;

    struct verbs_conn *busy; /* the conns that `poll` must serve */

    uint32_t suspect_ports; /* a bit for each port that has just stopped a QP */
    _Atomic uint32_t ports_with_events;
    uint64_t events_due_ns;
};

/* What the sender writes into the ring for each frame. */
struct verbs_ring_entry {
    uint64_t words[FRAME_WORDS];

    /*
     * The end and the number of its bytes in the data part of that range; all 0 if it has none
     * there. With only `range` set, the words are a verbs_range_notice for that range.
     */
    uint64_t data_end : 41, data_bytes : 21, range : 2;
};
_Static_assert(NET_RANGES <= 1 << 2, "range must hold any index");
_Static_assert(NET_MESSAGE_MAX_BYTES < 1 << 21, "data_bytes must hold any length");

/* A conn's registered memory. */
struct verbs_conn_memory {
    _Alignas(64) struct verbs_ring_entry in[VERBS_WINDOW];
    struct verbs_ring_entry out[VERBS_WINDOW];
    uint64_t flush_sink;
    char padding[PADDING_BYTES]; /* is sent from here, and written to here */
};

struct verbs_remote_range {
    uint64_t address;
    uint64_t bytes;
    uint32_t rkey;
};

struct verbs_range_notice {
    uint64_t addresses[REGION_COUNT];
    uint64_t bytes[REGION_COUNT];
    uint32_t rkeys[REGION_COUNT];
};
_Static_assert(sizeof(struct verbs_range_notice) == FRAME_WORDS * sizeof(uint64_t),
               "it is a frame");

/* Enhanced connection establishment: a vendor's options, such as adaptive routing on RoCE. */
struct verbs_ece {
    uint32_t vendor, options; /* zeros for none */
};

struct verbs_conn_info {
    uint32_t magic;
    uint32_t qp_num;
    uint32_t psn;
    struct verbs_address address;
    struct verbs_ece ece;
    struct verbs_remote_range ring;
    struct verbs_remote_range ranges[REGION_COUNT];
};

/* The bytes of a queued frame. */
struct verbs_payload {
    const char *source;
    uint64_t offset;
    uint32_t length;
    uint8_t region; /* enum net_region_kind */
    uint8_t range;
    uint8_t region_index; /* of its source */
};

/* Only the polling thread touches this, also before the conn starts. The counts never wrap. */
struct verbs_poll_state {
    bool started;
    bool is_busy;
    bool reported;
    bool receive_flushed; /* the NIC has flushed a receive WR, so incoming writes have ended */
    struct verbs_conn *next_busy;

    /* Frames sent: credited <= pushed <= queued. */
    uint64_t credited, pushed, queued;

    /* WRs on the send queue: finished <= signalled <= posted <= reserved. */
    uint64_t finished, signalled, posted, reserved;
    uint64_t unsignalled_bytes;
    uint64_t awaited, awaited_since_ns; /* the value of `finished` that would be an answer */

    /* Frames received: announced <= released <= delivered <= received. */
    uint64_t announced, released, delivered, received;
    uint64_t flushed, flushing; /* the frames covered by finished and by started GPU flushes */
    uint32_t receives_used;

    /* The later ranges are zeros until their notices have been queued, or have arrived. */
    struct verbs_remote_range own_ranges[NET_RANGES][REGION_COUNT];
    struct verbs_remote_range peer_ranges[NET_RANGES][REGION_COUNT];
    uint8_t notices_queued, notices_received; /* a bit for each range */

    char cause[96];                              /* why it broke; empty while it works */
    struct verbs_payload payloads[VERBS_WINDOW]; /* of the frames from `pushed` on */
};

/*
 * A QP that is connected to itself, for GPU flushes. The conns of a pool share it. mlx5 gives new
 * QPs the physical ports of a bonded port in turn, so a flush QP for each conn would put all data
 * on one of two ports.
 */
struct verbs_flush_qp {
    struct ibv_qp *qp;
    struct verbs_address address;
    atomic_int users; /* conns, and the pool while it gives this QP to new conns */
};

enum verbs_pool_state { CONN_FREE, CONN_IN_USE, CONN_CLOSED, CONN_DRAINING };

struct verbs_conn {
    struct net_conn base;
    _Atomic(enum verbs_pool_state) pool_state;
    struct verbs_cq_pool *pool;
    struct verbs_conn_memory *memory;
    const struct net_remote_range *range; /* range 0 */
    struct ibv_qp *qp;
    struct verbs_flush_qp *flush_qp; /* NULL unless its NIC writes GPU memory */
    uint32_t reuses;                 /* of this struct; the polling thread's */
    struct verbs_conn_info mine;
    struct verbs_conn_info theirs;
    struct verbs_poll_state state;
    struct verbs_conn *next_stopped;
};

/* Conns of one port, with a CQ that can hold all their completions at once. */
struct verbs_cq_pool {
    struct verbs_cq_pool *next;
    struct verbs_port *port;
    struct ibv_cq *cq;
    struct verbs_conn_memory *conn_memory;
    size_t conn_memory_bytes;
    struct ibv_mr *mr;
    struct verbs_flush_qp *flush_qp; /* guarded by pool_lock; may be NULL */
    atomic_bool flush_qp_failed;     /* or may have failed, so new conns need another */
    atomic_bool has_closed;
    atomic_int taken; /* the conns that are not CONN_FREE */
    int started;      /* this field and the next two are the polling thread's */
    bool draining;    /* some of its conns are CONN_DRAINING */
    bool drained;
    int size;
    struct verbs_conn conns[];
};

/* Here and below, a `region` is an index from net_region_index. */
static inline bool verbs_uses_mirror(const struct verbs_port *port, int region)
{
    return port->uses_mirror && region % REGION_COUNT == REGION_DATA;
}

/* Where a region starts for the port's NIC. */
static inline char *verbs_region_start(const struct verbs_port *port, int region)
{
    const struct net_region *found = &port->provider->regions[region];
    return verbs_uses_mirror(port, region) ? found->mirror.start : found->start;
}

/* ---- devices_verbs.c */

/* Gives the port the process's context for that device. Closing does nothing if it has none. */
muster_status verbs_device_open(struct verbs_port *port, struct ibv_device *wanted,
                                muster_error *why);
void verbs_device_close(struct verbs_port *port);

/* Sets the `events` of all ports of this port's device, in every provider. It never blocks. */
void verbs_device_read_events(const struct verbs_port *port);

/* For any thread. It reads the events first, so it may know before the port is marked as dead. */
bool verbs_device_has_failed(const struct verbs_port *port);

/* ---- ports_verbs.c */

/* Fills the provider's ports and NICs. */
muster_status verbs_ports_open(struct verbs_provider *provider, muster_error *error);
void verbs_port_close(struct verbs_port *port);

/* ---- address_verbs.c */

/* Returns an errno. */
int verbs_query_port(const struct verbs_port *port, struct ibv_port_attr *attributes);

/*
 * Fails unless the port can carry traffic now, with MUSTER_INVALID if it only lacks a GID. The
 * reason does not name the port.
 */
muster_status verbs_address_find(const struct verbs_port *port, struct verbs_address *port_address,
                                 muster_error *why);
struct ip_address verbs_address_ip(const struct verbs_address *port_address);

/* For InfiniBand. */
bool verbs_same_subnet(const struct verbs_address *a, const struct verbs_address *b);

/* Without its FLID, which differs between the leaf switches of one subnet. */
struct ip_address verbs_address_for_pairing(const struct verbs_address *port_address);

/* Whether the GID that the port uses is RoCE v2, and not link-local. */
bool verbs_port_is_routable(const struct verbs_port *port);

/* ---- mr_verbs.c */

bool verbs_supports_dma_buf(const struct verbs_port *port);
bool verbs_reaches_gpu(struct net_provider *base, int nic, enum pci_distance distance,
                       bool gpu_has_dma_buf, muster_error *why);
muster_status verbs_reg_mr(struct net_provider *base, enum net_region_kind kind,
                           const struct net_region *region, muster_error *error);
void verbs_dereg_mr(struct verbs_provider *provider, int index);

/* What a peer needs to write a range by this port. False if the port has not registered it all. */
bool verbs_describe_range(const struct verbs_port *port, const struct net_remote_range *range,
                          struct verbs_remote_range described[REGION_COUNT]);

/* The error, from errno, of a call that locks about `bytes` more. `action` follows "cannot". */
muster_status verbs_fail_to_lock(const struct verbs_port *port, const char *action, uint64_t bytes,
                                 muster_error *error);

/* ---- cq_pool_verbs.c */

muster_status verbs_pool_acquire(struct verbs_port *port, struct verbs_conn **conn,
                                 muster_error *error);

/* Call it once the conn's QPs are destroyed. */
void verbs_pool_release(struct verbs_conn *conn);

/* The polling thread calls the first before it polls the pool, and the second afterwards. */
void verbs_pool_begin_poll(struct verbs_cq_pool *pool);
void verbs_pool_end_poll(struct verbs_cq_pool *pool);
void verbs_pools_free(struct verbs_provider *provider);

/* ---- qp_verbs.c */

/* Creates and destroys a QP, to test the port and to set `inline_bytes`. */
muster_status verbs_probe_qp(struct verbs_port *port, muster_error *why);
muster_status verbs_conn_open(struct net_provider *base, int nic,
                              const struct net_remote_range *range, struct net_conn **opened,
                              struct net_conn_info *mine, muster_error *error);
muster_status verbs_conn_connect(struct net_conn *base, const struct net_conn_info *theirs,
                                 muster_error *error);
void verbs_conn_answer(const struct net_conn *base, struct net_conn_info *mine);
void verbs_conn_start(struct net_conn *base, int socket);
void verbs_conn_close(struct net_conn *base);
void verbs_destroy_stopped_conns(struct verbs_port *port);

/* Destroys the QP if this was its last user, and clears the pointer, which may be NULL. */
void verbs_release_flush_qp(const struct verbs_port *port, struct verbs_flush_qp **flush_qp);

/* ---- post_poll_verbs.c */

/* Returns an errno. */
int verbs_post_receives(struct verbs_conn *conn, uint32_t count);
void verbs_mark_busy(struct verbs_conn *conn);
void verbs_break_pool(struct verbs_cq_pool *pool, const char *cause);
bool verbs_send(struct net_conn *base, const struct net_frame *frame);
bool verbs_push(struct net_conn *base);
uint64_t verbs_unacked_ns(struct net_conn *base);

/* A poll calls both, in this order. Only the second causes events. */
void verbs_poll_cqs(struct verbs_provider *provider);

/* Waits briefly for a QP in the error state. True once no more writes can arrive. */
bool verbs_await_qp_stop(struct verbs_conn *conn);
bool verbs_report_events(struct verbs_provider *provider, const struct net_provider_events *events);

#endif
