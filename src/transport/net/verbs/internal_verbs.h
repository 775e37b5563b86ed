/*
 * What the files of the verbs driver share.
 *
 * A strand is an RC queue pair. A frame is an RDMA write of its bytes into the peer's grant, and
 * then a write with immediate of its words into a ring at the peer. The regions are registered for
 * relaxed ordering, under which only a completion shows that earlier writes have landed, so the
 * receiver never looks at memory to learn of a frame.
 *
 * Strands are opened and joined on any thread, while one thread polls the completion queue that
 * they share. They live in pools that last as long as the driver, so a completion always finds its
 * strand, and a closed strand's place is used again only after its queue has been seen empty.
 */
#ifndef MUSTER_TRANSPORT_NET_VERBS_INTERNAL_VERBS_H
#define MUSTER_TRANSPORT_NET_VERBS_INTERNAL_VERBS_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"
#include "transport/net/verbs/library_verbs.h"

/* NICs round depths up to powers of two. post_poll_verbs.c explains the spare receives. */
enum {
    VERBS_WINDOW = 28, /* frames under way on a strand, each way */
    VERBS_RECEIVE_DEPTH = VERBS_WINDOW + 4,
    VERBS_SEND_DEPTH = 64,
    VERBS_POOL_MOST = 1024 /* strands */
};

/* Looking for a device's events takes a system call, which most polls must not make. */
enum { VERBS_EVENT_PERIOD_NS = 500000 };

/* How others reach a port. A repair may change it. */
struct verbs_route {
    uint8_t gid[16];
    uint16_t lid;
    uint8_t gid_index;
    uint8_t mtu; /* enum ibv_mtu */
    uint8_t infiniband;
    uint8_t needs_grh;
};

struct verbs_port {
    struct verbs_driver *driver;
    const char *name;
    uint8_t number;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_mr *keys[REGION_COUNT];
    struct verbs_route route; /* as it was at first */
    uint32_t inline_bytes;
    int most_completions;
    bool has_dma_buf;
    bool is_down; /* as last reported */
    atomic_bool dead;
    struct verbs_strand *_Atomic stopped; /* closed, but with queue pairs to destroy */
};

/* Of the last port that was passed over for a fault. */
struct port_fault {
    bool lacks_gid;
    bool hidden; /* the kernel has its device, and libibverbs does not list it */
    muster_error reason;
};

struct verbs_driver {
    struct driver_base base;
    struct port_fault fault;
    struct verbs_library library;
    const struct local_settings *settings;
    const struct log *log;
    struct verbs_port ports[MAX_NICS];
    struct region regions[REGION_COUNT];

    pthread_mutex_t taking; /* of places in pools; the polling thread never waits for it */
    struct verbs_pool *_Atomic pools;

    struct verbs_strand *busy; /* those that `poll` must attend to */

    uint32_t suspects; /* a bit for each port that has just stopped a queue pair */
    uint64_t events_due_ns;
};

/* What lands in the ring for each frame. */
struct verbs_entry {
    uint64_t words[FRAME_WORDS];
    uint64_t bulk_end; /* of its bytes in the bulk grant; 0 if it has none there */
};

/* A strand's registered memory. */
struct verbs_mailbox {
    _Alignas(64) struct verbs_entry in[VERBS_WINDOW];
    struct verbs_entry out[VERBS_WINDOW];
    uint64_t flush_sink;
    char padding[PADDING_BYTES]; /* is sent from here, and lands here */
};

struct verbs_target {
    uint64_t address;
    uint64_t bytes;
    uint32_t key;
};

struct verbs_card {
    uint32_t magic;
    uint32_t queue_pair;
    uint32_t first_packet;
    struct verbs_route route;
    struct verbs_target ring;
    struct verbs_target grants[REGION_COUNT];
};

/* The bytes of a queued frame. */
struct verbs_load {
    const char *source;
    uint64_t offset;
    uint32_t length;
    enum region_kind region;
};

/* Only the polling thread touches this, also before the strand starts. The counts never wrap. */
struct verbs_flow {
    bool started;
    bool is_busy;
    bool reported;
    bool lost_receive; /* the NIC has given one back, so it has finished with incoming writes */
    struct verbs_strand *next_busy;

    /* Frames sent: credited <= pushed <= queued. */
    uint64_t credited, pushed, queued;

    /* Requests on the send queue: finished <= signalled <= posted <= reserved. */
    uint64_t finished, signalled, posted, reserved;
    uint64_t unsignalled_bytes;
    uint64_t awaited, awaited_since_ns; /* the value of `finished` that would be an answer */

    /* Frames received: announced <= released <= delivered <= received. */
    uint64_t announced, released, delivered, received;
    uint64_t flushed, flushing; /* the frames that finished and started flushes cover */
    uint32_t receives_used;

