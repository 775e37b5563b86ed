/* What the stages of the isolation share. */
#ifndef MUSTER_TOOLS_JUDGE_FLEET_STAGE_H
#define MUSTER_TOOLS_JUDGE_FLEET_STAGE_H

#include "tools/judge/fleet/isolation.h"

/* Of the stage that loads the uplinks. With a layout, each level has one. */
enum { PASSES_WITHOUT_LAYOUT = 2 };

struct fleet_host {
    bool is_excluded;     /* it is faulty, so no later job uses it */
    bool is_lost;         /* it is excluded because it starts no jobs */
    bool is_on_bad_rail;  /* with most other hosts, so its collectives would fail */
    bool is_behind_trunk; /* that is at fault */
    bool is_busy;         /* in this round */
    uint64_t good_rails;

    /* Its jobs of the kinds JOB_ALONE and JOB_PROBE. */
    bool needs_own_job;
    int tries;
    enum fleet_job_end worst_end;
    struct fleet_job_id worst_job;
};

struct fleet_rail {
    float usual[FLOW_RATES]; /* between two hosts that share nothing with other traffic */
    float tolerance;
    bool is_rated;
    struct fleet_finding crowding; /* pairs of good NICs were slow together; or its job is zeros */
};

struct isolation_state {
    struct fleet_host *hosts;
    int most_ranks; /* of a host that is in use */
    struct fleet_rail rails[FLEET_MAX_RAILS];
    int rail_count;
    uint64_t bad_rails; /* on most hosts */
    int group_count;    /* that the stage of the groups began with; 0 if none has passed */
    int *job_hosts;     /* of this round's jobs */
    int job_host_count;

    /* The present stage. */
    int stage, stage_rounds;
    int level;     /* or, without a layout, the pass */
    void *context; /* NULL until it is open */
};

/* A stage plans rounds until it has no job left, and then gives its findings. */
struct fleet_stage {
    size_t context_size;
    muster_status (*open)(struct isolation *isolation, void *context, muster_error *error);
    muster_status (*plan)(struct isolation *isolation, void *context, muster_error *error);
    muster_status (*record)(struct isolation *isolation, void *context, const struct fleet_job *job,
                            const struct fleet_result *result, muster_error *error);
    muster_status (*conclude)(struct isolation *isolation, void *context, muster_error *error);
    void (*close)(void *context);
};

extern const struct fleet_stage stage_pairs, stage_load, stage_groups, stage_whole;

/* Begins a job, which gets the hosts that are added next. */
void stage_add_job(struct isolation *isolation, enum fleet_job_kind kind);
void stage_add_host(struct isolation *isolation, int host);

/* A finding about the same part as an earlier finding only adds its rails to that one. */
muster_status stage_add_finding(struct isolation *isolation, const struct fleet_finding *finding,
                                muster_error *error);

static inline bool stage_in_same_leaf(const struct isolation *isolation, int one, int other)
{
    const int *leaves = isolation->setup.domains[0];
    return isolation->setup.levels == 0 || leaves[one] == leaves[other];
}

/* The most hosts that one job may have. */
static inline int stage_max_hosts(const struct isolation *isolation)
{
    const int hosts = isolation->setup.max_ranks / isolation->state->most_ranks;
    return hosts > 2 ? hosts : 2;
}

/* Rounded up. */
static inline int stage_log2(int number)
{
    return number > 1 ? 32 - __builtin_clz((unsigned)number - 1) : 0;
}

static inline uint64_t rail_bit(int rail)
{
    return UINT64_C(1) << rail;
}

/* The flow's lower rate, as a share of the usual rate of the rail at one of its ends. */
float stage_flow_share(const struct isolation *isolation, const struct fleet_flow *flow, int end);

#endif
