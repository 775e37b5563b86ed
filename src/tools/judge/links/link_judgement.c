/*
 * The judgement of measured links. Each problem's bad links are grouped by the part that explains
 * them. A group becomes a finding once two of its links, its samples, have been measured alone.
 *
 * Samples that stay bad confirm the finding. Samples that are healthy alone show either noise or
 * congestion, so their rounds are repeated with the bad links only. Noise goes away at once. Flows
 * that a switch happened to hash onto one uplink go away over several repeats. A trunk that is too
 * narrow stays.
 */
#include "tools/judge/links/link_judgement.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/list.h"
#include "tools/judge/links/link_findings.h"

enum { SAMPLE_LINKS = 2, UNCHANGED_REPEATS = 3, MAX_REPEATS = 12, LOSS_TRIES = 2 };
enum { LINKS_OF_AN_END = 7, WRONG_DATA_TRIES = 3 };

/* A link counts as congested if it is this many times as fast alone. */
static const double CONGESTION_GAIN = 1.08;

/* Above this fraction, noise decides which links of a part miss their limit. */
static const double NARROW_MISS = 0.83;

struct bad_link {
    int group;
    float fraction;
    int link;
};

struct round_retests {
    int last_cleared; /* the last repeat in which a link recovered */
    uint8_t metrics;  /* to repeat the round with */
};

struct link_judge {
    const struct link_graph *graph;
    struct link_judgement *judgement;
    enum link_problem problem;
    struct link_blame blame;
    struct bad_link *bad_links;
    struct round_retests *rounds;
};

static const struct link_result *result_of(const struct link_judge *judge, int link)
{
    return &judge->graph->results[link][judge->blame.method];
}

static struct link_speed speed_of(const struct link_judge *judge, int link,
                                  const struct link_reading directions[2])
{
    return link_speed_of(judge->graph, &judge->graph->links[link], judge->blame.method, directions);
}

/* Only rails share something that other links can fill, so any other link counts at its best. */
static struct link_speed loaded_speed_of(const struct link_judge *judge, int link)
{
    const struct link_result *result = result_of(judge, link);
    return speed_of(judge, link,
                    judge->graph->links[link].kind == LINK_RAIL ? result->together
                                                                : result->directions);
}

/* ---- Which links show the problem */

static bool shows_problem(struct link_judge *judge, int link)
{
    const struct link_result *result = result_of(judge, link);
    const bool is_dead = link_status_is_dead(result->status);
    judge->blame.links[link].fraction = 0;
    if (judge->problem == PROBLEM_DEAD)
        return is_dead;
    if (judge->problem == PROBLEM_WRONG)
        return result->directions[0].wrong || result->directions[1].wrong;
    if (judge->problem == PROBLEM_UNMEASURED)
        return !is_dead && (result->error || result->status != MUSTER_OK);
    if (result->status != MUSTER_OK)
        return false;
    if (judge->problem == PROBLEM_LOSSY)
        return !judge->blame.links[link].raw_is_bad && link_loss_of(result->together) > 0;
    const struct link_speed speed = loaded_speed_of(judge, link);
    judge->blame.links[link].fraction = (float)speed.fraction;
    return speed.bad;
}

/* A fault of the hardware also explains the engine's figures, so these are then ignored. */
static int find_bad_links(struct link_judge *judge)
{
    const bool is_raw = judge->blame.method == METHOD_RAW;
    int count = 0;
    for (int link = 0; link < judge->graph->link_count; link++) {
        const struct link_result *result = result_of(judge, link);
        struct link_evidence *evidence = &judge->blame.links[link];
        const bool counts = result->tried && (is_raw || !evidence->raw_is_bad);
        const bool is_bad = counts && shows_problem(judge, link);
        const bool is_good = counts && result->status == MUSTER_OK &&
                             (judge->problem != PROBLEM_LOSSY || !evidence->raw_is_bad);
        evidence->state = is_bad ? LINK_BAD : is_good ? LINK_GOOD : LINK_UNKNOWN;
        if (is_bad)
            judge->bad_links[count++] = (struct bad_link){NO_GROUP, evidence->fraction, link};
        evidence->raw_is_bad |= is_raw && is_bad;
    }
    return count;
}

/* ---- Measuring again */

static void reset_rounds(struct link_judge *judge)
{
    memset(judge->rounds, 0, (size_t)judge->graph->rounds * sizeof *judge->rounds);
    for (int link = 0; link < judge->graph->link_count; link++) {
        int *last = &judge->rounds[judge->graph->links[link].round].last_cleared;
        if (judge->blame.links[link].state == LINK_GOOD && result_of(judge, link)->repeats > *last)
            *last = result_of(judge, link)->repeats;
    }
}

