/*
 * The NICs, measured between pairs of hosts. Partners are of the same leaf where possible, so that
 * the pairs share nothing. A NIC is good once it has carried a good flow. Each bad try with a
 * partner whose NIC is good is a strike against it.
 */
#include <limits.h>
#include <math.h>

#include "common/list.h"
#include "tools/judge/fleet/stage.h"
#include "tools/judge/thresholds/link_thresholds.h"

enum { NO_TRIAL = -1, MIN_HOSTS_OF_SWITCH = 3, ROUNDS_FOR_BAD_RAIL = 4 };

/* A NIC that misses its limit by less than this may be one of many that lie around the limit. */
static const double NARROW_MISS = 0.05;

struct pair_trial {
    int hosts[2];
    int earlier[2]; /* the trial before this one, of each host */
    struct fleet_job_id job;
    enum fleet_job_end end;
    int first_flow, flow_count;
};

struct pair_host {
    int last_trial;
    uint64_t seen, bad;
    uint64_t open;         /* the bad rails that need more tries */
    uint64_t open_in_leaf; /* likewise, and those that still lack a strike from within the leaf */
    uint64_t to_try_with_suspect;
    int trial_count;
    uint64_t unexplained;
};

struct pairs {
    struct pair_host *hosts;
    struct pair_trial *trials;
    int trial_count;
    struct fleet_flow *flows;
    int flow_count;
    int tested;                     /* hosts that are not excluded */
    int bad_count[FLEET_MAX_RAILS]; /* of those hosts */
};

static int earlier_trial(const struct pairs *pairs, int trial, int host)
{
    return pairs->trials[trial].earlier[pairs->trials[trial].hosts[1] == host];
}

static int partner_in(const struct pairs *pairs, int trial, int host)
{
    return pairs->trials[trial].hosts[pairs->trials[trial].hosts[0] == host];
}

static muster_status open_stage(struct isolation *isolation, void *context, muster_error *error)
{
    struct pairs *pairs = context;
    pairs->hosts = calloc((size_t)isolation->setup.host_count, sizeof *pairs->hosts);
    if (!pairs->hosts)
        return FAIL_MEMORY(error, "out of host memory");
    for (int host = 0; host < isolation->setup.host_count; host++)
        pairs->hosts[host].last_trial = NO_TRIAL;
    return MUSTER_OK;
}

static void close_stage(void *context)
{
    struct pairs *pairs = context;
    free(pairs->hosts);
    free(pairs->trials);
    free(pairs->flows);
}

static muster_status record(struct isolation *isolation, void *context, const struct fleet_job *job,
                            const struct fleet_result *result, muster_error *error)
{
    (void)isolation;
    struct pairs *pairs = context;
    struct pair_trial trial = {.job = job->id,
                               .end = result->end,
                               .first_flow = pairs->flow_count,
                               .flow_count = result->flow_count};
    for (int end = 0; end < 2; end++) {
        trial.hosts[end] = job->hosts[end];
        trial.earlier[end] = pairs->hosts[job->hosts[end]].last_trial;
        pairs->hosts[job->hosts[end]].last_trial = pairs->trial_count;
        pairs->hosts[job->hosts[end]].trial_count++;
    }
    for (int i = 0; i < result->flow_count; i++)
        TRY(list_append(&pairs->flows, &pairs->flow_count, &result->flows[i], sizeof *result->flows,
                        error));
    return list_append(&pairs->trials, &pairs->trial_count, &trial, sizeof trial, error);
}

/* ---- What the trials so far show */

static int compare_descending(const void *one, const void *other)
{
    const float a = *(const float *)one, b = *(const float *)other;
    return (a < b) - (a > b);
}

static void set_usual(struct isolation *isolation, const struct pairs *pairs, int index, int rate,
                      float *values)
{
    struct fleet_rail *rail = &isolation->state->rails[index];
    size_t count = 0;
    for (int i = 0; i < pairs->flow_count; i++) {
        const struct fleet_flow *flow = &pairs->flows[i];
        if (flow->rails[0] != index && flow->rails[1] != index)
            continue;
        isolation->state->rail_count = index + 1;
        rail->tolerance = fmaxf(rail->tolerance, flow->tolerance);
        rail->is_rated |= flow->rated > 0;
        values[count] = flow->rates[rate];
        count += values[count] > 0;
    }
    qsort(values, count, sizeof *values, compare_descending);
    rail->usual[rate] = count ? (float)link_usual_rate(values, count, rail->tolerance) : 0;
}

