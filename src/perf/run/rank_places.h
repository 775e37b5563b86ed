/* What each rank shares with other ranks. Process 0 finds that out, and tells each rank its own. */
#ifndef MUSTER_PERF_RUN_RANK_PLACES_H
#define MUSTER_PERF_RUN_RANK_PLACES_H

#include "formats/results.h"

struct rank_place {
    int ranks_on_device; /* that use its GPU's memory, or its host's */
    int clock_leader;    /* the first rank of its machine and network namespace */
    int first_of_host;   /* the first rank of its machine and host name */
};

/* Gives an array from malloc, with a place for each rank. */
muster_status rank_places_find(const struct rank_info *rank_infos, int ranks,
                               struct rank_place **places, muster_error *error);

#endif
