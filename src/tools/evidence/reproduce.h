/*
 * The commands that reproduce a finding: Muster's own first, and then those of a standard tool, if
 * one shows the same. Each function returns a finding's list `reproduce`, or NULL without memory.
 */
#ifndef MUSTER_TOOLS_EVIDENCE_REPRODUCE_H
#define MUSTER_TOOLS_EVIDENCE_REPRODUCE_H

#include "tools/command.h"

/* The job that has made the finding. */
struct reproduce_job {
    const json_t *inventory;
    const struct command_line *line;
};

/* `links` is the JSON of `muster links`, and has the finding. */
json_t *reproduce_link_finding(const struct reproduce_job *job, const json_t *links,
                               const json_t *finding);

/* `finding` is an entry of an acceptance's `doctor`. */
json_t *reproduce_doctor_finding(const struct reproduce_job *job, const json_t *finding);

/* `finding` is of `muster burn`. */
json_t *reproduce_burn_finding(const struct reproduce_job *job, const json_t *finding);

/* `run` is a benchmark's JSON. */
json_t *reproduce_benchmark(const struct reproduce_job *job, const json_t *run);

/*
 * Adds the standard tool that shows a rise of `counters`, unless the rise is normal or the list has
 * that command. It takes over the list.
 */
json_t *reproduce_add_counter(json_t *list, const json_t *inventory, const json_t *rise);

/* For a finding that no smaller command is known to show. */
json_t *reproduce_whole_job(const struct reproduce_job *job);

#endif
