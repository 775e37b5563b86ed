/*
 * The thread that brings a GPU's stamps into the flight record. It is apart from the witness,
 * because a call into a driver may never return.
 */
#ifndef MUSTER_ENGINE_FLIGHT_TIMESTAMP_THREAD_H
#define MUSTER_ENGINE_FLIGHT_TIMESTAMP_THREAD_H

#include "common/device/device.h"
#include "common/record/record.h"
#include "kernels/executor.h"

struct fetcher_config {
    struct record *record;
    const struct device_ops *device_ops;
    const struct executor_ops *executor_ops;
    struct executor *executor;
    void *stream;
};

struct fetcher;

muster_status fetcher_start(struct fetcher **fetcher, const struct fetcher_config *config,
                            muster_error *error);

/* These accept NULL. The first waits for a new fetch, or notes that the GPU is silent. */
void fetcher_refresh(struct fetcher *fetcher, uint64_t patience_ns);

/* Ends its use of the GPU, and waits for that until the deadline. Only stopping frees it. */
void fetcher_halt(struct fetcher *fetcher, uint64_t deadline);
void fetcher_stop(struct fetcher *fetcher);

#endif
