/* The busbw that a healthy system reaches, and whether a measured curve reaches it. */
#ifndef MUSTER_TOOLS_JUDGE_THRESHOLDS_EXPECTED_BUSBW_H
#define MUSTER_TOOLS_JUDGE_THRESHOLDS_EXPECTED_BUSBW_H

#include "tools/judge/curves/curve.h"
#include "tools/judge/thresholds/references.h"
#include "tools/judge/verdict.h"

/* The GPUs of one job, each with a rank of its own, as the system was built. */
struct system_spec {
    const char *gpu; /* a model's name, or the name that CUDA prints */
    int gpus_per_host, hosts;
    int nvlink_hosts;  /* in one NVLink domain; 0 for as many as the model is built for */
    int nics;          /* of each host, for RDMA or EFA; 0 if unknown */
    double nic_gbps;   /* the rated Gb/s of each; 0 if unknown */
    bool has_only_tcp; /* between its hosts */
    bool has_nvswitch; /* false if unknown, since up to four GPUs of some models form a mesh */
};

enum expected_origin {
    EXPECTED_NOTHING,
    EXPECTED_BY_USER,
    EXPECTED_AS_PUBLISHED,
    EXPECTED_FROM_NICS
};

/* At one size, in GB/s. All figures are 0 for EXPECTED_NOTHING. */
struct expected_busbw {
    enum expected_origin origin;
    uint64_t bytes;
    double busbw;

    /*
     * A run passes from `needed`, and fails below `fails_below`. They are equal where the
     * references leave no doubt. Otherwise `needed` is what rules out a slow system, and at a small
     * size that can be more than `busbw`.
     */
    double needed, fails_below;
    double without_nvls; /* what a ring reaches; equal to `busbw` if nothing is faster */
    double link_rate;    /* nominal, of the NVLinks or NICs that limit it; 0 if unknown */
    bool is_range;       /* advisory: `needed` is the low end of what is usual */
    bool is_estimate;    /* scaled from a figure at a larger size */
    bool assumes_nics;   /* they are unknown, so the fastest that the GPUs can use are assumed */
    bool lacks_nvls;     /* it is the reference's figure without NVLS */
    const struct reference *reference; /* that gives the figure, or bounds the NICs' */
};

/* `references` may be NULL. Without NVLS, the figure is that of a ring, and not of a tree. */
struct expected_busbw expected_busbw_at(const struct user_references *references,
                                        const struct system_spec *system, const char *collective,
                                        uint64_t bytes, bool with_nvls);

/* Where the figure comes from, as a phrase; or why there is none, as a clause. */
muster_error expected_busbw_source(const struct expected_busbw *expected,
                                   const struct system_spec *system, const char *collective);

/* The hosts in one NVLink domain of the job. */
int system_nvlink_hosts(const struct system_spec *system);

struct busbw_result {
    enum verdict verdict; /* INCONCLUSIVE with no reference, with a range, and in doubt */

    /* At the largest size that fails, or else at the largest size. */
    double measured;
    struct expected_busbw expected;
    bool matches_ring; /* `measured` is too low, and is what `without_nvls` says */

    int sizes; /* how many were judged */
    uint64_t first_bytes, last_bytes;
    uint64_t slow_from_bytes; /* FAIL: all sizes from here to `expected.bytes` are too slow */
    uint64_t outlier_bytes;   /* a size that is too slow alone and was not repeated; or 0 */
};

/*
 * Compares each size of a curve with its expected busbw. The curve fails if two neighbouring sizes
 * are too slow. It also fails if one size is too slow in each of its repeats, or is the largest and
 * follows no size that passed. It passes only if its largest size does.
 */
struct busbw_result expected_busbw_judge(const struct user_references *references,
                                         const struct system_spec *system, const char *collective,
                                         const struct curve *curve, bool with_nvls);

#endif