static bool is_good(const struct isolation *isolation, const struct fleet_flow *flow)
{
    const float share =
        fminf(stage_flow_share(isolation, flow, 0), stage_flow_share(isolation, flow, 1));
    return flow->problem == PROBLEMS && share > 0 &&
           share >= 1 - isolation->state->rails[flow->rails[0]].tolerance;
}

/* A host with fewer rails than the best host lacks some. If it has as many, only its names differ.
 */
static void find_bad_rails(struct isolation *isolation, struct pairs *pairs)
{
    struct fleet_host *hosts = isolation->state->hosts;
    const int count = isolation->setup.host_count;
    for (int host = 0; host < count; host++)
        hosts[host].good_rails = 0;
    for (int i = 0; i < 2 * pairs->flow_count; i++) {
        const struct fleet_flow *flow = &pairs->flows[i / 2];
        const int host = flow->hosts[i % 2];
        pairs->hosts[host].seen |= rail_bit(flow->rails[i % 2]);
        hosts[host].good_rails |= is_good(isolation, flow) ? rail_bit(flow->rails[i % 2]) : 0;
        if (__builtin_popcountll(pairs->hosts[host].seen) > __builtin_popcountll(isolation->rails))
            isolation->rails = pairs->hosts[host].seen;
    }
    pairs->tested = 0;
    memset(pairs->bad_count, 0, sizeof pairs->bad_count);
    for (int host = 0; host < count; host++) {
        uint64_t due = pairs->hosts[host].seen;
        if (__builtin_popcountll(due) < __builtin_popcountll(isolation->rails))
            due |= isolation->rails;

        /* Until some job has shown a rail, rail 0 stands for all. */
        const uint64_t bad = (due ? due : 1) & ~hosts[host].good_rails;
        pairs->hosts[host].bad = hosts[host].is_excluded ? 0 : bad;
        pairs->tested += !hosts[host].is_excluded;
        for (uint64_t rest = pairs->hosts[host].bad; rest; rest &= rest - 1)
            pairs->bad_count[__builtin_ctzll(rest)]++;
    }
}

/* The rails on which a bad result with this partner counts against the other host. */
static uint64_t rails_vouched_by(const struct isolation *isolation, const struct pairs *pairs,
                                 int partner)
{
    const struct fleet_host *host = &isolation->state->hosts[partner];
    return host->is_excluded ? 0 : pairs->hosts[partner].bad ? host->good_rails : UINT64_MAX;
}

struct strikes {
    int count;
    bool in_leaf;     /* one is from a partner of the same leaf */
    bool met_suspect; /* it has been tried with a host that is bad on the same rail */
    int example;      /* a trial that counts if there is one; or NO_TRIAL */
};

static struct strikes strikes_against(const struct isolation *isolation, const struct pairs *pairs,
                                      int host, int rail)
{
    struct strikes strikes = {.example = NO_TRIAL};
    for (int trial = pairs->hosts[host].last_trial; trial != NO_TRIAL;
         trial = earlier_trial(pairs, trial, host)) {
        const int partner = partner_in(pairs, trial, host);
        const bool counts = rails_vouched_by(isolation, pairs, partner) & rail_bit(rail);
        if (counts ? strikes.count == 0
                   : strikes.example == NO_TRIAL && !isolation->state->hosts[partner].is_excluded)
            strikes.example = trial;
        strikes.count += counts;
        strikes.in_leaf |= counts && stage_in_same_leaf(isolation, host, partner);
        strikes.met_suspect |= (pairs->hosts[partner].bad & rail_bit(rail)) != 0;
    }
    return strikes;
}

static bool is_rail_at_fault(const struct pairs *pairs, int rail)
{
    return pairs->bad_count[rail] >= MIN_HOSTS_OF_SWITCH &&
           2 * pairs->bad_count[rail] > pairs->tested;
}

/* Without a layout, a partner may lie beyond a bad trunk, so one more partner is needed. */
static void find_open_rails(const struct isolation *isolation, struct pairs *pairs, int host)
{
    const int needed = isolation->setup.levels ? 2 : 3;
    struct pair_host *own = &pairs->hosts[host];
    own->open = own->open_in_leaf = own->to_try_with_suspect = 0;
    for (uint64_t rest = own->bad; rest; rest &= rest - 1) {
        const int rail = __builtin_ctzll(rest);
        if (is_rail_at_fault(pairs, rail) && isolation->state->stage_rounds >= ROUNDS_FOR_BAD_RAIL)
            continue;
        const struct strikes strikes = strikes_against(isolation, pairs, host, rail);
        own->open |= strikes.count < needed ? rail_bit(rail) : 0;
        own->open_in_leaf |= strikes.count < needed || !strikes.in_leaf ? rail_bit(rail) : 0;
        own->to_try_with_suspect |= strikes.met_suspect ? 0 : rail_bit(rail);
    }

    /*
     * The hosts behind a choked trunk are slow with all other hosts, as if their NICs were slow. So
     * without a layout, a suspect's last try is with another suspect, which may be of the same
     * leaf.
     */
    if (isolation->setup.levels || own->open)
        own->to_try_with_suspect = 0;
}

