/* The speed of a fleet's runs against their peers and their past, as `muster compare` judges it. */
#ifndef MUSTER_TOOLS_JUDGE_FLEET_HOSTS_FLEET_SPEEDS_H
#define MUSTER_TOOLS_JUDGE_FLEET_HOSTS_FLEET_SPEEDS_H

#include "tools/judge/fleet_hosts/fleet_result.h"

/* All the results of one host alone, or of one set of hosts together. */
struct tested_set {
    const struct fleet_result *const *results;
    size_t count;
    json_t *hosts;
    int host_count;
    json_t *findings; /* each with its `source` */
    json_t *speeds;   /* the slowest of each kind of curve and engine, by a key for that */
};

/* Start from zeros. */
struct tested_sets {
    struct tested_set *list; /* by their number of hosts, and then by the hosts' names */
    size_t count;
    const struct fleet_result **results; /* of all sets, up to a NULL */
    bool skips_speeds; /* some acceptance's speed was not compared, since it has no rated speed */
};

struct speed_options {
    double tolerance;      /* as a fraction */
    bool judges_any_speed; /* also that of an acceptance in host memory or on a shared GPU */
};

/* Sorts the results into sets, which get the results' own findings. Free them in either case. */
muster_status tested_sets_make(struct tested_sets *sets, const struct fleet_results *results,
                               muster_error *error);
void tested_sets_free(struct tested_sets *sets);

/* Adds the speeds, and the findings about runs. `previous` may be empty. */
muster_status tested_sets_compare(struct tested_sets *sets, const struct tested_sets *previous,
                                  struct speed_options options, muster_error *error);

#endif
