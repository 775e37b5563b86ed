/*
 * Collectives: first on groups of neighbouring hosts, and then on the whole fleet. A group that
 * fails is repeated, without the hosts that its own judge has blamed. If it fails again it is
 * halved, down to single hosts, which are then tried with partners that have passed. Without a
 * layout, other jobs may have slowed such a try, so a host's last try has a round to itself.
 */
#include "common/list.h"
#include "tools/judge/fleet/stage.h"

/* Without a layout groups are small, so that few of their hosts send through any uplink. */
enum { MAX_GROUP_OF_LEAF = 32, MAX_GROUP_WITHOUT_LAYOUT = 8 };
enum { FAILURES_TO_BLAME = 2 };

/* A fault is taken to be of all hosts if so many groups fail, or so many parts of fewer groups. */
enum { MIN_GROUPS_OF_COMMON_FAULT = 3, MAX_PARTS_WITHOUT_PASS = 14 };

/* Published all_reduces across hosts reach 85% of the rate of a host's NICs, or more. */
static const double MIN_SHARE_OF_RAILS = 0.5;

struct group_failure {
    enum fleet_symptom symptom;
    enum verdict outcome;
    enum blame blame;
    double fraction;
    struct fleet_job_id job;
    int first, count; /* the hosts that have failed together */
};

struct group {
    int first, count; /* in `members` */
    int root;         /* the group that it was split from, or itself */
    int partner;      /* of a single host, in its last job */
    bool is_open;
    int failures;
    struct group_failure last; /* its job is zeros unless it is new */
    bool is_grave;

    /* Of a root. */
    struct group_failure unexplained; /* in its smallest group; its job is zeros if there is none */
};

struct collectives {
    enum fleet_job_kind kind;
    int *members;
    int member_count;
    bool has_any_passed;
    bool *has_passed;  /* by host */
    int *group_of_job; /* in this round */
    struct group *groups;
    int group_count, root_count;
};

static muster_status add_group(struct collectives *all, int first, int count, int root,
                               muster_error *error)
{
    /* A half has failed once already, as a part of its group. */
    const struct group group = {.first = first,
                                .count = count,
                                .root = root,
                                .partner = NO_HOST,
                                .is_open = true,
                                .failures = root != all->group_count && count > 1};
    return list_append(&all->groups, &all->group_count, &group, sizeof group, error);
}

/* Cuts a range of members into equal roots of at most `most` hosts, and of two or more if it can.
 */
static muster_status add_roots(struct collectives *all, int first, int count, int most,
                               muster_error *error)
{
    int parts = (count + most - 1) / most;
    parts -= most == 2 && count > 1 && count % 2;
    for (int part = 0; part < parts; part++) {
        const int start = count * part / parts;
        TRY(add_group(all, first + start, count * (part + 1) / parts - start, all->group_count,
                      error));
    }
    all->root_count = all->group_count;
    return MUSTER_OK;
}

static int compare_leaves(const void *one, const void *other, void *leaves)
{
    const int a = *(const int *)one, b = *(const int *)other;
    const int difference = leaves ? ((const int *)leaves)[a] - ((const int *)leaves)[b] : 0;
    return difference ? difference : a - b;
}

/* The hosts behind a bad trunk can still form groups, if these are known to stay in one leaf. */
static muster_status list_members(struct isolation *isolation, struct collectives *all,
                                  muster_error *error)
{
    const size_t count = (size_t)isolation->setup.host_count;
    all->members = calloc(count, sizeof *all->members);
    all->has_passed = calloc(count, sizeof *all->has_passed);
    all->group_of_job = calloc(count, sizeof *all->group_of_job);
    if (!all->members || !all->has_passed || !all->group_of_job)
        return FAIL_MEMORY(error, "out of host memory");
    const bool stays_in_leaf = all->kind == JOB_GROUP && isolation->setup.levels > 0;
    for (int index = 0; index < (int)count; index++) {
        const struct fleet_host *host = &isolation->state->hosts[index];
        if (!host->is_excluded && !host->is_on_bad_rail &&
            (stays_in_leaf || !host->is_behind_trunk))
            all->members[all->member_count++] = index;
    }
    isolation->notes[NOTE_HOSTS_LEFT_OUT] |= all->member_count < (int)count;
    all->member_count = all->member_count > 1 ? all->member_count : 0;
    qsort_r(all->members, (size_t)all->member_count, sizeof *all->members, compare_leaves,
            isolation->setup.levels ? (void *)isolation->setup.domains[0] : NULL);
    return MUSTER_OK;
}

