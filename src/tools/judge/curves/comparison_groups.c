/*
 * Sorting curves of one kind into groups, and choosing the reference for each curve.
 *
 * A baseline's reference is the median of its curves. A fleet's median would be the slow rate once
 * half of its nodes are slow, so its reference is the median of the fast curves only. At each size
 * and placement, those are the curves within the tolerance of the last of the fastest tenth.
 */
#include "tools/judge/curves/comparison_groups.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

enum { FASTEST_DIVISOR = 10 };

/* A group that is this many times smaller than another is an exception to it. */
enum { RARE_FACTOR = 4 };

static bool is_member(const struct comparison *comparison, const struct compared_curve *compared)
{
    if (!comparison->request.is_fleet)
        return compared->is_baseline;
    return compared->curve->run->end == RUN_END_PASSED && curve_uses_links(compared->curve);
}

static bool are_alike(const struct saved_run *one, const struct saved_run *other)
{
    const struct run_differences differences = runs_differ(one, other);
    return !differences.hosts && !differences.ranks && !differences.gpu && !differences.engine;
}

static struct curve_group *join_group(struct comparison *comparison, struct curve_group *groups,
                                      const struct curve *curve)
{
    const struct saved_run *run = curve->run;
    struct curve_group *group = groups, *end = comparison->groups + comparison->group_count;
    while (group < end && !are_alike(run, &group->system))
        group++;
    struct saved_run *system = &group->system;
    if (group == end) {
        comparison->group_count++;
        group->curve = (struct curve){system, curve->type, curve->op, NULL, 0};
        memcpy(system->collective, run->collective, sizeof system->collective);
    }
    system->ranks = system->ranks ? system->ranks : run->ranks;
    system->group_ranks = system->group_ranks ? system->group_ranks : run->group_ranks;
    system->hosts = system->hosts ? system->hosts : run->hosts;
    if (!system->gpu[0])
        memcpy(system->gpu, run->gpu, sizeof system->gpu);
    if (!system->engine[0])
        memcpy(system->engine, run->engine, sizeof system->engine);
    group->members++;
    return group;
}

/* Boyer and Moore's vote, which finds the majority's version if there is one. */
static void find_majority_version(struct curve_group *group, const struct compared_curve *curves,
                                  size_t count)
{
    char *majority = group->system.engine_version;
    for (size_t i = 0, lead = 0; i < count; i++) {
        const char *vote = curves[i].curve->run->engine_version;
        if (curves[i].group != group)
            continue;
        if (lead == 0)
            memcpy(majority, vote, sizeof group->system.engine_version);
        lead = strcmp(majority, vote) == 0 ? lead + 1 : lead - 1;
    }
}

static int compare_fastest_first(const void *first, const void *second)
{
    const struct curve_figures *a = first, *b = second;
    if (a->busbw != b->busbw)
        return a->busbw > b->busbw ? -1 : 1;
    return (a->time_us > b->time_us) - (a->time_us < b->time_us);
}

/* Of points of one size. `halves` has room for them all. */
static struct curve_figures reference_figures(const struct comparison_request *request,
                                              const struct curve_point *points, size_t point_count,
                                              enum curve_placement placement,
                                              struct curve_figures *figures)
{
    size_t count = 0;
    for (size_t i = 0; i < point_count; i++) {
        figures[count] = curve_figures_of(&points[i], placement);
        count += figures[count].time_us > 0 || figures[count].busbw > 0;
    }
    if (count == 0)
        return (struct curve_figures){0};
    qsort(figures, count, sizeof *figures, compare_fastest_first);
    size_t first = 0;
    if (request->is_fleet) {
        /* The fastest alone may be lucky, and sets the rate only if it is one of two. */
        const size_t anchor = count < MIN_FLEET ? 0 : size_max(1, (count - 1) / FASTEST_DIVISOR);
        while (regression_speed(figures[count - 1], figures[anchor]) < 1 - request->tolerance)
            count--;
        while (regression_speed(figures[first], figures[anchor]) > 1 + request->tolerance)
            first++;
    }
    const struct curve_figures *faster = &figures[(first + count - 1) / 2],
                               *slower = &figures[(first + count) / 2];
    const double busbw = (faster->busbw + slower->busbw) / 2;
    return (struct curve_figures){(faster->time_us + slower->time_us) / 2, busbw, busbw};
}

