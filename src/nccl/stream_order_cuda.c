/*
 * Ordering a communicator's groups with CUDA events. Every group waits for an event, and then
 * records it. Recording cannot wait until the stream changes, since the old stream may be gone.
 *
 * A graph does the same with nodes that wait for that event and record it when it is launched.
 * These nodes do not order the branches of one graph, so there a second event makes the edges.
 */
#include <stdlib.h>

#include "common/device/cuda_status.h"
#include "common/device/device.h"
#include "nccl/stream_order.h"

/* So many captures may be open at once. Each has an event, from FIRST_CAPTURED on. */
enum { CAPTURES = 8 };
enum { LAST, SIDE_STREAM, FIRST_CAPTURED, EVENTS = FIRST_CAPTURED + CAPTURES };

struct stream_order {
    int device;
    void *context; /* of that device */
    cudaEvent_t events[EVENTS];
    unsigned long long captures[CAPTURES];
    unsigned captures_seen;
    int done; /* the event of the current group */
};

typedef cudaError_t order_step(struct stream_order *order, struct stream_list streams);

/* The default streams are those of the current device. */
static muster_status on_device(struct stream_order *order, order_step *step,
                               struct stream_list streams, const char *action, muster_error *error)
{
    void *before = NULL;
    muster_status status =
        device_enter(&device_cuda, order->device, order->context, &before, error);
    if (status == MUSTER_OK)
        status = cuda_status(step(order, streams), action, error);
    device_cuda.restore(before);
    return status;
}

static cudaError_t create_events(struct stream_order *order, struct stream_list streams)
{
    (void)streams;
    order->context = device_cuda.save();
    cudaError_t result = cudaSuccess;
    for (int i = 0; i < EVENTS && result == cudaSuccess; i++)
        result = cudaEventCreateWithFlags(&order->events[i], cudaEventDisableTiming);
    return result;
}

static void close_order(struct stream_order *order)
{
    void *previous = NULL;
    if (device_enter(&device_cuda, order->device, order->context, &previous, NULL) == MUSTER_OK)
        for (int i = 0; i < EVENTS && order->events[i]; i++)
            (void)cudaEventDestroy(order->events[i]);
    device_cuda.restore(previous);
    free(order);
}

static muster_status open_order(struct stream_order **opened, int device, muster_error *error)
{
    struct stream_order *order = calloc(1, sizeof *order);
    if (!order)
        return FAIL_MEMORY(error, "out of memory");
    order->device = device;
    const muster_status status =
        on_device(order, create_events, (struct stream_list){0}, "create events", error);
    if (status == MUSTER_OK)
        *opened = order;
    else
        close_order(order);
    return status;
}

static cudaError_t find_capture(cudaStream_t stream, bool *capturing, unsigned long long *capture)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
#if CUDART_VERSION >= 13000
    const cudaError_t result =
        cudaStreamGetCaptureInfo(stream, &status, capture, NULL, NULL, NULL, NULL);
#else
    const cudaError_t result = cudaStreamGetCaptureInfo(stream, &status, capture, NULL, NULL, NULL);
#endif
    *capturing = status != cudaStreamCaptureStatusNone;
    return result;
}

static cudaError_t wait_for_earlier_work(struct stream_order *order, struct stream_list streams)
{
    cudaStream_t lead = streams.list[0];
    cudaError_t result = cudaSuccess;
    for (size_t i = 1; i < streams.count && result == cudaSuccess; i++) {
        result = cudaEventRecord(order->events[SIDE_STREAM], streams.list[i]);
        if (result == cudaSuccess)
            result = cudaStreamWaitEvent(lead, order->events[SIDE_STREAM], cudaEventWaitDefault);
    }
    unsigned long long capture = 0;
    bool capturing = false;
    if (result == cudaSuccess)
        result = find_capture(lead, &capturing, &capture);
    if (result != cudaSuccess)
        return result;
    order->done = LAST;
    for (int i = 0; i < CAPTURES && capturing; i++)
        order->done = order->captures[i] == capture ? FIRST_CAPTURED + i : order->done;
    if (!capturing || order->done != LAST)
        return cudaStreamWaitEvent(lead, order->events[order->done], cudaEventWaitDefault);
    const int place = (int)(order->captures_seen++ % CAPTURES);
    order->captures[place] = capture;
    order->done = FIRST_CAPTURED + place;
    return cudaStreamWaitEvent(lead, order->events[LAST], cudaEventWaitExternal);
}

static cudaError_t record_completion(struct stream_order *order, struct stream_list streams)
{
    cudaStream_t lead = streams.list[0];
    cudaEvent_t done = order->events[order->done];
    cudaError_t result = cudaSuccess;
    if (order->done != LAST)
        result = cudaEventRecordWithFlags(order->events[LAST], lead, cudaEventRecordExternal);
    if (result == cudaSuccess)
        result = cudaEventRecord(done, lead);
    for (size_t i = 1; i < streams.count && result == cudaSuccess; i++)
        result = cudaStreamWaitEvent(streams.list[i], done, cudaEventWaitDefault);
    return result;
}

static muster_status before(struct stream_order *order, struct stream_list streams,
                            muster_error *error)
{
    return on_device(order, wait_for_earlier_work, streams, "wait on the stream", error);
}

static muster_status after(struct stream_order *order, struct stream_list streams,
                           muster_error *error)
{
    return on_device(order, record_completion, streams, "record on the stream", error);
}

/* The capture mode is relaxed, or the query would invalidate any thread's capture. */
static cudaError_t query_last(const struct stream_order *order)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    const cudaError_t result = cudaEventQuery(order->events[LAST]);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return result;
}

static muster_status query_idle(struct stream_order *order, bool *idle, muster_error *error)
{
    void *previous = NULL;
    const muster_status status =
        device_enter(&device_cuda, order->device, order->context, &previous, error);
    const cudaError_t result = query_last(order);
    device_cuda.restore(previous);
    *idle = result == cudaSuccess;
    TRY(status);
    return result == cudaErrorNotReady ? MUSTER_OK
                                       : cuda_status(result, "finish work on the GPU", error);
}

const struct stream_order_ops stream_order_cuda = {open_order, close_order, before, after,
                                                   query_idle};
