/* Naming the rank or the link that slows a run down. All ranks call these together. */
#ifndef MUSTER_PERF_ANNOTATIONS_STRAGGLERS_H
#define MUSTER_PERF_ANNOTATIONS_STRAGGLERS_H

#include "common/run_fact/fact_list.h"
#include "transport/bootstrap/bootstrap.h"

struct job;
struct rank;

/* Rank 0's count of the measurements in which one rank was late. */
struct late_counts {
    uint64_t count;
    uint64_t sum_ns;
    uint64_t first_ns;
    uint64_t window_count; /* the same, in the current window alone */
    uint64_t window_first_ns;
};

/* Rank 0's search for stragglers, in the whole sweep or soak and in each window of its time. */
struct straggler_search {
    uint64_t start_ns;
    uint64_t measurements;
    uint64_t window_start_ns;
    uint64_t window_measurements;
    struct nic_traffic *window_traffic; /* of all ranks, when it began; NULL in the first */
    struct late_counts ranks[BOOTSTRAP_MAX_RANKS];
    struct fact_list found;
};

void stragglers_begin(struct rank *rank);

/* After a measurement, which ended with that many operations in a row. */
muster_status stragglers_observe(struct rank *rank, uint64_t operations);

/* Between two sweeps of a soak, or of -N. */
muster_status stragglers_end_sweep(struct rank *rank);

/* After the last row. Rank 0 writes the comments. */
muster_status stragglers_report(struct rank *rank);

/* Frees what rank 0 has kept. */
void stragglers_close(struct job *job);

#endif
