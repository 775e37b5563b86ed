/*
 * The results of a round's jobs. All its flows run at once, and share the uplinks that they cross.
 * The collectives show wrong data and the faults that are planted in them, but never name a part.
 * So every slow part of the network must be found by the pairs or under load.
 */
#include <math.h>
#include <string.h>

#include "tests/fleets/fleet.h"
#include "tests/support/check.h"

enum { RANKS = 8, LEVELS = 2, RETESTS = 2, MAX_ROUNDS = 200, ANY_RAIL = -1 };

static const double RATED = 50, HEALTHY = 48;

struct round_model {
    struct fleet *fleet;
    int round;
    double nics[MAX_FLEET_HOSTS][MAX_FLEET_RAILS]; /* the share of its rate that each has */

    /* By level and rail: the uplink of each host's flow, and the flows on each uplink. */
    int uplinks[LEVELS][MAX_FLEET_RAILS][MAX_FLEET_HOSTS];
    int flows[LEVELS][MAX_FLEET_RAILS][2 * MAX_FLEET_HOSTS];
};

static bool has_fault(const struct round_model *model, enum fleet_fault_kind kind, int host,
                      int rail)
{
    const struct fleet *fleet = model->fleet;
    for (const struct fleet_fault *fault = fleet->faults;
         fault < fleet->faults + fleet->fault_count; fault++)
        if (fault->kind == kind && fault->where == host &&
            (rail == ANY_RAIL || fault->rails >> rail & 1) &&
            (kind != FLEET_HOST_DIES_LATER || model->round >= fault->round))
            return true;
    return false;
}

static double level_of(const struct fleet *fleet, enum fleet_fault_kind kind, int host, int rail)
{
    double level = 1;
    for (const struct fleet_fault *fault = fleet->faults;
         fault < fleet->faults + fleet->fault_count; fault++)
        if (fault->kind == kind && fault->rails >> rail & 1 &&
            fleet_fault_touches(fleet, fault, host))
            level = fmin(level, fault->level);
    return level;
}

static bool any_has(const struct round_model *model, const struct fleet_job *job,
                    enum fleet_fault_kind kind)
{
    for (int i = 0; i < job->host_count; i++)
        if (has_fault(model, kind, job->hosts[i], ANY_RAIL))
            return true;
    return false;
}

/* ---- Rates */

static int size_at(const struct fleet *fleet, int level)
{
    return level ? fleet->pod_size : fleet->leaf_size;
}

static bool crosses(const struct fleet *fleet, int level, const int *hosts)
{
    return fleet->place[hosts[0]] / size_at(fleet, level) !=
           fleet->place[hosts[1]] / size_at(fleet, level);
}

/* In the rates of one port. */
static double capacity_of(const struct fleet *fleet, int level, int host, int rail)
{
    return size_at(fleet, level) / (level ? 1 : fleet->blocking) *
           level_of(fleet, level ? FLEET_CHOKED_POD_TRUNK : FLEET_CHOKED_LEAF_TRUNK, host, rail);
}

/* Unless flows are hashed, a switch's uplinks act as one. */
static int uplink_count(const struct fleet *fleet, double capacity)
{
    return fleet->is_hashed ? (int)ceil(capacity) : 1;
}

static void route(struct round_model *model, const int *hosts)
{
    struct fleet *fleet = model->fleet;
    for (int level = 0; level < LEVELS; level++) {
        for (int i = 0; i < 2 * fleet->rails && crosses(fleet, level, hosts); i++) {
            const int host = hosts[i % 2], rail = i / 2, size = size_at(fleet, level);
            const int uplink =
                fleet->place[host] / size * size +
                (int)rng_below(&fleet->rng,
                               uplink_count(fleet, capacity_of(fleet, level, host, rail)));
            model->uplinks[level][rail][host] = uplink;
            model->flows[level][rail][uplink]++;
        }
    }
}

