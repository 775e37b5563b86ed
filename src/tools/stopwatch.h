/* What the measuring tools share: two buffers on a device, and the time of work on them. */
#ifndef MUSTER_TOOLS_STOPWATCH_H
#define MUSTER_TOOLS_STOPWATCH_H

#include <string.h>

#include "common/clock.h"
#include "common/device.h"
#include "common/error.h"
#include "common/sizes.h"

/* Far larger than any cache. */
#define STOPWATCH_BYTES GIB

/* Work is timed in batches, so that launching and waiting cost nothing by comparison. */
enum { STOPWATCH_BATCHES = 5, STOPWATCH_BATCH_SIZE = 8 };

struct stopwatch {
    const struct device_ops *ops;
    uint64_t bytes;
    void *stream;
    void *from;
    void *to;
};

/* Enqueues the work once. */
typedef muster_status stopwatch_work(const struct stopwatch *watch, const void *context,
                                     muster_error *error);

static inline bool stopwatch_read_device(const char *word, int *device)
{
    *device = strcmp(word, "gpu") == 0 ? 0 : MUSTER_HOST;
    return *device == 0 || strcmp(word, "cpu") == 0;
}

static inline muster_status stopwatch_wait(const struct stopwatch *watch, muster_error *error)
{
    return device_wait(watch->ops, watch->stream, 60 * NS_PER_S, error);
}

/* It must be closed even if this fails. */
static inline muster_status stopwatch_open(struct stopwatch *watch, int device, uint64_t bytes,
                                           muster_error *error)
{
    *watch = (struct stopwatch){.bytes = bytes};
    TRY(device_lookup(device, &watch->ops, error));
    const struct device_ops *ops = watch->ops;
    TRY(ops->select(device, error));
    TRY(ops->stream_create(&watch->stream, error));
    TRY(ops->allocate(&watch->from, bytes, error));
    TRY(ops->allocate(&watch->to, bytes, error));
    TRY(ops->fill(watch->from, 0x5a, bytes, watch->stream, error));
    TRY(ops->fill(watch->to, 0xa5, bytes, watch->stream, error));
    return stopwatch_wait(watch, error);
}

static inline void stopwatch_close(struct stopwatch *watch)
{
    if (!watch->ops)
        return;
    watch->ops->release(watch->to);
    watch->ops->release(watch->from);
    if (watch->stream)
        watch->ops->stream_destroy(watch->stream);
}

/* The time of the work in the fastest batch. */
static inline muster_status stopwatch_time(const struct stopwatch *watch, stopwatch_work *work,
                                           const void *context, double *ns, muster_error *error)
{
    uint64_t best = UINT64_MAX;
    for (int batch = 0; batch < STOPWATCH_BATCHES; batch++) {
        const uint64_t start = clock_now();
        for (int i = 0; i < STOPWATCH_BATCH_SIZE; i++)
            TRY(work(watch, context, error));
        TRY(stopwatch_wait(watch, error));
        best = size_min(best, clock_now() - start);
    }
    *ns = (double)best / STOPWATCH_BATCH_SIZE;
    return MUSTER_OK;
}

static inline muster_status stopwatch_copy(const struct stopwatch *watch, const void *context,
                                           muster_error *error)
{
    (void)context;
    return watch->ops->copy(watch->to, watch->from, watch->bytes, watch->stream, error);
}

#endif
