/*
 * Two bonds in a simulated world, with its own clock and a driver that does all that a real one
 * may: it delays, lands bytes long before it reports them or without ever doing so, holds frames
 * back behind a cut and delivers them when that ends, and goes on after the sender has closed.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_BOND_SIMULATED_NETWORK_H
#define MUSTER_TESTS_TRANSPORT_NET_BOND_SIMULATED_NETWORK_H

#include "tests/support/rng.h"
#include "tests/transport/net/checked_traffic.h"
#include "transport/net/bond/bond.h"

#define WORLD_PATIENCE_NS (160 * NS_PER_MS)
#define WORLD_OUTAGE_NS (8 * WORLD_PATIENCE_NS) /* for which a link without a rail dials */
#define WORLD_LATENCY_NS (4 * NS_PER_MS)        /* at most */

enum { WORLD_MAX_RAILS = 4, WORLD_MAX_STRANDS = 1024, WORLD_MAX_CALLS = 16 };

/* Each happens at one end of a rail. */
enum fault {
    PORT_DOWN,
    DROP,
    DROP_OUTGOING,
    RESET,
    DROP_LARGE, /* as behind a port with too small an MTU */
    DROP_OUTGOING_LARGE,
    DROP_OUTGOING_FRAMES, /* but not the NIC's acknowledgements */
    FAULTS
};

struct side {
    struct driver_base driver;
    struct world *world;
    int rank;
    struct bond *bond;
    struct cargo cargo;
    uint64_t frozen_until;
    bool port_down[WORLD_MAX_RAILS], dropping[WORLD_MAX_RAILS];
    uint32_t dropping_from[WORLD_MAX_RAILS]; /* the frames of this size and more, with their head */
    uint64_t bytes_sent[WORLD_MAX_RAILS];
    uint64_t frames_sent;
};

struct world {
    /* Set these first. */
    struct dice dice;
    struct net_route route;
    uint64_t slot_bytes;
    bool no_bonding;

    uint64_t now;
    struct log log;
    struct driver_ops ops;
    struct side sides[2];
    struct fake_strand *strands[WORLD_MAX_STRANDS];
    int strand_count;
    struct {
        struct call call;
        uint64_t due; /* 0 for none */
    } calls[WORLD_MAX_CALLS];
};

void world_create(struct world *world);
void world_destroy(struct world *world);
void world_run(struct world *world, uint64_t span);
void world_harm(struct world *world, int rail, int end, enum fault fault);
void world_mend(struct world *world, int rail);

#endif
