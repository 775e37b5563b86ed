/* Fetching a GPU's stamps while its kernels run, and putting them on the host's clock. */
#ifndef MUSTER_KERNELS_CUDA_TIMESTAMP_COPY_H
#define MUSTER_KERNELS_CUDA_TIMESTAMP_COPY_H

#include "kernels/cuda/launch.h"

/* Start from zeros. All calls act on the current device. */
struct courier {
    struct timestamp *timestamps; /* on the GPU */
    struct timestamp_post *post;
    struct timestamp_post *post_on_gpu;
    uint64_t errand;
    uint64_t sent_at;
    bool overdue;

    /* The GPU's clock was `ahead` of the host's at `compared_at`, to within `doubt_ns`. */
    uint64_t ahead;
    uint64_t compared_at;
    uint64_t doubt_ns;

    struct timestamp *record;
    struct timestamp known[TIMESTAMP_COUNT]; /* as they were last fetched */
};

/* Close it whether or not this succeeds. */
muster_status courier_open(struct courier *courier, struct timestamp *record, void *stream,
                           muster_error *error);
void courier_close(struct courier *courier);

/* As executor_ops.fetch_timestamps. */
bool courier_fetch(struct courier *courier, void *stream, uint64_t deadline);

#endif
