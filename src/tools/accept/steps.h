/* The steps of an acceptance. Each is a child process, so that a fault ends only its own step. */
#ifndef MUSTER_TOOLS_ACCEPT_STEPS_H
#define MUSTER_TOOLS_ACCEPT_STEPS_H

#include "launch/child_job.h"
#include "tools/accept/acceptance.h"

struct step_programs {
    char self[PATH_MAX];
    char benchmarks[SWEEP_COUNT][PATH_MAX];
};

muster_status steps_find_programs(struct step_programs *programs, muster_error *error);

bool steps_find_nccl(void);

/*
 * Collective. It is MUSTER_INVALID in all processes if the baseline does not fit. Any other failure
 * means that the process group could not go on, and the findings so far remain valid.
 */
muster_status steps_run(struct acceptance *acceptance, struct process_group *group,
                        const struct step_programs *programs, muster_error *error);

/*
 * Returns the last size of the sweeps. `links_gbps` is what the links can carry, or 0 if that is
 * not known. Slow links level off at smaller sizes, and would need minutes for the larger sizes.
 */
uint64_t steps_last_size(const struct accept_options *options, double links_gbps);

/* The same, once the links have been measured. */
uint64_t steps_choose_last_size(const struct acceptance *acceptance);

/* How often each collective runs in the soak. */
int steps_soak_turns(const struct accept_options *options);

#endif