    struct verbs_load loads[VERBS_WINDOW];
    char cause[96]; /* why it broke; empty while it works */
};

enum verbs_place { PLACE_FREE, PLACE_TAKEN, PLACE_CLOSED, PLACE_DRAINING };

struct verbs_strand {
    struct strand base;
    _Atomic(enum verbs_place) place;
    struct verbs_pool *pool;
    struct verbs_mailbox *mailbox;
    struct ibv_qp *pair;
    struct ibv_qp *flusher; /* connected to itself; NULL unless the bulk region is a GPU's */
    struct verbs_card mine;
    struct verbs_card theirs;
    struct verbs_flow flow;
    struct verbs_strand *next_stopped;
};

/* Strands of one port, with a completion queue that can hold all that they may ever put there. */
struct verbs_pool {
    struct verbs_pool *next;
    struct verbs_port *port;
    struct ibv_cq *completions;
    struct verbs_mailbox *mailboxes;
    size_t mailbox_bytes;
    struct ibv_mr *mr;
    atomic_bool has_closed;
    int started;   /* this and the next two are the polling thread's */
    bool draining; /* some of its places are */
    bool drained;
    int size;
    struct verbs_strand strands[];
};

/* ---- ports_verbs.c */

/* Fills the driver's ports and NICs. */
muster_status verbs_ports_open(struct verbs_driver *driver, muster_error *error);
void verbs_port_close(struct verbs_port *port);

/* ---- address_verbs.c */

/* Returns an errno. */
int verbs_query_port(const struct verbs_port *port, struct ibv_port_attr *attributes);

/*
 * Fails unless the port can carry traffic now, with MUSTER_INVALID if it only lacks a GID. The
 * reason does not name the port.
 */
muster_status verbs_route_find(const struct verbs_port *port, struct verbs_route *route,
                               muster_error *why);
struct ip_address verbs_route_address(const struct verbs_route *route);

/* Whether the GID that the port uses is RoCE v2, and not link-local. */
bool verbs_port_is_routable(const struct verbs_port *port);

/* The length of the subnet of the interface that has this address; all its bits if none has. */
uint8_t verbs_subnet_bits(const struct ip_address *address);

/* ---- mr_verbs.c */

bool verbs_takes_dma_buf(const struct verbs_port *port);
bool verbs_reaches_gpu(struct driver_base *base, int nic, enum pci_distance distance,
                       bool gpu_has_dma_buf, muster_error *why);
muster_status verbs_enrol(struct driver_base *base, enum region_kind kind,
                          const struct region *region, muster_error *error);
void verbs_withdraw(struct verbs_driver *driver, enum region_kind kind);

/* After a call that locks about `bytes` more has failed with errno. `action` follows "cannot". */
muster_status verbs_fail_to_lock(const struct verbs_port *port, const char *action, uint64_t bytes,
                                 muster_error *error);

/* ---- cq_pool_verbs.c */

muster_status verbs_pool_take(struct verbs_port *port, struct verbs_strand **strand,
                              muster_error *error);

/* Once the strand's queue pairs are gone. */
void verbs_pool_return(struct verbs_strand *strand);

/* The polling thread calls the first before it polls the pool, and the second when it has done. */
void verbs_pool_begin_poll(struct verbs_pool *pool);
void verbs_pool_end_poll(struct verbs_pool *pool);
void verbs_pools_free(struct verbs_driver *driver);

/* ---- qp_verbs.c */

/* Tries a queue pair, and sets `inline_bytes`. */
muster_status verbs_try_pair(struct verbs_port *port, muster_error *why);
muster_status verbs_strand_open(struct driver_base *base, int nic, const struct grant *grant,
                                struct strand **opened, struct strand_card *mine,
                                muster_error *error);
muster_status verbs_strand_join(struct strand *base, const struct strand_card *theirs,
                                muster_error *error);
void verbs_strand_start(struct strand *base, int socket);
void verbs_strand_close(struct strand *base);
void verbs_dismantle_stopped(struct verbs_port *port);

/* ---- post_poll_verbs.c */

/* Returns an errno. */
int verbs_post_receives(struct verbs_strand *strand, uint32_t count);
void verbs_attend(struct verbs_strand *strand);
void verbs_break_pool(struct verbs_pool *pool, const char *cause);
bool verbs_send(struct strand *base, const struct frame *frame);
bool verbs_push(struct strand *base);
uint64_t verbs_unanswered(struct strand *base);

/* A poll calls both, in this order. Only the second causes events. */
void verbs_collect(struct verbs_driver *driver);

/* For a queue pair in the error state: whether it shows, within moments, that nothing can land. */
bool verbs_await_stop(struct verbs_strand *strand);
bool verbs_serve(struct verbs_driver *driver, const struct driver_events *events);

#endif
