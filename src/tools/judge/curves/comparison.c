/* Matching runs by collective, type and operator, and finding what keeps them from passing. */
#include "tools/judge/curves/comparison.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/list.h"
#include "tools/judge/three_digits.h"

/*
 * ---- Sorting curves of one kind into groups, and choosing the reference for each curve
 *
 * A baseline's reference is the median of its curves. A fleet's median would be the slow rate once
 * half of its nodes are slow, so its reference is the median of the fast curves only. At each size
 * and placement, the fast curves are within the tolerance of the last of the fastest tenth.
 */

enum { FASTEST_DIVISOR = 10 };

/* A group that is this many times smaller than another is an exception to it. */
enum { RARE_FACTOR = 4 };

static bool is_member(const struct comparison *comparison, const struct compared_curve *compared)
{
    if (!comparison->request.is_fleet)
        return compared->is_baseline;
    return compared->curve->run->end == RUN_PASSED && curve_uses_links(compared->curve);
}

static bool are_alike(const struct saved_run *one, const struct saved_run *other)
{
    const struct run_differences differences = runs_differ(one, other);
    return !differences.system && !differences.engine;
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
    system->group_hosts = system->group_hosts ? system->group_hosts : run->group_hosts;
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

/* The points all have one size. `figures` has room for them all. */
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
        /* The fastest run may be lucky, so it sets the rate only if there are just two runs. */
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
        reference_figures(request, points, count, CURVE_BEST, scratch);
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
    return differ.system ? 0 : similarity;
}

