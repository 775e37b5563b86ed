/* What repeated runs show. Times are logarithms, so that a difference is a ratio. */
#ifndef MUSTER_TOOLS_TUNE_STATISTICS_H
#define MUSTER_TOOLS_TUNE_STATISTICS_H

enum { FEWEST_PAIRS = 4, MOST_PAIRS = 8, MOST_SAMPLES = 32 };

struct samples {
    int count;
    double values[MOST_SAMPLES];
};

/* By how much one setting is faster than another. */
struct gain {
    double estimate;
    double least; /* the truth lies below this once in 100 times, or in 70 with the fewest pairs */
    double most;  /* and as often above this */
};

/* Keeps the first MOST_SAMPLES. */
void samples_add(struct samples *samples, double value);

/* Of at least one. */
double samples_median(const struct samples *samples);

/* Estimates the standard deviation, unmoved by a stray run. Of at least two. */
double samples_noise(const struct samples *samples);

/* Both have the same count, from FEWEST_PAIRS to MOST_PAIRS. */
struct gain samples_gain(const struct samples *before, const struct samples *after);

#endif
