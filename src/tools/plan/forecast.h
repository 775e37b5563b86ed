/* What the cost model expects of one operation in a scenario. Nothing here is measured. */
#ifndef MUSTER_TOOLS_PLAN_FORECAST_H
#define MUSTER_TOOLS_PLAN_FORECAST_H

#include "tools/plan/scenario.h"

enum forecast_resource {
    RESOURCE_NVLINK,
    RESOURCE_PCIE,
    RESOURCE_HOST_MEMORY,
    RESOURCE_NIC,
    RESOURCE_HOST_NICS,
    LINK_RESOURCES,

    /* These too can be the bottleneck. */
    RESOURCE_PROXY = LINK_RESOURCES,
    RESOURCE_SLOTS,
    RESOURCE_LATENCY,
    RESOURCE_GPU_MEMORY,
    RESOURCE_COUNT
};

/* For float and sum. OPERATION_P2P stands for sendrecv. */
struct forecast_query {
    enum operation operation;
    uint64_t bytes; /* as in the benchmarks' size column */
    bool registered;
};

struct forecast {
    const char *method;
    bool runs_rail_rings;
    uint32_t channels;
    double bytes[LINK_RESOURCES]; /* that the busiest GPU, or host, sends or receives */
    enum forecast_resource bottleneck;
    double microseconds;
    double algorithm_bandwidth; /* GB/s */
    double bus_bandwidth;
};

/* Fails where the settings leave no method. */
muster_status forecast_make(struct forecast *forecast, const struct scenario *scenario,
                            struct forecast_query query, muster_error *error);

#endif
