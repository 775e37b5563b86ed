/* Reading the files that a report is made from. */
#ifndef MUSTER_TOOLS_REPORT_INPUTS_H
#define MUSTER_TOOLS_REPORT_INPUTS_H

#include "tools/compare/run_files.h"
#include "tools/report/page.h"

/* Start from zeros. */
struct report_inputs {
    json_t *acceptance, *links;
    struct saved_runs accepted_runs;
    struct run_files others; /* the files that hold neither, or cannot be read */
};

/* Takes runs, an acceptance or its folder, or links. The path must outlive the inputs. */
muster_status report_inputs_add(struct report_inputs *inputs, const char *path,
                                muster_error *error);

void report_inputs_free(struct report_inputs *inputs);

#endif
