/* Reaching a hub for the first time. The dial starts zeroed but for its token, and gets a winner.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_FIND_ROOT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_FIND_ROOT_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/dial.h"

struct seeker {
    struct dial dial;
    struct local_settings settings;
    int rank;
    uint64_t deadline;
    const _Atomic muster_status *caller_status; /* NULL, or as for bootstrap_join_named */
};

/* The hub is known to listen, so a path that does not work at once is soon given up. */
muster_status seek_id(struct seeker *seeker, const struct wire_id *id, muster_error *error);

struct wire_token seek_derive_token(const struct bootstrap_venue *venue);

/* Rank 0 starts the hub. The others wait for it, and for its name to resolve. */
muster_status seek_venue(struct seeker *seeker, const struct bootstrap_venue *venue,
                         muster_error *error);

/*
 * For rank 0: reserves the venue until the process ends or takes another. If another process holds
 * it, this fails, and leaves the dial with a winner if that process's hub still listens.
 */
muster_status seek_reserve_venue(struct seeker *seeker, const struct bootstrap_venue *venue,
                                 muster_error *error);

#endif
