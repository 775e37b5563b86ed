/* What a burn runs on a device. One table is for the current GPU, and one for host memory. */
#ifndef MUSTER_TOOLS_BURN_KERNELS_H
#define MUSTER_TOOLS_BURN_KERNELS_H

#include "common/hash.h"
#include "muster.h"
#include "tools/burn/gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { GEMM_MAX_SIDE = 8192 };

/* What the checks have found since this was zeroed. Each count is followed by its first case. */
struct mismatches {
    unsigned long long columns;
    uint32_t column, shift;
    unsigned long long words;
    uint64_t word, expected, found;
};

/* In the device's memory. The next GEMM overwrites the product, so a wrong column is kept here. */
struct check_memory {
    struct mismatches mismatches;
    uint64_t found[GEMM_MAX_SIDE]; /* the bits of each element */
    int64_t exact[GEMM_MAX_SIDE];
};

/* One pass over a range of memory. It checks the previous pattern, and writes the next pattern. */
struct memory_sweep {
    uint64_t *words;
    uint64_t first, count; /* both are even */
    uint64_t pass;         /* pass 0 only writes */
};

/* Random words are followed by their complement, so that every bit holds both values. */
PORTABLE uint64_t memory_pattern(uint64_t pass, uint64_t word)
{
    return hash_word(gemm_random(0, pass / 2 + 1), word) ^ (pass % 2 ? UINT64_MAX : 0);
}

struct burn_streams {
    void *compute;
    void *links; /* its kernels start before any block of `compute` that has not yet started */
};

/* All but open, close, plan and elapsed are asynchronous, on the stream `compute`. */
struct burn_kernels {
    /* Close the state even if this fails. */
    muster_status (*open)(void **state, struct burn_streams *streams, muster_error *error);
    void (*close)(void *state);

    /* The device's compute capability, such as 90. */
    int (*capability)(void *state);

    /* Chooses how to multiply a format. MUSTER_UNSUPPORTED says that the library cannot. */
    muster_status (*plan)(void *state, const struct gemm *gemm, muster_error *error);

    /* Writes the operands and the checksums. `weighted_a` must be zeros. */
    muster_status (*prepare)(void *state, const struct gemm *gemm, muster_error *error);
    muster_status (*multiply)(void *state, const struct gemm *gemm, uint32_t shift,
                              muster_error *error);
    muster_status (*check)(void *state, const struct gemm *gemm, uint32_t shift,
                           struct check_memory *checks, muster_error *error);

    /* Fills in `exact` for a column of B. */
    muster_status (*recompute)(void *state, const struct gemm *gemm, uint32_t b_column,
                               struct check_memory *checks, muster_error *error);
    muster_status (*sweep)(void *state, const struct memory_sweep *sweep,
                           struct check_memory *checks, muster_error *error);

    /* The device's own time from mark 0 to mark 1, once the stream is idle. */
    muster_status (*mark)(void *state, int mark, muster_error *error);
    muster_status (*elapsed)(void *state, double *seconds, muster_error *error);
};

extern const struct burn_kernels burn_kernels_host;

/* The address of this table is NULL in a build without CUDA. */
extern const struct burn_kernels burn_kernels_cuda __attribute__((weak));

#ifdef __cplusplus
}
#endif

#endif