/* Returns whether any of the links' rounds has to be repeated. */
static bool request_repeats(struct link_judge *judge, const struct bad_link *bad_links, int count)
{
    bool asked = false;
    for (const struct bad_link *bad = bad_links; bad < bad_links + count; bad++) {
        const struct link_result *result = result_of(judge, bad->link);
        const int round = judge->graph->links[bad->link].round;
        if (result->repeats >= MAX_REPEATS ||
            result->repeats >= judge->rounds[round].last_cleared + UNCHANGED_REPEATS)
            continue;
        judge->rounds[round].metrics |= loaded_speed_of(judge, bad->link).bad;
        asked = true;
    }
    return asked;
}

/* A round is repeated with all its slow links, whichever group they are in, for the same load. */
static muster_status add_repeats(struct link_judge *judge, int bad_count, muster_error *error)
{
    struct link_judgement *judgement = judge->judgement;
    const enum link_method method = judge->blame.method;
    for (const struct bad_link *bad = judge->bad_links; bad < judge->bad_links + bad_count; bad++) {
        const int round = judge->graph->links[bad->link].round;
        const struct link_retest retest = {(int)method * judge->graph->rounds + round, bad->link,
                                           1 << method, judge->rounds[round].metrics, false};
        if (retest.metrics)
            TRY(list_append(&judgement->retests, &judgement->retest_count, &retest, sizeof retest,
                            error));
    }
    return MUSTER_OK;
}

static muster_status request_solo_retest(struct link_judge *judge, int link, muster_error *error)
{
    struct link_judgement *judgement = judge->judgement;
    struct link_retest retest = {LINK_METHODS * judge->graph->rounds + judgement->retest_count,
                                 link, 1 << judge->blame.method, ALL_METRICS, true};
    if (judge->problem == PROBLEM_SLOW)
        retest.metrics = speed_of(judge, link, result_of(judge, link)->directions).bad;
    /* The engine was not tried on a dead link, and must be if the link comes back. */
    if (judge->problem == PROBLEM_DEAD)
        retest.methods |= 1 << METHOD_ENGINE;
    return list_append(&judgement->retests, &judgement->retest_count, &retest, sizeof retest,
                       error);
}

static bool share_end(const struct graph_link *one, const struct graph_link *other, int end)
{
    const int *own = one->kind == LINK_RAIL ? one->nics : one->ranks;
    const int *ends = one->kind == LINK_RAIL ? other->nics : other->ranks;
    return one != other && one->kind == other->kind && (own[end] == ends[0] || own[end] == ends[1]);
}

/* Wrong data may be rare. More of it on another link of either end tells which end is at fault. */
static muster_status request_retests_of_ends(struct link_judge *judge, int index,
                                             muster_error *error)
{
    const struct link_graph *graph = judge->graph;
    for (int end = 0; end < 2; end++) {
        for (int link = 0, found = 0; link < graph->link_count && found < LINKS_OF_AN_END; link++) {
            if (judge->blame.links[link].state != LINK_GOOD ||
                !share_end(&graph->links[index], &graph->links[link], end))
                continue;
            found++;
            if (result_of(judge, link)->alone < WRONG_DATA_TRIES)
                TRY(request_solo_retest(judge, link, error));
        }
    }
    return MUSTER_OK;
}

/* ---- Measuring samples alone */

enum solo_result { SOLO_UNDECIDED, SOLO_BAD, SOLO_CONGESTED, SOLO_HEALTHY, SOLO_KINDS };

static enum solo_result solo_result_of(const struct link_judge *judge, const struct bad_link *bad)
{
    const struct link_result *result = result_of(judge, bad->link);
    if (judge->problem == PROBLEM_WRONG || judge->problem == PROBLEM_UNMEASURED)
        return SOLO_BAD;
    if (result->alone == 0)
        return SOLO_UNDECIDED;
    if (judge->problem == PROBLEM_DEAD)
        return SOLO_BAD;
    if (judge->problem == PROBLEM_LOSSY) {
        struct link_reading alone[2] = {result->directions[0], result->directions[1]};
        for (int direction = 0; direction < 2; direction++) {
            alone[direction].segments -= result->together[direction].segments;
            alone[direction].resent -= result->together[direction].resent;
        }
        return result->alone < LOSS_TRIES ? SOLO_UNDECIDED
               : link_loss_of(alone) > 0  ? SOLO_BAD
                                          : SOLO_HEALTHY;
    }
    const struct link_speed best = speed_of(judge, bad->link, result->directions);
    if (best.bad)
        return result->alone < link_thresholds_tries(&judge->graph->links[bad->link])
                   ? SOLO_UNDECIDED
                   : SOLO_BAD;
    const struct graph_link *link = &judge->graph->links[bad->link];
    const bool shares_cpus = link->is_cpu_bound && link_graph_is_on_one_machine(judge->graph, link);
    return best.fraction >= CONGESTION_GAIN * bad->fraction && !shares_cpus ? SOLO_CONGESTED
                                                                            : SOLO_HEALTHY;
}