static muster_status open_groups(struct isolation *isolation, void *context, muster_error *error)
{
    struct collectives *all = context;
    all->kind = JOB_GROUP;
    TRY(list_members(isolation, all, error));
    int most = isolation->setup.levels            ? MAX_GROUP_OF_LEAF
               : isolation->setup.blocking[0] > 1 ? 2
                                                  : MAX_GROUP_WITHOUT_LAYOUT;
    most = most < stage_max_hosts(isolation) ? most : stage_max_hosts(isolation);
    for (int first = 0, end = 0; first < all->member_count; first = end) {
        while (end < all->member_count &&
               stage_in_same_leaf(isolation, all->members[first], all->members[end]))
            end++;
        if (end - first > 1 || !isolation->state->hosts[all->members[first]].is_behind_trunk)
            TRY(add_roots(all, first, end - first, most, error));
    }
    isolation->state->group_count = all->root_count;
    return MUSTER_OK;
}

/* A single group has been the whole fleet already. If no group has passed, the whole would not. */
static muster_status open_whole(struct isolation *isolation, void *context, muster_error *error)
{
    struct collectives *all = context;
    all->kind = JOB_WHOLE;
    TRY(list_members(isolation, all, error));
    if (isolation->state->group_count > 1 && all->member_count > 0)
        TRY(add_roots(all, 0, all->member_count, stage_max_hosts(isolation), error));
    isolation->notes[NOTE_SPLIT_JOB] |= all->root_count > 1;
    return MUSTER_OK;
}

static void close_stage(void *context)
{
    struct collectives *all = context;
    free(all->members);
    free(all->has_passed);
    free(all->group_of_job);
    free(all->groups);
}

/* ---- Results */

/* 0 unless every rail has a rated speed. */
static double rate_of_rails(const struct isolation *isolation)
{
    double sum = 0;
    for (int rail = 0; rail < isolation->state->rail_count; rail++)
        if (isolation->rails & rail_bit(rail))
            sum += isolation->state->rails[rail].usual[RATE_BOTH_WAYS];
    return isolation->notes[NOTE_NO_RATED_SPEED] ? 0 : sum;
}

static muster_status record(struct isolation *isolation, void *context, const struct fleet_job *job,
                            const struct fleet_result *result, muster_error *error)
{
    (void)error;
    struct collectives *all = context;
    struct group *group = &all->groups[all->group_of_job[job->id.index]];
    struct group_failure failure = {SYMPTOM_JOB_FAILS, result->verdict, result->blame, 0,
                                    job->id,           group->first,    group->count};
    if (result->end != END_DONE) {
        failure.symptom = result->end == END_NOT_RUN ? SYMPTOM_UNTESTED : SYMPTOM_NO_RESULT;
        failure.outcome = VERDICT_INCONCLUSIVE;
        failure.blame = BLAME_FABRIC;
    } else if (job->kind == JOB_WHOLE && result->verdict == VERDICT_PASS) {
        const double rails = rate_of_rails(isolation);
        isolation->notes[NOTE_SPEED_NOT_JUDGED] |= rails == 0 || result->busbw == 0;
        if (result->busbw > 0 && result->busbw < MIN_SHARE_OF_RAILS * rails) {
            failure.symptom = SYMPTOM_SLOW_COLLECTIVE;
            failure.outcome = VERDICT_INCONCLUSIVE;
            failure.blame = BLAME_FABRIC;
            failure.fraction = result->busbw / rails;
        }
    }
    if (failure.outcome != VERDICT_PASS) {
        group->last = failure;
        group->is_grave = result->is_grave;
        return MUSTER_OK;
    }
    isolation->notes[NOTE_PASSED_LATER] |=
        group->failures > 0 && group == &all->groups[group->root];
    group->is_open = false;
    all->has_any_passed = true;
    for (int i = 0; i < job->host_count; i++)
        all->has_passed[job->hosts[i]] = true;
    return MUSTER_OK;
}

/* An excluded host explains the failure that it had a part in, but a lost host only a missing
 * result. */