/* Adds the groups to the comparison, and sets each curve's `group` and `reference`. */
static muster_status make_groups(struct comparison *comparison, struct compared_curve *curves,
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

/* ---- Findings */

/* The curves of one kind. */
struct curve_span {
    struct compared_curve *first, *end;
};

static void add_finding(struct comparison *comparison, size_t input, const struct saved_run *run,
                        enum verdict verdict, muster_error sentence)
{
    const struct comparison_finding finding = {
        verdict,  input, run, run ? run->source : comparison->request.inputs[input].path,
        sentence, NULL};
    comparison->out_of_memory |= list_append(&comparison->findings, &comparison->finding_count,
                                             &finding, sizeof finding, NULL) != MUSTER_OK;
    comparison->verdict = verdict_worse(comparison->verdict, verdict);
}

static void add_for_curve(struct comparison *comparison, const struct compared_curve *compared,
                          enum verdict verdict, muster_error sentence)
{
    add_finding(comparison, compared->input, compared->curve->run, verdict, sentence);
    if (!comparison->out_of_memory)
        comparison->findings[comparison->finding_count - 1].curve = compared;
}

static const char *reference_name(const struct comparison *comparison)
{
    return comparison->request.is_fleet ? "the fleet" : "the baseline";
}

static struct curve_kind kind_of(const struct curve *curve)
{
    const char *collective = curve->run->collective;
    /* sendrecv repeats an operator that it does not use. */
    const bool reduces = strcmp(curve->op, "none") != 0 && strcmp(collective, "sendrecv") != 0;
    struct curve_kind kind;
    snprintf(kind.text, sizeof kind.text, "%s %s%s%s", *collective ? collective : "(unnamed)",
             curve->type, reduces ? " " : "", reduces ? curve->op : "");
    return kind;
}

static bool was_checked(const struct saved_run *run)
{
    for (size_t i = 0; i < run->row_count; i++)
        if (run->rows[i].placements[0].wrong != WRONG_NOT_CHECKED ||
            run->rows[i].placements[1].wrong != WRONG_NOT_CHECKED)
            return true;
    return run->row_count == 0;
}

static void judge_run(struct comparison *comparison, const struct saved_run *run,
                      const struct curves *curves, size_t input)
{
    const bool ended_well = run->end == RUN_PASSED;
    if (!ended_well)
        add_finding(comparison, input, run, VERDICT_FAIL,
                    phrase("%s: %s", run->end == RUN_FAILED ? "failed" : "did not finish",
                           run->reason.text));
    if (run->acceptance[0] && strcmp(run->acceptance, "PASS") != 0)
        add_finding(comparison, input, NULL,
                    strcmp(run->acceptance, "FAIL") == 0 ? VERDICT_FAIL : VERDICT_INCONCLUSIVE,
                    phrase("the verdict of muster accept was %s", run->acceptance));
    if (ended_well && run->lacks_verdict)
        add_finding(comparison, input, run, VERDICT_INCONCLUSIVE,
                    phrase("this CSV has no status column, so it does not say whether the run "
                           "passed; give the run's log or JSON, or repeat the run"));
    if (ended_well && curves->count == 0)
        add_finding(comparison, input, run, VERDICT_INCONCLUSIVE,
                    phrase("nothing was tested, because no row has a size above 0"));
    if (curves->count > 0 && !curve_uses_links(curves->list))
        add_finding(comparison, input, run, VERDICT_INCONCLUSIVE,
                    phrase("nothing was tested, because a single rank uses no link"));
    if (run->naming_note.text[0] && run->collective[0])
        add_finding(comparison, input, run, VERDICT_PASS, run->naming_note);
    else if (run->naming_note.text[0])
        add_finding(comparison, input, run, VERDICT_INCONCLUSIVE,
                    phrase("%s; give --collective to muster compare or fleet judge",
                           run->naming_note.text));
    if (run->group_note.text[0])
        add_finding(comparison, input, run, VERDICT_PASS, run->group_note);
    if (!was_checked(run))
        add_finding(comparison, input, run, VERDICT_PASS, phrase("its data was not checked"));
}

static int compare_curves(const void *first, const void *second)
{
    const struct compared_curve *a = first, *b = second;
    const int by_kind = strcmp(a->kind.text, b->kind.text);
    return by_kind ? by_kind : (a->curve->run > b->curve->run) - (a->curve->run < b->curve->run);
}

static muster_status list_curves(struct comparison *comparison, muster_error *error)
{
    const struct comparison_request *request = &comparison->request;
    const struct saved_runs *runs = request->runs;
    size_t total = 0;
    comparison->curves_by_run = calloc(runs->count + 1, sizeof *comparison->curves_by_run);
    comparison->run_verdicts = calloc(runs->count + 1, sizeof *comparison->run_verdicts);
    comparison->published = calloc(runs->count + 1, sizeof *comparison->published);
    if (!comparison->curves_by_run || !comparison->run_verdicts || !comparison->published)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t i = 0; i < runs->count; i++) {
        struct curves *curves = &comparison->curves_by_run[i];
        TRY(curves_make(curves, &runs->list[i], CURVE_BEST, error));
        total += curves->count;
    }
    comparison->curves = calloc(total + 1, sizeof *comparison->curves);
    comparison->groups = calloc(total + 1, sizeof *comparison->groups);
    if (!comparison->curves || !comparison->groups)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t input = 0, run = 0; input < request->input_count; input++) {
        if (request->inputs[input].unreadable.text[0])
            add_finding(
                comparison, input, NULL, VERDICT_FAIL,
                phrase("no result was read from %s", request->inputs[input].unreadable.text));
        for (; run < request->inputs[input].runs_end; run++) {
            const struct curves *curves = &comparison->curves_by_run[run];
            judge_run(comparison, &runs->list[run], curves, input);
            for (size_t i = 0; i < curves->count; i++)
                comparison->curves[comparison->curve_count++] = (struct compared_curve){
                    &curves->list[i], kind_of(&curves->list[i]), curve_shape_of(&curves->list[i]),
                    input, .is_baseline = input == 0 && !request->is_fleet};
        }
    }
    qsort(comparison->curves, comparison->curve_count, sizeof *comparison->curves, compare_curves);
    return MUSTER_OK;
}

