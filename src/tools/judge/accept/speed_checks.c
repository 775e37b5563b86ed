/* The checks of each sweep's speed and curve, and what to blame if a sweep is too slow. */
#include "tools/judge/accept/accept_checks.h"
#include "tools/judge/curves/curve_shape.h"
#include "tools/judge/three_digits.h"
#include "tools/judge/thresholds/accept_threshold.h"

static const double MAX_SPREAD = 0.10;

/* Returns the shape of a placement that has a cliff, or else the shape of the better placement. */
static struct curve_shape shape_of(const struct curve *curve)
{
    struct curve_shape shape = curve_shape_of(curve);
    for (enum curve_placement placement = CURVE_OUT_OF_PLACE;
         placement <= CURVE_IN_PLACE && !shape.has_cliff; placement++) {
        struct curves curves = {0};
        if (curves_make(&curves, curve->run, placement, NULL) == MUSTER_OK && curves.count > 0) {
            const struct curve_shape own = curve_shape_of(curves.list);
            shape = own.has_cliff ? own : shape;
        }
        curves_free(&curves);
    }
    return shape;
}

enum nccl_outcome speed_checks_nccl_outcome(const struct acceptance *acceptance)
{
    enum nccl_outcome result = NCCL_PASSES;
    for (int i = 0; i < SWEEP_COUNT; i++) {
        const struct accept_run *run = &acceptance->runs[SERIES_NCCL][i];
        if (!accept_run_curve(run)) {
            if (run->was_started && !run->was_refused)
                return NCCL_FAILS;
            result = NCCL_UNKNOWN;
            continue;
        }
        const struct accept_threshold threshold =
            accept_threshold_judge(acceptance, SERIES_NCCL, i);
        if ((threshold.verdict == VERDICT_FAIL && !threshold.advisory) ||
            saved_facts_find(&run->saved.facts, FACT_WRONG_DATA, FACT_ANY))
            return NCCL_FAILS;
    }
    return result;
}

/* Production runs on NCCL, so a slow NCCL fails without a second test. */
static void attribute_shortfall(const struct accept_checks *checks,
                                const struct acceptance *acceptance, enum run_series series,
                                enum nccl_outcome nccl, struct accept_check *check)
{
    if (series == SERIES_MUSTER) {
        accept_checks_attribute(checks, acceptance, nccl, VERDICT_INCONCLUSIVE, check);
        return;
    }
    check->outcome = VERDICT_FAIL;
    accept_checks_guess_part(acceptance, false, check);
}

static bool only_nccl_is_slow(const struct acceptance *acceptance, int index)
{
    if (!accept_run_curve(&acceptance->runs[SERIES_MUSTER][index]))
        return false;
    const struct accept_threshold own = accept_threshold_judge(acceptance, SERIES_MUSTER, index);
    return own.verdict == VERDICT_PASS || own.advisory;
}

