/*
 * Explaining bad ties by as few parts as possible. The part with the most bad ties is accused if
 * they are most of its own and lead to different partners; its ties then count against nobody else.
 * What is left is blamed on single links. Raw results go first, so that a fault of the hardware
 * also explains the engine's figures, and only what is left of those can fall to a rank.
 */
#include "tools/links/blame.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "tools/links/outliers.h"

/* So many ties, measured alone, bear out a charge against a part. */
enum { WITNESSES = 2, NOBODY = -1 };

struct variety {
    int first; /* plus one; 0 before any */
    bool several;
};

/* A rank, a NIC, a host or a tie. */
struct defendant {
    int open, bad;     /* its ties that no charge explains, and the bad ones among them */
    bool has_good_tie; /* explained or not */
    struct variety near, far;

    bool accused;
    int ties[TIE_METHODS], proven[TIE_METHODS];
    int example[TIE_METHODS], doubt[TIE_METHODS]; /* ties, plus one */
};

struct court {
    const struct mesh *mesh;
    enum problem problem;
    enum tie_method method;
    int starts[BLAME_LINK + 2]; /* of each kind of defendant, and their end */
    struct defendant *defendants;
    int *charged_to; /* by tie: a defendant, plus one */
};

bool blame_means_dead(muster_status status)
{
    return status == MUSTER_DEVICE || status == MUSTER_PEER || status == MUSTER_TIMEOUT;
}

bool blame_shows(const struct mesh *mesh, int tie, enum tie_method method, enum problem problem)
{
    const struct gauging *gauging = &mesh->gaugings[tie][method];
    switch (problem) {
    case PROBLEM_DEAD:
        return blame_means_dead(gauging->status);
    case PROBLEM_WRONG:
        return gauging->ways[0].wrong || gauging->ways[1].wrong;
    case PROBLEM_SLOW:
        return gauging->status == MUSTER_OK && outliers_in(mesh, tie, method);
    default:
        return (gauging->error || gauging->status != MUSTER_OK) &&
               !blame_means_dead(gauging->status);
    }
}

static bool is_bad(const struct court *court, int tie)
{
    return blame_shows(court->mesh, tie, court->method, court->problem);
}

static bool could_show(const struct court *court, int tie)
{
    const struct gauging *gauging = &court->mesh->gaugings[tie][court->method];
    return gauging->tried && (gauging->status == MUSTER_OK || is_bad(court, tie));
}

static int defendant_at(const struct court *court, const struct tie *tie, int end, enum blame blame)
{
    const int start = court->starts[blame];
    if (blame == BLAME_HOST)
        return start + court->mesh->ranks[tie->ranks[end]].host;
    if (blame == BLAME_NIC)
        return tie->kind == TIE_RAIL ? start + tie->nics[end] : NOBODY;
    return tie->kind == TIE_RAIL && court->method == BY_RAW ? NOBODY : start + tie->ranks[end];
}

static enum blame blame_of(const struct court *court, int defendant)
{
    enum blame blame = BLAME_GPU;
    while (defendant >= court->starts[blame + 1])
        blame++;
    return blame;
}

static void vary(struct variety *variety, int value)
{
    variety->several |= variety->first && variety->first != value + 1;
    variety->first = value + 1;
}

static void count_end(struct court *court, int index, int end, enum blame blame)
{
    const struct tie *tie = &court->mesh->ties[index];
    const bool rail = tie->kind == TIE_RAIL;
    const int at = defendant_at(court, tie, end, blame);
    if (at == NOBODY || (end == 1 && at == defendant_at(court, tie, 0, blame)))
        return;
    struct defendant *defendant = &court->defendants[at];
    const bool bad = is_bad(court, index), open = !court->charged_to[index];
    defendant->has_good_tie |= !bad;
    defendant->open += open;
    defendant->bad += open && bad;
    if (!bad)
        return;
    const int far = tie->ranks[!end];
    vary(&defendant->near, rail ? tie->nics[end] : tie->ranks[end]);
    vary(&defendant->far, rail && blame != BLAME_GPU ? court->mesh->ranks[far].host : far);
}

static bool is_accusable(const struct defendant *defendant, enum blame blame)
{
    if (!defendant->bad || !defendant->far.several)
        return false;
    const bool most = blame == BLAME_HOST ? 10 * defendant->bad >= 9 * defendant->open
                                          : 2 * defendant->bad > defendant->open;
    return (blame != BLAME_HOST || defendant->near.several) &&
           (!defendant->has_good_tie || (most && defendant->bad > 1));
}

