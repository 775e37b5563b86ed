/* One GPU's power, temperatures, clocks and throttling, which a thread reads from NVML. */
#ifndef MUSTER_COUNTERS_GPU_SAMPLER_H
#define MUSTER_COUNTERS_GPU_SAMPLER_H

#include "topology/probe/nvml.h"

/* The driver slows a warm GPU down, and the hardware a hot one. */
enum gpu_throttle {
    THROTTLE_POWER_CAP,
    THROTTLE_WARM,
    THROTTLE_HOT,
    THROTTLE_POWER_BRAKE,
    THROTTLES
};

/* A figure that the driver does not tell is 0. */
struct gpu_sample {
    uint64_t time_ns; /* of clock_now(); 0 before the first sample */
    double watts;     /* from Ampere on, except on the A100, the mean of the last second */
    double watts_limit;
    double joules; /* since the driver was loaded; two samples give the exact mean power */
    int celsius, memory_celsius;
    int sm_mhz, memory_mhz;
    bool has_clock_reasons;
    uint64_t clock_reasons; /* NVML_CLOCKS_* */
    bool has_throttled_ns[THROTTLES];
    uint64_t throttled_ns[THROTTLES]; /* since the driver was loaded */
};

struct gpu_sampler;

/*
 * Takes a sample once in each period, and waits up to 20 s for the first. `nvml` may be NULL, for
 * the driver's. MUSTER_UNSUPPORTED if NVML does not show the GPU, and MUSTER_TIMEOUT if it hangs.
 */
muster_status gpu_sampler_start(struct gpu_sampler **sampler, const struct nvml *nvml,
                                const uint8_t uuid[16], uint64_t period_ns, muster_error *error);

/* Waits for no driver: while the driver hangs, the sample grows old. Zeros for a NULL sampler. */
struct gpu_sample gpu_sampler_latest(struct gpu_sampler *sampler);

/* It accepts NULL, and leaves a thread that the driver holds behind. */
void gpu_sampler_stop(struct gpu_sampler *sampler);

#endif
