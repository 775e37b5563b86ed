/* What every rank runs: all rounds, and then the retests that the judge asks for. */
#ifndef MUSTER_TOOLS_LINKS_ROUNDS_H
#define MUSTER_TOOLS_LINKS_ROUNDS_H

#include "tools/links/rank_state.h"

/* Rank 0's graph has the results. Whoever holds the lock may read them, even while rounds run. */
struct shared_results {
    pthread_mutex_t lock;
    struct link_graph *graph; /* NULL until it has room for results */
    bool has_usual;           /* link_thresholds_set_usual has run */
};

/* Collective. Call it after rank_state_open. */
muster_status rounds_run(struct rank_state *state, struct shared_results *shared,
                         muster_error *error);

#endif
