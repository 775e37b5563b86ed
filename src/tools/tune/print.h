/* What `muster tune` prints. */
#ifndef MUSTER_TOOLS_TUNE_PRINT_H
#define MUSTER_TOOLS_TUNE_PRINT_H

#include "formats/json_build.h"
#include "tools/tune/experiment_runner.h"

struct tune_result {
    const char *collective;
    const char *engine;
    struct experiment_result first; /* of the run that warms up, and shows what the job is */
    struct search_space space;
    struct search_result result;
};

/* Prints one line on stderr. */
void tune_print_progress(const struct tune_result *tuning, const struct experiment *experiment,
                         double seconds);

/* Prints comments and commands, which a shell can read. */
void tune_print_text(const struct tune_result *tuning);

/* Returns NULL if memory runs out. */
json_t *tune_json(const struct tune_result *tuning);

#endif