static struct curve_point reference_point(const struct comparison_request *request,
                                          const struct curve_point *points, size_t count,
                                          struct curve_figures *scratch)
{
    const struct curve_figures better =
        reference_figures(request, points, count, CURVE_BETTER_PLACEMENT, scratch);
    struct curve_point point = {points->bytes, better.time_us, better.busbw,
                                better.busbw,  better.busbw,   .repeats = 1};
    for (enum curve_placement placement = CURVE_OUT_OF_PLACE; placement <= CURVE_IN_PLACE;
         placement++)
        point.placements[placement] = reference_figures(request, points, count, placement, scratch);
    return point;
}

static muster_status make_reference(const struct comparison_request *request,
                                    struct curve_group *group, const struct compared_curve *curves,
                                    size_t count, muster_error *error)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += curves[i].group == group ? curves[i].curve->count : 0;
    struct curve_point *points = group->curve.points = calloc(total + 1, sizeof *points);
    struct curve_figures *scratch = calloc(group->members, sizeof *scratch);
    if (!points || !scratch) {
        free(scratch);
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    }
    for (size_t i = 0, used = 0; i < count; i++)
        for (size_t at = 0; curves[i].group == group && at < curves[i].curve->count; at++)
            points[used++] = curves[i].curve->points[at];
    qsort(points, total, sizeof *points, curve_compare_points);
    for (size_t start = 0, end = 0; start < total; start = end) {
        while (end < total && points[end].bytes == points[start].bytes)
            end++;
        /* A size that only one run of a fleet has would measure that run against itself. */
        if (end - start > request->is_fleet)
            points[group->curve.count++] =
                reference_point(request, points + start, end - start, scratch);
    }
    free(scratch);
    find_majority_version(group, curves, count);
    return MUSTER_OK;
}

/*
 * Whether a run of a fleet seems to be a node of `other` that has lost GPUs. Several such nodes
 * are still no system of their own if they are rare, or have an odd count such as 7 among 8.
 */
static bool has_lost_gpus(const struct compared_curve *compared, const struct curve_group *other)
{
    const struct saved_run *run = compared->curve->run;
    const struct run_differences differences = runs_differ(run, &other->system);
    const size_t members = compared->group ? compared->group->members : 0;
    if (run->ranks == 0 || run->ranks >= other->system.ranks || differences.gpu)
        return false;
    if (members < MIN_FLEET && members < other->members)
        return true;
    return !differences.hosts &&
           (members * RARE_FACTOR < other->members || other->system.ranks % run->ranks != 0);
}

/* How well a group suits a curve as its reference; 0 if not at all. */
static int suitability(const struct comparison *comparison, const struct compared_curve *compared,
                       const struct curve_group *group)
{
    const struct run_differences differ = runs_differ(compared->curve->run, &group->system);
    const int similarity =
        1 + !differ.engine + 2 * !differ.hosts + 4 * !differ.gpu + 8 * !differ.ranks;
    if (group->curve.count == 0)
        return 0;
    if (!comparison->request.is_fleet)
        return similarity;
    if (has_lost_gpus(compared, group))
        return 16 + similarity;
    return differ.hosts || differ.ranks || differ.gpu ? 0 : similarity;
}

muster_status comparison_group(struct comparison *comparison, struct compared_curve *curves,
                               size_t count, muster_error *error)
{
    struct curve_group *const groups = comparison->groups + comparison->group_count;
    for (struct compared_curve *at = curves; at < curves + count; at++)
        if (is_member(comparison, at))
            at->group = join_group(comparison, groups, at->curve);
    const struct curve_group *const end = comparison->groups + comparison->group_count;
    for (struct curve_group *group = groups; group < end; group++)
        TRY(make_reference(&comparison->request, group, curves, count, error));
    for (struct compared_curve *at = curves; at < curves + count; at++) {
        int best = 0;
        for (struct curve_group *group = groups; !at->is_baseline && group < end; group++) {
            const int score = suitability(comparison, at, group);
            at->reference = score > best ? group : at->reference;
            best = score > best ? score : best;
        }
    }
    return MUSTER_OK;
}
