/* The load on one device: checked GEMMs, and patterns over its memory. */
#ifndef MUSTER_TOOLS_BURN_DEVICE_LOAD_H
#define MUSTER_TOOLS_BURN_DEVICE_LOAD_H

#include "tools/burn/kernels.h"
#include "tools/burn/results.h"

/* Start from zeros, with the first three fields set, and with the device selected. */
struct device_load {
    const struct device_ops *device;
    uint64_t timeout_ns;
    struct load_result *results; /* LOADS of them. It counts checks and wrong values there */

    uint64_t started_ns; /* from which the time of a wrong value is counted */
    const struct burn_kernels *kernels;
    void *state;
    struct burn_streams streams;
    struct check_memory *checks, *host_checks;
    bool is_pinned;

    struct gemm gemm;
    uint32_t shift;                    /* of the last GEMM */
    double gemm_seconds[GEMM_FORMATS]; /* the latest time of one GEMM and its check */

    struct memory_sweep sweep; /* the next one starts at `first` */
    uint64_t word_count;
};

/* One bit to flip, as a faulty device would. */
struct planted_error {
    uint64_t index; /* of the product's element, by columns; or of the word of memory */
    unsigned bit;
};

/*
 * Runs each format once, which loads all kernels. A format that cannot run gets its state and its
 * reason in the results. Close the load even if this fails.
 */
muster_status device_load_open(struct device_load *load, muster_error *error);
void device_load_close(struct device_load *load);

/* Allocates the memory to test, and writes the first pattern. */
muster_status device_load_take_memory(struct device_load *load, uint64_t bytes,
                                      muster_error *error);

/* Makes new inputs, for the GEMMs that follow. */
muster_status device_load_prepare(struct device_load *load, enum gemm_format format, uint64_t seed,
                                  muster_error *error);

/* The operations in one of those GEMMs. */
static inline double device_load_gemm_work(const struct device_load *load)
{
    return 2.0 * load->gemm.side * load->gemm.side * load->gemm.depth;
}

/*
 * Both wait for their work, and give the device's time for it. The first runs at least one GEMM,
 * and as many as fit in `span_ns`. `planted` may be NULL.
 */
muster_status device_load_multiply(struct device_load *load, uint64_t span_ns,
                                   const struct planted_error *planted, int *count, double *seconds,
                                   muster_error *error);
muster_status device_load_sweep(struct device_load *load, uint64_t words,
                                const struct planted_error *planted, double *seconds,
                                muster_error *error);

/* A random bit of the prepared product if `is_gemm`, and otherwise of the memory. */
struct planted_error device_load_choose_error(const struct device_load *load, bool is_gemm,
                                              uint64_t seed);

#endif
