/* The verdict on each host of a fleet. docs/reference/fleet-judge.md has the rules and the JSON. */
#ifndef MUSTER_TOOLS_JUDGE_FLEET_HOSTS_FLEET_JUDGEMENT_H
#define MUSTER_TOOLS_JUDGE_FLEET_HOSTS_FLEET_JUDGEMENT_H

#include "tools/judge/fleet_hosts/fleet_speeds.h"

/* From worst to best. A host without a result is missing, whatever its verdict. */
enum host_state { HOST_FAIL, HOST_MISSING, HOST_INCONCLUSIVE, HOST_PASS, HOST_STATES };

static const char *const host_state_keys[HOST_STATES] = {"fail", "missing", "inconclusive", "pass"};

/* Gives the members of the format "muster-fleet". The hosts must have their final names. */
muster_status fleet_judge(const struct fleet_results *results, const struct fleet_results *previous,
                          struct speed_options options, json_t **judgement, muster_error *error);

#endif
