/*
 * A kernel carries the stamps, not a copy: it also reads the GPU's clock, and its end shows in host
 * memory, so waiting for it takes no lock of the driver's.
 */
#include "kernels/cuda/timestamp_copy.h"

#include <string.h>

#include "common/clock.h"
#include "common/device/cuda_status.h"
#include "common/record/record.h"

#define SPIN_NS (100 * NS_PER_US)
#define NAP_NS (200 * NS_PER_US)

/* Two crystals part by at most one nanosecond in this many. */
enum { DRIFT = 20000, THREADS = 256 };

muster_status courier_open(struct courier *courier, struct timestamp *record, void *stream,
                           muster_error *error)
{
    courier->record = record;
    TRY(cuda_status(cudaMalloc((void **)&courier->timestamps, sizeof courier->known),
                    "allocate memory for the flight record", error));
    TRY(cuda_status(cudaMemsetAsync(courier->timestamps, 0, sizeof courier->known, stream),
                    "clear memory for the flight record", error));
    TRY(cuda_status(
        cudaHostAlloc((void **)&courier->post, sizeof *courier->post, cudaHostAllocMapped),
        "allocate pinned host memory", error));
    memset(courier->post, 0, sizeof *courier->post);
    return cuda_status(cudaHostGetDevicePointer((void **)&courier->post_on_gpu, courier->post, 0),
                       "map pinned host memory", error);
}

void courier_close(struct courier *courier)
{
    if (courier->timestamps)
        (void)cudaFree(courier->timestamps);
    if (courier->post)
        (void)cudaFreeHost(courier->post);
}

/* Pairs with the kernel's release. */
static bool has_returned(const struct courier *courier)
{
    return atomic_load_explicit((const _Atomic uint64_t *)&courier->post->errand,
                                memory_order_acquire) == courier->errand;
}

static bool await_post(const struct courier *courier, uint64_t deadline)
{
    while (!has_returned(courier)) {
        const uint64_t now = clock_now();
        if (now >= deadline)
            return false;
        if (now - courier->sent_at > SPIN_NS)
            clock_sleep(NAP_NS);
    }
    return true;
}

static bool send_off(struct courier *courier, void *stream)
{
    /* Or this thread's calls could spoil a graph that another is capturing. */
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    uint64_t errand = courier->errand + 1;
    void *arguments[] = {&courier->timestamps, &courier->post_on_gpu, &errand};
    courier->sent_at = clock_now();
    const cudaError_t result = cudaLaunchKernel(kernel_for_courier(), (dim3){1, 1, 1},
                                                (dim3){THREADS, 1, 1}, arguments, 0, stream);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    courier->errand += result == cudaSuccess;
    return result == cudaSuccess;
}

/* The kernel read its clock during the errand, and mostly just before the end. */
static void compare_clocks(struct courier *courier, uint64_t now)
{
    const uint64_t doubt_ns = now - courier->sent_at;
    if (courier->compared_at && doubt_ns > courier->doubt_ns + (now - courier->compared_at) / DRIFT)
        return;
    courier->ahead = courier->post->clock - now;
    courier->compared_at = now;
    courier->doubt_ns = doubt_ns;
}

static void deliver(struct courier *courier)
{
    for (int i = 0; i < TIMESTAMP_COUNT; i++) {
        const struct timestamp raw = courier->post->timestamps[i];
        if (memcmp(&raw, &courier->known[i], sizeof raw) == 0)
            continue;
        courier->known[i] = raw;
        RECORD_PUT(courier->record[i], (struct timestamp){raw.number, raw.start - courier->ahead,
                                                          raw.end ? raw.end - courier->ahead : 0});
    }
}

bool courier_fetch(struct courier *courier, void *stream, uint64_t deadline)
{
    if (!await_post(courier, deadline))
        return false;
    /* Behind the program's own kernels every errand may be late. */
    if (courier->overdue && courier->compared_at)
        deliver(courier);
    courier->overdue = !send_off(courier, stream) || !await_post(courier, deadline);
    if (courier->overdue)
        return false;
    compare_clocks(courier, clock_now());
    deliver(courier);
    return true;
}
