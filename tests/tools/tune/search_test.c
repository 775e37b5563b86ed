/* The search and its statistics, over simulated engines with seeded noise. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/support/rng.h"
#include "tools/tune/search.h"

TestSuite(tune_search, .timeout = 60);
TestSuite(tune_samples, .timeout = 60);

enum { SIZES = 4, SEARCHES = 2000 };

struct simulation {
    struct rng rng;
    double noise;  /* of a whole run */
    int disturbed; /* one run in so many takes up to twice as long */
    double drift;  /* for each run */
    double memory; /* the share of a run's noise that the next inherits */
    double last_noise;
    int experiments;
    /* Optional: the true change of the time, and what becomes of a run. */
    double (*effect)(struct knob_choice choice, int size);
    enum experiment_outcome (*outcome)(const struct experiment *run, int number);
};

static struct search_result result;

static double uniform(struct rng *rng)
{
    return ((double)(rng_bits(rng) >> 11) + 0.5) / 0x1p53;
}

static double normal(struct rng *rng)
{
    const double radius = sqrt(-2 * log(uniform(rng)));
    return radius * cos(2 * M_PI * uniform(rng));
}

static void simulate(void *context, struct experiment *experiment)
{
    struct simulation *engine = context;
    engine->last_noise = engine->memory * engine->last_noise + engine->noise * normal(&engine->rng);
    double shift = engine->last_noise + engine->drift * engine->experiments;
    if (engine->disturbed && rng_one_in(&engine->rng, engine->disturbed))
        shift += log(1 + uniform(&engine->rng));
    for (int size = 0; size < SIZES; size++)
        experiment->log_times_us[size] =
            size + shift + (engine->effect ? engine->effect(experiment->choice, size) : 0);
    experiment->outcome =
        engine->outcome ? engine->outcome(experiment, engine->experiments) : EXPERIMENT_MEASURED;
    experiment->seconds = 1;
    engine->experiments++;
}

/* As many values as all_reduce has across hosts. */
static void search_within(struct simulation engine, int seed, double seconds)
{
    engine.rng = rng_create(seed);
    search_run(&(struct search_request){{6, 3, 6, 4, 3}, SIZES, seconds, simulate, &engine},
               &result);
}

static void search(struct simulation engine)
{
    search_within(engine, 0, 1000);
}

static bool recommends(struct knob_choice choice)
{
    return result.verdict == SEARCH_GAIN && memcmp(&result.winner, &choice, sizeof choice) == 0;
}

/* In percent of many searches: any gain, or exactly `choice`. */
static double rate_of(const char *what, struct simulation engine, double seconds,
                      const struct knob_choice *choice)
{
    int count = 0;
    for (int seed = 0; seed < SEARCHES; seed++) {
        search_within(engine, seed, seconds);
        count += choice ? recommends(*choice) : result.verdict == SEARCH_GAIN;
    }
    cr_log_info("%s: %d of %d", what, count, SEARCHES);
    return 100.0 * count / SEARCHES;
}

static const struct knob_choice planted = {{[KNOB_ALGORITHM] = 2, [KNOB_BUFFER] = 3}};

static double two_gains(struct knob_choice choice, int size)
{
    (void)size;
    return -0.1 * (choice.values[KNOB_ALGORITHM] == 2) - 0.1 * (choice.values[KNOB_BUFFER] == 3);
}

