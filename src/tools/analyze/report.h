/* The analysis of a job as text and as JSON. Ranks are numbered as in the whole job. */
#ifndef MUSTER_TOOLS_ANALYZE_REPORT_H
#define MUSTER_TOOLS_ANALYZE_REPORT_H

#include "tools/analyze/job_analysis.h"
#include "tools/analyze/job_summary.h"

/* `trace` is the path of the timeline, or NULL. */
muster_status report_print(struct job_analysis *analysis, const struct job_summary *summary,
                           const char *trace, muster_error *error);

/* The verdict, the findings and the summary. These three return NULL if memory runs out. */
json_t *report_job_json(struct job_analysis *analysis, const struct job_summary *summary);

/* What --json has beside those: every communicator, and what else was found. */
json_t *report_details_json(struct job_analysis *analysis, const char *trace);

/* Both, for a job that has ended and has removed its records. */
json_t *report_no_job_json(void);

#endif