static double true_share(const struct round_model *model, const int *hosts, int rail)
{
    const struct fleet *fleet = model->fleet;
    double share = fmin(model->nics[hosts[0]][rail], model->nics[hosts[1]][rail]);
    for (int level = 0; level < LEVELS; level++) {
        for (int end = 0; end < 2 && crosses(fleet, level, hosts); end++) {
            const double capacity = capacity_of(fleet, level, hosts[end], rail);
            share =
                fmin(share, capacity / uplink_count(fleet, capacity) /
                                model->flows[level][rail][model->uplinks[level][rail][hosts[end]]]);
        }
    }
    return share;
}

/* As for the clusters of tests/verdicts: a deviation of 2%, and one in 500 loses 10% to 70%. */
static double noise(struct fleet *fleet)
{
    const double radius = sqrt(-2 * log(1 - fleet_uniform(fleet)));
    const double normal = 1 + 0.02 * radius * cos(2 * M_PI * fleet_uniform(fleet));
    return rng_one_in(&fleet->rng, 500) ? normal * (0.9 - 0.6 * fleet_uniform(fleet)) : normal;
}

/* Keeps the best of all tries, as `muster links` does. */
static void measure(struct fleet *fleet, struct fleet_flow *flow, double share)
{
    for (int rate = 0; rate < FLOW_RATES; rate++)
        flow->rates[rate] =
            fmaxf(flow->rates[rate], (float)(HEALTHY * share * fmin(noise(fleet), noise(fleet))));
}

/* A job of one pair compares a rail with its rated speed and with the pair's other rails. */
static void judge_pair(struct round_model *model, struct fleet_flow *flows, int count)
{
    double best = 0;
    for (int i = 0; i < count; i++)
        best = fmax(best, HEALTHY * true_share(model, flows[i].hosts, flows[i].rails[0]));
    for (struct fleet_flow *flow = flows; flow < flows + count; flow++) {
        for (int tries = 0; flow->problem == PROBLEMS; tries++) {
            if (flow->rates[0] >= 0.9 * flow->rated &&
                fminf(flow->rates[0], flow->rates[1]) >= 0.9 * best)
                break;
            if (tries == RETESTS)
                flow->problem = PROBLEM_SLOW;
            else
                measure(model->fleet, flow, true_share(model, flow->hosts, flow->rails[0]));
        }
    }
}

static void measure_pairs(struct round_model *model, const struct fleet_job *job,
                          struct fleet_result *result)
{
    struct fleet *fleet = model->fleet;
    for (const int *hosts = job->hosts; hosts < job->hosts + job->host_count; hosts += 2) {
        for (int rail = 0; rail < fleet->rails; rail++) {
            if (has_fault(model, FLEET_DEAD_NIC, hosts[0], rail) ||
                has_fault(model, FLEET_DEAD_NIC, hosts[1], rail))
                continue;
            struct fleet_flow *flow = &result->flows[result->flow_count++];
            *flow = (struct fleet_flow){.hosts = {hosts[0], hosts[1]},
                                        .rails = {rail, rail},
                                        .problem = PROBLEMS,
                                        .rated = fleet->is_rated ? (float)RATED : 0,
                                        .tolerance = 0.1F};
            measure(fleet, flow, true_share(model, hosts, rail));
            for (int end = 0; end < 2; end++)
                if (has_fault(model, FLEET_CORRUPTING_NIC, hosts[end], rail) &&
                    !rng_one_in(&fleet->rng, 10))
                    flow->problem = PROBLEM_WRONG;
            if (flow->rates[RATE_ONE_WAY] == 0)
                flow->problem = PROBLEM_DEAD;
        }
    }
    if (job->kind == JOB_PAIR)
        judge_pair(model, result->flows, result->flow_count);
    result->end = result->flow_count ? END_DONE : END_UNFINISHED;
}

/* ---- Jobs */

