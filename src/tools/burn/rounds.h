/*
 * One rank's part in a burn. All ranks take the same rounds, and rank 0 keeps the results.
 *
 * A round has GEMMs of one format, then a pass over the memory, and then both of those beside
 * all_reduces. Only the first two steps are timed, since an all_reduce takes SMs from a GPU for as
 * long as the slowest rank makes it wait. A pass has a round for each format.
 */
#ifndef MUSTER_TOOLS_BURN_ROUNDS_H
#define MUSTER_TOOLS_BURN_ROUNDS_H

#include "counters/watch.h"
#include "tools/burn/device_load.h"
#include "tools/burn/link_load.h"

/* What the ranks of one process share. */
struct burn_job {
    struct links_job job;
    double seconds;
    bool skips_links;
    uint64_t memory_bytes; /* of each rank; 0 for nearly all */
    atomic_bool is_loaded; /* the rounds have begun */

    pthread_mutex_t lock;                  /* guards the rest */
    struct burn_results results;           /* which only process 0 opens */
    struct burn_stop stop;                 /* as far as this process knows */
    struct counter_watch *watch;           /* of this process */
    struct counter_report others_counters; /* in process 0: the latest of the other processes */
};

/* Start from zeros, with the first two fields set. */
struct burn_rank {
    struct burn_job *burn;
    int rank;

    struct bootstrap *bootstrap;
    struct device_load device_load;
    struct link_load link_load;
    struct gpu_sampler *sampler;
    struct gpu_sample round_sample, pass_sample; /* at their starts */
    struct rank_result result;
    struct load_result pass_start[LOADS];
    bool has_printed_wrong[LOADS];
    bool works_alone;             /* so a failure is its own device's */
    struct rank_result *gathered; /* on rank 0 */
    uint64_t counters_due_ns;     /* likewise */
};

/*
 * Collective. A failure before the rounds goes to the watchdog. A later one sets `stop` in every
 * process, so that the processes can still exchange what they know. After either, nothing is
 * freed, other ranks may never return, and the process must end.
 */
void burn_rank_run(struct burn_rank *rank);

#endif