/* Returns the curves of the kind that starts at `first`. The span is empty after the last kind. */
static struct curve_span kind_at(const struct comparison *comparison, struct compared_curve *first)
{
    struct curve_span kind = {first, first};
    while (kind.end < comparison->curves + comparison->curve_count &&
           strcmp(kind.end->kind.text, first->kind.text) == 0)
        kind.end++;
    return kind;
}

/* The curves of a kind that come from the same input as `curve`. */
static struct curve_span same_input(struct curve_span kind, struct compared_curve *curve)
{
    struct curve_span span = {curve, curve};
    while (span.first > kind.first && span.first[-1].input == curve->input)
        span.first--;
    while (span.end < kind.end && span.end->input == curve->input)
        span.end++;
    return span;
}

/* If an input has two engines, only the engine of the reference is judged. */
static void compare_with_reference(const struct comparison *comparison, struct curve_span kind,
                                   struct compared_curve *compared)
{
    struct curve_group *reference = compared->reference;
    const bool other_engine = runs_differ(compared->curve->run, &reference->system).engine;
    const struct curve_span input =
        other_engine ? same_input(kind, compared) : (struct curve_span){0};
    for (const struct compared_curve *at = input.first; at != input.end; at++) {
        if (at->reference == reference && !runs_differ(at->curve->run, &reference->system).engine) {
            compared->reference = NULL;
            compared->is_second_engine = true;
            return;
        }
    }
    const double tolerance = comparison->request.tolerance;
    compared->regression = regression_judge(compared->curve, &reference->curve,
                                            (struct regression_options){tolerance, other_engine});
    reference->far_faster +=
        compared->group == reference && compared->regression.change > 2 * tolerance;
}

/* A sweep may be cut into several runs, of which only the last reaches the plateau. */
static bool input_reaches_plateau(struct curve_span input, const struct curve_group *reference)
{
    for (const struct compared_curve *at = input.first; at < input.end; at++)
        if (at->reference == reference && at->regression.reaches_reference_plateau)
            return true;
    return false;
}

static void judge_speed(struct comparison *comparison, struct curve_span kind,
                        struct compared_curve *compared)
{
    const struct regression *regression = &compared->regression;
    const struct curve_group *reference = compared->reference;
    const double tolerance = comparison->request.tolerance;
    const char *name = reference_name(comparison), *subject = compared->kind.text;
    const uint64_t last_bytes = reference->curve.points[reference->curve.count - 1].bytes;
    if (regression->cause == REGRESSION_NO_LINK ||
        (regression->cause == REGRESSION_RUN_TOO_SHORT &&
         input_reaches_plateau(same_input(kind, compared), reference)))
        return;
    if (regression->verdict != VERDICT_PASS) {
        add_for_curve(comparison, compared, regression->verdict,
                      phrase("%s %s", subject, regression_text(regression, name).text));
        return;
    }
    if (regression->largest_bytes < last_bytes)
        add_for_curve(comparison, compared, VERDICT_PASS,
                      phrase("%s lines up only to %s, and %s goes on to %s", subject,
                             format_size(regression->largest_bytes).text, name,
                             format_size(last_bytes).text));
    if (regression->worst.sizes > 0)
        add_for_curve(comparison, compared, VERDICT_PASS,
                      phrase("%s is %s%% slower than %s at %s alone, which counts as noise",
                             subject, three_digits(100 * regression->worst.slowdown).text, name,
                             format_size(regression->worst.first_bytes).text));
    if (comparison->request.is_fleet && regression->change > tolerance) {
        /* One fast run among many may be luck. Otherwise it may be the rest that are slow. */
        const bool is_inconclusive = regression->change > 2 * tolerance &&
                                     compared->group == reference &&
                                     (reference->far_faster > 1 || reference->members == MIN_FLEET);
        add_for_curve(comparison, compared, is_inconclusive ? VERDICT_INCONCLUSIVE : VERDICT_PASS,
                      phrase("%s is %s%% faster than the fleet, most of which may be slow", subject,
                             three_digits(100 * regression->change).text));
    }
}

