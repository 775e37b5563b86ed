/* The results of each group of NCCL_TESTS_SPLIT, which the mean over all ranks would hide. */
#ifndef MUSTER_PERF_MEASURE_GROUP_RESULTS_H
#define MUSTER_PERF_MEASURE_GROUP_RESULTS_H

#include "formats/results.h"

struct rank;

/* Only rank 0 uses it. Start from zeros. */
struct group_results {
    struct group_result *list; /* in the order of the groups' first ranks */
    int count;
    int *of_rank; /* an index into the list */
};

/* All ranks call it after each row. Rank 0's row gets the groups, which last until the next row. */
muster_status group_results_collect(struct rank *rank, struct result_row *result);

/* Gives rank 0's summary its slowest group, and forgets the sweep. */
muster_status group_results_finish(struct rank *rank);

void group_results_close(struct group_results *results);

#endif
