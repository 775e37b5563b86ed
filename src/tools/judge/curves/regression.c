/*
 * Judging a curve against a reference curve.
 *
 * Healthy runs of one server agree within a few percent on the plateau. They differ by tens of
 * percent halfway up the curve, and severalfold in single rows at the smallest sizes. So each
 * placement must meet two rules, and no single row can break either rule:
 *
 * - The plateau's mean may be slower by the tolerance. A single outlier is left out.
 * - No neighbouring sizes may all be slower than the tolerance and their noise explain.
 */
#include "tools/judge/curves/regression.h"

#include <math.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/sizes.h"
#include "tools/judge/curves/curve_shape.h"
#include "tools/judge/three_digits.h"

/* Noise in one placement of the largest size costs at most this fraction of its speed. */
static const double MAX_NOISE = 0.75;

/* A log's busbw has two decimals. Below this figure they are too few to show small changes. */
static const double COARSE_BUSBW = 2;

/* The common sizes must reach this fraction of a curve's plateau to stand for the plateau. */
static const double MIN_REACH = 0.8;

/* This keeps a change of exactly the tolerance within the tolerance. */
static const double ROUNDING = 1e-9;

/* The fractions that noise may add to a row's time, and to the latency of large and small rows. */
static const double ROW_NOISE = 0.05, LARGE_LATENCY_NOISE = 0.5, SMALL_LATENCY_NOISE = 4;
static const uint64_t MIN_LARGE_BYTES = 1000000; /* 1 MiB, even if it is cut to whole shards */

/* Noise seldom lasts, so a longer range is allowed a smaller part of it. */
static const struct {
    size_t sizes;
    double noise;
} range_rules[] = {{2, 1}, {8, 0.4}};

/* A size that is slow in this many repeats needs no neighbour to confirm it. */
enum { CONFIRMING_REPEATS = 3 };

/* The two curves, at one placement. */
struct curve_pair {
    const struct curve *own, *reference;
    enum curve_placement placement;
    double tolerance;
};

double regression_speed(struct curve_figures own, struct curve_figures reference)
{
    if (own.time_us > 0 && reference.time_us > 0 && reference.busbw < COARSE_BUSBW)
        return reference.time_us / own.time_us;
    return reference.busbw > 0 && (own.busbw > 0 || own.time_us > 0) ? own.busbw / reference.busbw
                                                                     : NAN;
}

static struct size_pair row_at(const struct curve_pair *pair, size_t index)
{
    const struct curve_point *own = &pair->own->points[index];
    const struct curve_point *reference = curve_point_at(pair->reference, own->bytes);
    struct size_pair row = {own->bytes, curve_figures_of(own, pair->placement), .speed = NAN};
    if (reference) {
        row.reference = curve_figures_of(reference, pair->placement);
        row.speed = regression_speed(row.own, row.reference);
    }
    return row;
}

static bool is_slow(const struct curve_pair *pair, double speed, double noise)
{
    return speed * (1 + noise) < 1 - pair->tolerance - ROUNDING;
}

static void range_add(struct slow_range *range, const struct size_pair *row)
{
    if (range->sizes == 0 || row->speed <= range->slowest.speed)
        range->slowest = *row;
    if (range->sizes++ == 0)
        range->first_bytes = row->bytes;
    range->last_bytes = row->bytes;
    range->last = *row;
    range->slowdown += (1 - row->speed - range->slowdown) / (double)range->sizes;
}

static struct slow_range range_worse(struct slow_range one, struct slow_range other)
{
    return other.slowdown * (double)other.sizes > one.slowdown * (double)one.sizes ? other : one;
}

static double best_bytes_per_us(const struct curve *curve)
{
    double best = 0;
    for (size_t i = 0; i < curve->count; i++)
        if (curve->points[i].time_us > 0)
            best = fmax(best, (double)curve->points[i].bytes / curve->points[i].time_us);
    return best;
}

/* Returns a fraction of the size's time. Latency is the time that the best rate would not need. */
static double latency_noise(const struct curve_point *reference, double bytes_per_us)
{
    const double transfer =
        reference->time_us > 0 ? (double)reference->bytes / bytes_per_us / reference->time_us : 0;
    return (1 - transfer) *
           (reference->bytes < MIN_LARGE_BYTES ? SMALL_LATENCY_NOISE : LARGE_LATENCY_NOISE);
}

