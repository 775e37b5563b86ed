/* A dossier as text and as JSON. */
#ifndef MUSTER_TOOLS_ANALYZE_FINDINGS_H
#define MUSTER_TOOLS_ANALYZE_FINDINGS_H

#include "formats/json_build.h"
#include "tools/analyze/comm_analysis.h"

/* "job 5f0c...: 8 ranks, started 2026-12-25 20:10:11 UTC" */
muster_error findings_title(const struct bundle *bundle);

void findings_print(const struct dossier *dossier);

/* NULL for want of memory. */
json_t *findings_json(const struct dossier *dossier);

#endif
