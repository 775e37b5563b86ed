/*
 * A coordinate search: each value of a knob runs once on top of the best settings so far, and the
 * fastest value must then beat those settings again. The best of many noisy runs always looks good,
 * so no run of the search counts as evidence. Only the winner is compared with the baseline, in
 * fresh runs whose number is fixed beforehand, and that one test decides.
 */
#include "tools/tune/search.h"

#include <math.h>
#include <string.h>

enum { OPENING_RUNS = 3, RECHECK_PAIRS = 2, PRUNING_PAIRS = 3 };

_Static_assert(OPENING_RUNS + KNOBS * (1 + MAX_VALUES + 2 * RECHECK_PAIRS + 2 * PRUNING_PAIRS) +
                       2 * MAX_PAIRS <=
                   MAX_EXPERIMENTS,
               "every run is kept");

/* However quiet the machine, less than 1% is not worth a setting. */
static const double min_gain = 0.01;

static const struct knob_choice baseline;

struct tune_search {
    const struct search_request *request;
    struct search_result *result;
    struct knob_choice best;
    double best_score; /* unless that is the baseline */
    struct samples baseline_scores;
    double seconds;
    double deadline; /* which leaves time for the confirmation */
};

/* Two choices take turns. `before` is first and last of every four, which cancels a drift. */
struct ab_test {
    struct knob_choice before;
    struct knob_choice after;
    enum experiment_purpose purpose;
    int pairs;
    const struct experiment *experiments[2][MAX_PAIRS];
};