static struct run_check *published_of(const struct comparison *comparison,
                                      const struct compared_curve *compared)
{
    return &comparison->published[compared->curve->run - comparison->request.runs->list];
}

static bool has_faster_peer(const struct comparison *comparison, struct curve_span kind,
                            const struct compared_curve *compared)
{
    for (const struct compared_curve *peer = kind.first; peer < kind.end; peer++)
        if (peer->reference == compared->reference &&
            peer->regression.change > 2 * comparison->request.tolerance)
            return true;
    return false;
}

static muster_error not_compared_text(const struct compared_curve *compared, const char *reason)
{
    return phrase("%s on %s is not compared, because %s", compared->kind.text,
                  compared->curve->run->engine, reason);
}

static muster_error published_text(const struct run_check *published, bool decides)
{
    const struct busbw_result *speed = &published->speed;
    return phrase("%s is below the published figures (%s against %s GB/s at %s)%s; muster check "
                  "gives the likely cause",
                  published->run->collective, three_digits(speed->measured).text,
                  three_digits(speed->expected.busbw).text, format_size(speed->expected.bytes).text,
                  decides ? "" : ", so most of the fleet may be slow");
}

/*
 * The published figures decide where there is no fleet. A whole fleet may have been run with other
 * settings, so in a fleet they only warn, unless a faster node shows that more is possible.
 */
static void judge_by_published(struct comparison *comparison, struct curve_span kind,
                               struct compared_curve *compared)
{
    const bool has_peers = compared->reference != NULL;
    const struct comparison_request *request = &comparison->request;
    const bool decides =
        !has_peers || (request->runs->count < MIN_FLEET && request->input_count < MIN_FLEET);
    if (!decides && compared->regression.verdict != VERDICT_PASS)
        return;

    /* An acceptance has applied those figures, or the user's own, which rank above them. */
    if (!decides && compared->curve->run->acceptance[0] &&
        !compared->curve->run->paths.is_first_release)
        return;
    struct run_check *published = published_of(comparison, compared);
    if (!published->run)
        comparison->out_of_memory |=
            run_check_make(published, compared->curve->run, &(struct run_check_options){0}, NULL) !=
            MUSTER_OK;
    if (published->reason == CHECK_SLOW)
        add_for_curve(comparison, compared,
                      decides                                       ? VERDICT_FAIL
                      : has_faster_peer(comparison, kind, compared) ? VERDICT_INCONCLUSIVE
                                                                    : VERDICT_PASS,
                      published_text(published, decides));
    else if (!has_peers && published->verdict != VERDICT_PASS && curve_uses_links(compared->curve))
        add_for_curve(comparison, compared, VERDICT_INCONCLUSIVE,
                      not_compared_text(compared, "no other run is like it and no published "
                                                  "figure decides; muster check says why"));
}

static void judge_curve(struct comparison *comparison, struct curve_span kind,
                        struct compared_curve *compared)
{
    const struct saved_run *run = compared->curve->run;
    if (compared->is_baseline || run->end != RUN_PASSED)
        return;
    if (comparison->request.is_fleet && !compared->is_second_engine)
        judge_by_published(comparison, kind, compared);
    else if (!compared->reference)
        add_for_curve(comparison, compared, VERDICT_PASS,
                      not_compared_text(compared, comparison->request.is_fleet
                                                      ? "no other run is like it"
                                                      : "the baseline lacks it"));
    if (!compared->reference)
        return;
    const struct saved_run *usual = &compared->reference->system;
    const struct run_differences differences = runs_differ(run, usual);
    const bool has_fewer = differences.ranks && run->ranks < usual->ranks;
    const char *name = reference_name(comparison);
    if (differences.system)
        add_for_curve(comparison, compared, has_fewer ? VERDICT_FAIL : VERDICT_INCONCLUSIVE,
                      runs_differ_text(run, usual, name));
    if (differences.engine)
        add_for_curve(comparison, compared, VERDICT_PASS,
                      phrase("engines differ: %s, and %s in %s; only plateaus are compared",
                             run->engine, usual->engine, name));
    if (differences.engine_version)
        add_for_curve(comparison, compared, VERDICT_PASS,
                      phrase("versions of %s differ: %s, and %s in %s", run->engine,
                             run->engine_version, usual->engine_version, name));
    if (!has_fewer)
        judge_speed(comparison, kind, compared);
}

