/*
 * The interface that TCP and verbs each give the bond. A conn is one connection, a socket or a QP,
 * between a NIC of this rank and a NIC of a peer. It carries frames both ways, in order, until it
 * breaks. A provider never resends or reroutes a frame.
 */
#ifndef MUSTER_TRANSPORT_NET_PROVIDER_H
#define MUSTER_TRANSPORT_NET_PROVIDER_H

#include "common/log.h"
#include "transport/net/message.h"
#include "transport/net/nic/nic.h"

enum { FRAME_WORDS = 5 };

/* Bytes for the peer's memory, as in a message, and the bond's words, which arrive after them. */
struct net_frame {
    uint64_t words[FRAME_WORDS];
    const char *source;
    uint64_t offset;
    uint32_t length;
    enum net_region_kind region;
    uint32_t range;
};

/*
 * A frame for this region carries padding, which the peer's provider discards. Its length is always
 * PADDING_BYTES, the largest MTU of RDMA, and it needs no source.
 */
#define REGION_PADDING REGION_COUNT
enum { PADDING_BYTES = 4096 };

/* The first member of each provider's own struct. */
struct net_provider {
    struct nic nics[MAX_NICS];
    int nic_count;
    int conns_per_pair; /* under verbs, 0 leaves the choice to the peer table */
    int threads;        /* I/O threads, one for each conn of a NIC pair but the first; or 0 */
    int descriptor;     /* readable when `poll` may have events, other than completions */
    bool degraded;      /* a NIC that a setting names cannot be used */
    char missing[NIC_NAME_SIZE];         /* that name */
    char faulty[120];                    /* the ports that it skipped for a fault, and why */
    char faulty_nics[2 * NIC_NAME_SIZE]; /* their names alone, with commas */
    uint32_t standby_nics; /* set by the caller: the NICs that need not accept GPU memory */
    uint32_t distant_nics; /* likewise: the standby NICs that get its mirror in its place */
    uint32_t refused;      /* the standby NICs with neither, whose conns can have no data range */
};

struct net_conn {
    void *owner;        /* for the bond */
    bool use_io_thread; /* set before the conn starts */
};

/* What one end of a conn must know of the other end. It comes from the network. */
struct net_conn_info {
    uint8_t bytes[128];
};

/* `poll` calls these. They may call `send`, but not `conn_close`. */
struct net_provider_events {
    void *context;
    void (*arrived)(void *context, struct net_conn *conn, const uint64_t words[FRAME_WORDS]);
    void (*broke)(void *context, struct net_conn *conn, const char *cause); /* once for each conn */
    void (*port_changed)(void *context, int nic, bool up);                  /* may be repeated */
};

struct net_provider_ops {
    /* Fails if it finds no NIC to use, and says why it skipped each NIC. */
    muster_status (*open)(struct net_provider **provider, const struct local_settings *settings,
                          const struct log *log, muster_error *error);
    void (*close)(struct net_provider *provider); /* after all its conns */

    /* Whether a NIC can reach GPU memory that lies at that distance; if not, `why` says so. */
    bool (*reaches_gpu)(struct net_provider *provider, int nic, enum pci_distance distance,
                        bool gpu_has_dma_buf, muster_error *why);

    /*
     * Register segment 0 before any conn is opened. Any one thread may register the other segments
     * later, concurrently with all other calls. A failure leaves that segment unregistered.
     */
    muster_status (*reg_mr)(struct net_provider *provider, enum net_region_kind kind,
                            const struct net_region *region, muster_error *error);

    /*
     * These two may block, and run on other threads, concurrently with all other calls. Both ends
     * open a conn, exchange its info over an authenticated socket, connect it, and tell each other
     * so before either starts. `range` outlives the conn. Connecting may be tried again after
     * MUSTER_TIMEOUT. After any other failure, close the conn.
     */
    muster_status (*conn_open)(struct net_provider *provider, int nic,
                               const struct net_remote_range *range, struct net_conn **conn,
                               struct net_conn_info *mine, muster_error *error);
    muster_status (*conn_connect)(struct net_conn *conn, const struct net_conn_info *theirs,
                                  muster_error *error);

    /* The accepting end connects first, and then replies with this info. May be NULL. */
    void (*conn_answer)(const struct net_conn *conn, struct net_conn_info *mine);

    /* From now on `poll` serves the conn. The provider owns `socket`, and may close it. */
    void (*conn_start)(struct net_conn *conn, int socket);

    /*
     * Once it returns, the conn writes no registered memory, and causes no event. Any thread may
     * close a conn that has not been started.
     */
    void (*conn_close)(struct net_conn *conn);

    /*
     * Queues a frame. False if it must wait for a later `poll`, or the conn is broken. The peer can
     * write a later range by this conn only after this end has added the range and sent a frame.
     */
    bool (*send)(struct net_conn *conn, const struct net_frame *frame);

    /* Hands queued frames to the kernel or the NIC. True if all were taken. */
    bool (*push)(struct net_conn *conn);

    /*
     * For how many nanoseconds the far kernel or NIC has owed an acknowledgement and accepted no
     * new data. It is 0 if no acknowledgement is owed, as when only the far process is slow. The
     * bond calls this several times in a period of NCCL_IB_TIMEOUT.
     */
    uint64_t (*unacked_ns)(struct net_conn *conn);

    /* Whether the network itself is delaying data. NULL where `unacked_ns` already shows that. */
    bool (*is_congested)(struct net_conn *conn);

    /* Never blocks. True if anything moved. */
    bool (*poll)(struct net_provider *provider, const struct net_provider_events *events);
};

extern const struct net_provider_ops net_provider_tcp;

/* Its address is NULL in a build without verbs. */
extern const struct net_provider_ops net_provider_verbs __attribute__((weak));

#endif
