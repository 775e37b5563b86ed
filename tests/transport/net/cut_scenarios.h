/* Cuts on a real stack in the middle of checked traffic between two ranks, for either driver. */
#ifndef MUSTER_TESTS_TRANSPORT_NET_CUT_SCENARIOS_H
#define MUSTER_TESTS_TRANSPORT_NET_CUT_SCENARIOS_H

#include "tests/transport/net/rank_fixture.h"

/* Has every later step send to the other rank, as fast as it can. */
void ordeal_begin(struct station *station);

/*
 * Collective. Rank 0 runs a shell command while the traffic goes on. Both then wait for one more
 * failover of that kind, which they return, and for more traffic after it.
 */
struct failover ordeal_cause(struct station *station, const char *command, enum failover_kind kind);

/* The same without the waiting. */
void ordeal_command(struct station *station, const char *command);

/* Collective. Stops the traffic, and waits until all of it has arrived. */
void ordeal_end(struct station *station);

#endif
