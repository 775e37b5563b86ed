/* What `muster tune` prints. */
#ifndef MUSTER_TOOLS_TUNE_REPORT_H
#define MUSTER_TOOLS_TUNE_REPORT_H

#include "tools/command.h"
#include "tools/tune/read_result.h"

struct tuning {
    const char *collective;
    const char *engine;
    struct reading first; /* of the run that warms up, and shows what the job is */
    struct space space;
    struct search_result result;
};

/* One line on stderr. */
void report_progress(const struct tuning *tuning, const struct run *run, double seconds);

/* Comments and commands, which a shell can read. */
void report_text(const struct tuning *tuning);

/* NULL without memory. */
json_t *report_json(const struct call_line *line, const struct tuning *tuning);

#endif
