/* A burn's samples stay within a fixed size, and its sensors add up. */
#include "tools/burn/results.h"

#include <criterion/criterion.h>

#include "common/clock.h"
#include "tools/burn/sensors.h"

Test(burn_results, a_long_burn_keeps_few_samples_and_still_shows_one_bad_pass)
{
    enum { PASSES = 30000, BAD_PASS = 12345 };
    struct burn_results results = {0};
    cr_assert_eq(burn_results_open(&results, NULL, 2, NULL), MUSTER_OK);
    for (int pass = 1; pass <= PASSES; pass++) {
        const bool is_pulsed = pass % 10 > 7;
        const float rate = pass == BAD_PASS ? 100.0f : is_pulsed ? 0.0f : 300.0f;
        results.ranks[1].sample =
            (struct burn_sample){{rate, [FIGURE_CELSIUS] = pass == BAD_PASS ? 90 : 60}};
        results.seconds = pass;
        burn_results_end_pass(&results, is_pulsed);
    }
    cr_assert(results.sample_count > 256 && results.sample_count <= 512);
    cr_assert_eq(results.times[results.sample_count - 1].seconds, PASSES);
    for (int i = 0; i < results.sample_count; i++) {
        const bool is_bad = results.times[i].seconds >= BAD_PASS &&
                            (i == 0 || results.times[i - 1].seconds < BAD_PASS);
        const float *figures = results.samples[2 * i + 1].figures;
        cr_assert_eq(figures[FIGURE_GEMM], is_bad ? 100 : 300);
        cr_assert_eq(figures[FIGURE_CELSIUS], is_bad ? 90 : 60);
        cr_assert(!results.times[i].is_pulsed);
    }
    burn_results_free(&results);
}

Test(burn_results, only_steady_time_counts_for_the_power_and_only_new_throttling_counts)
{
    struct sensor_totals totals = {0};
    struct gpu_sample samples[3] = {
        {NS_PER_S, 100, 700, 5000, .celsius = 40, .throttled_ns[THROTTLE_HOT] = 9 * NS_PER_S},
        {3 * NS_PER_S, 690, 700, 6300, .celsius = 80, .throttled_ns[THROTTLE_HOT] = 9 * NS_PER_S},
        {7 * NS_PER_S, 400, 700, 7900, .celsius = 70, .throttled_ns[THROTTLE_HOT] = 10 * NS_PER_S,
         .clock_reasons = NVML_CLOCKS_WARM}};
    for (int i = 0; i < 3; i++)
        samples[i].has_throttled_ns[THROTTLE_HOT] = true;
    sensors_add(&totals, &samples[0], &samples[1], true);
    sensors_add(&totals, &samples[1], &samples[1], true);
    sensors_add(&totals, &samples[1], &samples[2], false);
    cr_assert_eq(totals.steady_joules / totals.steady_seconds, 650);
    cr_assert(totals.max_watts == 690 && totals.max_celsius == 80);
    cr_assert_eq(totals.throttled_seconds[THROTTLE_HOT], 1);
    cr_assert_eq(totals.throttled_seconds[THROTTLE_WARM], 4);
    cr_assert_eq(totals.throttled_seconds[THROTTLE_POWER_BRAKE], 0);
}