static muster_status assess(struct isolation *isolation, struct pairs *pairs, muster_error *error)
{
    float *values = calloc((size_t)pairs->flow_count + 1, sizeof *values);
    if (!values)
        return FAIL_MEMORY(error, "out of host memory");
    for (int i = 0; i < FLEET_MAX_RAILS * FLOW_RATES; i++)
        set_usual(isolation, pairs, i / FLOW_RATES, i % FLOW_RATES, values);
    free(values);
    find_bad_rails(isolation, pairs);
    for (int host = 0; host < isolation->setup.host_count; host++)
        find_open_rails(isolation, pairs, host);
    return MUSTER_OK;
}

/* ---- Choosing partners */

enum { COST_SAME_SIDE = 1, COST_SOME_RAILS = 2, COST_NO_RAIL = 4, COST_OTHER_LEAF = 8 };

/* After so many tries, a good partner of another leaf is better than a suspect of the same leaf. */
enum { TRIES_WITHIN_LEAF = 2, COST_LAST_RESORT = 16 };

/* INT_MAX if the try would show nothing. */
static int cost_of_partner(const struct isolation *isolation, const struct pairs *pairs, int host,
                           int partner)
{
    const struct pair_host *own = &pairs->hosts[host], *other = &pairs->hosts[partner];
    const bool in_leaf = stage_in_same_leaf(isolation, host, partner);
    const uint64_t open = in_leaf ? own->open_in_leaf : own->open;
    const uint64_t vouched = rails_vouched_by(isolation, pairs, partner) & open;
    if (!vouched && !(own->open && other->open) && !(other->bad & own->to_try_with_suspect))
        return INT_MAX;
    for (int trial = own->last_trial; trial != NO_TRIAL; trial = earlier_trial(pairs, trial, host))
        if (partner_in(pairs, trial, host) == partner)
            return INT_MAX;

    /* One of a host's two neighbours in the list is likely to be of its leaf. */
    const bool on_same_side = isolation->setup.levels == 0 && own->last_trial != NO_TRIAL &&
                              (partner_in(pairs, own->last_trial, host) < host) == (partner < host);
    const int cost = vouched == open                        ? 0
                     : vouched                              ? COST_SOME_RAILS
                     : own->trial_count < TRIES_WITHIN_LEAF ? COST_NO_RAIL
                                                            : COST_LAST_RESORT;
    return cost + COST_OTHER_LEAF * !in_leaf + COST_SAME_SIDE * on_same_side;
}

/* The nearest of the best partners; or NO_HOST. */
static int choose_partner(const struct isolation *isolation, const struct pairs *pairs, int host)
{
    const int count = isolation->setup.host_count, ideal = pairs->trial_count ? 0 : COST_NO_RAIL;
    int best = NO_HOST, least = INT_MAX;
    for (int step = 2; step < 2 * count && least > ideal; step++) {
        const int partner = step % 2 ? host - step / 2 : host + step / 2;
        if (partner < 0 || partner >= count || isolation->state->hosts[partner].is_busy ||
            isolation->state->hosts[partner].is_excluded)
            continue;
        const int cost = cost_of_partner(isolation, pairs, host, partner);
        best = cost < least ? partner : best;
        least = cost < least ? cost : least;
    }
    return best;
}

static muster_status plan(struct isolation *isolation, void *context, muster_error *error)
{
    struct pairs *pairs = context;
    const int count = isolation->setup.host_count;
    TRY(assess(isolation, pairs, error));
    if (isolation->state->stage_rounds >= ROUNDS_FOR_BAD_RAIL + 1 + stage_log2(count))
        return MUSTER_OK;
    for (int host = 0; host < count; host++) {
        if (isolation->state->hosts[host].is_busy ||
            !(pairs->hosts[host].open_in_leaf || pairs->hosts[host].to_try_with_suspect))
            continue;
        const int partner = choose_partner(isolation, pairs, host);
        if (partner == NO_HOST)
            continue;
        stage_add_job(isolation, JOB_PAIR);
        stage_add_host(isolation, host);
        stage_add_host(isolation, partner);
    }
    return MUSTER_OK;
}

