/* The search for faster settings. It knows them by number, and runs them through a callback. */
#ifndef MUSTER_TOOLS_TUNE_SEARCH_H
#define MUSTER_TOOLS_TUNE_SEARCH_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"
#include "tools/tune/samples.h"

/* A knob is a setting that is tuned. The knobs are searched in this order. */
enum knob { KNOB_ALGORITHM, KNOB_PROTOCOL, KNOB_CHANNELS, KNOB_BUFFER, KNOB_QUEUE_PAIRS, KNOBS };

enum { MAX_VALUES = 8, MAX_SIZES = 64, MAX_EXPERIMENTS = 128 };

/* For each knob one of its values, counted from 1, or 0 to leave it as the user has it. */
struct knob_choice {
    uint8_t values[KNOBS];
};

enum experiment_outcome {
    EXPERIMENT_MEASURED,
    EXPERIMENT_FOUND_FAULT, /* wrong data, or a failed link */
    EXPERIMENT_REFUSED,     /* the engine does not take the settings */
    EXPERIMENT_FAILED,
    EXPERIMENT_ABANDONED /* no run can follow: a signal came, or a process is lost */
};

enum experiment_purpose { FOR_NOISE, FOR_SEARCH, FOR_RECHECK, FOR_CONFIRMATION, PURPOSES };

struct experiment {
    struct knob_choice choice;
    enum experiment_purpose purpose;

    /* The callback sets the rest. */
    enum experiment_outcome outcome;
    muster_error reason;            /* unless it was measured */
    double seconds;                 /* that it all took */
    double log_times_us[MAX_SIZES]; /* for each size, the logarithm of its microseconds */
};

struct search_request {
    int counts[KNOBS]; /* of values */
    int sizes;
    double seconds; /* the budget, which the shortest confirmation may exceed */
    void (*run)(void *context, struct experiment *run);
    void *context;
};

enum search_verdict {
    SEARCH_NO_GAIN,     /* nothing seemed faster */
    SEARCH_UNCONFIRMED, /* the winner did not hold up in fresh runs */
    SEARCH_GAIN,
    SEARCH_ABORTED /* by the last run, which was abandoned, or was the baseline and failed */
};

struct size_figures {
    double baseline;
    double tuned; /* with SEARCH_GAIN, like the next */
    struct speed_gain gain;
};

struct search_result {
    enum search_verdict verdict;
    struct knob_choice winner; /* with SEARCH_GAIN or SEARCH_UNCONFIRMED */
    struct speed_gain gain;    /* the winner's, if `pairs` of runs could measure it */
    int pairs;
    double noise; /* of one run of the baseline */
    int baseline_runs;
    int tried;
    int untried; /* for lack of time */
    struct size_figures sizes[MAX_SIZES];
    int experiment_count;
    struct experiment experiments[MAX_EXPERIMENTS];
};

void search_run(const struct search_request *request, struct search_result *result);

/* The logarithm of the geometric mean of a run's times, which is what the search lowers. */
double experiment_score(const struct experiment *experiment, int sizes);

bool choice_is_baseline(struct knob_choice choice);

#endif
