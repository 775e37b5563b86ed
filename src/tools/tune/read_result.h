/* What a benchmark's JSON file says. */
#ifndef MUSTER_TOOLS_TUNE_READ_RESULT_H
#define MUSTER_TOOLS_TUNE_READ_RESULT_H

#include "tools/tune/search_space.h"

struct trial_result {
    struct tuned_job job;
    char engine_version[32];
    int sizes;
    uint64_t bytes[MAX_SIZES];
    double times[MAX_SIZES]; /* as in struct trial: medians of the sweeps, over both placements */
};

/*
 * TRIAL_FAULTY if the file tells of a fault, even in a run that did not finish; TRIAL_MEASURED if
 * it holds a whole run that passed; otherwise TRIAL_FAILED.
 */
enum trial_outcome reading_take(struct trial_result *result, const char *path,
                                muster_error *reason);

#endif