/*
 * Samples come from the slower links, but not from the slowest, which may have a second fault.
 * Links that were already tried go first. `example` becomes a link that shows the result.
 */
static muster_status retest_samples(struct link_judge *judge, const struct bad_link *bad_links,
                                    int count, enum solo_result *result, int *example,
                                    muster_error *error)
{
    int counts[SOLO_KINDS] = {0}, examples[SOLO_KINDS] = {0};
    for (int i = count - 1; i >= 0; i--) {
        const struct bad_link *bad = &bad_links[(count / 4 + i) % count];
        const enum solo_result solo = solo_result_of(judge, bad);
        counts[solo]++;
        examples[solo] = bad->link;
    }
    int missing = (count < SAMPLE_LINKS ? count : SAMPLE_LINKS) - (count - counts[SOLO_UNDECIDED]);
    *result = missing > 0                                 ? SOLO_UNDECIDED
              : counts[SOLO_BAD] > counts[SOLO_CONGESTED] ? SOLO_BAD
              : counts[SOLO_CONGESTED] > 0                ? SOLO_CONGESTED
                                                          : SOLO_HEALTHY;
    *example = examples[*result];
    for (int i = 0; i < 2 * count && missing > 0; i++) {
        const struct bad_link *bad = &bad_links[(count / 4 + i) % count];
        if (solo_result_of(judge, bad) == SOLO_UNDECIDED &&
            (result_of(judge, bad->link)->alone > 0) == (i < count)) {
            TRY(request_solo_retest(judge, bad->link, error));
            missing--;
        }
    }
    return MUSTER_OK;
}

/* ---- Findings */

/* Flows that collide leave a few congested links on any fabric, so a few are no fault. */
static bool is_reported(const struct link_judge *judge, const struct link_group *group, int count,
                        enum solo_result solo)
{
    if (solo != SOLO_CONGESTED)
        return solo != SOLO_HEALTHY;
    return judge->blame.method == METHOD_RAW && count > 1 &&
           (group->all_links_bad || group->blame == BLAME_TRUNK || group->blame == BLAME_LINK ||
            count > MAX_REPEATS);
}

static muster_status judge_group(struct link_judge *judge, const struct bad_link *bad_links,
                                 int count, muster_error *error)
{
    struct link_group group = judge->blame.groups[bad_links->group];
    const bool is_slow = judge->problem == PROBLEM_SLOW;
    enum solo_result solo = SOLO_UNDECIDED;
    int example = bad_links[count / 4].link;

    /* One link that noise has made slow could make a healthy part seem to have only bad links. */
    int sure = group.all_links_bad ? count : 0;
    while (sure > 0 && bad_links[sure - 1].fraction > NARROW_MISS)
        sure--;
    if (judge->problem == PROBLEM_WRONG && group.blame == BLAME_LINK)
        TRY(request_retests_of_ends(judge, example, error));
    if (!is_slow || !request_repeats(judge, bad_links + sure, count - sure))
        TRY(retest_samples(judge, bad_links, count, &solo, &example, error));
    if (!is_reported(judge, &group, count, solo))
        return MUSTER_OK;
    if (solo == SOLO_CONGESTED && request_repeats(judge, bad_links, count))
        solo = SOLO_UNDECIDED;
    if (is_slow && !group.doubt &&
        (bad_links[count / 4].fraction > NARROW_MISS ||
         (solo == SOLO_CONGESTED && group.blame == BLAME_LINK)))
        group.doubt = DOUBT_FEW_LINKS;

    struct group_fault fault = {&group,  judge->problem, judge->blame.method,
                                example, count,          .is_confirmed = solo != SOLO_UNDECIDED};
    if (solo == SOLO_CONGESTED)
        fault.problem = PROBLEM_CONGESTED;
    else if (judge->problem == PROBLEM_DEAD && group.kind == LINK_RAIL &&
             result_of(judge, example)->passes_small)
        fault.problem = PROBLEM_MTU;
    struct link_finding finding = {0};
    for (const struct bad_link *bad = bad_links; bad < bad_links + count; bad++)
        link_finding_add_link(&finding, judge->graph, &group, bad->link);
    link_finding_describe(&finding, judge->graph, &fault);
    return link_findings_append(&judge->judgement->findings, &finding, error);
}

