/* Order statistics, because a machine's noise is far from normal: any run may be disturbed. */
#include "tools/tune/samples.h"

#include <math.h>

#include "common/doubles.h"

void samples_add(struct samples *samples, double value)
{
    if (samples->count < MAX_SAMPLES)
        samples->values[samples->count++] = value;
}

double samples_median(const struct samples *samples)
{
    struct samples copy = *samples;
    return doubles_median(copy.values, (size_t)copy.count);
}

double samples_noise(const struct samples *samples)
{
    /* A quarter of the distances between normal values are below this many standard deviations. */
    static const double near = 0.451;
    double distances[MAX_SAMPLES * MAX_SAMPLES / 2];
    int count = 0;
    for (int i = 0; i < samples->count; i++)
        for (int j = 0; j < i; j++)
            distances[count++] = fabs(samples->values[i] - samples->values[j]);
    doubles_sort(distances, (size_t)count);
    return distances[count / 4] / near;
}

/* The difference of the medians always lies between the bounds of Mann and Whitney's test. */
struct speed_gain samples_gain(const struct samples *before, const struct samples *after)
{
    /* In how many of all its pairings with the other setting's runs a faster setting may lose. */
    static const int max_losses[MAX_PAIRS + 1] = {[4] = 0, [5] = 1, [6] = 3, [7] = 6, [8] = 9};
    double differences[MAX_PAIRS * MAX_PAIRS];
    const int pairs = before->count;
    const int count = pairs * pairs;
    for (int i = 0; i < count; i++)
        differences[i] = before->values[i / pairs] - after->values[i % pairs];
    doubles_sort(differences, (size_t)count);
    const double estimate = samples_median(before) - samples_median(after);
    return (struct speed_gain){estimate, differences[max_losses[pairs]],
                               differences[count - 1 - max_losses[pairs]]};
}
