/*
 * Noticing that this rank waits for a peer that has left.
 *
 * A rank may leave while others still read what it has sent, so leaving is a failure only if a wait
 * for that rank goes on. The bootstrap root says who has left. If it cannot, because its process
 * has ended or a forked child holds a connection open, this rank probes the peer itself.
 */
#ifndef MUSTER_ENGINE_PEER_EXIT_CHECK_H
#define MUSTER_ENGINE_PEER_EXIT_CHECK_H

#include "common/record/record.h"
#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/unique_id.h"

/* For the monitor's thread. Set the first four fields, and leave the others zero. */
struct peer_exit_check {
    const struct record *record;
    const struct unique_id *ids; /* of the monitors, by rank */
    struct bootstrap *bootstrap;
    const struct local_settings *settings;

    uint64_t since_ns[MAX_CHANNELS];   /* of each wait, at the last run */
    uint8_t sightings[PLAN_MAX_RANKS]; /* runs that saw a wait for the rank after it left */

    /* The probe of a rank's monitor, whose port closes when the rank leaves. */
    struct dialer *dialer;
    int probed_rank;
    uint64_t probed_at;
    int next_rank;
    uint64_t next_pass;
};

/* Call it after each heartbeat. Returns a wait that can no longer end, or NULL. */
const struct record_wait *peer_exit_check_run(struct peer_exit_check *check);

void peer_exit_check_close(struct peer_exit_check *check);

#endif