/* Among equals, a rank goes before its NIC, and that before its host. */
static int likeliest(struct court *court, unsigned kinds)
{
    for (int at = 0; at < court->starts[BLAME_LINK]; at++)
        memset(&court->defendants[at], 0, offsetof(struct defendant, accused));
    for (int tie = 0; tie < court->mesh->tie_count; tie++)
        if (kinds >> court->mesh->ties[tie].kind & 1 && could_show(court, tie))
            for (int i = 0; i < 2 * BLAME_LINK; i++)
                count_end(court, tie, i % 2, (enum blame)(i / 2));
    int best = NOBODY;
    for (int at = 0; at < court->starts[BLAME_LINK]; at++)
        if (is_accusable(&court->defendants[at], blame_of(court, at)) &&
            (best == NOBODY || court->defendants[at].bad > court->defendants[best].bad))
            best = at;
    return best;
}

static void charge_the_accused(struct court *court)
{
    for (int tie = 0; tie < court->mesh->tie_count; tie++) {
        if (!is_bad(court, tie))
            continue;
        for (int i = 0; i < 2 * BLAME_LINK && !court->charged_to[tie]; i++) {
            const int at = defendant_at(court, &court->mesh->ties[tie], i % 2, (enum blame)(i / 2));
            if (at != NOBODY && court->defendants[at].accused)
                court->charged_to[tie] = at + 1;
        }
    }
}

static void take_evidence(struct court *court, int index)
{
    const struct tie *tie = &court->mesh->ties[index];
    const enum tie_method method = court->method;
    if (!court->charged_to[index])
        court->charged_to[index] =
            1 + (tie->kind == TIE_HOST ? tie->ranks[0] : court->starts[BLAME_LINK] + index);
    struct defendant *defendant = &court->defendants[court->charged_to[index] - 1];
    const int tries =
        court->problem == PROBLEM_SLOW ? outliers_tries(tie) : court->problem == PROBLEM_DEAD;
    const bool proven = court->mesh->gaugings[index][method].alone >= tries;
    if (!defendant->example[method] || (proven && !defendant->proven[method]))
        defendant->example[method] = index + 1;
    if (!proven && !defendant->doubt[method])
        defendant->doubt[method] = index + 1;
    defendant->accused = true;
    defendant->ties[method]++;
    defendant->proven[method] += proven;
}

static void hear_method(struct court *court)
{
    static const unsigned sittings[] = {1 << TIE_PAIR, 1 << TIE_RAIL, 1 << TIE_HOST,
                                        1 << TIE_PAIR | 1 << TIE_RAIL};
    charge_the_accused(court);
    for (size_t i = 0; i < COUNT_OF(sittings); i++) {
        for (int at; (at = likeliest(court, sittings[i])) != NOBODY;) {
            court->defendants[at].accused = true;
            charge_the_accused(court);
        }
    }
    for (int tie = 0; tie < court->mesh->tie_count; tie++)
        if (is_bad(court, tie))
            take_evidence(court, tie);
}

/* Says what is wrong with a tie, and gives the direction that shows it best. */
static int describe(const struct court *court, int tie, enum tie_method method, muster_error *text)
{
    static const enum figure order[] = {FIGURE_ONE_WAY, FIGURE_LATENCY, FIGURE_BOTH_WAYS};
    const struct gauging *gauging = &court->mesh->gaugings[tie][method];
    if (court->problem == PROBLEM_WRONG) {
        const int way = !gauging->ways[0].wrong;
        error_format(text, "delivered %" PRIu64 " wrong words", gauging->ways[way].wrong);
        return way;
    }
    const unsigned bad = court->problem == PROBLEM_SLOW ? outliers_in(court->mesh, tie, method) : 0;
    for (int i = 0; i < 2 * FIGURES; i++) {
        if (bad & figure_bit(order[i / 2], i % 2)) {
            *text = outliers_describe(court->mesh, tie, method, order[i / 2], i % 2);
            return i % 2;
        }
    }
    error_format(text, "failed%s: %s",
                 gauging->status == MUSTER_OK ? ", though not when tried again" : "",
                 gauging->error ? gauging->error : "out of memory");
    return 0;
}

static muster_error part_name(const struct court *court, int at)
{
    const struct mesh *mesh = court->mesh;
    const enum blame blame = blame_of(court, at);
    const int index = at - court->starts[blame];
    muster_error name;
    if (blame == BLAME_GPU)
        error_format(&name, "%s %s", mesh_host_name(mesh, index), mesh->ranks[index].part);
    else if (blame == BLAME_NIC)
        error_format(&name, "%s %s", mesh_host_name(mesh, mesh->nics[index].rank),
                     mesh->nics[index].nic.name);
    else
        error_format(&name, "%s", mesh->hosts[index].name);
    return name;
}

static bool has_third_party(const struct mesh *mesh, const struct tie *tie)
{
    const int host = mesh->ranks[tie->ranks[0]].host;
    return (tie->kind == TIE_RAIL ? mesh->host_count : mesh->hosts[host].ranks) > 2;
}