/* ---- Findings */

static void describe_flow(struct fleet_finding *finding, const struct isolation *isolation,
                          const struct fleet_flow *flow, int end)
{
    const float share = stage_flow_share(isolation, flow, end);
    finding->symptom = SYMPTOM_FLOW;
    finding->problem = flow->problem == PROBLEMS || flow->problem == PROBLEM_CONGESTED
                           ? PROBLEM_SLOW
                           : flow->problem;
    if (finding->problem == PROBLEM_SLOW)
        finding->fraction =
            flow->rated > 0 ? fminf(share, flow->rates[RATE_ONE_WAY] / flow->rated) : share;
    finding->in_doubt |= finding->fraction > 1 - flow->tolerance - NARROW_MISS;
    if (finding->problem == PROBLEM_UNMEASURED)
        finding->outcome = VERDICT_INCONCLUSIVE;
}

/* The finding about one NIC, to which the caller may add the hosts that have the same fault. */
static struct fleet_finding nic_finding(const struct isolation *isolation,
                                        const struct pairs *pairs, int host, int rail)
{
    const struct strikes strikes = strikes_against(isolation, pairs, host, rail);
    struct fleet_finding finding = {.kind = JOB_PAIR,
                                    .symptom = SYMPTOM_UNTESTED,
                                    .blame = BLAME_LINK,
                                    .outcome = VERDICT_INCONCLUSIVE,
                                    .in_doubt = strikes.count < 2 || !strikes.in_leaf,
                                    .rails = rail_bit(rail),
                                    .level = NO_LEVEL};
    host_set_add(&finding.hosts[0], host);
    if (strikes.example == NO_TRIAL)
        return finding;
    const struct pair_trial *trial = &pairs->trials[strikes.example];
    finding.symptom = trial->end == END_DONE ? SYMPTOM_NO_RAIL : SYMPTOM_NO_RESULT;
    finding.outcome = trial->end == END_NOT_RUN ? VERDICT_INCONCLUSIVE : VERDICT_FAIL;
    finding.job = trial->job;
    for (int i = 0; i < 2 * trial->flow_count; i++) {
        const struct fleet_flow *flow = &pairs->flows[trial->first_flow + i / 2];
        if (flow->hosts[i % 2] == host && flow->rails[i % 2] == rail)
            describe_flow(&finding, isolation, flow, i % 2);
    }
    const int partner = partner_in(pairs, strikes.example, host);
    if (strikes.count > 0) {
        finding.blame = BLAME_NIC;
    } else {
        /* Either end may be at fault. Both ends give the same finding. */
        memset(finding.hosts, 0, sizeof finding.hosts);
        host_set_add(&finding.hosts[host > partner], host);
        host_set_add(&finding.hosts[host < partner], partner);
    }
    return finding;
}

static bool is_unexplained(const struct pairs *pairs, int host, int rail)
{
    return pairs->hosts[host].unexplained & rail_bit(rail);
}

/* One finding for the NICs of `hosts` on a rail. The first host gives the example. */
static muster_status blame_shared_part(struct isolation *isolation, struct pairs *pairs,
                                       const struct host_set *hosts, int first, int rail,
                                       enum blame blame, muster_error *error)
{
    struct fleet_finding finding = nic_finding(isolation, pairs, first, rail);
    const bool is_named = blame == BLAME_SWITCH && isolation->setup.levels > 0;
    finding.blame = blame;
    finding.hosts[0] = *hosts;
    finding.hosts[1] = (struct host_set){0};
    finding.level = is_named ? 0 : NO_LEVEL;
    finding.in_doubt =
        blame == BLAME_SWITCH && (!is_named || host_set_count(hosts) < MIN_HOSTS_OF_SWITCH);
    for (int host = first; host < isolation->setup.host_count; host++)
        if (host_set_has(hosts, host))
            pairs->hosts[host].unexplained &= ~rail_bit(rail);
    if (blame == BLAME_RAIL)
        isolation->state->bad_rails |= rail_bit(rail);
    return stage_add_finding(isolation, &finding, error);
}

