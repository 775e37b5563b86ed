/*
 * One rank of a network under test, on whichever provider its settings lead to, and the traffic
 * that it can make and check. See checked_traffic.h.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_RANK_FIXTURE_H
#define MUSTER_TESTS_TRANSPORT_NET_RANK_FIXTURE_H

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/checked_traffic.h"
#include "transport/net/network.h"

struct rank_fixture {
    struct test_rank *self;
    struct local_settings settings;
    uint64_t host;
    struct log log;
    struct network *network;
    struct network_facts facts;
    struct checked_traffic traffic;
};

/* Reads the settings from the environment. They may be changed until fixture_open. */
void fixture_init(struct rank_fixture *fixture, struct test_rank *self);

/* By default each rank is a host. fixture_ready does all three steps, over TCP on loopback. */
void fixture_open(struct rank_fixture *fixture);
void fixture_start(struct rank_fixture *fixture);
void fixture_ready(struct rank_fixture *fixture, struct test_rank *self);

/* One round, which sleeps a little if nothing moved. Returns the network's status. */
muster_status fixture_step(struct rank_fixture *fixture);

/* Steps until all expected traffic has been sent, received and answered. */
void fixture_finish(struct rank_fixture *fixture);

/* With every other rank, both ways. */
void fixture_exchange(struct rank_fixture *fixture, uint64_t messages);

/* A barrier, during which the network goes on. */
void fixture_barrier(struct rank_fixture *fixture);

/* Waits for the network to fail, and leaves the text in the test rank's error. */
muster_status fixture_await_failure(struct rank_fixture *fixture);

/* How many it has recorded of that kind; `last`, which may be NULL, gets the latest. */
int fixture_failovers(struct rank_fixture *fixture, enum failover_kind kind, struct failover *last);

void fixture_close(struct rank_fixture *fixture, bool graceful);

#endif
