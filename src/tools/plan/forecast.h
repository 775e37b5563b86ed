/* What the cost model expects of one operation in a scenario. Nothing here is measured. */
#ifndef MUSTER_TOOLS_PLAN_FORECAST_H
#define MUSTER_TOOLS_PLAN_FORECAST_H

#include "tools/plan/scenario.h"

enum carrier {
    CARRIER_NVLINK,
    CARRIER_PCIE,
    CARRIER_HOST_MEMORY,
    CARRIER_NIC,
    CARRIER_HOST_NICS,
    CARRIERS,

    /* These too can be the bottleneck. */
    CARRIER_PROXY = CARRIERS,
    CARRIER_SLOTS,
    CARRIER_LATENCY,
    CARRIER_GPU_MEMORY,
    BOTTLENECKS
};

/* For float and sum. OPERATION_P2P stands for sendrecv. */
struct question {
    enum operation operation;
    uint64_t bytes; /* as in the benchmarks' size column */
    bool registered;
};

struct forecast {
    const char *method;
    uint32_t channels;
    double bytes[CARRIERS]; /* that the busiest GPU, or host, sends or receives */
    enum carrier bottleneck;
    double microseconds;
    double algorithm_bandwidth; /* GB/s */
    double bus_bandwidth;
};

/* Fails where the settings leave no method. */
muster_status forecast_make(struct forecast *forecast, const struct scenario *scenario,
                            struct question question, muster_error *error);

#endif
