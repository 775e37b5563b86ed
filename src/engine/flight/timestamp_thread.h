/*
 * The thread that copies a GPU's timestamps into the flight record. It is separate from the monitor
 * thread, because a call into a driver may never return.
 */
#ifndef MUSTER_ENGINE_FLIGHT_TIMESTAMP_THREAD_H
#define MUSTER_ENGINE_FLIGHT_TIMESTAMP_THREAD_H

#include "common/device/device.h"
#include "common/record/record.h"
#include "kernels/executor.h"

struct timestamp_thread_config {
    struct record *record;
    const struct device_ops *device_ops;
    const struct executor_ops *executor_ops;
    struct executor *executor;
    void *stream;
};

struct timestamp_thread;

muster_status timestamp_thread_start(struct timestamp_thread **state,
                                     const struct timestamp_thread_config *config,
                                     muster_error *error);

/* These accept NULL. The first waits for a new fetch, or notes that the GPU is silent. */
void timestamp_thread_refresh(struct timestamp_thread *state, uint64_t timeout_ns);

/* Ends the thread's use of the GPU, and waits for that until the deadline. It frees nothing. */
void timestamp_thread_halt(struct timestamp_thread *state, uint64_t deadline);
void timestamp_thread_stop(struct timestamp_thread *state);

#endif