static struct mesh_finding word_finding(const struct court *court, int at)
{
    static const char *const claims[PROBLEMS] = {"is dead", "corrupts data", "is slow",
                                                 "is in doubt"};
    const struct defendant *defendant = &court->defendants[at];
    const enum tie_method method = defendant->ties[BY_RAW] ? BY_RAW : BY_ENGINE;
    const int example = defendant->example[method] - 1, count = defendant->ties[method];
    const struct tie *tie = &court->mesh->ties[example];
    const char *scope = method == BY_RAW ? "" : " through the engine";
    struct mesh_finding finding = {
        .problem = court->problem,
        .blame = blame_of(court, at),
        .methods = {defendant->ties[BY_RAW] > 0, defendant->ties[BY_ENGINE] > 0}};
    muster_error fact;
    const muster_error way =
        mesh_way_name(court->mesh, tie, describe(court, example, method, &fact));
    const muster_error part = finding.blame == BLAME_LINK ? way : part_name(court, at);
    snprintf(finding.part, sizeof finding.part, "%.*s", PART_SIZE - 1, part.text);
    if (finding.blame == BLAME_LINK)
        error_format(
            &finding.text, "%s %s%s: it %s%s", part.text, claims[court->problem], scope, fact.text,
            has_third_party(court->mesh, tie) ? ""
                                              : "; with only two, its ends cannot be told apart");
    else
        error_format(&finding.text, "%s %s%s on %d link%s: %s %s", part.text,
                     claims[court->problem], scope, count, count > 1 ? "s" : "", way.text,
                     fact.text);
    return finding;
}

/* What a charge still lacks. After raw links have borne it out, one tie does for the engine. */
static struct suspect doubt_of(const struct court *court, const struct defendant *defendant)
{
    for (enum tie_method method = 0; method < TIE_METHODS; method++) {
        const int needed = method == BY_ENGINE && defendant->ties[BY_RAW] ? 1 : WITNESSES;
        const int tie = defendant->doubt[method] - 1;
        if (tie == NOBODY || defendant->proven[method] >= needed)
            continue;
        if (court->problem == PROBLEM_SLOW)
            return (struct suspect){tie, 1 << method, outliers_in(court->mesh, tie, method)};
        /* The engine was not tried on a dead tie, and must be if that comes back. */
        return (struct suspect){tie, 1 << method | 1 << BY_ENGINE, ALL_FIGURES};
    }
    return (struct suspect){.tie = NOBODY};
}

static muster_status hear_problem(struct court *court, struct mesh_findings *findings,
                                  struct suspect *next, muster_error *error)
{
    const int everyone = court->starts[BLAME_LINK + 1];
    memset(court->defendants, 0, (size_t)everyone * sizeof *court->defendants);
    memset(court->charged_to, 0, (size_t)court->mesh->tie_count * sizeof *court->charged_to);
    for (court->method = 0; court->method < TIE_METHODS; court->method++)
        hear_method(court);
    for (int at = 0; at < everyone; at++) {
        const struct defendant *defendant = &court->defendants[at];
        if (!defendant->ties[BY_RAW] && !defendant->ties[BY_ENGINE])
            continue;
        struct mesh_finding finding = word_finding(court, at);
        const struct suspect doubt = doubt_of(court, defendant);
        if (doubt.tie != NOBODY) {
            *next = next->tie == NOBODY ? doubt : *next;
            finding.problem = PROBLEM_UNMEASURED;
            error_format(&finding.text, "not confirmed alone: %s", finding.text.text);
        }
        TRY(mesh_add_finding(findings, &finding, error));
    }
    return MUSTER_OK;
}

muster_status blame_parts(const struct mesh *mesh, struct mesh_findings *findings,
                          struct suspect *next, muster_error *error)
{
    const int counts[] = {mesh->rank_count, mesh->nic_count, mesh->host_count, mesh->tie_count};
    struct court court = {.mesh = mesh};
    for (int blame = 0; blame <= BLAME_LINK; blame++)
        court.starts[blame + 1] = court.starts[blame] + counts[blame];
    court.defendants = calloc((size_t)court.starts[BLAME_LINK + 1], sizeof *court.defendants);
    court.charged_to = calloc((size_t)mesh->tie_count + 1, sizeof *court.charged_to);
    *findings = (struct mesh_findings){0};
    *next = (struct suspect){.tie = NOBODY};

    muster_status status = court.defendants && court.charged_to
                               ? MUSTER_OK
                               : FAIL(error, MUSTER_NO_MEMORY, "no memory to judge the links");
    for (int i = 0; i < mesh->gaps.count && status == MUSTER_OK; i++)
        status = mesh_add_finding(findings, &mesh->gaps.list[i], error);
    for (; court.problem < PROBLEMS && status == MUSTER_OK; court.problem++)
        status = hear_problem(&court, findings, next, error);
    free(court.charged_to);
    free(court.defendants);
    return status;
}

enum exit_status blame_verdict(const struct mesh_findings *findings)
{
    for (int i = 0; i < findings->count; i++)
        if (findings->list[i].problem != PROBLEM_UNMEASURED)
            return EXIT_TEST_FAILED;
    return findings->count ? EXIT_UNFINISHED : EXIT_PASSED;
}
