/*
 * Fetching a GPU's timestamps. A kernel copies them, and not cudaMemcpy: the kernel also reads the
 * GPU's clock, and its end shows in host memory, so waiting for it takes no lock in the driver.
 */
#include "kernels/cuda/timestamp_copy.h"

#include <string.h>

#include "common/clock.h"
#include "common/device/cuda_status.h"
#include "common/record/record.h"

#define SPIN_NS (100 * NS_PER_US)
#define SLEEP_NS (200 * NS_PER_US)

/* Two clocks drift apart by at most one nanosecond in DRIFT. */
enum { DRIFT = 20000, THREADS = 256 };

muster_status timestamp_copy_open(struct timestamp_copy *copy, struct timestamp *record,
                                  void *stream, muster_error *error)
{
    copy->record = record;
    TRY(cuda_status(cudaMalloc((void **)&copy->timestamps, sizeof copy->known),
                    "allocate memory for the flight record", error));
    TRY(cuda_status(cudaMemsetAsync(copy->timestamps, 0, sizeof copy->known, stream),
                    "clear memory for the flight record", error));
    TRY(cuda_status(
        cudaHostAlloc((void **)&copy->buffer, sizeof *copy->buffer, cudaHostAllocMapped),
        "allocate pinned host memory", error));
    memset(copy->buffer, 0, sizeof *copy->buffer);
    return cuda_status(cudaHostGetDevicePointer((void **)&copy->buffer_on_gpu, copy->buffer, 0),
                       "map pinned host memory", error);
}

void timestamp_copy_close(struct timestamp_copy *copy)
{
    if (copy->timestamps)
        (void)cudaFree(copy->timestamps);
    if (copy->buffer)
        (void)cudaFreeHost(copy->buffer);
}

/* Pairs with the kernel's release. */
static bool copy_is_done(const struct timestamp_copy *copy)
{
    return atomic_load_explicit((const _Atomic uint64_t *)&copy->buffer->request,
                                memory_order_acquire) == copy->request;
}

static bool await_copy(const struct timestamp_copy *copy, uint64_t deadline)
{
    while (!copy_is_done(copy)) {
        const uint64_t now = clock_now();
        if (now >= deadline)
            return false;
        if (now - copy->launched_at > SPIN_NS)
            clock_sleep(SLEEP_NS);
    }
    return true;
}

static bool launch_copy(struct timestamp_copy *copy, void *stream)
{
    /* Otherwise this thread's calls could invalidate another thread's graph capture. */
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    uint64_t request = copy->request + 1;
    void *arguments[] = {&copy->timestamps, &copy->buffer_on_gpu, &request};
    copy->launched_at = clock_now();
    const cudaError_t result = cudaLaunchKernel(kernel_for_timestamp_copy(), (dim3){1, 1, 1},
                                                (dim3){THREADS, 1, 1}, arguments, 0, stream);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    copy->request += result == cudaSuccess;
    return result == cudaSuccess;
}

/* The kernel read its clock between the launch and `now`, and usually just before `now`. */
static void compare_clocks(struct timestamp_copy *copy, uint64_t now)
{
    const uint64_t uncertainty_ns = now - copy->launched_at;
    if (copy->compared_at &&
        uncertainty_ns > copy->uncertainty_ns + (now - copy->compared_at) / DRIFT)
        return;
    copy->clock_offset = copy->buffer->clock - now;
    copy->compared_at = now;
    copy->uncertainty_ns = uncertainty_ns;
}

static void update_record(struct timestamp_copy *copy)
{
    for (int i = 0; i < TIMESTAMP_COUNT; i++) {
        const struct timestamp raw = copy->buffer->timestamps[i];
        if (memcmp(&raw, &copy->known[i], sizeof raw) == 0)
            continue;
        copy->known[i] = raw;
        RECORD_PUT(copy->record[i], (struct timestamp){raw.number, raw.start - copy->clock_offset,
                                                       raw.end ? raw.end - copy->clock_offset : 0});
    }
}

bool timestamp_copy_fetch(struct timestamp_copy *copy, void *stream, uint64_t deadline)
{
    if (!copy->overdue && !launch_copy(copy, stream))
        return false;
    /* Every copy may be late, if it queues behind the program's own kernels. */
    copy->overdue = !await_copy(copy, deadline);
    if (copy->overdue)
        return false;
    compare_clocks(copy, clock_now());
    update_record(copy);
    return true;
}
