/* What the measuring tools share: two buffers on a device, and the time of work on them. */
#ifndef MUSTER_TOOLS_BENCH_DEVICE_TIMER_H
#define MUSTER_TOOLS_BENCH_DEVICE_TIMER_H

#include <string.h>

#include "common/clock.h"
#include "common/device/device.h"
#include "common/error.h"
#include "common/sizes.h"

/* Far larger than any cache. */
#define DEVICE_TIMER_BYTES GIB

/* Work is timed in batches, so that launching and waiting cost nothing by comparison. */
enum { DEVICE_TIMER_BATCHES = 5, DEVICE_TIMER_BATCH_SIZE = 8 };

struct device_timer {
    const struct device_ops *ops;
    uint64_t bytes;
    void *stream;
    void *from;
    void *to;
};

/* Enqueues the work once. */
typedef muster_status device_timer_work(const struct device_timer *timer, const void *context,
                                        muster_error *error);

static inline bool device_timer_read_device(const char *word, int *device)
{
    *device = strcmp(word, "gpu") == 0 ? 0 : MUSTER_HOST;
    return *device == 0 || strcmp(word, "cpu") == 0;
}

static inline muster_status device_timer_wait(const struct device_timer *timer, muster_error *error)
{
    return device_wait(timer->ops, timer->stream, 60 * NS_PER_S, error);
}

/* It must be closed even if this fails. */
static inline muster_status device_timer_open(struct device_timer *timer, int device,
                                              uint64_t bytes, muster_error *error)
{
    *timer = (struct device_timer){.bytes = bytes};
    TRY(device_lookup(device, &timer->ops, error));
    const struct device_ops *ops = timer->ops;
    TRY(ops->select(device, error));
    TRY(ops->stream_create(&timer->stream, error));
    TRY(ops->allocate(&timer->from, bytes, error));
    TRY(ops->allocate(&timer->to, bytes, error));
    TRY(ops->fill(timer->from, 0x5a, bytes, timer->stream, error));
    TRY(ops->fill(timer->to, 0xa5, bytes, timer->stream, error));
    return device_timer_wait(timer, error);
}

static inline void device_timer_close(struct device_timer *timer)
{
    if (!timer->ops)
        return;
    timer->ops->release(timer->to);
    timer->ops->release(timer->from);
    if (timer->stream)
        timer->ops->stream_destroy(timer->stream);
}

/* The time of the work in the fastest batch. */
static inline muster_status device_timer_time(const struct device_timer *timer,
                                              device_timer_work *work, const void *context,
                                              double *ns, muster_error *error)
{
    uint64_t best = UINT64_MAX;
    for (int batch = 0; batch < DEVICE_TIMER_BATCHES; batch++) {
        const uint64_t start = clock_now();
        for (int i = 0; i < DEVICE_TIMER_BATCH_SIZE; i++)
            TRY(work(timer, context, error));
        TRY(device_timer_wait(timer, error));
        best = size_min(best, clock_now() - start);
    }
    *ns = (double)best / DEVICE_TIMER_BATCH_SIZE;
    return MUSTER_OK;
}

static inline muster_status device_timer_copy(const struct device_timer *timer, const void *context,
                                              muster_error *error)
{
    (void)context;
    return timer->ops->copy(timer->to, timer->from, timer->bytes, timer->stream, error);
}

#endif