Test(tune_search, noise_alone_is_rarely_taken_for_a_gain)
{
    const struct {
        const char *name;
        struct simulation engine;
        double seconds;
    } cases[] = {
        {"normal noise", {.noise = 0.05}, 1000},
        {"disturbed runs", {.noise = 0.02, .disturbed = 5}, 1000},
        {"a machine that warms up", {.noise = 0.02, .drift = -0.005}, 1000},
        {"noise that lingers", {.noise = 0.03, .memory = 0.8}, 1000},
        {"the fewest pairs", {.noise = 0.05}, 18},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_lt(rate_of(cases[i].name, cases[i].engine, cases[i].seconds, NULL), 1, "%s",
                     cases[i].name);
}

Test(tune_search, planted_gains_are_found_without_idle_settings)
{
    struct simulation engine = {.noise = 0.02, .effect = two_gains};
    cr_expect_gt(rate_of("exactly the two", engine, 1000, &planted), 88);
    cr_expect_gt(rate_of("some gain", engine, 1000, NULL), 99);
    engine.disturbed = 10;
    cr_expect_gt(rate_of("exactly the two, disturbed", engine, 1000, &planted), 50);
    cr_expect_gt(rate_of("some gain, disturbed", engine, 1000, NULL), 80);
}

Test(tune_search, the_reported_gain_is_the_true_one_and_not_the_luckiest)
{
    double sum = 0;
    int count = 0;
    int covered = 0;
    for (int seed = 0; seed < SEARCHES; seed++) {
        search_within((struct simulation){.noise = 0.03, .effect = two_gains}, seed, 1000);
        if (!recommends(planted))
            continue;
        count++;
        sum += result.gain.estimate;
        covered += result.gain.min < 0.2 && 0.2 < result.gain.max;
    }
    cr_assert_float_eq(sum / count, 0.2, 0.002);
    cr_assert_float_eq((double)covered / count, 0.985, 0.015);
}

static double tiny_gain(struct knob_choice choice, int size)
{
    return two_gains(choice, size) / 20;
}

Test(tune_search, less_than_one_percent_is_no_gain_even_without_noise)
{
    search((struct simulation){.effect = tiny_gain});
    cr_assert_eq(result.verdict, SEARCH_NO_GAIN);
    cr_assert(result.tried == 22 && result.untried == 0 && result.baseline_runs == 8);
    cr_assert_float_eq(result.sizes[3].baseline, 3, 1e-9);
}

static double overtaken_gain(struct knob_choice choice, int size)
{
    (void)size;
    return choice.values[KNOB_CHANNELS] == 4 ? -0.3 : choice.values[KNOB_ALGORITHM] == 1 ? -0.1 : 0;
}

Test(tune_search, a_setting_that_a_later_one_makes_idle_is_dropped)
{
    search((struct simulation){.effect = overtaken_gain});
    cr_assert(recommends((struct knob_choice){{[KNOB_CHANNELS] = 4}}));
}

static double gain_at_a_price(struct knob_choice choice, int size)
{
    return choice.values[KNOB_PROTOCOL] != 1 ? 0 : size == 0 ? 0.2 : -0.2;
}

Test(tune_search, a_size_that_loses_shows)
{
    search((struct simulation){.noise = 0.001, .effect = gain_at_a_price});
    cr_assert(recommends((struct knob_choice){{[KNOB_PROTOCOL] = 1}}));
    cr_assert_float_eq(result.gain.estimate, 0.1, 0.01);
    cr_assert_float_eq(result.sizes[0].gain.max, -0.2, 0.01);
    cr_assert_float_eq(result.sizes[1].gain.min, 0.2, 0.01);
    cr_assert_float_eq(result.sizes[1].baseline - result.sizes[1].tuned, 0.2, 0.01);
}

static struct {
    int number;
    enum experiment_outcome outcome;
} injected_failure;

static enum experiment_outcome one_failure(const struct experiment *experiment, int number)
{
    (void)experiment;
    return number == injected_failure.number ? injected_failure.outcome : EXPERIMENT_MEASURED;
}

Test(tune_search, whichever_run_goes_wrong_the_result_is_safe)
{
    search((struct simulation){.effect = two_gains});
    cr_assert(recommends(planted));
    const int experiments = result.experiment_count;
    for (int i = 0; i < experiments * EXPERIMENT_ABANDONED; i++) {
        injected_failure.number = i % experiments;
        injected_failure.outcome = EXPERIMENT_FOUND_FAULT + i / experiments;
        search((struct simulation){.effect = two_gains, .outcome = one_failure});
        const struct knob_choice victim = result.experiments[injected_failure.number].choice;
        const bool ends =
            injected_failure.outcome == EXPERIMENT_ABANDONED || choice_is_baseline(victim);
        cr_assert_eq(result.verdict == SEARCH_ABORTED, ends, "case %d", i);
        cr_assert(ends ? result.experiment_count == injected_failure.number + 1
                       : result.tried == 22,
                  "case %d", i);
        cr_assert_not(recommends(victim), "case %d", i);
        for (int knob = 0; knob < KNOBS && injected_failure.outcome == EXPERIMENT_FOUND_FAULT;
             knob++)
            if (result.verdict == SEARCH_GAIN && victim.values[knob])
                cr_assert_neq(result.winner.values[knob], victim.values[knob], "case %d", i);
    }
}

Test(tune_search, the_budget_holds_and_leaves_room_for_the_confirmation)
{
    for (int seconds = 24; seconds < 60; seconds++) {
        search_within((struct simulation){.effect = two_gains}, 0, seconds);
        cr_assert_eq(result.verdict, SEARCH_GAIN, "%d s", seconds);
        /* A recheck that is due when time runs out still takes place. */
        cr_assert_leq(result.experiment_count, seconds + 6, "%d s", seconds);
        cr_assert_eq(result.tried + result.untried, 22);
    }
    search_within((struct simulation){0}, 0, 0);
    cr_assert(result.tried == 1 && result.untried == 21);
}

/*
 * If two settings are alike, every way to divide the places of 2n runs between them is equally
 * likely.
 */
Test(tune_samples, chance_passes_the_bound_as_rarely_as_it_says)
{
    for (int pairs = MIN_PAIRS; pairs <= MAX_PAIRS; pairs++) {
        int deals = 0;
        int faster = 0;
        int slower = 0;
        for (unsigned deal = 0; deal < 1U << 2 * pairs; deal++) {
            if (__builtin_popcount(deal) != pairs)
                continue;
            struct samples sides[2] = {0};
            for (int place = 0; place < 2 * pairs; place++)
                samples_add(&sides[deal >> place & 1], place);
            const struct speed_gain gain = samples_gain(&sides[0], &sides[1]);
            deals++;
            faster += gain.min > 0;
            slower += gain.max < 0;
        }
        cr_assert_eq(faster, slower);
        cr_assert(pairs == MIN_PAIRS ? 70 * faster == deals
                                     : 100 * faster < deals && 150 * faster > deals,
                  "%d pairs: %d of %d", pairs, faster, deals);
    }
}

Test(tune_samples, the_noise_is_the_standard_deviation_despite_a_stray_run)
{
    struct rng rng = rng_create(0);
    double sum = 0;
    for (int i = 0; i < 200; i++) {
        struct samples samples = {1, {1000}};
        while (samples.count < MAX_SAMPLES)
            samples_add(&samples, 5 + 2 * normal(&rng));
        sum += samples_noise(&samples);
    }
    cr_assert_float_eq(sum / 200, 2, 0.3);
}