static int compare_bad_links(const void *one, const void *other)
{
    const struct bad_link *a = one, *b = other;
    if (a->group != b->group)
        return a->group - b->group;
    return a->fraction != b->fraction ? (a->fraction > b->fraction) - (a->fraction < b->fraction)
                                      : a->link - b->link;
}

static muster_status judge_problem(struct link_judge *judge, muster_error *error)
{
    const int count = find_bad_links(judge);
    if (count == 0)
        return MUSTER_OK;
    struct bad_link *bad_links = judge->bad_links;
    judge->blame.is_rare = judge->problem != PROBLEM_DEAD && judge->problem != PROBLEM_SLOW;
    judge->blame.group_count = 0;
    TRY(link_blame_find(&judge->blame, error));

    /* A link of another kind that a GPU explains is not used as a sample for that GPU. */
    for (struct bad_link *bad = bad_links; bad < bad_links + count; bad++) {
        const int group = judge->blame.links[bad->link].group;
        bad->group = judge->blame.groups[group].kind == judge->graph->links[bad->link].kind
                         ? group
                         : NO_GROUP;
    }
    qsort(bad_links, (size_t)count, sizeof *bad_links, compare_bad_links);
    reset_rounds(judge);
    for (int start = 0, end = 0; start < count; start = end) {
        while (end < count && bad_links[end].group == bad_links[start].group)
            end++;
        if (bad_links[start].group != NO_GROUP)
            TRY(judge_group(judge, bad_links + start, end - start, error));
    }
    return add_repeats(judge, count, error);
}

static int compare_retests(const void *one, const void *other)
{
    const struct link_retest *a = one, *b = other;
    return a->step != b->step ? a->step - b->step : a->link - b->link;
}

static muster_status judge_all(struct link_judge *judge, muster_error *error)
{
    static const enum link_problem problems[] = {PROBLEM_DEAD, PROBLEM_WRONG, PROBLEM_SLOW,
                                                 PROBLEM_LOSSY, PROBLEM_UNMEASURED};
    struct link_judgement *judgement = judge->judgement;
    TRY(link_findings_add_setup_faults(&judgement->findings, judge->graph, error));
    for (judge->blame.method = 0; judge->blame.method < LINK_METHODS; judge->blame.method++) {
        for (size_t i = 0; i < COUNT_OF(problems); i++) {
            judge->problem = problems[i];
            TRY(judge_problem(judge, error));
        }
    }
    TRY(link_findings_add_switches(&judgement->findings, judge->graph, error));
    if (judgement->retests)
        qsort(judgement->retests, (size_t)judgement->retest_count, sizeof *judgement->retests,
              compare_retests);
    judgement->verdict = judge->graph->link_count > 0 ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
    for (int i = 0; i < judgement->findings.count; i++)
        judgement->verdict = verdict_worse(judgement->verdict,
                                           judgement->findings.list[i].problem == PROBLEM_UNMEASURED
                                               ? VERDICT_INCONCLUSIVE
                                               : VERDICT_FAIL);
    return MUSTER_OK;
}

muster_status link_judgement_make(struct link_judgement *judgement, const struct link_graph *graph,
                                  muster_error *error)
{
    const size_t links = (size_t)graph->link_count + 1, rounds = (size_t)graph->rounds + 1;
    struct link_judge judge = {graph, judgement,
                               .blame = {graph, .links = calloc(links, sizeof *judge.blame.links)},
                               .bad_links = calloc(links, sizeof *judge.bad_links),
                               .rounds = calloc(rounds, sizeof *judge.rounds)};
    link_judgement_free(judgement);
    const muster_status status =
        judge.blame.links && judge.bad_links && judge.rounds
            ? judge_all(&judge, error)
            : FAIL(error, MUSTER_NO_MEMORY, "no memory to judge the links");
    free(judge.bad_links);
    free(judge.rounds);
    free(judge.blame.links);
    free(judge.blame.groups);
    return status;
}

void link_judgement_free(struct link_judgement *judgement)
{
    free(judgement->findings.list);
    free(judgement->retests);
    *judgement = (struct link_judgement){0};
}
