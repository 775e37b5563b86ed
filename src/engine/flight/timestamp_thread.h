/*
 * Copying a GPU's timestamps into a flight record. A process has one thread for this on each GPU.
 * It is separate from the monitor thread, because a call into a driver may never return.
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

/* These accept NULL. The first asks for a new fetch, and returns the request's number. */
uint64_t timestamp_thread_request(struct timestamp_thread *state);

/* True once the request is served. At the deadline it notes that the GPU is silent, and is true. */
bool timestamp_thread_poll(struct timestamp_thread *state, uint64_t request, uint64_t deadline);

/* Makes a request, and waits for it. */
void timestamp_thread_refresh(struct timestamp_thread *state, uint64_t timeout_ns);

/* Ends the record's use of the GPU, and waits for that until the deadline. It frees nothing. */
void timestamp_thread_halt(struct timestamp_thread *state, uint64_t deadline);
void timestamp_thread_stop(struct timestamp_thread *state);

#endif
