/*
 * Two bonds on a simulated network, with its own clock and a provider that does all that a real one
 * may: it delays, lands bytes long before it reports them or without ever doing so, holds frames
 * back behind a cut and delivers them when that ends, and goes on after the sender has closed.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_BOND_SIMULATED_NETWORK_H
#define MUSTER_TESTS_TRANSPORT_NET_BOND_SIMULATED_NETWORK_H

#include "tests/support/rng.h"
#include "tests/transport/net/checked_traffic.h"
#include "transport/net/bond/bond.h"

#define SIMULATION_PERIOD_NS (160 * NS_PER_MS)
#define SIMULATION_OUTAGE_NS \
    (8 * SIMULATION_PERIOD_NS)                /* for which a link without a NIC pair dials */
#define SIMULATION_LATENCY_NS (4 * NS_PER_MS) /* at most */

enum { SIMULATION_MAX_RAILS = 4, SIMULATION_MAX_CONNS = 1024, SIMULATION_MAX_REQUESTS = 16 };

/* Each happens at one end of a NIC pair. */
enum simulated_fault {
    PORT_DOWN,
    DROP,
    DROP_OUTGOING,
    RESET,
    DROP_LARGE, /* as behind a port with too small an MTU */
    DROP_OUTGOING_LARGE,
    DROP_OUTGOING_FRAMES, /* but not the NIC's acknowledgements */
    FAULTS
};

struct simulated_rank {
    struct net_provider provider;
    struct simulated_network *simulation;
    int rank;
    struct bond *bond;
    struct checked_traffic traffic;
    uint64_t frozen_until;
    bool port_down[SIMULATION_MAX_RAILS], dropping[SIMULATION_MAX_RAILS];
    uint32_t
        /* The frames of this size and more, with their header. */
        dropping_from[SIMULATION_MAX_RAILS];
    uint64_t bytes_sent[SIMULATION_MAX_RAILS];
    uint64_t frames_sent;
};

struct simulated_network {
    /* Set these first. */
    struct rng rng;
    struct nic_pair_list nic_pairs;
    uint64_t slot_bytes;
    bool no_bonding;
    bool dials_by_own_nic[2];

    uint64_t now;
    struct log log;
    struct net_provider_ops ops;
    struct simulated_rank sides[2];
    struct fake_conn *conns[SIMULATION_MAX_CONNS];
    int conn_count;
    struct {
        struct connect_request connect;
        uint64_t due; /* 0 for none */
    } requests[SIMULATION_MAX_REQUESTS];
};

void simulation_create(struct simulated_network *simulation);
void simulation_destroy(struct simulated_network *simulation);
void simulation_run(struct simulated_network *simulation, uint64_t span);
void simulation_inject(struct simulated_network *simulation, int rail, int end,
                       enum simulated_fault fault);
void simulation_repair(struct simulated_network *simulation, int rail);

#endif
