/*
 * The NICs, measured between pairs of hosts. Partners are of the same leaf where possible, so that
 * the pairs share nothing. A NIC is good once it has carried a good flow. Each bad try with a
 * partner whose NIC is good is a strike against it.
 *
 * Other pairs may share uplinks, and then slow each other. So a slow flow proves nothing unless it
 * stayed within a leaf, or was the only slow flow on its rail in its round. The NICs that lack such
 * a flow are tried again in quiet rounds, which have only as many pairs as the fabric carries.
 */
#include <limits.h>
#include <math.h>

#include "common/list.h"
#include "tools/judge/fleet/stage.h"
#include "tools/judge/thresholds/link_thresholds.h"

enum { NO_TRIAL = -1, MIN_HOSTS_OF_SWITCH = 3, ROUNDS_FOR_BAD_RAIL = 4 };
enum { LONE_FLOWS_FOR_BAD_RAIL = 2 };

/* A NIC that misses its limit by less than this may be one of many that lie around the limit. */
static const double NARROW_MISS = 0.05;

/* Two rates that differ by less than this may have the same cause. */
static const float SAME_RATE = 0.1F;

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
    uint64_t slow;                     /* the bad rails that have had a slow flow */
    uint64_t unproven;                 /* those of them that other pairs may have slowed */
    float best_share[FLEET_MAX_RAILS]; /* of the usual rate */
};

struct pairs {
    struct pair_host *hosts;
    struct pair_trial *trials;
    int trial_count;
    struct fleet_flow *flows;
    int flow_count;
    uint64_t seen;                  /* the rails of all hosts */
    int tested;                     /* hosts that are not excluded */
    int bad_count[FLEET_MAX_RAILS]; /* of those hosts */
    int rounds, quiet_rounds;       /* of each kind */
    int width;                      /* of the last quiet round: its most suspects on one rail */
    int tried, unproven_before;     /* in that round, in NICs */
    int next_suspect;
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
        pairs->seen |= pairs->hosts[host].seen;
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
        if (is_rail_at_fault(pairs, rail) && pairs->rounds >= ROUNDS_FOR_BAD_RAIL)
            continue;
        const struct strikes strikes = strikes_against(isolation, pairs, host, rail);
        own->open |= strikes.count < needed ? rail_bit(rail) : 0;
        own->open_in_leaf |= strikes.count < needed || !strikes.in_leaf ? rail_bit(rail) : 0;
        own->to_try_with_suspect |= strikes.met_suspect ? 0 : rail_bit(rail);
    }

    /* If no host has shown all rails, every pair may have lacked one. Other partners will tell. */
    if (pairs->seen != isolation->rails && own->trial_count < 2 &&
        !isolation->state->hosts[host].is_excluded) {
        own->open |= pairs->seen & ~own->seen;
        own->open_in_leaf |= own->open;
    }

    /*
     * The hosts behind a choked trunk are slow with all other hosts, as if their NICs were slow. So
     * without a layout, a suspect's last try is with another suspect, which may be of the same
     * leaf.
     */
    if (isolation->setup.levels || own->open)
        own->to_try_with_suspect = 0;
}

static bool may_be_from_traffic(enum link_problem problem)
{
    return problem == PROBLEMS || problem == PROBLEM_SLOW || problem == PROBLEM_CONGESTED ||
           problem == PROBLEM_LOSSY;
}

static bool is_slow(const struct isolation *isolation, const struct fleet_flow *flow)
{
    return may_be_from_traffic(flow->problem) && !is_good(isolation, flow);
}

static bool share_known_leaf(const struct isolation *isolation, const int *hosts)
{
    return isolation->setup.levels > 0 && isolation->setup.domains[0][hosts[0]] != NO_HOST &&
           stage_in_same_leaf(isolation, hosts[0], hosts[1]);
}

/*
 * Takes the flows of one round, and removes from `unproven` what they prove. Two or three hosts may
 * have no good partner at all. `lone_flows` counts, by rail, the lone flows between two suspects.
 */