static void add_missing(struct comparison *comparison, size_t input,
                        const struct compared_curve *example, enum verdict verdict)
{
    const int ranks = comparison->request.is_fleet ? 0 : example->curve->run->ranks;
    add_finding(comparison, input, NULL,
                comparison->request.allows_missing ? VERDICT_PASS : verdict,
                phrase("it lacks %s%s, which %s has", example->kind.text,
                       ranks > 0 ? phrase(" on %d rank%s", ranks, ranks == 1 ? "" : "s").text : "",
                       reference_name(comparison)));
}

/* A program that dies early logs nothing, so each input must have all curves of the baseline. */
static void require_baseline(struct comparison *comparison, struct curve_span kind)
{
    for (struct compared_curve *base = kind.first; base < kind.end && base->is_baseline; base++) {
        const int ranks = base->group->system.ranks;
        const struct compared_curve *at = kind.first;
        while (at->group->system.ranks != ranks)
            at++;
        if (at != base)
            continue;
        for (size_t input = 1; input < comparison->request.input_count; input++) {
            bool has_it = false;
            for (; at < kind.end && at->input <= input; at++)
                has_it |=
                    at->input == input && at->reference && at->reference->system.ranks == ranks;
            if (!has_it)
                add_missing(comparison, input, base, VERDICT_FAIL);
        }
    }
}

/*
 * In a fleet, an input must have what its peers have. Its peers are the inputs that share a kind
 * with it, so that a node may also keep each collective in a file of its own.
 */
static void require_of_peers(struct comparison *comparison, struct curve_span kind, bool *has_kind,
                             bool *is_done)
{
    const size_t inputs = comparison->request.input_count;
    memset(has_kind, 0, inputs);
    for (const struct compared_curve *at = kind.first; at < kind.end; at++)
        has_kind[at->input] = true;
    memcpy(is_done, has_kind, inputs);
    for (struct curve_span shared = kind_at(comparison, comparison->curves);
         shared.first < shared.end; shared = kind_at(comparison, shared.end)) {
        size_t peers = 0, having = 0;
        for (const struct compared_curve *at = shared.first; at < shared.end; at++) {
            const bool is_new = at == shared.first || at[-1].input != at->input;
            peers += is_new;
            having += is_new && has_kind[at->input];
        }
        for (const struct compared_curve *at = shared.first; having > 1 && at < shared.end; at++) {
            if (!is_done[at->input])
                add_missing(comparison, at->input, kind.first,
                            2 * having > peers ? VERDICT_FAIL : VERDICT_INCONCLUSIVE);
            is_done[at->input] = true;
        }
    }
}

static muster_status judge_kind(struct comparison *comparison, struct curve_span kind, bool *flags,
                                muster_error *error)
{
    const size_t inputs = comparison->request.input_count;
    TRY(make_groups(comparison, kind.first, (size_t)(kind.end - kind.first), error));
    for (struct compared_curve *at = kind.first; at < kind.end; at++)
        if (at->reference)
            compare_with_reference(comparison, kind, at);
    size_t having = 0;
    for (struct compared_curve *at = kind.first; at < kind.end; at++) {
        judge_curve(comparison, kind, at);
        having += at == kind.first || at[-1].input != at->input;
    }
    if (!comparison->request.is_fleet)
        require_baseline(comparison, kind);
    else if (having > 1 && having < inputs)
        require_of_peers(comparison, kind, flags, flags + inputs);
    return MUSTER_OK;
}

