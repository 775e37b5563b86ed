/* Statistics of repeated runs. Times are logarithms, so that a difference is a ratio. */
#ifndef MUSTER_TOOLS_TUNE_SAMPLES_H
#define MUSTER_TOOLS_TUNE_SAMPLES_H

enum { MIN_PAIRS = 4, MAX_PAIRS = 8, MAX_SAMPLES = 32 };

struct samples {
    int count;
    double values[MAX_SAMPLES];
};

/* By how much one setting is faster than another. */
struct speed_gain {
    double estimate;
    double min; /* the truth lies below this once in 100 times, or in 70 with the fewest pairs */
    double max; /* and as often above this */
};

/* Keeps the first MAX_SAMPLES. */
void samples_add(struct samples *samples, double value);

/* There must be at least one sample. */
double samples_median(const struct samples *samples);

/* Estimates the standard deviation, and ignores an outlier. There must be at least two samples. */
double samples_noise(const struct samples *samples);

/* Both have the same count, from MIN_PAIRS to MAX_PAIRS. */
struct speed_gain samples_gain(const struct samples *before, const struct samples *after);

#endif
