/* What a benchmark's JSON file says. */
#ifndef MUSTER_TOOLS_TUNE_READ_RESULT_H
#define MUSTER_TOOLS_TUNE_READ_RESULT_H

#include "tools/tune/space.h"

struct reading {
    struct job_facts facts;
    char engine_version[32];
    int sizes;
    uint64_t bytes[MOST_SIZES];
    double times[MOST_SIZES]; /* as in struct run: medians of the sweeps, over both placements */
};

/*
 * RUN_FAULTY if the file tells of a fault, even in a run that did not finish; RUN_MEASURED if it
 * holds a whole run that passed; otherwise RUN_FAILED.
 */
enum run_outcome reading_take(struct reading *reading, const char *path, muster_error *reason);

#endif
