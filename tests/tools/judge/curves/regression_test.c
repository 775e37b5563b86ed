/* Judging a curve against a reference: the faults that must fail, and the noise that must not. */
#include "tools/judge/curves/regression.h"

#include <criterion/criterion.h>
#include <math.h>

#include "common/sizes.h"
#include "tests/support/rng.h"
#include "tools/judge/curves/curve_shape.h"
#include "tools/judge/three_digits.h"

enum { SIZES = 31, OUT = 1, IN = 2, BOTH = 3 };

static const uint64_t GIBIBYTE = 1024 * MIB;
static const double LATENCY_US = 15, BYTES_PER_US = 270e3;

/* A run of 8 ranks from 8 B to 8 GiB, as the times of its rows. */
struct sweep {
    double times_us[SIZES][2];
    uint64_t min, max; /* the sizes that it has */
    int step, repeats, ranks;
};

static uint64_t size_at(int index)
{
    return UINT64_C(8) << index;
}

static struct sweep with_latency(double latency_us)
{
    struct sweep sweep = {.max = UINT64_MAX, .step = 1, .repeats = 1, .ranks = 8};
    for (int i = 0; i < SIZES; i++)
        sweep.times_us[i][0] = sweep.times_us[i][1] =
            latency_us + (double)size_at(i) / BYTES_PER_US;
    return sweep;
}

#define HEALTHY with_latency(LATENCY_US)

static struct sweep slowed(struct sweep sweep, uint64_t first, uint64_t last, int placements,
                           double speed)
{
    for (int i = 0; i < SIZES; i++)
        for (int half = 0; half < 2; half++)
            if (size_at(i) >= first && size_at(i) <= last && placements & 1 << half)
                sweep.times_us[i][half] = speed > 0 ? sweep.times_us[i][half] / speed : 0;
    return sweep;
}

struct synthetic_run {
    struct saved_row rows[3 * SIZES];
    struct saved_run run;
    struct curves curves;
};

/* busbw gets the two decimals of a log. */
static void make_run(struct synthetic_run *made, const struct sweep *sweep)
{
    made->run = (struct saved_run){.ranks = sweep->ranks, .rows = made->rows};
    const double factor = 2.0 * (sweep->ranks - 1) / sweep->ranks;
    for (int repeat = 0; repeat < sweep->repeats; repeat++) {
        for (int i = 0; i < SIZES; i += sweep->step) {
            struct saved_row row = {.bytes = size_at(i)};
            for (int half = 0; half < 2; half++) {
                const double time_us = row.placements[half].time_us = sweep->times_us[i][half];
                if (time_us > 0)
                    row.placements[half].busbw =
                        round(factor * (double)row.bytes / time_us / 10) / 100;
            }
            if (row.bytes >= sweep->min && row.bytes <= sweep->max)
                made->rows[made->run.row_count++] = row;
        }
    }
    if (curves_make(&made->curves, &made->run, CURVE_BEST, NULL) != MUSTER_OK)
        cr_assert_fail();
}

static struct regression judge_with(struct sweep sweep, struct sweep reference, bool plateau_only)
{
    struct synthetic_run own, usual;
    make_run(&own, &sweep);
    make_run(&usual, &reference);
    const struct regression regression =
        regression_judge(own.curves.list, usual.curves.list,
                         (struct regression_options){REGRESSION_DEFAULT_TOLERANCE, plateau_only});
    curves_free(&own.curves);
    curves_free(&usual.curves);
    return regression;
}

static struct regression judge(struct sweep sweep)
{
    return judge_with(sweep, HEALTHY, false);
}

static void require_failure(struct sweep sweep, const char *sentence)
{
    const struct regression regression = judge(sweep);
    const muster_error said = regression_text(&regression, "it");
    cr_assert(regression.verdict == VERDICT_FAIL && strstr(said.text, sentence), "%s", said.text);
}

Test(regression, a_slow_range_fails_with_its_sizes_and_placement)
{
    require_failure(slowed(HEALTHY, MIB, 512 * MIB, BOTH, 0.5),
                    "is 50.0% slower than it from 1 MiB to 512 MiB, in both placements");
    require_failure(slowed(HEALTHY, MIB, 2 * MIB, OUT, 0.5), "1 MiB to 2 MiB, out of place");
    require_failure(slowed(HEALTHY, 0, UINT64_MAX, IN, 0.1), "from 8 B to 8 GiB, in place");
    require_failure(slowed(HEALTHY, 0, UINT64_MAX, IN, 0.94), "from 2 GiB to 8 GiB, in place");
    require_failure(with_latency(10 * LATENCY_US), "to 256 MiB, in both placements (150 against");
    require_failure(with_latency(3 * LATENCY_US), "from 8 B to");
}

Test(regression, the_plateau_alone_can_be_judged)
{
    const struct regression regression = judge_with(with_latency(10 * LATENCY_US), HEALTHY, true);
    cr_assert(regression.verdict == VERDICT_PASS && regression.plateau_bytes == 2 * GIBIBYTE);
    cr_assert_float_eq(regression.reference_busbw, 472, 0.1);
    cr_assert_eq(judge_with(slowed(HEALTHY, GIBIBYTE, UINT64_MAX, IN, 0.9), HEALTHY, true).verdict,
                 VERDICT_FAIL);
}

Test(regression, one_noisy_row_fails_no_run)
{
    for (int step = 1; step <= 3; step++) {
        for (int i = 0; i < SIZES; i += step) {
            for (int placements = OUT; placements <= BOTH; placements++) {
                struct sweep noisy = slowed(HEALTHY, size_at(i), size_at(i), placements, 0.1);
                noisy.step = step;
                const bool may_be_cliff = i == SIZES - 1;
                cr_assert_eq(judge(noisy).cause,
                             may_be_cliff ? REGRESSION_LARGEST_SIZE_SLOW : REGRESSION_NONE);
            }
        }
    }
}