static void find_proofs(const struct isolation *isolation, struct pairs *pairs,
                        const struct fleet_flow *first, const struct fleet_flow *end,
                        int *lone_flows)
{
    int slow_flows[FLEET_MAX_RAILS] = {0};
    for (const struct fleet_flow *flow = first; flow < end; flow++)
        slow_flows[flow->rails[0]] += is_slow(isolation, flow);
    for (const struct fleet_flow *flow = first; flow < end; flow++) {
        const bool slow = is_slow(isolation, flow),
                   is_lone = slow && slow_flows[flow->rails[0]] == 1;
        for (int side = 0; side < 2; side++) {
            struct pair_host *own = &pairs->hosts[flow->hosts[side]];
            const int rail = flow->rails[side];
            if (!(own->bad & rail_bit(rail)))
                continue;
            const bool is_vouched =
                rails_vouched_by(isolation, pairs, flow->hosts[!side]) & rail_bit(rail);
            own->slow |= slow ? rail_bit(rail) : 0;
            own->best_share[rail] =
                fmaxf(own->best_share[rail], stage_flow_share(isolation, flow, side));
            if (share_known_leaf(isolation, flow->hosts) || (is_vouched && (is_lone || !slow)) ||
                (is_lone && pairs->bad_count[rail] == pairs->tested && pairs->tested < 4))
                own->unproven &= ~rail_bit(rail);
            lone_flows[rail] += is_lone && !is_vouched && side == 0;
        }
    }
}

