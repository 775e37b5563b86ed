/*
 * copy_rate: how fast a device copies within its own memory, counting bytes read plus bytes
 * written. Ranks that share the device cannot move data faster, so scripts/bench derives its limit
 * from this.
 */
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/device.h"
#include "common/error.h"
#include "common/sizes.h"

/* Far larger than any cache. */
#define COPY_BYTES GIB

/* Copies are timed in batches, so that launching and waiting cost nothing by comparison. */
enum { BATCHES = 5, COPIES_PER_BATCH = 8 };

struct copier {
    const struct device_ops *ops;
    void *stream;
    void *from;
    void *to;
};

static muster_status finish(const struct copier *copier, muster_error *error)
{
    return device_wait(copier->ops, copier->stream, 60 * NS_PER_S, error);
}

static muster_status prepare(struct copier *copier, int device, muster_error *error)
{
    const struct device_ops *ops = copier->ops;
    TRY(ops->select(device, error));
    TRY(ops->stream_create(&copier->stream, error));
    TRY(ops->allocate(&copier->from, COPY_BYTES, error));
    TRY(ops->allocate(&copier->to, COPY_BYTES, error));
    TRY(ops->fill(copier->from, 0x5a, COPY_BYTES, copier->stream, error));
    TRY(ops->fill(copier->to, 0xa5, COPY_BYTES, copier->stream, error));
    return finish(copier, error);
}

static muster_status time_best_batch(const struct copier *copier, uint64_t *ns, muster_error *error)
{
    *ns = UINT64_MAX;
    for (int batch = 0; batch < BATCHES; batch++) {
        const uint64_t start = clock_now();
        for (int copy = 0; copy < COPIES_PER_BATCH; copy++)
            TRY(copier->ops->copy(copier->to, copier->from, COPY_BYTES, copier->stream, error));
        TRY(finish(copier, error));
        *ns = size_min(*ns, clock_now() - start);
    }
    return MUSTER_OK;
}

static muster_status measure(int device, double *bytes_per_ns, muster_error *error)
{
    struct copier copier = {0};
    TRY(device_lookup(device, &copier.ops, error));
    uint64_t ns = 0;
    muster_status status = prepare(&copier, device, error);
    if (status == MUSTER_OK)
        status = time_best_batch(&copier, &ns, error);
    if (status == MUSTER_OK)
        *bytes_per_ns = 2.0 * COPY_BYTES * COPIES_PER_BATCH / (double)ns;

    copier.ops->release(copier.to);
    copier.ops->release(copier.from);
    if (copier.stream)
        copier.ops->stream_destroy(copier.stream);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2 || (strcmp(argv[1], "gpu") != 0 && strcmp(argv[1], "cpu") != 0)) {
        fputs("usage: copy_rate gpu|cpu\n", stderr);
        return 2;
    }
    double rate = 0;
    muster_error error;
    if (measure(strcmp(argv[1], "gpu") == 0 ? 0 : MUSTER_HOST, &rate, &error) != MUSTER_OK) {
        fprintf(stderr, "copy_rate: %s\n", error.text);
        return 3;
    }
    printf("%.1f GB/s\n", rate);
    return 0;
}
