/* Finding a bootstrap root for the first time. After a success, the dialer has a winner. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_FIND_ROOT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_FIND_ROOT_H

#include "transport/bootstrap/unique_id.h"

struct find_root_search {
    struct dialer dialer;
    struct local_settings settings;
    int rank;
    uint64_t deadline;
    const _Atomic muster_status *caller_status; /* NULL, or as for bootstrap_join_named */
};

/* The root is known to listen, so a path that does not work at once is soon given up. */
muster_status find_root_by_id(struct find_root_search *search, const struct unique_id *id,
                              muster_error *error);

struct secret find_root_secret(const struct bootstrap_rendezvous *rendezvous);

/* Rank 0 starts the root. The other ranks wait for the root, and for its name to resolve. */
muster_status find_root_by_rendezvous(struct find_root_search *search,
                                      const struct bootstrap_rendezvous *rendezvous,
                                      muster_error *error);

/*
 * For rank 0: reserves the rendezvous until the process ends or takes another. If another process
 * holds it, this fails, and leaves the dialer with a winner if that process's root still listens.
 */
muster_status find_root_reserve_rendezvous(struct find_root_search *search,
                                           const struct bootstrap_rendezvous *rendezvous,
                                           muster_error *error);

#endif
