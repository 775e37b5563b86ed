/* One run of `muster analyze`: its options, and the steps that both of its modes share. */
#ifndef MUSTER_TOOLS_ANALYZE_ANALYZER_H
#define MUSTER_TOOLS_ANALYZE_ANALYZER_H

#include "tools/analyze/collector.h"
#include "tools/analyze/report.h"
#include "tools/command.h"

struct analyzer {
    const struct command_line *line;
    const char *job, *trace, *prometheus; /* each may be NULL */
    uint64_t stall_ns;                    /* as in struct job_records */
    uint64_t started_ns, start_timeout_ns;
    bool keeps_watching;
    struct user_references references;
    struct collector collector;
};

struct analyzed_job {
    struct job_analysis analysis;
    struct job_summary summary;
};

/* Analyzes job `number` of the index. Free the job even after a failure. */
muster_status analyzer_examine(const struct analyzer *analyzer, struct record_index *index,
                               int number, struct analyzed_job *job, muster_error *error);

/* Writes the timeline if that is wanted, and prints the job. */
muster_status analyzer_report(struct analyzer *analyzer, struct analyzed_job *job,
                              enum exit_status *verdict, muster_error *error);

void analyzed_job_free(struct analyzed_job *job);

/* The two modes. Every process of the host group calls one, and only the coordinator prints. */
muster_status analyzer_run_once(struct analyzer *analyzer, enum exit_status *verdict,
                                muster_error *error);
muster_status analyzer_watch(struct analyzer *analyzer, enum exit_status *verdict,
                             muster_error *error);

#endif
