/* Whether one saved run is normal for its system, and what most likely slowed it if not. */
#ifndef MUSTER_TOOLS_JUDGE_CURVES_RUN_CHECK_H
#define MUSTER_TOOLS_JUDGE_CURVES_RUN_CHECK_H

#include "tools/judge/curves/curve_shape.h"
#include "tools/judge/thresholds/expected_busbw.h"

/* Why the verdict is what it is. */
enum run_check_reason {
    CHECK_NORMAL,

    /* These fail. */
    CHECK_SLOW,
    CHECK_RUN_FAILED,
    CHECK_RUN_UNFINISHED,

    /* The run tested no link between GPUs, or no system that a reference could describe. */
    CHECK_HOST_MEMORY,
    CHECK_SHARED_GPU,
    CHECK_ONE_RANK,
    CHECK_UNLIKE_HOSTS,

    /* The file does not say enough. */
    CHECK_UNKNOWN_ENDING,
    CHECK_UNKNOWN_COLLECTIVE,
    CHECK_UNKNOWN_GPU,
    CHECK_UNKNOWN_HOSTS,
    CHECK_UNKNOWN_NICS,

    /* The references do not decide. */
    CHECK_NO_REFERENCE,
    CHECK_OTHER_ENGINE,
    CHECK_OTHER_TYPE,
    CHECK_RANGE,
    CHECK_STOPS_EARLY,
    CHECK_RING_SPEED,
    CHECK_TOO_FAST,
    CHECK_IN_DOUBT,
    CHECK_REASONS
};

enum slow_cause {
    SLOW_BY_SOCKETS,
    SLOW_BY_NO_GPUDIRECT,
    SLOW_BY_NO_MNNVL,
    SLOW_BY_NO_P2P,
    SLOW_BY_NO_NVLS,
    SLOW_BY_FORCED_RING,
    SLOW_BY_LINK_DOWN,
    SLOW_BY_CLIFF,
    SLOW_CAUSES
};

struct run_check_options {
    const struct user_references *references;
    struct system_spec system; /* what logs lack; zeros for the rest */
    bool ring;                 /* the run was meant to use a ring */
};

struct run_check {
    const struct saved_run *run;
    enum verdict verdict;
    enum run_check_reason reason;
    struct system_spec system;

    /* These describe the worst curve and placement. `type` is NULL if no curve was judged. */
    const char *type, *op;
    enum curve_placement placement;
    bool other_placement_passes;
    struct busbw_result speed;
    struct curve_shape shape;

    /* A bit for each enum slow_cause that the file shows, or that only the figures suggest. */
    unsigned seen_causes, likely_causes;
};

/* It is MUSTER_INVALID if the options contradict the run. Both must outlive the result. */
muster_status run_check_make(struct run_check *check, const struct saved_run *run,
                             const struct run_check_options *options, muster_error *error);

#endif
