/* The threshold for a sweep's speed in `muster accept`, and whether the sweep meets it. */
#ifndef MUSTER_TOOLS_JUDGE_THRESHOLDS_ACCEPT_THRESHOLD_H
#define MUSTER_TOOLS_JUDGE_THRESHOLDS_ACCEPT_THRESHOLD_H

#include "common/error.h"
#include "tools/accept/acceptance.h"
#include "tools/judge/verdict.h"

struct accept_threshold {
    enum verdict verdict; /* FAIL if the sweep is too slow, whoever's fault that is */
    bool advisory;        /* the reference is only a guide, and the links have rated speeds */
    bool is_reference;    /* the verdict rests on a figure from outside this run */
    double busbw, needed; /* GB/s; `needed` is 0 if there is no figure */
    muster_error measured, source, advice;
    muster_error origin; /* the source in a few words */
};

/* The sweep must have finished. */
struct accept_threshold accept_threshold_judge(const struct acceptance *acceptance,
                                               enum run_series series, int index);

/* The busbw that links as fast as the plain copies could carry; 0 if that is not known. */
double accept_threshold_raw_capacity(const struct acceptance *acceptance, enum operation operation);

/* Refuses a baseline of another system, or a baseline whose sizes stop too early. */
muster_status accept_threshold_check_baseline(const struct acceptance *acceptance,
                                              uint64_t last_size, muster_error *error);

#endif
