/* Statistics of iteration times. They take no memory, however many times there are. */
#include "perf/measure/statistics.h"

#include <math.h>

#include "common/sizes.h"

/* The value that sorting would put at `index`. Each pass halves the range that holds it. */
static double sorted_at(const double *values, uint64_t count, uint64_t index, double low,
                        double high)
{
    while (low < high) {
        const double half = low + (high - low) / 2;
        const double pivot = half < high ? half : low;
        uint64_t not_above = 0;
        double below = low;
        double above = high;
        for (uint64_t i = 0; i < count; i++) {
            not_above += values[i] <= pivot;
            if (values[i] <= pivot && values[i] > below)
                below = values[i];
            if (values[i] > pivot && values[i] < above)
                above = values[i];
        }
        if (index < not_above)
            high = below;
        else
            low = above;
    }
    return low;
}

struct statistics statistics_of(const struct iteration_times *times)
{
    if (times->skipped >= times->count)
        return (struct statistics){NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    const double *values = times->microseconds + times->skipped;
    const uint64_t count = times->count - times->skipped;

    double least = values[0];
    double most = values[0];
    double sum = 0;
    for (uint64_t i = 0; i < count; i++) {
        least = fmin(least, values[i]);
        most = fmax(most, values[i]);
        sum += values[i];
    }
    const double mean = sum / (double)count;
    double squares = 0;
    for (uint64_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    const double deviation = sqrt(squares / (double)count);
    return (struct statistics){
        .min = least,
        .max = most,
        .mean = mean,
        .median = sorted_at(values, count, count / 2, least, most),
        .p95 = sorted_at(values, count, size_divide_up(count * 95, 100) - 1, least, most),
        .p99 = sorted_at(values, count, size_divide_up(count * 99, 100) - 1, least, most),
        .deviation = deviation,
        .variation = mean > 0 ? 100 * deviation / mean : 0,
    };
}
