/* The course that every rank runs: all rounds, and then the retests that the judge asks for. */
#ifndef MUSTER_TOOLS_LINKS_RUN_H
#define MUSTER_TOOLS_LINKS_RUN_H

#include "tools/links/rank_state.h"

/* Rank 0's mesh has the results. Whoever holds the lock may read them, even in mid-course. */
struct scoreboard {
    pthread_mutex_t lock;
    struct mesh *mesh; /* NULL until it has room for results */
    bool compared;     /* it has its usual figures */
};

/* Collective, among open outposts. */
muster_status course_run(struct outpost *outpost, struct scoreboard *board, muster_error *error);

#endif
