/* A rank's buffers: how large they may be, and their allocation and registration. */
#ifndef MUSTER_PERF_MEASURE_BUFFERS_H
#define MUSTER_PERF_MEASURE_BUFFERS_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

struct rank;

struct rank_buffer {
    char *memory;
    void *registration;
};

struct buffers {
    struct rank_buffer input;
    struct rank_buffer output;
    void *reference;       /* a third buffer, for -B; or NULL */
    uint64_t max_size;     /* the largest size of the sweep */
    uint64_t usable_bytes; /* for operations in each buffer; guard bands and -u add to it */
};

/* The bytes before and after the part of each buffer that operations use. */
enum { GUARD_BYTES = 4096 };

/* The most iterations that --soak runs back to back before it checks them. */
enum { SOAK_BATCH_ITERATIONS = 32 };

/* What a checked operation of this size occupies. */
static inline uint64_t buffers_guarded_bytes(uint64_t bytes)
{
    return bytes + 2 * (uint64_t)GUARD_BYTES;
}

/* The largest size that each rank can run, if the ranks on a device share its memory. */
uint64_t buffers_limit(uint64_t available, int ranks_on_device, bool on_gpu);

/* All ranks call these together. `limit` receives the least of their limits. */
muster_status buffers_create(struct rank *rank, uint64_t *limit);
muster_status buffers_destroy(struct rank *rank);

#endif
