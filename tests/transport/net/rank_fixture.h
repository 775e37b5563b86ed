/*
 * One rank of a network under test, on whichever driver its settings lead to, and the traffic that
 * it can make and check. See checked_traffic.h.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_RANK_FIXTURE_H
#define MUSTER_TESTS_TRANSPORT_NET_RANK_FIXTURE_H

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/checked_traffic.h"
#include "transport/net/network.h"

struct station {
    struct seat *seat;
    struct local_settings settings;
    uint64_t host;
    struct log log;
    struct network *network;
    struct network_facts facts;
    struct cargo cargo;
};

/* Reads the settings from the environment. They may be changed until station_open. */
void station_init(struct station *station, struct seat *seat);

/* By default each rank is a host. station_ready does all three steps, over TCP on loopback. */
void station_open(struct station *station);
void station_start(struct station *station);
void station_ready(struct station *station, struct seat *seat);

/* One round, which sleeps a little if nothing moved. Returns the network's status. */
muster_status station_step(struct station *station);

/* Until all that the traffic was told to send and expect has been, and was answered. */
void station_finish(struct station *station);

/* With every other rank, both ways. */
void station_exchange(struct station *station, uint64_t parcels);

/* A barrier, during which the network goes on. */
void station_meet(struct station *station);

/* Waits for the network to fail, and leaves the text in the seat. */
muster_status station_await_failure(struct station *station);

/* How many it has recorded of that kind; `last`, which may be NULL, gets the latest. */
int station_failovers(struct station *station, enum failover_kind kind, struct failover *last);

void station_close(struct station *station, bool graceful);

#endif
