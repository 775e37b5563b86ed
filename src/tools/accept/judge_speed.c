/* The checks of each collective's curve, and whose fault a shortfall is. */
#include "tools/accept/checks.h"
#include "tools/accept/raw_links.h"
#include "tools/accept/threshold.h"

#define MOST_SPREAD 0.10

static const struct attempt *finished(const struct acceptance *acceptance, enum series series,
                                      int index)
{
    const struct attempt *attempt = &acceptance->attempts[series][index];
    return attempt_curve(attempt) ? attempt : NULL;
}

bool speed_falls_short(const struct acceptance *acceptance, int index)
{
    const struct attempt *own = finished(acceptance, SERIES_MUSTER, index);
    return own && (own->shape.plateau < threshold_for(acceptance, index).busbw ||
                   (own->shape.has_cliff && acceptance_measures_links(acceptance)));
}

enum second_opinion { NCCL_UNKNOWN, NCCL_COPES, NCCL_FALLS_SHORT };

/* `raw` is the most that the plain links could carry, as a part of what is needed; 0 if unknown. */
static void blame(struct check *check, const struct acceptance *acceptance,
                  enum second_opinion nccl, double raw)
{
    const char *culprit = raw_links_culprit(acceptance);
    check->outcome = CHECK_FAIL;
    if (culprit) {
        check->advice = phrase("the hardware's: plain copies also fail at %s", culprit);
    } else if (nccl == NCCL_FALLS_SHORT) {
        check->advice = phrase("the hardware's, or its settings': NCCL falls short too");
    } else if (nccl == NCCL_UNKNOWN && raw > 0 && raw < 1) {
        check->advice =
            phrase("the hardware's: plain copies over its links could carry only %.2g%% of that",
                   100 * raw);
    } else {
        check->outcome = CHECK_INCONCLUSIVE;
        check->advice =
            nccl == NCCL_COPES ? phrase("Muster's engine alone: NCCL does not fall short")
            : raw > 0 ? phrase("perhaps Muster's engine alone: the plain links are sound. NCCL "
                               "would tell; see MUSTER_NCCL_LIB")
                      : phrase("neither plain copies nor NCCL could tell whose fault that is");
    }
}

static struct check check_threshold(const struct acceptance *acceptance, int index)
{
    const struct attempt *own = finished(acceptance, SERIES_MUSTER, index);
    const struct attempt *nccl = finished(acceptance, SERIES_NCCL, index);
    const struct threshold threshold = threshold_for(acceptance, index);
    struct check check = {
        "threshold", .outcome = CHECK_PASS, .measured = phrase("%.4g GB/s", own->shape.plateau),
        .needed = phrase("%.4g GB/s", threshold.busbw), .source = threshold.source};
    if (threshold.busbw <= 0) {
        check.outcome = threshold.is_owed ? CHECK_INCONCLUSIVE : CHECK_SKIPPED;
        check.advisory = !threshold.is_owed;
        check.needed = phrase("no figure");
        check.advice = threshold.is_owed ? phrase("give --min-busbw, or a --baseline of a like job")
                                         : check.advice;
    } else if (acceptance->ranks == 1) {
        check.outcome = CHECK_INCONCLUSIVE;
        check.advice = phrase("one rank uses no link");
    } else if (own->shape.plateau < threshold.busbw) {
        const bool copes = nccl && nccl->shape.plateau >= threshold.busbw;
        blame(&check, acceptance,
              !nccl   ? NCCL_UNKNOWN
              : copes ? NCCL_COPES
                      : NCCL_FALLS_SHORT,
              threshold.switch_gain * raw_links_capacity(acceptance, swept[index]) /
                  threshold.busbw);
    }
    return check;
}

/* Caches and a shared machine bend the curves of host memory and of a shared GPU. */
static struct check check_curve(const struct acceptance *acceptance, int index)
{
    const struct curve_shape *shape = &finished(acceptance, SERIES_MUSTER, index)->shape;
    const struct attempt *nccl = finished(acceptance, SERIES_NCCL, index);
    struct check check = {
        "curve",
        !acceptance_measures_links(acceptance),
        CHECK_PASS,
        .measured = phrase("%s; %s", shape->plateau_seen.text, shape->cliff_seen.text),
        .needed = phrase("%s; %s", shape->plateau_needed.text, shape->cliff_needed.text),
        .source = {"the curves of healthy servers"}};
    if (acceptance->ranks == 1) {
        check = (struct check){"curve", true, CHECK_SKIPPED, .measured = {"one rank uses no link"}};
    } else if (shape->has_cliff && check.advisory) {
        check.outcome = CHECK_FAIL;
    } else if (shape->has_cliff) {
        blame(&check, acceptance,
              !nccl                   ? NCCL_UNKNOWN
              : nccl->shape.has_cliff ? NCCL_FALLS_SHORT
                                      : NCCL_COPES,
              raw_links_capacity(acceptance, swept[index]) > 0);
    } else if (!shape->levels_off) {
        check.outcome = CHECK_INCONCLUSIVE;
        check.advice = phrase("raise -e");
    }
    return check;
}