/* No input passes unless something in it was compared. */
static void require_comparisons(struct comparison *comparison, bool *has_result)
{
    const struct comparison_request *request = &comparison->request;
    memset(has_result, 0, request->input_count);
    for (size_t i = 0; i < comparison->curve_count; i++)
        has_result[comparison->curves[i].input] |=
            comparison->curves[i].reference ||
            published_of(comparison, &comparison->curves[i])->verdict == VERDICT_PASS;
    for (int i = 0; i < comparison->finding_count; i++)
        has_result[comparison->findings[i].input] |= comparison->findings[i].verdict > VERDICT_PASS;
    for (size_t input = !request->is_fleet; input < request->input_count; input++)
        if (!has_result[input])
            add_finding(comparison, input, NULL, VERDICT_INCONCLUSIVE,
                        phrase("nothing in it lines up with %s by collective and type",
                               reference_name(comparison)));
}

static void find_run_verdicts(struct comparison *comparison)
{
    const struct comparison_request *request = &comparison->request;
    for (size_t run = 0; run < request->runs->count; run++)
        comparison->run_verdicts[run] = VERDICT_PASS;
    for (int i = 0; i < comparison->finding_count; i++) {
        const struct comparison_finding *finding = &comparison->findings[i];
        size_t run = finding->input > 0 ? request->inputs[finding->input - 1].runs_end : 0;
        size_t end = request->inputs[finding->input].runs_end;
        if (finding->run) {
            run = (size_t)(finding->run - request->runs->list);
            end = run + 1;
        }
        for (; run < end; run++)
            comparison->run_verdicts[run] =
                verdict_worse(comparison->run_verdicts[run], finding->verdict);
    }
}

muster_status comparison_make(struct comparison *comparison,
                              const struct comparison_request *request, muster_error *error)
{
    *comparison = (struct comparison){
        *request, .verdict = request->input_count > 0 ? VERDICT_PASS : VERDICT_SKIPPED};
    TRY(list_curves(comparison, error));
    bool *flags = calloc(2 * request->input_count + 1, sizeof *flags); /* two for each input */
    if (!flags)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    muster_status status = MUSTER_OK;
    for (struct curve_span kind = kind_at(comparison, comparison->curves);
         status == MUSTER_OK && kind.first < kind.end; kind = kind_at(comparison, kind.end))
        if (kind.first->curve->run->collective[0])
            status = judge_kind(comparison, kind, flags, error);
    require_comparisons(comparison, flags);
    free(flags);
    find_run_verdicts(comparison);
    return comparison->out_of_memory ? FAIL(error, MUSTER_NO_MEMORY, "out of host memory") : status;
}

json_t *comparison_findings_by_text(const struct comparison *comparison, enum verdict verdict)
{
    json_t *findings = json_object();
    for (int i = 0; i < comparison->finding_count; i++) {
        const struct comparison_finding *finding = &comparison->findings[i];
        if (finding->verdict != verdict)
            continue;
        if (!json_object_get(findings, finding->sentence.text))
            json_object_set_new_nocheck(findings, finding->sentence.text, json_object());
        if (json_object_set_new_nocheck(json_object_get(findings, finding->sentence.text),
                                        finding->source, json_null()) != 0) {
            json_decref(findings);
            return NULL;
        }
    }
    return findings;
}

void comparison_free(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->group_count; i++)
        free(comparison->groups[i].curve.points);
    for (size_t i = 0; comparison->curves_by_run && i < comparison->request.runs->count; i++)
        curves_free(&comparison->curves_by_run[i]);
    free(comparison->groups);
    free(comparison->curves);
    free(comparison->curves_by_run);
    free(comparison->findings);
    free(comparison->run_verdicts);
    free(comparison->published);
}
