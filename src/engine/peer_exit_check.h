/*
 * Noticing that this rank waits for one that has left.
 *
 * A rank may leave while others still read what it has sent, so leaving is no failure. It becomes
 * one when a wait for that rank goes on. The hub says who has left. Where it cannot, because its
 * own process has ended or a forked child holds a connection open, this rank looks for itself.
 */
#ifndef MUSTER_ENGINE_PEER_EXIT_CHECK_H
#define MUSTER_ENGINE_PEER_EXIT_CHECK_H

#include "common/exec/executor_status.h"
#include "transport/bootstrap/dial.h"

/* Start from zeros. For the flight recorder's thread. */
struct peer_exit_check {
    struct long_wait seen[MAX_CHANNELS];
    uint8_t sightings[PLAN_MAX_RANKS]; /* that have found a wait for the rank after it had left */

    /* The call at a rank's recorder, whose port closes when the rank leaves. */
    struct dial *dial;
    int probed_rank;
    uint64_t probed_at;
    uint64_t next_probe[PLAN_MAX_RANKS];
};

/* Call it every LOOKOUT_PAUSE_NS. It may fail the communicator. */
void peer_exit_check_run(muster_comm *comm);

void peer_exit_check_close(struct peer_exit_check *check);

#endif