static void judge_agreement(struct checks *checks, const struct acceptance *acceptance)
{
    int worst = -1;
    for (int i = 0; i < SWEPT_COUNT; i++) {
        const struct attempt *own = finished(acceptance, SERIES_MUSTER, i);
        if (own && (worst < 0 ||
                    own->shape.spread > acceptance->attempts[SERIES_MUSTER][worst].shape.spread))
            worst = i;
    }
    if (worst < 0 || acceptance->ranks == 1)
        return;
    const double spread = acceptance->attempts[SERIES_MUSTER][worst].shape.spread;
    struct check check = {
        "agreement",
        !acceptance_measures_links(acceptance),
        spread <= MOST_SPREAD ? CHECK_PASS : CHECK_FAIL,
        phrase("%s", operation_names[swept[worst]]),
        phrase("repeats differ by %.1f%% on the plateau, the most of any sweep", 100 * spread),
        phrase("at most %.0f%%", 100 * MOST_SPREAD),
        .source = {"always"}};
    if (check.outcome == CHECK_FAIL)
        check.advice = phrase(
            "look for throttling, a flapping link, or other work on the hosts or the network");
    checks_add(checks, &check);
}

static struct check check_nccl(const struct acceptance *acceptance, int index)
{
    const struct attempt *nccl = &acceptance->attempts[SERIES_NCCL][index];
    struct check check = {"nccl", true, CHECK_INCONCLUSIVE,
                          phrase("%s", operation_names[swept[index]]),
                          .measured = phrase("not measured: %s", nccl->trouble.text)};
    if (!attempt_curve(nccl))
        return check;
    check.outcome = CHECK_SKIPPED;
    check.measured =
        phrase("%.4g GB/s with NCCL %s", nccl->shape.plateau, nccl->runs.list->engine_version);
    const struct threshold threshold = finished(acceptance, SERIES_MUSTER, index)
                                           ? threshold_for(acceptance, index)
                                           : (struct threshold){0};
    if (threshold.busbw <= 0)
        return check;
    check.outcome = nccl->shape.plateau >= threshold.busbw ? CHECK_PASS : CHECK_FAIL;
    check.needed = phrase("%.4g GB/s", threshold.busbw);
    check.source = threshold.source;
    if (check.outcome == CHECK_FAIL && !speed_falls_short(acceptance, index))
        check.advice =
            phrase("NCCL's alone, or its settings': Muster reaches that on this hardware");
    return check;
}

static void judge_nccl(struct checks *checks, const struct acceptance *acceptance)
{
    const int before = checks->count;
    for (int i = 0; i < SWEPT_COUNT; i++) {
        if (!acceptance->attempts[SERIES_NCCL][i].made)
            continue;
        const struct check check = check_nccl(acceptance, i);
        checks_add(checks, &check);
    }
    if (checks->count == before && !acceptance->demands.on_cpu && !*acceptance->cut_short.text)
        checks_add(checks,
                   &(struct check){"nccl", true, CHECK_SKIPPED,
                                   .measured = phrase(
                                       acceptance->has_nccl
                                           ? "not needed: nothing falls short"
                                           : "NCCL is not installed; MUSTER_NCCL_LIB names it")});
}

void judge_speed(struct checks *checks, const struct acceptance *acceptance)
{
    static struct check (*const judges[])(const struct acceptance *, int) = {check_threshold,
                                                                             check_curve};
    /* A sweep that is missing has made its own check inconclusive. */
    for (size_t judge = 0; judge < COUNT_OF(judges); judge++) {
        for (int i = 0; i < SWEPT_COUNT; i++) {
            if (!finished(acceptance, SERIES_MUSTER, i))
                continue;
            struct check check = judges[judge](acceptance, i);
            check.subject = phrase("%s", operation_names[swept[i]]);
            checks_add(checks, &check);
        }
    }
    judge_agreement(checks, acceptance);
    judge_nccl(checks, acceptance);
}