/* What the host's NIC has in common with the bad NICs of later hosts, if anything. */
static muster_status explain(struct isolation *isolation, struct pairs *pairs, int first, int rail,
                             muster_error *error)
{
    const bool is_of_rail = is_rail_at_fault(pairs, rail);
    const bool has_leaf = isolation->setup.levels && isolation->setup.domains[0][first] != NO_HOST;
    struct host_set hosts = {0};
    int bad = 0, all = 0;
    for (int host = has_leaf ? 0 : first; host < isolation->setup.host_count; host++) {
        if (isolation->state->hosts[host].is_excluded ||
            !(is_of_rail || stage_in_same_leaf(isolation, first, host)))
            continue;
        if (!is_unexplained(pairs, host, rail) && !is_of_rail && !has_leaf)
            break;
        all++;
        if (is_unexplained(pairs, host, rail)) {
            host_set_add(&hosts, host);
            bad++;
        }
    }
    const bool is_of_switch = (bad >= MIN_HOSTS_OF_SWITCH && 4 * bad >= 3 * all) ||
                              (has_leaf && bad == 2 && all == 2 && pairs->tested > 2);
    if (is_of_rail || is_of_switch)
        return blame_shared_part(isolation, pairs, &hosts, first, rail,
                                 is_of_rail ? BLAME_RAIL : BLAME_SWITCH, error);
    const struct fleet_finding finding = nic_finding(isolation, pairs, first, rail);
    return stage_add_finding(isolation, &finding, error);
}

/*
 * A flow that was only slow between two good NICs has met other traffic, and the next stage tests
 * such paths. But one that has failed or has corrupted data must not be forgotten.
 */
static muster_status report_failed_flow(struct isolation *isolation, const struct pairs *pairs,
                                        const struct pair_trial *trial,
                                        const struct fleet_flow *flow, muster_error *error)
{
    struct fleet_finding finding = {
        .kind = JOB_PAIR,
        .symptom = SYMPTOM_FLOW,
        .problem = flow->problem,
        .blame = BLAME_LINK,
        .outcome = flow->problem == PROBLEM_WRONG ? VERDICT_FAIL : VERDICT_INCONCLUSIVE,
        .in_doubt = true,
        .rails = rail_bit(flow->rails[0]),
        .level = NO_LEVEL,
        .job = trial->job};
    for (int end = 0; end < 2; end++) {
        if (isolation->state->hosts[flow->hosts[end]].is_excluded ||
            pairs->hosts[flow->hosts[end]].bad & rail_bit(flow->rails[end]))
            return MUSTER_OK;
        host_set_add(&finding.hosts[end], flow->hosts[end]);
    }
    return flow->problem <= PROBLEM_WRONG ? stage_add_finding(isolation, &finding, error)
                                          : MUSTER_OK;
}

/* Where no host's rails could be measured, as on EFA, the hosts still run collectives. */
static void exclude_faulty_hosts(struct isolation *isolation, const struct pairs *pairs)
{
    struct isolation_state *state = isolation->state;
    for (int i = 0; i < isolation->finding_count; i++) {
        const struct fleet_finding *finding = &isolation->findings[i];
        if (finding->kind != JOB_PAIR ||
            (finding->outcome != VERDICT_FAIL && finding->blame != BLAME_NIC))
            continue;
        for (int host = 0; host < isolation->setup.host_count; host++) {
            if (!pairs->hosts[host].bad ||
                !(host_set_has(&finding->hosts[0], host) || host_set_has(&finding->hosts[1], host)))
                continue;
            state->hosts[host].is_on_bad_rail |= finding->blame == BLAME_RAIL;
            state->hosts[host].is_excluded |= finding->blame != BLAME_RAIL;
        }
    }
}

static muster_status conclude(struct isolation *isolation, void *context, muster_error *error)
{
    struct pairs *pairs = context;
    const int count = isolation->setup.host_count;
    for (int host = 0; host < count; host++)
        pairs->hosts[host].unexplained = pairs->hosts[host].bad;
    for (int host = 0; host < count; host++)
        for (int rail = 0; rail < FLEET_MAX_RAILS; rail++)
            if (is_unexplained(pairs, host, rail))
                TRY(explain(isolation, pairs, host, rail, error));
    for (int i = 0; i < pairs->trial_count; i++)
        for (int flow = 0; flow < pairs->trials[i].flow_count; flow++)
            TRY(report_failed_flow(isolation, pairs, &pairs->trials[i],
                                   &pairs->flows[pairs->trials[i].first_flow + flow], error));
    for (int rail = 0; rail < isolation->state->rail_count; rail++)
        isolation->notes[NOTE_NO_RATED_SPEED] |=
            isolation->rails & rail_bit(rail) && !isolation->state->rails[rail].is_rated;
    exclude_faulty_hosts(isolation, pairs);
    return MUSTER_OK;
}

const struct fleet_stage stage_pairs = {sizeof(struct pairs), open_stage, plan, record, conclude,
                                        close_stage};