/* One group in 500 fails by chance. */
static void run_job(struct round_model *model, const struct fleet_job *job,
                    struct fleet_result *result)
{
    const bool is_collective = job->kind >= JOB_GROUP;
    if (any_has(model, job, FLEET_HOST_DOWN) || any_has(model, job, FLEET_HOST_DIES_LATER)) {
        result->end = END_NOT_STARTED;
    } else if (any_has(model, job, FLEET_HOST_HANGS) ||
               (is_collective && any_has(model, job, FLEET_HANGS_COLLECTIVES))) {
        result->end = END_UNFINISHED;
    } else if (job->kind == JOB_PAIR || job->kind == JOB_LOAD) {
        measure_pairs(model, job, result);
    } else if (is_collective && (any_has(model, job, FLEET_SLOWS_COLLECTIVES) ||
                                 rng_one_in(&model->fleet->rng, 500))) {
        result->verdict = VERDICT_FAIL;
        result->blame = BLAME_FABRIC;
    } else if (is_collective && any_has(model, job, FLEET_CORRUPTING_NIC) &&
               !rng_one_in(&model->fleet->rng, 10)) {
        result->verdict = VERDICT_FAIL;
        result->blame = BLAME_FABRIC;
        result->is_grave = true;
    }
}

static void run_round(struct round_model *model, struct isolation *isolation)
{
    static struct fleet_flow flows[MAX_FLEET_HOSTS * MAX_FLEET_RAILS];
    struct fleet *fleet = model->fleet;
    const struct fleet_job *const end = isolation->jobs + isolation->job_count;
    bool is_busy[MAX_FLEET_HOSTS] = {0};
    model->round = isolation->rounds;
    memset(model->flows, 0, sizeof model->flows);
    for (const struct fleet_job *job = isolation->jobs; job < end; job++) {
        fleet->largest_job =
            job->host_count > fleet->largest_job ? job->host_count : fleet->largest_job;
        for (int i = 0; i < job->host_count; i++) {
            CHECK(!is_busy[job->hosts[i]]);
            is_busy[job->hosts[i]] = true;
            if (i % 2 && (job->kind == JOB_PAIR || job->kind == JOB_LOAD))
                route(model, job->hosts + i - 1);
        }
    }
    for (const struct fleet_job *job = isolation->jobs; job < end; job++) {
        struct fleet_result result = {
            .end = END_DONE, .verdict = VERDICT_PASS, .ranks = RANKS, .flows = flows};
        run_job(model, job, &result);
        CHECK(isolation_record(isolation, job, &result, NULL) == MUSTER_OK);
    }
}

static struct fleet_setup setup_of(struct fleet *fleet)
{
    struct fleet_setup setup = {.host_count = fleet->hosts,
                                .max_ranks = fleet->max_ranks,
                                .levels =
                                    fleet->has_layout ? 1 + (fleet->pod_size < fleet->hosts) : 0};
    for (int level = 0; level < LEVELS; level++) {
        int first[MAX_FLEET_HOSTS] = {0};
        for (int host = fleet->hosts - 1; host >= 0; host--)
            first[fleet->place[host] / size_at(fleet, level)] = host;
        for (int host = 0; host < fleet->hosts; host++)
            fleet->domains[level][host] = first[fleet->place[host] / size_at(fleet, level)];
        setup.domains[level] = fleet->domains[level];
        setup.blocking[level] = fleet_given_blocking(fleet, level);
    }
    return setup;
}

void fleet_simulate(struct fleet *fleet, struct isolation *isolation)
{
    static const enum fleet_fault_kind of_nics[] = {FLEET_SLOW_HOST, FLEET_SLOW_NIC,
                                                    FLEET_SLOW_LEAF, FLEET_SLOW_RAIL};
    static struct round_model model;
    model.fleet = fleet;
    for (int i = 0; i < fleet->hosts * fleet->rails; i++) {
        double *level = &model.nics[i / fleet->rails][i % fleet->rails];
        *level = 1;
        for (size_t kind = 0; kind < sizeof of_nics / sizeof *of_nics; kind++)
            *level =
                fmin(*level, level_of(fleet, of_nics[kind], i / fleet->rails, i % fleet->rails));
    }
    const struct fleet_setup setup = setup_of(fleet);
    CHECK(isolation_open(isolation, &setup, NULL) == MUSTER_OK);
    for (;;) {
        CHECK(isolation_plan(isolation, NULL) == MUSTER_OK && isolation->rounds < MAX_ROUNDS);
        if (isolation->job_count == 0)
            return;
        run_round(&model, isolation);
    }
}