/* A range needs sizes that noise cannot explain, and then includes their slow neighbours. */
static struct slow_range find_slow_range(const struct curve_pair *pair)
{
    const double bytes_per_us = best_bytes_per_us(pair->reference);
    struct slow_range worst = {0}, range = {0};
    size_t streaks[COUNT_OF(range_rules)] = {0};
    bool confirmed = false;
    for (size_t i = 0; i < pair->own->count; i++) {
        const struct size_pair row = row_at(pair, i);
        if (isnan(row.speed))
            continue;
        const double noise =
            latency_noise(curve_point_at(pair->reference, row.bytes), bytes_per_us);
        for (size_t rule = 0; rule < COUNT_OF(range_rules); rule++) {
            const bool slow = is_slow(pair, row.speed, ROW_NOISE + noise * range_rules[rule].noise);
            streaks[rule] = slow ? streaks[rule] + 1 : 0;
            confirmed |= streaks[rule] >= range_rules[rule].sizes;
        }
        confirmed |= pair->own->points[i].repeats >= CONFIRMING_REPEATS &&
                     row.reference.busbw >= COARSE_BUSBW &&
                     is_slow(pair, row.own.max_busbw / row.reference.busbw, ROW_NOISE + noise);
        if (is_slow(pair, row.speed, ROW_NOISE)) {
            range_add(&range, &row);
        } else {
            worst = confirmed ? range_worse(worst, range) : worst;
            range = (struct slow_range){0};
            confirmed = false;
        }
    }
    return confirmed ? range_worse(worst, range) : worst;
}

struct plateau_comparison {
    struct slow_range range; /* all its sizes, slow or not */
    double busbw, reference_busbw;
    double speed_below; /* of the size before it; NaN if there is none */
};

static struct plateau_comparison measure_plateau(const struct curve_pair *pair, uint64_t largest)
{
    struct plateau_comparison plateau = {.speed_below = NAN};
    for (size_t i = 0; i < pair->own->count; i++) {
        const struct size_pair row = row_at(pair, i);
        if (isnan(row.speed))
            continue;
        if (!curve_is_on_plateau(row.bytes, largest)) {
            plateau.speed_below = row.speed;
            continue;
        }
        range_add(&plateau.range, &row);
        const double sizes = (double)plateau.range.sizes;
        plateau.busbw += (row.own.busbw - plateau.busbw) / sizes;
        plateau.reference_busbw += (row.reference.busbw - plateau.reference_busbw) / sizes;
    }
    return plateau;
}

/* Whether a plateau's slowest size lies far below the others, which are within the tolerance. */
static bool has_single_outlier(const struct curve_pair *pair,
                               const struct plateau_comparison *plateau)
{
    const struct slow_range *range = &plateau->range;
    const double sizes = (double)range->sizes;
    const double slowest = range->slowest.speed;
    const double others = range->sizes > 1 ? (sizes * (1 - range->slowdown) - slowest) / (sizes - 1)
                                           : plateau->speed_below;
    return !is_slow(pair, others, 0) && slowest * (1 + ROW_NOISE) < others;
}

struct placement_result {
    bool measured;
    struct slow_range slow;
    struct slow_range outlier; /* a size that alone makes the plateau slow */
};

static struct placement_result judge_placement(const struct curve_pair *pair,
                                               const struct regression *regression,
                                               bool plateau_only)
{
    const struct plateau_comparison plateau = measure_plateau(pair, regression->largest_bytes);
    struct placement_result result = {.measured = plateau.range.sizes > 0};
    if (!plateau_only)
        result.slow = find_slow_range(pair);
    if (regression->reaches_reference_plateau && is_slow(pair, 1 - plateau.range.slowdown, 0)) {
        if (!has_single_outlier(pair, &plateau))
            result.slow = range_worse(result.slow, plateau.range);
        else
            range_add(&result.outlier, &plateau.range.slowest);
    }
    result.slow.placement = result.outlier.placement = pair->placement;
    return result;
}

/* Returns the worse of the two placements' ranges, which stands for both if they overlap. */
static struct slow_range merge_placements(struct slow_range out, struct slow_range in)
{
    struct slow_range worst = range_worse(out, in);
    if (out.sizes > 0 && in.sizes > 0 && out.first_bytes <= in.last_bytes &&
        in.first_bytes <= out.last_bytes)
        worst.placement = CURVE_BEST;
    return worst;
}