static void explain_by(const struct isolation *isolation, struct collectives *all,
                       const struct group *group, int host)
{
    struct group_failure *failure = &all->groups[group->root].unexplained;
    if (group->first >= failure->first && group->first < failure->first + failure->count &&
        (!isolation->state->hosts[host].is_lost || failure->symptom != SYMPTOM_JOB_FAILS))
        *failure = (struct group_failure){0};
}

/* Moves the hosts that have been excluded out of the group. True if there were any. */
static bool drop_excluded(const struct isolation *isolation, struct collectives *all,
                          struct group *group)
{
    int *members = all->members + group->first;
    const int before = group->count;
    group->count = 0;
    for (int i = 0; i < before; i++) {
        const int host = members[i];
        if (isolation->state->hosts[host].is_excluded) {
            explain_by(isolation, all, group, host);
            continue;
        }
        members[i] = members[group->count];
        members[group->count++] = host;
    }
    return group->count < before;
}

static struct fleet_finding finding_of(const struct collectives *all,
                                       const struct group_failure *failure)
{
    struct fleet_finding finding = {.kind = all->kind,
                                    .symptom = failure->symptom,
                                    .blame =
                                        failure->blame > BLAME_HOST ? failure->blame : BLAME_FABRIC,
                                    .outcome = failure->outcome,
                                    .in_doubt = true,
                                    .level = NO_LEVEL,
                                    .fraction = failure->fraction,
                                    .job = failure->job};
    for (int i = 0; i < failure->count; i++)
        host_set_add(&finding.hosts[0], all->members[failure->first + i]);
    return finding;
}

static muster_status blame_host(struct isolation *isolation, struct collectives *all,
                                const struct group *group, muster_error *error)
{
    struct fleet_finding finding = finding_of(all, &group->last);
    finding.blame = BLAME_HOST;
    finding.in_doubt = false;
    if (finding.symptom != SYMPTOM_JOB_FAILS)
        finding.outcome = VERDICT_FAIL;
    isolation->state->hosts[all->members[group->first]].is_excluded = true;
    explain_by(isolation, all, group, all->members[group->first]);
    return stage_add_finding(isolation, &finding, error);
}

/* Counts a group's new failure. One that an excluded host may have caused does not count. */
static muster_status settle(struct isolation *isolation, struct collectives *all,
                            struct group *group, muster_error *error)
{
    struct group *root = &all->groups[group->root];
    const bool has_lost_partner =
        group->partner != NO_HOST && isolation->state->hosts[group->partner].is_excluded;
    if (drop_excluded(isolation, all, group)) {
        group->failures = 0;
        group->is_open = group->count > 0;
    } else if (group->last.job.round && !has_lost_partner) {
        group->is_open = ++group->failures < FAILURES_TO_BLAME;
        const bool is_narrower = group->count > 1 && all->has_any_passed;
        if ((group->is_grave || !group->is_open) &&
            (group->last.outcome > root->unexplained.outcome ||
             (group->last.outcome == root->unexplained.outcome && is_narrower)))
            root->unexplained = group->last;
        if (!group->is_open && group->count == 1 && group->last.symptom != SYMPTOM_UNTESTED)
            TRY(blame_host(isolation, all, group, error));
    }
    return MUSTER_OK;
}

static bool have_all_roots_failed(const struct collectives *all)
{
    for (int root = 0; root < all->root_count; root++)
        if (all->groups[root].count > 1 && all->groups[root].failures < FAILURES_TO_BLAME)
            return false;
    return all->root_count >= MIN_GROUPS_OF_COMMON_FAULT;
}

/* Halves of fewer than two hosts would test no network. */
static muster_status split(struct collectives *all, int index, muster_error *error)
{
    const struct group group = all->groups[index];
    const int parts = group.count < 4 ? group.count : 2;
    for (int part = 0; part < parts; part++) {
        const int start = group.count * part / parts;
        TRY(add_group(all, group.first + start, group.count * (part + 1) / parts - start,
                      group.root, error));
    }
    return MUSTER_OK;
}

static muster_status settle_all(struct isolation *isolation, struct collectives *all,
                                muster_error *error)
{
    const int count = all->group_count;
    for (int i = 0; i < count; i++)
        if (all->groups[i].is_open)
            TRY(settle(isolation, all, &all->groups[i], error));
    const bool is_common =
        have_all_roots_failed(all) ||
        (!all->has_any_passed && count - all->root_count >= MAX_PARTS_WITHOUT_PASS);
    for (int i = 0; i < count; i++) {
        const struct group *group = &all->groups[i];
        if (group->last.job.round && !group->is_open && group->count > 1 && !is_common &&
            group->last.symptom != SYMPTOM_UNTESTED)
            TRY(split(all, i, error));
        all->groups[i].last.job.round = 0;
    }
    return MUSTER_OK;
}

