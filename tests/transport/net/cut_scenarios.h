/* Cuts on a real stack in the middle of checked traffic between two ranks, for either provider. */
#ifndef MUSTER_TESTS_TRANSPORT_NET_CUT_SCENARIOS_H
#define MUSTER_TESTS_TRANSPORT_NET_CUT_SCENARIOS_H

#include "tests/transport/net/rank_fixture.h"

/* Has every later step send to the other rank, as fast as it can. */
void scenario_begin(struct rank_fixture *fixture);

/*
 * Collective. Rank 0 runs a shell command while the traffic goes on. Both then wait for one more
 * failover of that kind, which they return, and for more traffic after it.
 */
struct failover scenario_await_failover(struct rank_fixture *fixture, const char *command,
                                        enum failover_kind kind);

/* The same without the waiting. */
void scenario_command(struct rank_fixture *fixture, const char *command);

/* Collective. Stops the traffic, and waits until all of it has arrived. */
void scenario_end(struct rank_fixture *fixture);

#endif
