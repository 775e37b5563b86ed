/* What a format of results files provides: text for each event. results_file.c does the writing. */
#ifndef MUSTER_PERF_OUTPUT_RESULTS_FORMAT_H
#define MUSTER_PERF_OUTPUT_RESULTS_FORMAT_H

#include <jansson.h>
#include <time.h>

#include "common/run_fact/fact_list.h"
#include "formats/results.h"
#include "perf/cli/options.h"

enum { MAX_NOTES = 64, MAX_FAILOVERS = 1024 };

struct kept_failover {
    struct timed_failover timed;
    uint64_t row;
};

/* All that is known of a run, apart from its rows. Its size does not grow with them. */
struct run_description {
    char program[64];
    time_t start;

    /* From the header on; `ranks` is 0 before. */
    struct options options;
    char engine_version[64];
    struct rank_info first_rank_info;
    int ranks;
    int shared_gpu_blocks; /* NCCL_MAX_CTAS, if the ranks of NCCL share a GPU; or 0 */
    int group_ranks;       /* of the first rank's group, whose sizes the rows show */

    uint64_t rows;
    char *notes[MAX_NOTES];
    uint64_t note_count; /* including any that were not kept */

    struct kept_failover *failovers;
    int kept_failovers;
    uint64_t failover_count;  /* including any that were not kept */
    uint64_t degrading_count; /* of the failovers that fail a run */

    struct fact_list facts;
    json_t *counters; /* or NULL */

    bool finished;
    struct summary summary;
    const char *error; /* or NULL */
};

static inline const char *run_description_status(const struct run_description *run)
{
    if (run->error || !run->finished)
        return "unfinished";
    return summary_passes(&run->summary) ? "passed" : "failed";
}

/*
 * A file is the opening, the header and the rows, followed by an ending that each write replaces.
 * Entries return false when memory runs out.
 */
struct results_format {
    const char *name;
    const char *suffix;
    bool (*opening)(FILE *out, const struct run_description *run, int argc, char **argv);
    bool (*row)(FILE *out, const struct run_description *run, const struct result_row *result);

    /* Optional. A format with an ending must allow spaces after it. */
    bool (*header)(FILE *out, const struct run_description *run,
                   const struct rank_info *rank_infos);
    bool (*ending)(FILE *out, const struct run_description *run);
};

extern const struct results_format results_json;
extern const struct results_format results_csv;

#endif