Test(regression, one_size_fails_if_it_is_the_only_size_or_slow_in_every_repeat)
{
    struct sweep sweep = slowed(HEALTHY, 64 * MIB, 64 * MIB, BOTH, 0.5);
    sweep.repeats = 3;
    require_failure(sweep, "at 64 MiB, in both placements");
    sweep = slowed(HEALTHY, 0, UINT64_MAX, BOTH, 0.9);
    sweep.min = 8 * GIBIBYTE;
    require_failure(sweep, "is 10.0% slower than it at 8 GiB");
}

Test(regression, a_missing_placement_is_not_taken_for_a_slow_one)
{
    const struct sweep only_in = slowed(HEALTHY, 0, UINT64_MAX, OUT, 0);
    const struct sweep only_out = slowed(HEALTHY, 0, UINT64_MAX, IN, 0);
    cr_assert_eq(judge(only_in).verdict, VERDICT_PASS);
    cr_assert_eq(judge_with(only_in, only_out, false).verdict, VERDICT_PASS);
    cr_assert_eq(judge_with(slowed(only_in, 0, UINT64_MAX, IN, 0.9), only_out, false).verdict,
                 VERDICT_FAIL);
}

Test(regression, what_was_not_compared_does_not_pass)
{
    struct sweep small = HEALTHY, large = HEALTHY, alone = HEALTHY;
    small.max = 128;
    large.min = MIB;
    alone.ranks = 1;
    cr_assert_eq(judge(small).cause, REGRESSION_RUN_TOO_SHORT);
    cr_assert_eq(judge_with(HEALTHY, small, false).cause, REGRESSION_REFERENCE_TOO_SHORT);
    cr_assert_eq(judge_with(large, small, false).cause, REGRESSION_NO_SHARED_SIZE);
    cr_assert_eq(judge_with(alone, alone, false).cause, REGRESSION_NO_LINK);
    cr_assert_eq(judge(small).verdict, VERDICT_INCONCLUSIVE);
}

static double uniform(struct rng *rng)
{
    return (double)(rng_below(rng, 1000000) + 1) / 1e6;
}

/* Each time has a normal error of 2%. One in forty also waits for up to four latencies. */
static struct sweep with_noise(struct sweep sweep, struct rng *rng)
{
    for (int i = 0; i < SIZES; i++) {
        for (int half = 0; half < 2; half++) {
            const double radius = sqrt(-2 * log(uniform(rng)));
            sweep.times_us[i][half] *= 1 + 0.02 * radius * cos(2 * M_PI * uniform(rng));
            if (rng_one_in(rng, 40))
                sweep.times_us[i][half] += 4 * LATENCY_US * uniform(rng);
        }
    }
    return sweep;
}

Test(regression, seeded_noise_seldom_changes_a_verdict)
{
    enum { PAIRS = 2000 };
    struct rng rng = rng_create(0);
    int false_alarms = 0, missed = 0;
    for (int i = 0; i < PAIRS; i++) {
        const struct sweep reference = with_noise(HEALTHY, &rng), run = with_noise(HEALTHY, &rng);
        const struct sweep faults[] = {slowed(run, 0, UINT64_MAX, IN, 0.8),
                                       slowed(run, MIB, 512 * MIB, BOTH, 0.5),
                                       with_noise(with_latency(10 * LATENCY_US), &rng)};
        false_alarms += judge_with(run, reference, false).verdict != VERDICT_PASS;
        missed += judge_with(faults[i % 3], reference, false).verdict != VERDICT_FAIL;
    }
    cr_assert(missed == 0 && false_alarms <= PAIRS / 100, "%d missed, %d false alarms", missed,
              false_alarms);
}

Test(regression, systems_differ_only_in_what_both_runs_say)
{
    const struct saved_run run = {.gpu = "NVIDIA H200", .ranks = 7, .hosts = 1};
    const struct saved_run same = {.gpu = "H200", .ranks = 7};
    const struct saved_run other = {.gpu = "NVIDIA B200", .ranks = 32, .hosts = 4};
    const struct run_differences differences = runs_differ(&run, &other);
    cr_assert(differences.gpu && differences.ranks && differences.hosts && !differences.engine);
    cr_assert_str_eq(runs_differ_text(&run, &same, "that").text, "");
    cr_assert_str_eq(runs_differ_text(&run, &other, "that").text,
                     "it has 7 ranks of NVIDIA H200 on 1 host, and that has 32 ranks of NVIDIA "
                     "B200 on 4 hosts");
}

Test(regression, a_fall_is_no_plateau)
{
    struct synthetic_run made = {0};
    const struct sweep sweep = slowed(HEALTHY, 4 * GIBIBYTE, UINT64_MAX, BOTH, 0.25);
    make_run(&made, &sweep);
    const struct curve_shape shape = curve_shape_of(made.curves.list);
    cr_assert(!shape.levels_off && shape.ends_falling && shape.has_cliff);
    cr_assert_str_eq(curve_shape_plateau_text(&shape).text,
                     "falls at its largest sizes: 472 GB/s at 2 GiB, 118 at 8 GiB");
    curves_free(&made.curves);
}

Test(regression, figures_have_three_digits)
{
    cr_assert_str_eq(three_digits(0.021449).text, "0.0214");
    cr_assert_str_eq(three_digits(99.96).text, "100");
    cr_assert_str_eq(three_digits(10737.4).text, "10700");
    cr_assert_str_eq(three_digits(0).text, "0");
}