static bool same_choice(struct knob_choice a, struct knob_choice b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

bool choice_is_baseline(struct knob_choice choice)
{
    return same_choice(choice, baseline);
}

double experiment_score(const struct experiment *experiment, int sizes)
{
    double sum = 0;
    for (int size = 0; size < sizes; size++)
        sum += experiment->log_times_us[size];
    return sum / sizes;
}

static bool is_aborted(const struct tune_search *search)
{
    return search->result->verdict == SEARCH_ABORTED;
}

static bool has_time(const struct tune_search *search)
{
    return !is_aborted(search) && search->seconds < search->deadline;
}

static double margin(const struct tune_search *search)
{
    return fmax(min_gain, samples_noise(&search->baseline_scores));
}

/* Returns NULL if the run gave no times. */
static const struct experiment *measure(struct tune_search *search, struct knob_choice choice,
                                        enum experiment_purpose purpose)
{
    if (is_aborted(search))
        return NULL;
    struct experiment *experiment =
        &search->result->experiments[search->result->experiment_count++];
    *experiment = (struct experiment){.choice = choice, .purpose = purpose};
    search->request->run(search->request->context, experiment);
    search->seconds += experiment->seconds;
    if (experiment->outcome == EXPERIMENT_MEASURED) {
        if (choice_is_baseline(choice))
            samples_add(&search->baseline_scores,
                        experiment_score(experiment, search->request->sizes));
        return experiment;
    }
    if (experiment->outcome == EXPERIMENT_ABANDONED || choice_is_baseline(choice))
        search->result->verdict = SEARCH_ABORTED;
    /* Data may go wrong in some runs only, so every setting that took part is suspect. */
    if (experiment->outcome == EXPERIMENT_FOUND_FAULT || same_choice(choice, search->best))
        search->best = baseline;
    return NULL;
}

static bool run_ab_test(struct tune_search *search, struct ab_test *test)
{
    for (int turn = 0; turn < 2 * test->pairs; turn++) {
        const int side = (turn + 1) / 2 % 2;
        test->experiments[side][turn / 2] =
            measure(search, side ? test->after : test->before, test->purpose);
        if (!test->experiments[side][turn / 2])
            return false;
    }
    return true;
}

/* One side's times at a size, or its scores if `size` is negative. */
static struct samples side_of(const struct tune_search *search, const struct ab_test *test,
                              int side, int size)
{
    struct samples samples = {0};
    for (int pair = 0; pair < test->pairs; pair++) {
        const struct experiment *experiment = test->experiments[side][pair];
        samples_add(&samples, size < 0 ? experiment_score(experiment, search->request->sizes)
                                       : experiment->log_times_us[size]);
    }
    return samples;
}

static double median_of(const struct tune_search *search, const struct ab_test *test, int side,
                        int size)
{
    const struct samples samples = side_of(search, test, side, size);
    return samples_median(&samples);
}

static struct speed_gain gain_of(const struct tune_search *search, const struct ab_test *test,
                                 int size)
{
    const struct samples before = side_of(search, test, 0, size);
    const struct samples after = side_of(search, test, 1, size);
    return samples_gain(&before, &after);
}

/* Whatever disturbs a run slows it, so the fastest of a few runs is the best estimate. */
static double fastest_of(const struct tune_search *search, const struct ab_test *test, int side)
{
    double lowest = INFINITY;
    for (int pair = 0; pair < test->pairs; pair++)
        lowest =
            fmin(lowest, experiment_score(test->experiments[side][pair], search->request->sizes));
    return lowest;
}

/* Makes `after` the best if it is clearly faster, and `before` if it is not. */
static void keep_faster(struct tune_search *search, struct knob_choice before,
                        struct knob_choice after, int pairs)
{
    struct ab_test test = {
        .before = before, .after = after, .purpose = FOR_RECHECK, .pairs = pairs};
    if (!run_ab_test(search, &test))
        return;
    const bool faster =
        fastest_of(search, &test, 0) - fastest_of(search, &test, 1) > margin(search);
    search->best = faster ? after : before;
    search->best_score = fastest_of(search, &test, faster);
}

static struct knob_choice best_with(const struct tune_search *search, enum knob knob, int value)
{
    struct knob_choice choice = search->best;
    choice.values[knob] = (uint8_t)value;
    return choice;
}

static void search_knob(struct tune_search *search, enum knob knob)
{
    const int count = search->request->counts[knob];
    if (count > 0 && has_time(search))
        measure(search, baseline, FOR_NOISE);
    int fastest = 0;
    double lowest = INFINITY;
    /* Whatever the budget, one value is tried. */
    for (int value = 1; value <= count && (has_time(search) || !search->result->tried); value++) {
        const struct experiment *experiment =
            measure(search, best_with(search, knob, value), FOR_SEARCH);
        search->result->tried++;
        if (experiment && experiment_score(experiment, search->request->sizes) < lowest) {
            lowest = experiment_score(experiment, search->request->sizes);
            fastest = value;
        }
    }
    if (fastest == 0)
        return;
    const double to_beat = choice_is_baseline(search->best)
                               ? samples_median(&search->baseline_scores)
                               : search->best_score;
    if (to_beat - lowest > margin(search))
        keep_faster(search, search->best, best_with(search, knob, fastest), RECHECK_PAIRS);
}

/* A setting may have been chosen by luck, or a later setting may have made it needless. */
static void prune(struct tune_search *search)
{
    for (enum knob knob = 0; knob < KNOBS && has_time(search); knob++) {
        const struct knob_choice without = best_with(search, knob, 0);
        if (search->best.values[knob] && !choice_is_baseline(without))
            keep_faster(search, without, search->best, PRUNING_PAIRS);
    }
}

static void confirm(struct tune_search *search, int pairs)
{
    struct search_result *result = search->result;
    struct ab_test test = {.after = search->best, .purpose = FOR_CONFIRMATION, .pairs = pairs};
    result->winner = search->best;
    result->verdict = SEARCH_UNCONFIRMED;
    if (!run_ab_test(search, &test))
        return;
    result->pairs = pairs;
    result->gain = gain_of(search, &test, -1);
    if (result->gain.min <= 0 || result->gain.estimate <= margin(search))
        return;
    result->verdict = SEARCH_GAIN;
    for (int size = 0; size < search->request->sizes; size++)
        result->sizes[size] =
            (struct size_figures){median_of(search, &test, 0, size),
                                  median_of(search, &test, 1, size), gain_of(search, &test, size)};
}

static void describe_baseline(struct tune_search *search)
{
    struct search_result *result = search->result;
    result->noise = samples_noise(&search->baseline_scores);
    result->baseline_runs = search->baseline_scores.count;
    for (int size = 0; size < search->request->sizes && result->verdict != SEARCH_GAIN; size++) {
        struct samples times = {0};
        for (int i = 0; i < result->experiment_count; i++)
            if (choice_is_baseline(result->experiments[i].choice))
                samples_add(&times, result->experiments[i].log_times_us[size]);
        result->sizes[size].baseline = samples_median(&times);
    }
}

void search_run(const struct search_request *request, struct search_result *result)
{
    struct tune_search search = {.request = request, .result = result};
    memset(result, 0, sizeof *result);
    for (int i = 0; i < OPENING_RUNS; i++)
        measure(&search, baseline, FOR_NOISE);

    /* Up to half of the budget is reserved for the confirmation. */
    const double pair_seconds = 2 * search.seconds / OPENING_RUNS;
    const double half = request->seconds / 2;
    const int pairs = (int)fmax(MIN_PAIRS, fmin(MAX_PAIRS, half / pair_seconds));
    search.deadline = request->seconds - fmin(half, pairs * pair_seconds);

    for (enum knob knob = 0; knob < KNOBS; knob++) {
        search_knob(&search, knob);
        result->untried += request->counts[knob];
    }
    result->untried -= result->tried;
    prune(&search);
    if (!is_aborted(&search) && !choice_is_baseline(search.best))
        confirm(&search, pairs);
    if (!is_aborted(&search))
        describe_baseline(&search);
}
