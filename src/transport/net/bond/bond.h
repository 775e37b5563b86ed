/*
 * The bond: ordered delivery to each peer over whichever NIC pairs work. The bond touches no socket
 * and reads no clock of its own, so that tests can run it on a simulated network.
 */
#ifndef MUSTER_TRANSPORT_NET_BOND_BOND_H
#define MUSTER_TRANSPORT_NET_BOND_BOND_H

#include "common/clock.h"
#include "common/record/record.h"
#include "transport/net/network.h"
#include "transport/net/provider.h"

/* How long a connection may take to be accepted by the far kernel. */
#define CONNECT_NS (4 * NS_PER_S)

/* How long RoCE may look for a peer's MAC address at first, when a whole job floods ARP. */
#define RESOLVE_NS (12 * NS_PER_S)

/* The lower rank dials every NIC pair. The higher rank can only ask for that, by a wakeup. */
enum connect_kind { CONNECT_WAKEUP, CONNECT_PAIR };

struct connect_request {
    enum connect_kind kind;
    int peer;
    int pair_index;
    int conns;
    uint32_t generation; /* counts the attempts at this NIC pair, from 1 */
    uint8_t nic, peer_nic;
    bool repair;        /* no traffic waits for this request */
    bool any_interface; /* the kernel's routes may choose the interface */
    bool wants_standby; /* of a wakeup: the lower rank is to connect a standby pair */
};

struct bond_config {
    const struct net_provider_ops *ops;
    struct net_provider *provider;
    const struct log *log;
    const char *transport; /* its name, for the log */
    bool rdma;
    int rank, ranks;
    uint64_t retry_period_ns; /* from NCCL_IB_TIMEOUT; 0 for no limit */
    int retries; /* a peer without a NIC pair is dialled for this many periods, plus one */
    uint64_t timeout_ns;
    bool no_bonding;
    bool dials_by_own_nic; /* so the loss of that NIC would leave it no way to connect a standby */
    struct record *record; /* may be NULL */
    network_delivery *deliver;
    void *deliver_context;

    void *context; /* for the callbacks below */
    uint64_t (*clock)(void *context);
    void (*nic_pairs)(void *context, int peer, struct nic_pair_list *list);
    const char *(*nic_name)(void *context, int rank, int nic);
    muster_status (*job_status)(void *context, muster_error *error);
    bool (*has_left)(void *context, int peer); /* may be NULL */

    /* Starts to connect. The request ends later, in bond_add_conn or bond_connect_ended. */
    void (*connect)(void *context, const struct connect_request *request);
};

struct bond;

muster_status bond_create(struct bond **created, const struct bond_config *config,
                          muster_error *error);

/* Closes the bond's conns. Accepts NULL. */
void bond_destroy(struct bond *bond);

/* For a wakeup. Adds a peer and dials it, unless that has been done. bond_send does this too. */
void bond_connect(struct bond *bond, int peer_rank, bool wants_standby);

/* Sends a frame on each conn to the peer, after it was given a range. A new conn always does. */
void bond_announce_ranges(struct bond *bond, int peer_rank);

/* These are as in network.h. */
void bond_send(struct bond *bond, int peer_rank, const struct net_message *message);
bool bond_progress(struct bond *bond);
bool bond_is_flushed(const struct bond *bond);
bool bond_has_left(const struct bond *bond, int peer_rank);
muster_status bond_status(const struct bond *bond, muster_error *error);
bool bond_failover(struct bond *bond, int index, struct failover *failover);

/* Of one of this rank's NICs, without its name. */
struct nic_bytes bond_nic_bytes(const struct bond *bond, int nic);

/* Adds a connected conn, requested by either end. The bond now owns the conn and its socket. */
void bond_add_conn(struct bond *bond, const struct connect_request *request, int conn_index,
                   struct net_conn *net_conn, int socket);

/* A request of this end has failed for `cause`. With NULL, its wakeup was delivered. */
void bond_connect_ended(struct bond *bond, const struct connect_request *request,
                        const char *cause);

/* Only the first failure is kept. */
void bond_fail(struct bond *bond, muster_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Stops delivering. A peer gets a goodbye once it has all its messages; with `now`, at once. */
void bond_leave(struct bond *bond, bool now);

enum bond_leaving { BOND_SENDING, BOND_SAID_GOODBYE, BOND_LEFT };
enum bond_leaving bond_leaving(const struct bond *bond);

#endif