static bool reaches_plateau(const struct curve *curve, uint64_t bytes)
{
    const struct curve_point *reached = curve_point_at(curve, bytes);
    const struct curve_point *last = &curve->points[curve->count - 1];
    const double plateau = curve_shape_of(curve).plateau;
    if (reached == last)
        return true;
    if (plateau < COARSE_BUSBW && reached->time_us > 0 && last->time_us > 0)
        return (double)bytes / reached->time_us >= MIN_REACH * (double)last->bytes / last->time_us;
    return reached->busbw >= MIN_REACH * plateau;
}

static enum regression_cause find_cause(struct regression *regression, struct curve_pair pair,
                                        bool plateau_only)
{
    if (!curve_uses_links(pair.own) || !curve_uses_links(pair.reference))
        return REGRESSION_NO_LINK;
    if (regression->shared_sizes == 0)
        return REGRESSION_NO_SHARED_SIZE;
    pair.placement = CURVE_OUT_OF_PLACE;
    struct placement_result out = judge_placement(&pair, regression, plateau_only);
    pair.placement = CURVE_IN_PLACE;
    struct placement_result in = judge_placement(&pair, regression, plateau_only);
    pair.placement = CURVE_BEST;
    if (!out.measured && !in.measured)
        out = judge_placement(&pair, regression, plateau_only);

    regression->worst = merge_placements(out.slow, in.slow);
    if (regression->worst.sizes > 0)
        return REGRESSION_SLOW_RANGE;
    if (!regression->reaches_reference_plateau)
        return REGRESSION_RUN_TOO_SHORT;
    if (!regression->reaches_own_plateau)
        return REGRESSION_REFERENCE_TOO_SHORT;
    /* If a larger size is normal, the outlier was noise. */
    const uint64_t largest = regression->largest_bytes;
    const bool in_both = (!out.measured || out.outlier.last_bytes == largest) &&
                         (!in.measured || in.outlier.last_bytes == largest);
    regression->worst = merge_placements(out.outlier, in.outlier);
    return in_both || (regression->worst.last_bytes == largest &&
                       regression->worst.slowdown > MAX_NOISE)
               ? REGRESSION_LARGEST_SIZE_SLOW
               : REGRESSION_NONE;
}

struct regression regression_judge(const struct curve *curve, const struct curve *reference,
                                   struct regression_options options)
{
    const struct curve_pair pair = {curve, reference, CURVE_BEST, options.tolerance};
    struct regression regression = {0};
    for (size_t i = 0; i < curve->count; i++) {
        if (!isnan(row_at(&pair, i).speed)) {
            regression.shared_sizes++;
            regression.largest_bytes = curve->points[i].bytes;
        }
    }
    if (regression.shared_sizes > 0) {
        const struct plateau_comparison plateau = measure_plateau(&pair, regression.largest_bytes);
        regression.plateau_bytes = plateau.range.first_bytes;
        regression.busbw = plateau.busbw;
        regression.reference_busbw = plateau.reference_busbw;
        regression.change = plateau.reference_busbw < COARSE_BUSBW
                                ? 0 - plateau.range.slowdown
                                : plateau.busbw / plateau.reference_busbw - 1;
        regression.reaches_reference_plateau = reaches_plateau(reference, regression.largest_bytes);
        regression.reaches_own_plateau = reaches_plateau(curve, regression.largest_bytes);
    }
    regression.cause = find_cause(&regression, pair, options.plateau_only);
    regression.verdict = regression.cause == REGRESSION_NONE         ? VERDICT_PASS
                         : regression.cause == REGRESSION_SLOW_RANGE ? VERDICT_FAIL
                                                                     : VERDICT_INCONCLUSIVE;
    return regression;
}

static muster_error range_text(const struct slow_range *range, const char *reference)
{
    /* Operators know large sizes' figures best, so the last size is shown if it is typical. */
    const struct size_pair *shown =
        1 - range->last.speed >= 0.9 * range->slowdown ? &range->last : &range->slowest;
    const struct curve_figures *own = &shown->own, *usual = &shown->reference;
    const bool by_time = usual->busbw < COARSE_BUSBW && own->time_us > 0 && usual->time_us > 0;
    muster_error sizes = phrase("at %s", format_size(range->first_bytes).text);
    if (range->sizes > 1)
        error_format(&sizes, "from %s to %s", format_size(range->first_bytes).text,
                     format_size(range->last_bytes).text);
    return phrase("is %s%% slower than %s %s, %s (%s against %s %s at %s)",
                  three_digits(100 * range->slowdown).text, reference, sizes.text,
                  curve_placement_name(range->placement),
                  three_digits(by_time ? own->time_us : own->busbw).text,
                  three_digits(by_time ? usual->time_us : usual->busbw).text,
                  by_time ? "us" : "GB/s", format_size(shown->bytes).text);
}