static void find_unproven_rails(const struct isolation *isolation, struct pairs *pairs)
{
    struct pair_host *const end = pairs->hosts + isolation->setup.host_count;
    for (struct pair_host *host = pairs->hosts; host < end; host++) {
        host->slow = 0;
        host->unproven = UINT64_MAX;
        memset(host->best_share, 0, sizeof host->best_share);
    }
    int lone_flows[FLEET_MAX_RAILS] = {0};
    for (int i = 0, first = 0; i < pairs->trial_count; i++) {
        const struct pair_trial *trial = &pairs->trials[i];
        const int after = trial->first_flow + trial->flow_count;
        if (after == first ||
            (i + 1 < pairs->trial_count && trial[1].job.round == trial->job.round))
            continue;
        find_proofs(isolation, pairs, pairs->flows + first, pairs->flows + after, lone_flows);
        first = after;
    }

    /* A few pairs stand for a rail that is slow on most hosts. */
    uint64_t proven = 0;
    for (int rail = 0; rail < FLEET_MAX_RAILS; rail++)
        if (is_rail_at_fault(pairs, rail) && lone_flows[rail] >= LONE_FLOWS_FOR_BAD_RAIL)
            proven |= rail_bit(rail);
    for (struct pair_host *host = pairs->hosts; host < end; host++)
        host->unproven &= host->slow & ~proven;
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
    find_unproven_rails(isolation, pairs);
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

static void add_pair(struct isolation *isolation, int host, int partner)
{
    stage_add_job(isolation, JOB_PAIR);
    stage_add_host(isolation, host);
    stage_add_host(isolation, partner);
}

static void plan_full_round(struct isolation *isolation, struct pairs *pairs)
{
    const int count = isolation->setup.host_count;
    if (pairs->rounds >= ROUNDS_FOR_BAD_RAIL + 1 + stage_log2(count))
        return;
    for (int host = 0; host < count; host++) {
        if (isolation->state->hosts[host].is_busy ||
            !(pairs->hosts[host].open_in_leaf || pairs->hosts[host].to_try_with_suspect))
            continue;
        const int partner = choose_partner(isolation, pairs, host);
        if (partner != NO_HOST)
            add_pair(isolation, host, partner);
    }
    pairs->rounds += isolation->job_count > 0;
}

/* ---- Quiet rounds */

/*
 * The most suspects on one rail that this round may have. Few suspects take turns. Of many, fewer
 * send at once after a round that has cleared few of them, and more after one that has cleared
 * most.
 */
static int choose_width(const struct isolation *isolation, struct pairs *pairs)
{
    int most = 0, all = 0;
    bool has_bad_rail = false;
    for (int rail = 0; rail < isolation->state->rail_count; rail++) {
        int count = 0;
        for (int host = 0; host < isolation->setup.host_count; host++)
            count += (pairs->hosts[host].unproven & rail_bit(rail)) != 0;
        has_bad_rail |= count > 0 && is_rail_at_fault(pairs, rail);
        most = count > most ? count : most;
        all += count;
    }
    const int cleared = pairs->unproven_before - all;
    pairs->unproven_before = all;
    if (most <= stage_log2(isolation->setup.host_count) ||
        (has_bad_rail && pairs->quiet_rounds < LONE_FLOWS_FOR_BAD_RAIL)) {
        pairs->width = 0;
        return 1;
    }
    if (pairs->width == 0)
        pairs->width = (most + 3) / 4;
    else if (4 * cleared < pairs->tried)
        pairs->width = (pairs->width + 1) / 2;
    else if (4 * cleared > 3 * pairs->tried && pairs->width > 1)
        pairs->width *= 2;
    pairs->width = pairs->width < most ? pairs->width : most;
    return pairs->width;
}

/* A good partner gives proof. In a wide round a suspect is better, since both may be cleared. */
static int choose_quiet_partner(const struct isolation *isolation, const struct pairs *pairs,
                                int host, bool is_wide)
{
    const int count = isolation->setup.host_count;
    const uint64_t rails = pairs->hosts[host].unproven;
    int best = NO_HOST, most = -1;
    for (int step = 0; step < count && most < __builtin_popcountll(rails); step++) {
        const int other = (host + 1 + pairs->quiet_rounds + step) % count;
        if (other == host || isolation->state->hosts[other].is_busy ||
            isolation->state->hosts[other].is_excluded)
            continue;
        const int useful =
            __builtin_popcountll(rails & (is_wide ? pairs->hosts[other].unproven
                                                  : rails_vouched_by(isolation, pairs, other)));
        best = useful > most ? other : best;
        most = useful > most ? useful : most;
    }
    return best;
}

static void plan_quiet_round(struct isolation *isolation, struct pairs *pairs)
{
    const int count = isolation->setup.host_count, first = pairs->next_suspect;
    if (pairs->quiet_rounds >= 4 + 3 * stage_log2(count))
        return;
    const int width = choose_width(isolation, pairs);
    int suspects[FLEET_MAX_RAILS] = {0};
    uint64_t full = 0;
    pairs->tried = 0;
    for (int step = 0; step < count; step++) {
        const int host = (first + step) % count;
        const uint64_t rails = pairs->hosts[host].unproven;
        if (!rails || rails & full || isolation->state->hosts[host].is_busy)
            continue;
        const int partner = choose_quiet_partner(isolation, pairs, host, width > 1);
        if (partner == NO_HOST)
            break;
        add_pair(isolation, host, partner);
        pairs->next_suspect = full ? pairs->next_suspect : host + 1;
        pairs->tried +=
            __builtin_popcountll(rails) + __builtin_popcountll(pairs->hosts[partner].unproven);
        for (uint64_t rest = rails | pairs->hosts[partner].unproven; rest; rest &= rest - 1)
            if (++suspects[__builtin_ctzll(rest)] == width)
                full |= rail_bit(__builtin_ctzll(rest));
    }
    pairs->quiet_rounds += isolation->job_count > 0;
}

/* Quiet rounds come last, but the NICs that they clear may be the partners that others lacked. */
static muster_status plan(struct isolation *isolation, void *context, muster_error *error)
{
    struct pairs *pairs = context;
    TRY(assess(isolation, pairs, error));
    if (pairs->quiet_rounds == 0)
        plan_full_round(isolation, pairs);
    if (isolation->job_count == 0)
        plan_quiet_round(isolation, pairs);
    if (isolation->job_count == 0)
        plan_full_round(isolation, pairs);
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
    if (pairs->hosts[host].unproven & rail_bit(rail)) {
        finding.outcome = VERDICT_INCONCLUSIVE;
        finding.in_doubt = finding.is_unproven = true;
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

/* One finding for the NICs of `hosts` on a rail. The first with proof gives the example. */
static muster_status blame_shared_part(struct isolation *isolation, struct pairs *pairs,
                                       const struct host_set *hosts, int first, int rail,
                                       enum blame blame, muster_error *error)
{
    int example = first;
    for (int host = isolation->setup.host_count - 1; host >= first; host--)
        if (host_set_has(hosts, host) && !(pairs->hosts[host].unproven & rail_bit(rail)))
            example = host;
    struct fleet_finding finding = nic_finding(isolation, pairs, example, rail);
    const bool is_named = blame == BLAME_SWITCH && isolation->setup.levels > 0;
    finding.blame = blame;
    finding.hosts[0] = *hosts;
    finding.hosts[1] = (struct host_set){0};
    finding.level = is_named ? 0 : NO_LEVEL;
    finding.in_doubt =
        finding.is_unproven ||
        (blame == BLAME_SWITCH && (!is_named || host_set_count(hosts) < MIN_HOSTS_OF_SWITCH));
    for (int host = first; host < isolation->setup.host_count; host++)
        if (host_set_has(hosts, host))
            pairs->hosts[host].unexplained &= ~rail_bit(rail);
    if (blame == BLAME_RAIL)
        isolation->state->bad_rails |= rail_bit(rail);
    return stage_add_finding(isolation, &finding, error);
}

/*
 * Without a layout, any hosts may share a switch. So if several NICs of a rail are equally slow, or
 * those of two neighbours, each is in doubt, and one more finding has them all.
 */
static muster_status blame_nic(struct isolation *isolation, const struct pairs *pairs, int host,
                               int rail, muster_error *error)
{
    struct fleet_finding finding = nic_finding(isolation, pairs, host, rail), shared = finding;
    if (isolation->setup.levels > 0 || finding.blame != BLAME_NIC ||
        finding.symptom != SYMPTOM_FLOW || finding.problem != PROBLEM_SLOW)
        return stage_add_finding(isolation, &finding, error);
    const float share = pairs->hosts[host].best_share[rail];
    bool has_neighbour = false, is_first = true;
    for (int other = 0; other < isolation->setup.host_count; other++) {
        const struct pair_host *own = &pairs->hosts[other];
        if (!(own->slow & rail_bit(rail)) ||
            fabsf(own->best_share[rail] - share) > SAME_RATE * fmaxf(own->best_share[rail], share))
            continue;
        host_set_add(&shared.hosts[0], other);
        has_neighbour |= abs(other - host) == 1;
        is_first &= other >= host;
    }
    const bool may_share = has_neighbour || host_set_count(&shared.hosts[0]) >= MIN_HOSTS_OF_SWITCH;
    finding.in_doubt |= may_share;
    shared.blame = BLAME_SWITCH;
    shared.outcome = VERDICT_INCONCLUSIVE;
    shared.in_doubt = true;
    shared.is_unproven = false;
    if (may_share && is_first)
        TRY(stage_add_finding(isolation, &shared, error));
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
    return blame_nic(isolation, pairs, first, rail, error);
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

/* Keeps the first round in which several pairs of good NICs were slow on the rail. */
static void note_crowding(struct isolation *isolation, const struct pairs *pairs, int rail)
{
    const struct fleet_host *hosts = isolation->state->hosts;
    struct fleet_finding finding = {0};
    for (const struct pair_trial *trial = pairs->trials; trial < pairs->trials + pairs->trial_count;
         trial++) {
        for (int i = 0; i < trial->flow_count; i++) {
            const struct fleet_flow *flow = &pairs->flows[trial->first_flow + i];
            const float share = stage_flow_share(isolation, flow, 0);
            if (flow->rails[0] != rail || !may_be_from_traffic(flow->problem) ||
                share > 1 - flow->tolerance - NARROW_MISS ||
                !(hosts[flow->hosts[0]].good_rails & rail_bit(rail)) ||
                !(hosts[flow->hosts[1]].good_rails & rail_bit(flow->rails[1])))
                continue;
            if (finding.job.round != trial->job.round && host_set_count(finding.hosts) <= 2)
                finding = (struct fleet_finding){.kind = JOB_PAIR,
                                                 .symptom = SYMPTOM_FLOW,
                                                 .problem = PROBLEM_CONGESTED,
                                                 .blame = BLAME_RAIL,
                                                 .outcome = VERDICT_INCONCLUSIVE,
                                                 .in_doubt = true,
                                                 .rails = rail_bit(rail),
                                                 .level = NO_LEVEL,
                                                 .fraction = share,
                                                 .job = trial->job};
            for (int end = 0; end < 2 && finding.job.round == trial->job.round; end++)
                host_set_add(finding.hosts, flow->hosts[end]);
        }
    }
    if (host_set_count(finding.hosts) > 2)
        isolation->state->rails[rail].crowding = finding;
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
    for (int rail = 0; rail < isolation->state->rail_count; rail++)
        note_crowding(isolation, pairs, rail);
    exclude_faulty_hosts(isolation, pairs);
    return MUSTER_OK;
}

const struct fleet_stage stage_pairs = {sizeof(struct pairs), open_stage, plan, record, conclude,
                                        close_stage};
