/* The checks of each sweep's curve, and whose fault a shortfall is. */
#include "tools/judge/accept/checks.h"
#include "tools/judge/accept/threshold.h"
#include "tools/judge/curve_shape.h"
#include "tools/judge/digits.h"

static const double MOST_SPREAD = 0.10;

/* Of both placements, the one with a cliff if there is one. */
static struct curve_shape shape_of(const struct curve *curve)
{
    struct curve_shape shape = curve_judge(curve);
    for (enum curve_placement half = CURVE_OUT_OF_PLACE; half <= CURVE_IN_PLACE && !shape.has_cliff;
         half++) {
        struct curves curves = {0};
        if (curves_make(&curves, curve->run, half, NULL) == MUSTER_OK && curves.count > 0) {
            const struct curve_shape own = curve_judge(curves.list);
            shape = own.has_cliff ? own : shape;
        }
        curves_free(&curves);
    }
    return shape;
}

enum nccl_opinion nccl_opinion_of(const struct acceptance *acceptance)
{
    enum nccl_opinion opinion = NCCL_PASSES;
    for (int i = 0; i < SWEPT_COUNT; i++) {
        const struct attempt *attempt = &acceptance->attempts[SERIES_NCCL][i];
        if (!attempt_curve(attempt)) {
            if (attempt->made && !attempt->was_refused)
                return NCCL_FAILS;
            opinion = NCCL_UNKNOWN;
            continue;
        }
        const struct threshold threshold = threshold_for(acceptance, SERIES_NCCL, i);
        if ((threshold.verdict == VERDICT_FAIL && !threshold.advisory) ||
            run_evidence_find(&attempt->evidence, RECORD_WRONG_DATA, RECORD_ANY))
            return NCCL_FAILS;
    }
    return opinion;
}

/* NCCL is what production runs on, so its shortfall needs no second opinion. */
static void attribute(const struct checks *checks, const struct acceptance *acceptance,
                      enum series series, enum nccl_opinion nccl, struct check *check)
{
    if (series == SERIES_MUSTER) {
        checks_attribute(checks, acceptance, nccl, VERDICT_INCONCLUSIVE, check);
        return;
    }
    check->outcome = VERDICT_FAIL;
    checks_guess_place(acceptance, false, check);
}

static bool only_nccl_is_slow(const struct acceptance *acceptance, int index)
{
    if (!attempt_curve(&acceptance->attempts[SERIES_MUSTER][index]))
        return false;
    const struct threshold own = threshold_for(acceptance, SERIES_MUSTER, index);
    return own.verdict == VERDICT_PASS || own.advisory;
}

static void blame_shortfall(const struct checks *checks, const struct acceptance *acceptance,
                            enum series series, int index, enum nccl_opinion nccl, double needed,
                            struct check *check)
{
    const double capacity = threshold_raw_capacity(acceptance, swept[index]);
    const bool is_nccl_alone = series == SERIES_NCCL && only_nccl_is_slow(acceptance, index);
    if (nccl != NCCL_PASSES && !is_nccl_alone && capacity > 0 && capacity < needed) {
        check->advice = phrase("It is a hardware fault: plain copies are slow too, and could carry "
                               "only %s GB/s.",
                               three_digits(capacity).text);
        checks_guess_place(acceptance, false, check);
        return;
    }
    attribute(checks, acceptance, series, nccl, check);
    if (is_nccl_alone) {
        check->suspect.blame = BLAME_SOFTWARE;
        check->advice = phrase("%s%sMuster's engine passes here, so look at NCCL's version and "
                               "settings with NCCL_DEBUG=INFO.",
                               check->advice.text, *check->advice.text ? " " : "");
    }
    if (!*check->advice.text)
        check->advice = phrase("No single link is slow. Look at the GPUs' clocks, and at NCCL's "
                               "settings with NCCL_DEBUG=INFO.");
}

static struct threshold check_threshold(struct checks *checks, const struct acceptance *acceptance,
                                        enum series series, int index, enum nccl_opinion nccl)
{
    const struct threshold threshold = threshold_for(acceptance, series, index);
    const char *name = operation_names[swept[index]];
    struct check check = {series == acceptance_series(acceptance) ? "threshold" : "nccl",
                          threshold.advisory,
                          threshold.verdict,
                          phrase("%s", name),
                          threshold.measured,
                          .source = threshold.source,
                          .advice = threshold.advice};
    check.needs_rate = threshold.needed > 0;
    if (check.needs_rate)
        check.needed = phrase("%s GB/s", three_digits(threshold.needed).text);
    check.brief = phrase("%s %s", name, three_digits(threshold.busbw).text);
    if (index == SWEPT_COUNT - 1)
        check.brief =
            phrase("%s GB/s; %s%s", check.brief.text,
                   threshold.verdict == VERDICT_SKIPPED ? "" : "held to ", threshold.origin.text);
    if (acceptance->ranks == 1)
        check.brief = index == 0 ? threshold.origin : (muster_error){""};
    if (threshold.verdict == VERDICT_FAIL && !threshold.advisory)
        blame_shortfall(checks, acceptance, series, index, nccl, threshold.needed, &check);
    else if (threshold.verdict == VERDICT_INCONCLUSIVE && threshold.busbw < threshold.needed &&
             series == SERIES_MUSTER && nccl == NCCL_PASSES)
        checks_attribute(checks, acceptance, nccl, VERDICT_INCONCLUSIVE, &check);
    checks->judged_speed |= threshold.is_reference;
    checks_add(checks, &check);
    return threshold;
}