muster_error regression_text(const struct regression *regression, const char *reference)
{
    const struct formatted_text largest = format_size(regression->largest_bytes);
    switch (regression->cause) {
    case REGRESSION_NONE:
        return phrase("reaches %s GB/s, and %s reaches %s", three_digits(regression->busbw).text,
                      reference, three_digits(regression->reference_busbw).text);
    case REGRESSION_SLOW_RANGE:
        return range_text(&regression->worst, reference);
    case REGRESSION_NO_LINK:
        return phrase("cannot be compared with %s, because a single rank uses no link", reference);
    case REGRESSION_NO_SHARED_SIZE:
        return phrase("shares no measured size with %s", reference);
    case REGRESSION_RUN_TOO_SHORT:
        return phrase("lines up only to %s, which is too far below the plateau of %s", largest.text,
                      reference);
    case REGRESSION_REFERENCE_TOO_SHORT:
        return phrase("cannot be judged on its plateau, because %s lines up with it only to %s",
                      reference, largest.text);
    case REGRESSION_LARGEST_SIZE_SLOW:
        return phrase("%s. One size may be noise, so repeat the run",
                      range_text(&regression->worst, reference).text);
    }
    return (muster_error){""};
}

/* Older drivers leave the maker out. */
static const char *model_of(const char *gpu)
{
    return strncmp(gpu, "NVIDIA ", 7) == 0 ? gpu + 7 : gpu;
}

static bool counts_differ(int one, int other)
{
    return one && other && one != other;
}

static bool texts_differ(const char *one, const char *other)
{
    return *one && *other && strcmp(one, other) != 0;
}

struct run_differences runs_differ(const struct saved_run *run, const struct saved_run *reference)
{
    struct run_differences differ = {
        .hosts = counts_differ(run->hosts, reference->hosts) ||
                 counts_differ(run->group_hosts, reference->group_hosts),
        .ranks = counts_differ(run->ranks, reference->ranks) ||
                 counts_differ(run->group_ranks, reference->group_ranks),
        .gpu = texts_differ(model_of(run->gpu), model_of(reference->gpu)),
        .engine = texts_differ(run->engine, reference->engine)};
    differ.system = differ.hosts || differ.ranks || differ.gpu;
    differ.engine_version =
        !differ.engine && texts_differ(run->engine_version, reference->engine_version);
    return differ;
}

/* Gives only what differs, as in "8 ranks of NVIDIA H200 on 2 hosts". */
static muster_error describe_system(const struct saved_run *run, struct run_differences differences)
{
    muster_error ranks = {""}, groups = {""}, hosts = {""};
    if (differences.ranks && counts_differ(run->group_ranks, run->ranks))
        error_format(&groups, " in groups of %d", run->group_ranks);
    if (differences.ranks)
        error_format(&ranks, "%d rank%s%s%s", run->ranks, run->ranks == 1 ? "" : "s", groups.text,
                     differences.gpu ? " of " : "");
    if (differences.hosts)
        error_format(&hosts, "%s%d host%s", differences.ranks || differences.gpu ? " on " : "",
                     run->hosts, run->hosts == 1 ? "" : "s");
    if (differences.hosts && counts_differ(run->group_hosts, run->hosts))
        error_format(&hosts, "%s, %d for each group", hosts.text, run->group_hosts);
    return phrase("%s%s%s", ranks.text, differences.gpu ? run->gpu : "", hosts.text);
}

muster_error runs_differ_text(const struct saved_run *run, const struct saved_run *reference,
                              const char *reference_name)
{
    const struct run_differences differences = runs_differ(run, reference);
    if (!differences.system)
        return (muster_error){""};
    return phrase("it has %s, and %s has %s", describe_system(run, differences).text,
                  reference_name, describe_system(reference, differences).text);
}
