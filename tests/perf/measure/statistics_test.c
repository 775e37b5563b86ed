/* Statistics of iteration times. */
#include "perf/measure/statistics.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "common/sizes.h"

TestSuite(perf_statistics, .timeout = 30);

Test(perf_statistics, skipped_iterations_do_not_count)
{
    const double times[] = {1000, 0.5, 9, 2, 4, 4, 4, 5, 5, 7};
    const struct statistics found = statistics_of(&(struct iteration_times){times, 10, 2});
    cr_assert(found.min == 2 && found.max == 9 && found.mean == 5 && found.median == 5);
    cr_assert(found.p95 == 9 && found.p99 == 9 && found.deviation == 2 && found.variation == 40);
}

Test(perf_statistics, there_are_no_statistics_without_times)
{
    const double times[] = {0, 0};
    cr_assert(isnan(statistics_of(&(struct iteration_times){times, 2, 2}).min));
    cr_assert(isnan(statistics_of(&(struct iteration_times){0}).p99));
    cr_assert(statistics_of(&(struct iteration_times){times, 2, 0}).variation == 0);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double percentile(const double *sorted, size_t count, size_t percent)
{
    size_t covered = 1;
    while (100 * covered < percent * count)
        covered++;
    return sorted[covered - 1];
}

Test(perf_statistics, percentiles_are_those_of_the_sorted_times)
{
    double times[300];
    for (size_t count = 1; count <= COUNT_OF(times); count++) {
        /* With ties, with neighbours that no double lies between, and over many magnitudes. */
        for (size_t i = 0; i < count; i++) {
            const int mixed = (int)((i * 7919 + count) % 211);
            times[i] = count % 2 ? 1 + ldexp(mixed, -52) : ldexp(3, mixed - 100);
        }
        const struct statistics found = statistics_of(&(struct iteration_times){times, count, 0});
        qsort(times, count, sizeof times[0], compare);
        cr_assert(found.median == times[count / 2] && found.p95 == percentile(times, count, 95) &&
                      found.p99 == percentile(times, count, 99),
                  "with %zu times", count);
    }
}
