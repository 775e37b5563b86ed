/* The steps of an acceptance. Each is a program of its own, so that no fault ends the others. */
#ifndef MUSTER_TOOLS_ACCEPT_STEPS_H
#define MUSTER_TOOLS_ACCEPT_STEPS_H

#include "launch/child_job.h"
#include "tools/accept/acceptance.h"

struct step_programs {
    char self[PATH_MAX];
    char benchmarks[ACCEPT_COLLECTIVES][PATH_MAX];
};

muster_status steps_find_programs(struct step_programs *programs, muster_error *error);

bool steps_find_nccl(void);

/*
 * In all processes. It is MUSTER_INVALID in all if the baseline does not fit. Any other failure
 * means that the process group could not go on, and what was found until then stands.
 */
muster_status steps_run(struct acceptance *acceptance, struct process_group *group,
                        const struct step_programs *programs, muster_error *error);

/*
 * Of the sweeps, by what the links can carry, or 0 if that is not known. Slow ones level off at
 * smaller sizes, and would take minutes over the larger.
 */
uint64_t steps_last_size(const struct accept_options *options, double links_gbps);

/* The same, once the links have been measured. */
uint64_t steps_choose_last_size(const struct acceptance *acceptance);

/* How often each collective runs in the soak. */
int steps_soak_turns(const struct accept_options *options);

#endif