static void blame_shortfall(const struct accept_checks *checks, const struct acceptance *acceptance,
                            enum run_series series, int index, double needed,
                            struct accept_check *check)
{
    const double capacity = accept_threshold_raw_capacity(acceptance, sweep_collectives[index]);
    const bool is_nccl_alone = series == SERIES_NCCL && only_nccl_is_slow(acceptance, index);
    if (checks->nccl != NCCL_PASSES && !is_nccl_alone && capacity > 0 && capacity < needed) {
        check->advice = phrase("It is a hardware fault: plain copies are slow too, and could carry "
                               "only %s GB/s.",
                               three_digits(capacity).text);
        accept_checks_guess_part(acceptance, false, check);
        return;
    }
    attribute_shortfall(checks, acceptance, series, checks->nccl, check);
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

static struct accept_threshold check_threshold(struct accept_checks *checks,
                                               const struct acceptance *acceptance,
                                               enum run_series series, int index)
{
    const struct accept_threshold threshold = accept_threshold_judge(acceptance, series, index);
    const char *name = operation_names[sweep_collectives[index]];
    struct accept_check check = {series == acceptance_series(acceptance) ? "threshold" : "nccl",
                                 threshold.advisory,
                                 threshold.verdict,
                                 phrase("%s", name),
                                 threshold.measured,
                                 .source = threshold.source,
                                 .advice = threshold.advice};
    check.sweep = acceptance->runs[series][index].document;
    check.needs_rate = threshold.needed > 0;
    if (check.needs_rate)
        check.needed = phrase("%s GB/s", three_digits(threshold.needed).text);
    check.brief = phrase("%s %s", name, three_digits(threshold.busbw).text);
    if (index == SWEEP_COUNT - 1)
        check.brief = phrase("%s GB/s; %s%s", check.brief.text,
                             threshold.verdict == VERDICT_SKIPPED ? "" : "compared with ",
                             threshold.origin.text);
    if (acceptance->ranks == 1)
        check.brief = index == 0 ? threshold.origin : (muster_error){""};
    if (threshold.verdict == VERDICT_FAIL && !threshold.advisory)
        blame_shortfall(checks, acceptance, series, index, threshold.needed, &check);
    else if (threshold.verdict == VERDICT_INCONCLUSIVE && threshold.busbw < threshold.needed &&
             series == SERIES_MUSTER && checks->nccl == NCCL_PASSES)
        accept_checks_attribute(checks, acceptance, checks->nccl, VERDICT_INCONCLUSIVE, &check);
    checks->judged_speed |= threshold.is_reference;
    accept_checks_add(checks, &check);
    return threshold;
}

/* Caches and a shared machine bend the curves of host memory and of a shared GPU. */
static void check_curve(struct accept_checks *checks, const struct acceptance *acceptance,
                        enum run_series series, int index, const struct accept_threshold *threshold)
{
    const struct curve_shape shape = shape_of(accept_run_curve(&acceptance->runs[series][index]));
    const struct curve *second = accept_run_curve(&acceptance->runs[SERIES_NCCL][index]);
    struct accept_check check = {"curve",
                                 !acceptance_measures_links(acceptance),
                                 VERDICT_PASS,
                                 phrase("%s%s", series == SERIES_NCCL ? "NCCL's " : "",
                                        operation_names[sweep_collectives[index]]),
                                 phrase("%s; %s", curve_shape_plateau_text(&shape).text,
                                        curve_shape_cliff_text(&shape).text),
                                 curve_shape_needed_text(),
                                 .source = {"the curves of healthy servers"}};
    check.sweep = acceptance->runs[series][index].document;
    if (shape.has_cliff) {
        check.measured = curve_shape_cliff_text(&shape);
        attribute_shortfall(checks, acceptance, series,
                            second && shape_of(second).has_cliff ? NCCL_FAILS : checks->nccl,
                            &check);
    } else if (!shape.levels_off) {
        /* A curve that has met its reference need not go any further. */
        check.advisory |= (threshold->is_reference && threshold->verdict == VERDICT_PASS) ||
                          !acceptance->options.max_bytes;
        check.outcome = check.advisory ? VERDICT_SKIPPED : VERDICT_INCONCLUSIVE;
        check.advice = phrase("Raise -e to see its plateau.");
    }
    accept_checks_add(checks, &check);
}

static void check_agreement(struct accept_checks *checks, const struct acceptance *acceptance)
{
    const enum run_series series = acceptance_series(acceptance);
    double spread = -1;
    int worst = 0;
    for (int i = 0; i < SWEEP_COUNT; i++) {
        const struct curve *curve = accept_run_curve(&acceptance->runs[series][i]);
        const double own = curve ? curve_shape_of(curve).spread : -1;
        if (own > spread) {
            spread = own;
            worst = i;
        }
    }
    struct accept_check check = {
        "agreement",
        !acceptance_measures_links(acceptance) || acceptance_crosses_tcp(acceptance),
        VERDICT_PASS,
        phrase("%s", operation_names[sweep_collectives[worst]]),
        phrase("repeats differ by %.1f%% on the plateau, the most of any sweep", 100 * spread),
        phrase("at most %.0f%%", 100 * MAX_SPREAD),
        .source = {"always"}};
    check.sweep = acceptance->runs[series][worst].document;
    if (spread > MAX_SPREAD) {
        check.advice = phrase(
            "Look for throttling, a flapping link, or other work on the hosts or the network.");
        accept_checks_attribute(checks, acceptance,
                                series == SERIES_NCCL ? NCCL_UNKNOWN : checks->nccl, VERDICT_FAIL,
                                &check);
    }
    if (spread >= 0)
        accept_checks_add(checks, &check);
}

void speed_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    /* A sweep that is missing has made its own check inconclusive. */
    for (int i = 0; i < SERIES_SOAK * SWEEP_COUNT; i++) {
        const enum run_series series = i / SWEEP_COUNT;
        if (!accept_run_curve(&acceptance->runs[series][i % SWEEP_COUNT]))
            continue;
        const struct accept_threshold threshold =
            check_threshold(checks, acceptance, series, i % SWEEP_COUNT);
        if (acceptance->ranks > 1)
            check_curve(checks, acceptance, series, i % SWEEP_COUNT, &threshold);
    }
    if (acceptance->ranks > 1)
        check_agreement(checks, acceptance);
    if (acceptance->has_nccl || acceptance->options.on_cpu || *acceptance->stop_reason.text)
        return;
    const muster_error missing = {
        "not checked, because NCCL is not installed; MUSTER_NCCL_LIB names it"};
    accept_checks_add(checks, &(struct accept_check){"nccl", true, VERDICT_SKIPPED,
                                                     .measured = missing, .brief = missing});
}