/* Caches and a shared machine bend the curves of host memory and of a shared GPU. */
static void check_curve(struct checks *checks, const struct acceptance *acceptance,
                        enum series series, int index, enum nccl_opinion nccl,
                        const struct threshold *threshold)
{
    const struct curve_shape shape = shape_of(attempt_curve(&acceptance->attempts[series][index]));
    const struct curve *second = attempt_curve(&acceptance->attempts[SERIES_NCCL][index]);
    struct check check = {
        "curve",
        !acceptance_measures_links(acceptance),
        VERDICT_PASS,
        phrase("%s%s", series == SERIES_NCCL ? "NCCL's " : "", operation_names[swept[index]]),
        phrase("%s; %s", shape.plateau_seen.text, shape.cliff_seen.text),
        phrase("%s; %s", shape.plateau_needed.text, shape.cliff_needed.text),
        .source = {"the curves of healthy servers"}};
    if (shape.has_cliff) {
        check.measured = shape.cliff_seen;
        attribute(checks, acceptance, series,
                  second && shape_of(second).has_cliff ? NCCL_FAILS : nccl, &check);
    } else if (!shape.levels_off) {
        /* A curve that has met its reference need not go any further. */
        check.advisory |= (threshold->is_reference && threshold->verdict == VERDICT_PASS) ||
                          !acceptance->demands.max_bytes;
        check.outcome = check.advisory ? VERDICT_SKIPPED : VERDICT_INCONCLUSIVE;
        check.advice = phrase("Raise -e to see its plateau.");
    }
    checks_add(checks, &check);
}

static void check_agreement(struct checks *checks, const struct acceptance *acceptance,
                            enum nccl_opinion nccl)
{
    const enum series series = acceptance_series(acceptance);
    double spread = -1;
    int worst = 0;
    for (int i = 0; i < SWEPT_COUNT; i++) {
        const struct curve *curve = attempt_curve(&acceptance->attempts[series][i]);
        const double own = curve ? curve_judge(curve).spread : -1;
        if (own > spread) {
            spread = own;
            worst = i;
        }
    }
    struct check check = {
        "agreement",
        !acceptance_measures_links(acceptance) || threshold_crosses_tcp(acceptance),
        VERDICT_PASS,
        phrase("%s", operation_names[swept[worst]]),
        phrase("repeats differ by %.1f%% on the plateau, the most of any sweep", 100 * spread),
        phrase("at most %.0f%%", 100 * MOST_SPREAD),
        .source = {"always"}};
    if (spread > MOST_SPREAD) {
        check.advice = phrase(
            "Look for throttling, a flapping link, or other work on the hosts or the network.");
        checks_attribute(checks, acceptance, series == SERIES_NCCL ? NCCL_UNKNOWN : nccl,
                         VERDICT_FAIL, &check);
    }
    if (spread >= 0)
        checks_add(checks, &check);
}

void check_speed(struct checks *checks, const struct acceptance *acceptance, enum nccl_opinion nccl)
{
    /* A sweep that is missing has made its own check inconclusive. */
    for (int i = 0; i < SERIES_SOAK * SWEPT_COUNT; i++) {
        const enum series series = i / SWEPT_COUNT;
        if (!attempt_curve(&acceptance->attempts[series][i % SWEPT_COUNT]))
            continue;
        const struct threshold threshold =
            check_threshold(checks, acceptance, series, i % SWEPT_COUNT, nccl);
        if (acceptance->ranks > 1)
            check_curve(checks, acceptance, series, i % SWEPT_COUNT, nccl, &threshold);
    }
    if (acceptance->ranks > 1)
        check_agreement(checks, acceptance, nccl);
    if (acceptance->has_nccl || acceptance->demands.on_cpu || *acceptance->cut_short.text)
        return;
    const muster_error missing = {
        "not checked, because NCCL is not installed; MUSTER_NCCL_LIB names it"};
    checks_add(checks, &(struct check){"nccl", true, VERDICT_SKIPPED, .measured = missing,
                                       .brief = missing});
}
