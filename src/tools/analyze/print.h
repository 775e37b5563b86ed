/* A communicator's analysis as text and as JSON. */
#ifndef MUSTER_TOOLS_ANALYZE_PRINT_H
#define MUSTER_TOOLS_ANALYZE_PRINT_H

#include "formats/json_build.h"
#include "tools/analyze/comm_analysis.h"

/* "job 5f0c...: 8 ranks, started 2026-12-25 20:10:11 UTC" */
muster_error analyze_title(const struct comm_records *comm);

void analyze_print(const struct comm_analysis *analysis);

/* NULL if memory runs out. */
json_t *analyze_json(const struct comm_analysis *analysis);

#endif
