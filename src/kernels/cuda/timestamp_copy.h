/* Fetching a GPU's timestamps while its kernels run, and converting them to the host's clock. */
#ifndef MUSTER_KERNELS_CUDA_TIMESTAMP_COPY_H
#define MUSTER_KERNELS_CUDA_TIMESTAMP_COPY_H

#include "kernels/cuda/launch.h"

/* Start from zeros. All calls act on the current device. */
struct timestamp_copy {
    struct timestamp *timestamps; /* on the GPU */
    struct timestamp_buffer *buffer;
    struct timestamp_buffer *buffer_on_gpu;
    uint64_t request;
    uint64_t launched_at;
    bool overdue;

    /* How far the GPU's clock led the host's at `compared_at`, to within `uncertainty_ns`. */
    uint64_t clock_offset;
    uint64_t compared_at;
    uint64_t uncertainty_ns;

    struct timestamp *record;
    struct timestamp known[TIMESTAMP_COUNT]; /* as they were last fetched */
};

/* Close it whether or not this succeeds. */
muster_status timestamp_copy_open(struct timestamp_copy *copy, struct timestamp *record,
                                  void *stream, muster_error *error);
void timestamp_copy_close(struct timestamp_copy *copy);

/* As executor_ops.fetch_timestamps. */
bool timestamp_copy_fetch(struct timestamp_copy *copy, void *stream, uint64_t deadline);

#endif
