/* The records of a run that never took place, for tests of the writers. */
#ifndef MUSTER_TESTS_PERF_OUTPUT_SYNTHETIC_RESULTS_H
#define MUSTER_TESTS_PERF_OUTPUT_SYNTHETIC_RESULTS_H

#include "formats/results.h"
#include "perf/cli/options.h"

/* Figures that one might be taken for differ from each other. */
struct synthetic_run {
    struct options options;
    struct rank_info rank_infos[2];
    struct result_row result;
};

static inline struct synthetic_run synthetic_run_create(void)
{
    static const double times[] = {90, 4, 2, 6, 8};
    return (struct synthetic_run){
        .options = {.threads = 1,
                    .gpus = 2,
                    .min_bytes = 8,
                    .max_bytes = INT64_C(1) << 33,
                    .step_bytes = 512,
                    .step_factor = 4,
                    .iterations = 5,
                    .warmups = 3,
                    .aggregated = 6,
                    .checks = 7,
                    .graph_launches = 9,
                    .unalign = 10,
                    .skipped = 1,
                    .cycles = 1,
                    .average = 1,
                    .min_bandwidth = OPTION_UNSET},
        .rank_infos = {{"node1.example", 100, 0, 2,
                        .info = {.name = "GPU A", .bus_id = "0000:00:06"}},
                       {"node2", 101, 1, 3, .info = {.name = "GPU B", .bus_id = "0000:00:07"}}},
        .result =
            {.bytes = UINT64_C(1) << 33,
             .count = UINT64_C(1) << 31,
             .type = MUSTER_FLOAT,
             .op_name = "sum",
             .root = -1,
             .iterations = 5,
             .halves = {{22, 1.5, {times, 5, 1}, 100.25, 150.5, "ring/LL", .checked = true},
                        {12345678.9, 2.5, {times, 2, 1}, 0.000004, 2000.5, .checked = false}}},
    };
}

#endif