/* ---- Rounds */

/* The nearest host that has passed, and is of the same leaf or has good uplinks; or NO_HOST. */
static int choose_partner(const struct isolation *isolation, const struct collectives *all,
                          const struct group *group)
{
    const struct fleet_host *hosts = isolation->state->hosts;
    const int host = all->members[group->first];
    for (int step = 2; step < 2 * all->member_count; step++) {
        const int index = step % 2 ? group->first - step / 2 : group->first + step / 2;
        const int other = index >= 0 && index < all->member_count ? all->members[index] : host;
        if (other != host && other != group->partner && all->has_passed[other] &&
            !hosts[other].is_busy && !hosts[other].is_excluded &&
            (stage_in_same_leaf(isolation, host, other) ||
             !(hosts[host].is_behind_trunk || hosts[other].is_behind_trunk)))
            return other;
    }
    return NO_HOST;
}

static bool needs_own_round(const struct isolation *isolation, const struct group *group)
{
    return isolation->setup.levels == 0 && group->count == 1 && group->failures > 0 &&
           group->last.symptom != SYMPTOM_NO_RESULT && !group->is_grave;
}

static void add_job(struct isolation *isolation, struct collectives *all, int index)
{
    struct group *group = &all->groups[index];
    const int partner = group->count == 1 ? choose_partner(isolation, all, group) : NO_HOST;
    if (group->count == 1 &&
        (partner == NO_HOST || isolation->state->hosts[all->members[group->first]].is_busy))
        return;
    group->partner = partner;
    all->group_of_job[isolation->job_count] = index;
    stage_add_job(isolation, all->kind);
    for (int member = 0; member < group->count; member++)
        stage_add_host(isolation, all->members[group->first + member]);
    if (partner != NO_HOST)
        stage_add_host(isolation, partner);
}

static muster_status plan(struct isolation *isolation, void *context, muster_error *error)
{
    struct collectives *all = context;
    TRY(settle_all(isolation, all, error));
    if (isolation->state->stage_rounds >= 8 + 2 * stage_log2(all->member_count))
        return MUSTER_OK;
    for (int i = 0; i < all->group_count; i++)
        if (all->groups[i].is_open && !needs_own_round(isolation, &all->groups[i]))
            add_job(isolation, all, i);
    for (int i = 0; i < all->group_count && isolation->job_count == 0; i++)
        if (all->groups[i].is_open)
            add_job(isolation, all, i);
    return MUSTER_OK;
}

/* A fault that all groups have is one finding. */
static muster_status conclude(struct isolation *isolation, void *context, muster_error *error)
{
    struct collectives *all = context;
    const bool is_common = have_all_roots_failed(all);
    if (!all->has_any_passed)
        isolation->state->group_count = 0;
    struct fleet_finding untested = finding_of(
        all, &(struct group_failure){.symptom = SYMPTOM_UNTESTED, .outcome = VERDICT_INCONCLUSIVE});
    for (const struct group *group = all->groups; group < all->groups + all->group_count; group++) {
        const struct group *root = &all->groups[group->root];
        const bool is_reported = root->unexplained.job.round;
        for (int i = 0; i < group->count && group->is_open && !is_reported && !is_common; i++)
            host_set_add(&untested.hosts[0], all->members[group->first + i]);
    }
    if (host_set_count(&untested.hosts[0]) > 0)
        TRY(stage_add_finding(isolation, &untested, error));
    for (const struct group *root = all->groups; root < all->groups + all->root_count; root++) {
        struct group_failure failure = root->unexplained;
        if (!failure.job.round)
            continue;
        failure.first = is_common ? 0 : failure.first;
        failure.count = is_common ? all->member_count : failure.count;
        const struct fleet_finding finding = finding_of(all, &failure);
        TRY(stage_add_finding(isolation, &finding, error));
    }
    return MUSTER_OK;
}

const struct fleet_stage stage_groups = {
    sizeof(struct collectives), open_groups, plan, record, conclude, close_stage};
const struct fleet_stage stage_whole = {
    sizeof(struct collectives), open_whole, plan, record, conclude, close_stage};
