/* Whether a curve is slower than a reference curve, at any size and in either placement. */
#ifndef MUSTER_TOOLS_JUDGE_CURVES_REGRESSION_H
#define MUSTER_TOOLS_JUDGE_CURVES_REGRESSION_H

#include "tools/judge/curves/curve.h"
#include "tools/judge/verdict.h"

#define REGRESSION_DEFAULT_TOLERANCE 0.05

struct regression_options {
    double tolerance;  /* how much slower the plateau may be, as a fraction */
    bool plateau_only; /* for runs of different engines, whose small sizes differ by design */
};

/* Why the verdict is what it is. The first passes, the second fails, the rest are inconclusive. */
enum regression_cause {
    REGRESSION_NONE,
    REGRESSION_SLOW_RANGE,
    REGRESSION_NO_LINK, /* either run has a single rank */
    REGRESSION_NO_SHARED_SIZE,
    REGRESSION_RUN_TOO_SHORT,
    REGRESSION_REFERENCE_TOO_SHORT,
    REGRESSION_LARGEST_SIZE_SLOW, /* that size alone, which may be noise or the start of a cliff */
};

/* One size of both curves. */
struct size_pair {
    uint64_t bytes;
    struct curve_figures own, reference;
    double speed; /* as a fraction of the reference's; NaN if either lacks the figures */
};

/* Neighbouring sizes that are all slow. */
struct slow_range {
    size_t sizes;                   /* 0 if there is no such range */
    enum curve_placement placement; /* CURVE_BEST if both placements are slow */
    uint64_t first_bytes, last_bytes;
    double slowdown; /* the mean over its sizes, as a fraction of the reference's speed */
    struct size_pair slowest, last;
};

struct regression {
    enum verdict verdict;
    enum regression_cause cause;
    size_t shared_sizes;

    /* The plateau of the shared sizes, each at its better placement. */
    uint64_t plateau_bytes, largest_bytes;
    double busbw, reference_busbw; /* GB/s */
    double change;                 /* as a fraction of the reference's speed; below 0 if slower */

    /* Whether the shared sizes are large enough to stand for the plateau of each whole curve. */
    bool reaches_reference_plateau, reaches_own_plateau;

    /* The worst slow range. With a pass, it may be a size of the plateau that counts as noise. */
    struct slow_range worst;
};

/*
 * Both curves must be made with CURVE_BEST. The caller ensures that they have the same
 * collective, type and operator, that both runs passed, and that their systems are alike.
 */
struct regression regression_judge(const struct curve *curve, const struct curve *reference,
                                   struct regression_options options);

/* What follows the collective's name in a sentence. `reference` is, for example, "the baseline". */
muster_error regression_text(const struct regression *regression, const char *reference);

/* Returns one size's speed as a fraction of the reference's, or NaN if either lacks the figures. */
double regression_speed(struct curve_figures own, struct curve_figures reference);

/* A property that either run does not give is not a difference. */
struct run_differences {
    bool hosts, ranks, gpu;      /* the ranks also differ if their groups do */
    bool system;                 /* any of those three */
    bool engine, engine_version; /* of the software. Versions differ only within one engine */
};

struct run_differences runs_differ(const struct saved_run *run, const struct saved_run *reference);

/* For example "it has 7 ranks, and the baseline has 8". Empty if the systems are alike. */
muster_error runs_differ_text(const struct saved_run *run, const struct saved_run *reference,
                              const char *reference_name);

#endif
